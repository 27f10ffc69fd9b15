// Runs the part of a plan that needs only the host: scalars, variables and control flow.
#pragma once

#include <cstdint>
#include <limits>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "compiler/ir/ir.h"
#include "compiler/ir/layout.h"
#include "daemon/runtime/job.h"
#include "daemon/runtime/workspace.h"

namespace kiln::daemon {

// The value of a `buffer` in one run.
struct RunBuffer : Storage {
  // The number of the run's first batch that writes to it.
  int64_t first_write = std::numeric_limits<int64_t>::max();
};

struct RunView {
  RunBuffer* buffer = nullptr;
  ir::Layout layout;
};

// A plan's blocks laid end to end with jumps, so that one number says where a run stands. After a
// kTune comes a jump to each of its blocks, and one past them.
struct FlatPlan {
  struct Step {
    enum class Kind : uint8_t { kInstruction, kJump, kJumpUnless, kFirstTrip, kNextTrip, kRelease };
    Kind kind = Kind::kInstruction;
    const ir::Instruction* instruction = nullptr;
    // The step to jump to; for kRelease, a range of `buffers`.
    uint32_t target = 0;
    uint32_t end = 0;
  };

  // It points into the plan.
  static FlatPlan From(const ir::Plan& plan);

  std::vector<Step> steps;
  // The values that hold buffers, in order of definition, so those of a block are a range.
  std::vector<ir::Value> buffers;
  // One for each value; constants have theirs from the start.
  std::vector<ir::Scalar> initial;
};

class Interpreter {
 public:
  Interpreter(const ir::Plan& plan, const FlatPlan& flat)
      : plan_(plan),
        flat_(flat),
        end_(flat.steps.size()),
        scalars_(flat.initial),
        buffers_(plan.types.size()) {}

  // Goes on to the next instruction that involves the device or the client, or to a kCheck, kAssert
  // or kRequire that fails, and returns it for the caller to carry out. Returns null at the end,
  // if the job is cancelled, and every so often in a long stretch with no such instruction.
  const ir::Instruction* Advance(const Job& job);
  bool finished() const { return next_ == end_; }

  // Of the outermost loop that the run is in. Both are zero unless that is a kFor.
  struct Turns {
    uint64_t done = 0;
    uint64_t all = 0;
  };
  Turns CountTurns() const;

  // After a kTune: goes on in that block of it, or with the number of its blocks, past them.
  void Enter(size_t block) { next_ += block; }
  // For a copy of `original`, which has just reached a kTune: starts that block afresh, and is
  // finished at its end.
  void Confine(const Interpreter& original, size_t block);
  // Wherever a value holds `original`.
  void Replace(const RunBuffer* original, const std::shared_ptr<RunBuffer>& with);

  ir::Scalar& scalar(ir::Value value) { return scalars_[value]; }
  std::shared_ptr<RunBuffer>& buffer(ir::Value value) { return buffers_[value]; }
  int64_t Index(ir::Value value) const { return scalars_[value].AsInt(); }
  ir::Dims Indices(std::span<const ir::Value> values) const;
  // From the front of `operands`. Nothing if it leaves its buffer.
  std::optional<RunView> TakeView(std::span<const ir::Value>& operands, int rank) const;

 private:
  struct LocalArray {
    ir::Dims shape;
    std::vector<ir::Scalar> elements;
  };

  // False if it is left to the caller.
  bool Execute(const ir::Instruction& instruction);
  void Assign(ir::Value to, ir::Value from);
  // Sets a kFor's counter, and tells whether it is still in range.
  bool Count(const ir::Instruction& loop, __int128_t counter);
  void Declare(const ir::Instruction& instruction);
  // Null where the access does not happen.
  ir::Scalar* Element(const ir::Instruction& access);

  const ir::Plan& plan_;
  const FlatPlan& flat_;
  size_t next_ = 0;
  size_t end_;
  int64_t fuel_ = 0;
  std::vector<ir::Scalar> scalars_;
  std::vector<std::shared_ptr<RunBuffer>> buffers_;
  absl::flat_hash_map<ir::Value, LocalArray> arrays_;
};

}  // namespace kiln::daemon
