#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "daemon/runtime/interpreter.h"
#include "daemon/runtime/race.h"
#include "daemon/runtime/recorder.h"
#include "daemon/runtime/runtime.h"

namespace kiln::daemon {

// Chooses a block for each kTune of one run, those in its trials included.
class Tuner {
 public:
  // A view that the call writes, and the buffer that takes the place of its own in trials.
  struct StandIn {
    const RunBuffer* original = nullptr;
    std::shared_ptr<RunBuffer> copy;
    // What the view reaches, in bytes.
    int64_t offset = 0;
    int64_t bytes = 0;
    // It must be copied again before each call.
    bool read = true;
  };
  struct Timing {
    double device_seconds = 0;
    Clock::duration compiling = {};
  };
  // Runs the trial with no trace but on the stand-ins. It fills in the timing even if it fails.
  using RunTrial = absl::FunctionRef<Task<>(Race::Trial, std::span<const StandIn>, Timing&)>;
  // A run, or a trial, that has reached a kTune.
  struct Caller {
    const ir::Instruction& instruction;
    Interpreter& interpreter;
    Recorder& recorder;
    RunTrial run_trial;
  };

  Tuner(Runtime& runtime, Job& job, Scheduler& scheduler, std::shared_ptr<const Plan> plan)
      : runtime_(runtime), job_(job), scheduler_(scheduler), plan_(std::move(plan)) {}

  Task<absl::StatusOr<size_t>> Choose(const Caller& caller);
  // Adds the choices, and the time that they took.
  void Report(v1::Done& done);

 private:
  Task<absl::StatusOr<size_t>> Decide(const Caller& caller, std::span<const RunView> views,
                                      const std::string& size_class, v1::Tuning& report);
  // Nothing if the candidates cannot be timed.
  Task<absl::StatusOr<std::optional<size_t>>> Time(const Caller& caller,
                                                   std::span<const RunView> views,
                                                   const std::vector<size_t>& candidates,
                                                   v1::Tuning& report);

  Runtime& runtime_;
  Job& job_;
  Scheduler& scheduler_;
  const std::shared_ptr<const Plan> plan_;

  // By Candidates::hash and the size class.
  absl::flat_hash_map<std::pair<std::string_view, std::string>, size_t> choices_;
  std::vector<v1::Tuning> reports_;
  Clock::duration tuning_ = {};
  Clock::duration compiling_ = {};
};

}  // namespace kiln::daemon
