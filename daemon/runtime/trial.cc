// The part of Runner that times a candidate for the tuner.
#include "daemon/runtime/runner.h"

namespace kiln::daemon {

Runner::Runner(Runner& parent, std::span<const Tuner::StandIn> stand_ins)
    : setting_(parent.setting_),
      plan_(parent.plan_),
      trial_(true),
      recorder_(setting_.job, setting_.scheduler, setting_.runtime.metrics(), this, setting_.lane),
      interpreter_(parent.interpreter_),
      launcher_(setting_.runtime, setting_.job, setting_.scheduler,
                std::make_shared<LaunchMemo>(plan_), interpreter_, recorder_),
      tuner_(parent.tuner_) {
  launcher_.CountNothing();
  recorder_.SetAwaitsMemory(false);
  for (const Tuner::StandIn& stand_in : stand_ins) {
    interpreter_.Replace(stand_in.original, stand_in.copy);
  }
}

Task<> Runner::Tune(const ir::Instruction& instruction) {
  const auto run_trial = [&](Race::Trial trial, std::span<const Tuner::StandIn> stand_ins,
                             Tuner::Timing& timing) { return RunTrial(trial, stand_ins, timing); };
  const Tuner::Caller caller = {instruction, interpreter_, recorder_, run_trial};
  // An earlier operation may be waiting for the winner that this one is to find.
  const bool awaited = recorder_.SetAwaitsMemory(false);
  KILN_CO_ASSIGN_OR_RETURN(const size_t candidate, co_await tuner_->Choose(caller));
  recorder_.SetAwaitsMemory(awaited);
  interpreter_.Enter(candidate);
  co_return absl::OkStatus();
}

Task<> Runner::RunTrial(Race::Trial trial, std::span<const Tuner::StandIn> stand_ins,
                        Tuner::Timing& timing) {
  Runner runner(*this, stand_ins);
  absl::Status status;
  for (int call = 0; call < trial.calls && status.ok(); ++call) {
    for (const Tuner::StandIn& stand_in : stand_ins) {
      if (!stand_in.read || !status.ok()) continue;
      status = co_await runner.recorder_.Copy(*stand_in.original, *stand_in.copy, stand_in.offset,
                                              stand_in.bytes);
    }
    runner.interpreter_.Confine(interpreter_, trial.candidate);
    if (status.ok()) status = co_await runner.Interpret();
  }
  if (status.ok()) status = co_await runner.recorder_.Drain();
  if (!status.ok()) status.Update(co_await runner.recorder_.Abandon());
  timing = {runner.recorder_.totals().device_seconds, runner.launcher_.compile_time()};
  co_return status;
}

}  // namespace kiln::daemon
