#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "daemon/runtime/bind.h"
#include "daemon/runtime/interpreter.h"
#include "daemon/runtime/launcher.h"
#include "daemon/runtime/recorder.h"
#include "daemon/runtime/runtime.h"
#include "daemon/runtime/tuner.h"

namespace kiln::daemon {

// One run of a plan, from uploading its arguments to sending its results.
class Runner : private Recorder::Listener {
 public:
  struct Setting {
    Runtime& runtime;
    Job& job;
    Scheduler& scheduler;
    // Null if the call has none. The job has claimed the arrays that it uses.
    Workspace* workspace;
    const Module& module;
    const v1::Signature& signature;
    Sink<v1::RunResponse>& events;
    bool raw;
    bool progress;
    // Null outside a pipeline.
    Lane* lane;
  };

  Runner(const Setting& setting, std::shared_ptr<const Plan> plan, std::vector<Argument> arguments);

  // Sends every event but `done`, to which it adds its figures whether it succeeds or not. The
  // device has finished with the run by the time it returns.
  Task<> Run(v1::Done& done);

 private:
  // A scalar, or row-major elements of a buffer.
  struct Outgoing {
    std::string name;
    ir::Scalar scalar;
    std::shared_ptr<RunBuffer> buffer;
    int64_t offset = 0;
    ir::Dims shape;
  };

  // A trial: it stands where `parent` does, at a kTune, and says nothing to the client.
  Runner(Runner& parent, std::span<const Tuner::StandIn> stand_ins);
  Task<> Tune(const ir::Instruction& instruction);
  Task<> RunTrial(Race::Trial trial, std::span<const Tuner::StandIn> stand_ins,
                  Tuner::Timing& timing);

  Task<> PassArguments();
  Task<> Interpret();
  Task<> Perform(const ir::Instruction& instruction);
  Task<> Access(const ir::Instruction& instruction);
  Task<> SendProgress();
  Task<> SendResults();
  // With a sequence number it is a snapshot.
  Task<> Send(const Outgoing& value, std::optional<uint64_t> sequence);
  Outgoing TakeOutgoing(const ir::Instruction& instruction);
  void CreateOutputs();
  void UpdateWorkspace(const absl::Status& status);

  Task<> Print(const ir::Site& site, std::span<const uint64_t> values) override;
  Task<> PrintsDropped() override;
  Task<> SendLine(std::string line);
  absl::Status Fault(const ir::Site& site, int64_t index, int64_t extent) override;

  const Setting setting_;
  const std::shared_ptr<const Plan> plan_;
  const bool trial_ = false;
  std::vector<Argument> arguments_;
  // Before whatever holds buffers, since they tell it when they go.
  Recorder recorder_;
  Interpreter interpreter_;
  Launcher launcher_;
  // A run shares it with its trials.
  const std::shared_ptr<Tuner> tuner_;

  // For each parameter that is an array.
  std::vector<Outgoing> arrays_;
  std::vector<Outgoing> results_;
  std::map<std::string, uint64_t> snapshots_;
  int lines_ = 0;
  bool told_of_dropped_lines_ = false;
};

}  // namespace kiln::daemon
