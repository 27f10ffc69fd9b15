// Which operations of a pipeline wait for which, and which fail because another did.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/container/inlined_vector.h"
#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "daemon/runtime/allowance.h"

namespace kiln::daemon {

struct ArrayUse {
  // What becomes of the array's contents: they are kept, changed in place, or given up with it.
  enum class Effect : uint8_t { kNone, kWrite, kReplace };

  std::string name;
  Effect effect = Effect::kNone;
  // The result rests on what earlier operations were to write there.
  bool depends = true;
};

// The first failure in a chain of operations that depend on each other.
struct Cause {
  uint64_t id = 0;
  absl::Status status;
};

// An operation, as far as its order goes.
struct Step {
  struct Follower {
    Step* step = nullptr;
    const ArrayUse* use = nullptr;
  };

  uint64_t id = 0;
  // Each name comes once.
  absl::InlinedVector<ArrayUse, 3> uses;

  // Of the steps that it comes after. It may start when they have all recorded their work.
  int unrecorded = 0;
  int unconcluded = 0;
  // It must not start until they have concluded, as it could not tell what their failure undoes.
  bool patient = false;
  // Set once one that it depends on has failed, with the array through which it does.
  std::optional<Cause> cause;
  const ArrayUse* through = nullptr;
  // See Batcher::guard: the last that it would fail with.
  uint64_t guard = 0;

  bool recorded = false;
  bool created_arrays = false;
  bool acknowledged = false;
  absl::InlinedVector<Follower, 2> followers;
};

// Not thread-safe. A step must stay where it is from `Add` to `Conclude`.
class Precedence {
 public:
  using Visit = absl::FunctionRef<void(Step&)>;

  // What failures leave behind counts against `host_memory`.
  explicit Precedence(Allowance& host_memory) : host_memory_(host_memory) {}

  // How many arrays are in use, or are remembered as left behind by a failure.
  size_t size() const { return arrays_.size(); }

  // Steps come in the order of their ids.
  void Add(Step& step);
  // Visits those that may now start.
  static void Record(Step& step, Visit startable);
  // For a step that has recorded, and waits for no other. Visits those that no longer do either.
  void Conclude(Step& step, const std::optional<Cause>& failure, Visit unblocked);
  // Later steps do not fail on account of that one, but for want of an array that it was to make.
  void Acknowledge(uint64_t id, absl::FunctionRef<bool(const std::string&)> exists);

 private:
  struct Users {
    Step* writer = nullptr;
    // Since the writer.
    absl::flat_hash_set<Step*> readers;
    // The id of the last writer and why, if it has failed.
    uint64_t failed = 0;
    Cause cause;
    Charge memory;
  };

  static void Follow(Step& earlier, Step& step, const ArrayUse* use);
  static void PassOn(const Step& recorded, const Step::Follower& follower);

  // Gives back the room of a table that has become far too large.
  void Shrink();

  Allowance& host_memory_;
  absl::flat_hash_map<std::string, Users> arrays_;
};

}  // namespace kiln::daemon
