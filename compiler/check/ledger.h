// Follows every use of every array through a plan, to learn which zeroings are needless and which
// arguments of a call may be the identical view.
#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "compiler/ir/ir.h"

namespace kiln::check {

// A temporary, or an array as one call of a kernel or graph received it.
struct Origin {
  std::string name;
  // What the caller passed a view of, and whether it passed all of it as it is.
  Origin* parent = nullptr;
  bool whole = true;
  // Its buffer may pass to another temporary.
  bool swapped = false;
  // It is `out`, and nothing has been stored in it so far.
  bool unassigned = false;
  // Its entry in Plan::calls.
  std::optional<size_t> call;
  size_t argument = 0;
  // The launch that zeroes it, until a use shows whether that is needed.
  std::optional<size_t> zeroing;

  const Origin& Root() const;
};

// Two points of a plan are equal if a run that passes the first goes on to the second, once.
struct Point {
  int region = 0;
  int exits = 0;

  friend bool operator==(const Point&, const Point&) = default;
};

class Ledger {
 public:
  struct Use {
    Origin* origin = nullptr;
    bool whole = true;
  };

  // Follows blocks of which a run takes one. A zeroing before them is needless if it is for all.
  class Fork {
   public:
    // The blocks reach nothing older than themselves but `origins`.
    Fork(Ledger& ledger, std::span<Origin* const> origins);

    void Begin();
    // The block since `Begin` is part of the plan.
    void Keep();
    void Join();

   private:
    struct Pending {
      Origin* origin = nullptr;
      size_t zeroing = 0;
      bool needed = false;
    };

    Ledger& ledger_;
    const size_t first_record_;
    size_t block_start_;
    std::vector<Pending> pending_;
  };

  explicit Ledger(ir::Plan& plan) : plan_(plan) {}

  Origin* Add(Origin origin) { return &origins_.emplace_back(std::move(origin)); }
  // Gives the kernel's number, which is the same for all that print as `text`.
  size_t Intern(ir::Kernel kernel, const std::string& text);
  // Each gives the immediate of a kLaunch, which `Finish` replaces. `uses` has one for each array.
  uint64_t Launch(size_t kernel, std::span<const Use> uses, Point point);
  uint64_t Zero(size_t kernel, Origin& origin, Point point);
  // What the array holds no longer matters, so long as it is nothing of another client's.
  void Discard(const Origin& origin, Point point);
  // The plan itself needs the array's contents.
  static void Observe(Origin* origin);
  // The plan itself reads or writes an element.
  void Touch(Origin* origin);

  // Drops needless zeroings and unused values, and gives the plan its kernels.
  void Finish();

 private:
  struct Entry {
    ir::Kernel kernel;
    // For each array: every access is to the iteration's own element; every element is assigned.
    std::vector<bool> own;
    std::vector<bool> assigned;
    std::optional<size_t> position;
  };
  struct Record {
    size_t kernel = 0;
    bool dropped = false;
    // The rest is for zeroings.
    Origin* zeroed = nullptr;
    Point point;
    // Earlier zeroings of the same elements, with no use in between.
    std::vector<size_t> covers;
  };

  void ForbidIdentical(const Origin& origin);
  void Sweep(ir::Block& block, std::vector<bool>& used);

  ir::Plan& plan_;
  std::deque<Origin> origins_;
  std::vector<Entry> kernels_;
  absl::flat_hash_map<std::string, size_t> known_;
  std::vector<Record> records_;
};

}  // namespace kiln::check
