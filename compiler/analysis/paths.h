// What holds on the way to each access of a kernel, and what its variables hold there.
#pragma once

#include <deque>
#include <optional>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "compiler/ir/ir.h"

namespace kiln::analysis {

// The kernel must outlive it.
class Paths {
 public:
  // A kFor or kLoop.
  struct Loop {
    const ir::Instruction* instruction = nullptr;
    const Loop* outer = nullptr;
    bool has_barrier = false;
  };
  // One step of the way: a condition that was tested, or else a loop that was entered.
  struct Step {
    const Step* previous = nullptr;
    const Loop* loop = nullptr;
    ir::Value condition = 0;
    bool holds = true;
  };
  // What a variable holds from one point where it may change to the next.
  struct Contents {
    // What was stored, or else the first kGet that read it.
    std::optional<ir::Value> value;
    const Loop* loop = nullptr;
    // For what it holds as a trip of `loop` begins: what it holds as the trip ends.
    const Contents* at_end = nullptr;
  };

  explicit Paths(const ir::Kernel& kernel);

  // The last step before the access, or null.
  const Step* To(const ir::Instruction& access) const { return ways_.at(&access); }
  // The innermost loop in which the value is made, or null.
  const Loop* LoopOf(ir::Value value) const { return homes_[value]; }
  // For the result of a kGet, and otherwise null.
  const Contents* Read(ir::Value value) const { return reads_[value]; }

 private:
  void Follow(const ir::Block& block, const Step* step, const Loop* loop);
  // Gives the step that holds after the instruction.
  const Step* FollowNested(const ir::Instruction& instruction, const Step* step, const Loop* loop);
  Contents* Renew(ir::Value cell, const Loop* loop, std::optional<ir::Value> value = {});

  std::deque<Loop> loops_;
  std::deque<Step> steps_;
  std::deque<Contents> contents_;
  // By cell, at the point that is being followed.
  std::vector<Contents*> current_;
  std::vector<const Loop*> homes_;
  std::vector<const Contents*> reads_;
  absl::flat_hash_map<const ir::Instruction*, const Step*> ways_;
};

}  // namespace kiln::analysis
