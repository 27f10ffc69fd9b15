#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "daemon/runtime/interpreter.h"
#include "daemon/runtime/programs.h"
#include "daemon/runtime/recorder.h"
#include "daemon/runtime/runtime.h"

namespace kiln::daemon {

// What launching one plan has worked out. A pipeline hands it from each run to the next.
struct LaunchMemo {
  struct Kernel {
    // By Specialization::Key. They spare each launch the shared cache and its lock.
    std::vector<std::pair<std::string, std::shared_ptr<const Program>>> programs;
    std::optional<LaunchMeter> meter;
  };

  // What an instruction's operands came to when it last ran. In a loop they are often the same.
  struct Prepared {
    std::vector<ir::Scalar> scalars;
    // Their buffers may be gone, and tell only which of the views shared one.
    std::vector<codegen::ArrayArgument> arrays;
    const Program* program = nullptr;
    codegen::Launch launch;
  };

  explicit LaunchMemo(std::shared_ptr<const Plan> of)
      : plan(std::move(of)), kernels(plan->ir.kernels.size()) {}

  const std::shared_ptr<const Plan> plan;
  std::vector<Kernel> kernels;
  absl::flat_hash_map<const ir::Instruction*, Prepared> prepared;
  std::map<std::tuple<size_t, int, int>, bool> may_be_identical;
  // The operands at hand, here so that their memory is reused.
  std::vector<ir::Scalar> scalars;
  std::vector<codegen::ArrayArgument> arrays;
  std::vector<RunBuffer*> buffers;
};

// Carries out one run's kLaunch and kDisjoint instructions: it refuses overlaps, finds the program
// and records the launch. It must outlive the recorder's batches.
class Launcher {
 public:
  // No other launcher may use `memo` until this one has made its last launch.
  Launcher(Runtime& runtime, Job& job, Scheduler& scheduler, std::shared_ptr<LaunchMemo> memo,
           Interpreter& interpreter, Recorder& recorder);

  Task<> Launch(const ir::Instruction& instruction);
  absl::Status CheckDisjoint(const ir::Instruction& instruction);

  // For a trial, whose launches are none of the client's.
  void CountNothing() { counting_ = false; }

  // Spent waiting for programs.
  Clock::duration compile_time() const { return compile_time_; }
  // Adds the launches, by kernel in the order of their first.
  void Report(v1::Done& done) const;

 private:
  using Prepared = LaunchMemo::Prepared;

  // Takes a view from the front of `operands`, into `arrays_` and `buffers_`.
  absl::Status TakeView(std::span<const ir::Value>& operands, int rank);
  absl::Status RefuseCall(const ir::Instruction& instruction);
  absl::Status TakeOperands(const ir::Instruction& instruction);
  // `arrays` has the name and `written` of each of `arrays_`. `line` is 0 for the entry's own.
  template <typename Arrays, typename MayBeIdentical>
  absl::Status RefuseOverlaps(const std::string& callee, uint32_t line, const Arrays& arrays,
                              const MayBeIdentical& may_be_identical) const;
  bool OperandsEqual(const Prepared& prepared) const;
  // From the operands at hand.
  Task<> Prepare(const ir::Instruction& instruction, Prepared& prepared);
  Task<absl::StatusOr<const Program*>> GetProgram(size_t kernel,
                                                  const codegen::Specialization& specialization);
  KernelTally* TallyFor(size_t kernel);

  Runtime& runtime_;
  Job& job_;
  Scheduler& scheduler_;
  const std::shared_ptr<LaunchMemo> memo_;
  const std::shared_ptr<const Plan>& plan_;
  Interpreter& interpreter_;
  Recorder& recorder_;

  std::map<std::string_view, KernelTally> tallies_;
  absl::InlinedVector<std::string_view, 2> tally_order_;
  absl::InlinedVector<KernelTally*, 2> tally_of_kernel_;
  Clock::duration compile_time_ = {};
  bool counting_ = true;

  std::vector<ir::Scalar>& scalars_ = memo_->scalars;
  std::vector<codegen::ArrayArgument>& arrays_ = memo_->arrays;
  std::vector<RunBuffer*>& buffers_ = memo_->buffers;
};

}  // namespace kiln::daemon
