#include "daemon/runtime/runner.h"

#include <algorithm>
#include <utility>

#include "daemon/runtime/faults.h"
#include "daemon/runtime/values.h"
#include "daemon/runtime/views.h"

namespace kiln::daemon {
namespace {

// How long a run keeps its thread, and how long a command waits in a batch while the device idles.
constexpr auto kSlice = std::chrono::milliseconds(4);
constexpr auto kProgressInterval = std::chrono::milliseconds(200);
constexpr int kMaxLines = 10'000;
constexpr size_t kMaxLineBytes = 4096;

absl::Status RequireInside(const RunBuffer& buffer, int64_t offset, int64_t count) {
  if (count == 0 || (offset >= 0 && offset <= buffer.elements - count)) return absl::OkStatus();
  return absl::InternalError("the plan reached outside a buffer");
}

}  // namespace

Runner::Runner(const Setting& setting, std::shared_ptr<const Plan> plan,
               std::vector<Argument> arguments)
    : setting_(setting),
      plan_(std::move(plan)),
      arguments_(std::move(arguments)),
      recorder_(setting.job, setting.scheduler, setting.runtime.metrics(), this, setting.lane),
      interpreter_(plan_->ir, plan_->flat),
      launcher_(setting.runtime, setting.job, setting.scheduler,
                setting.lane != nullptr ? setting.lane->BorrowMemo(plan_)
                                        : std::make_shared<LaunchMemo>(plan_),
                interpreter_, recorder_),
      tuner_(std::make_shared<Tuner>(setting.runtime, setting.job, setting.scheduler, plan_)),
      arrays_(arguments_.size()) {}

Task<> Runner::Run(v1::Done& done) {
  absl::Status status = co_await PassArguments();
  if (status.ok()) status = co_await Interpret();
  if (status.ok()) status = co_await SendResults();
  if (status.ok()) {
    CreateOutputs();
    status = co_await recorder_.Finish();
  }
  if (!status.ok()) {
    // What was submitted before a refusal still has events to deliver, and may have failed first.
    if (absl::Status earlier = co_await recorder_.Wait(); !earlier.ok())
      status = std::move(earlier);
    status.Update(co_await recorder_.Abandon());
  }
  UpdateWorkspace(status);

  const Recorder::Totals& totals = recorder_.totals();
  launcher_.Report(done);
  tuner_->Report(done);
  done.set_queue_seconds(done.queue_seconds() + totals.queue_seconds);
  done.set_compile_seconds(done.compile_seconds() + Seconds(launcher_.compile_time()));
  done.set_transfer_seconds(totals.transfer_seconds);
  done.set_device_seconds(totals.device_seconds);
  done.set_batches(recorder_.batches());
  co_return status;
}

Task<> Runner::PassArguments() {
  // A launch that fails or is stopped may not assign all that it was proven to, and the next may
  // copy from there before the daemon knows. Only a workspace's arrays can be read after that.
  for (int i = 0; i < arguments_.size(); ++i) {
    if (arguments_[i].resident != nullptr &&
        setting_.signature.parameters(i).access() != v1::ACCESS_UNSPECIFIED) {
      recorder_.HideOthersData(setting_.workspace->serial());
    }
  }
  auto next = plan_->ir.body.arguments.begin();
  for (int i = 0; i < arguments_.size(); ++i) {
    Argument& argument = arguments_[i];
    Outgoing& array = arrays_[i];
    array.name = setting_.signature.parameters(i).name();
    if (argument.scalar) interpreter_.scalar(*next++) = *argument.scalar;
    if (argument.sent) {
      KILN_CO_ASSIGN_OR_RETURN(
          const Storage storage,
          co_await recorder_.Allocate(array.name, argument.sent->dtype, argument.sent->shape));
      KILN_CO_RETURN_IF_ERROR(
          co_await recorder_.Upload(storage, 0, std::move(argument.sent->data)));
      array.buffer = std::make_shared<RunBuffer>(storage);
    } else if (argument.resident != nullptr) {
      // Views of one array must share a buffer, for overlaps to be seen.
      const auto first = std::ranges::find(arguments_, argument.resident, &Argument::resident);
      array.buffer = &*first != &argument
                         ? arrays_[first - arguments_.begin()].buffer
                         : std::make_shared<RunBuffer>(argument.resident->storage());
    } else {
      continue;
    }
    const ir::Layout& view = argument.view;
    array.shape = view.shape;
    interpreter_.buffer(*next++) = array.buffer;
    interpreter_.scalar(*next++) = ir::Scalar::Index(view.offset);
    for (const int64_t n : view.shape) interpreter_.scalar(*next++) = ir::Scalar::Index(n);
    for (const int64_t n : view.strides) interpreter_.scalar(*next++) = ir::Scalar::Index(n);
  }
  co_return absl::OkStatus();
}

Task<> Runner::Interpret() {
  Job& job = setting_.job;
  // Waiting for a program takes nothing from a slice, or a first run would be cut into more
  // batches.
  const auto now = [&] { return Clock::now() - launcher_.compile_time(); };
  Clock::time_point slice_end = now() + kSlice;
  Clock::time_point last_progress = slice_end;
  while (!interpreter_.finished()) {
    const ir::Instruction* instruction = interpreter_.Advance(job);
    if (job.cancelled()) co_return job.status();
    if (instruction == nullptr) {
      // It has only paused.
    } else if (instruction->op == ir::Op::kLaunch) {
      KILN_CO_RETURN_IF_ERROR(co_await launcher_.Launch(*instruction));
    } else if (instruction->op == ir::Op::kDisjoint) {
      KILN_CO_RETURN_IF_ERROR(launcher_.CheckDisjoint(*instruction));
    } else {
      KILN_CO_RETURN_IF_ERROR(co_await Perform(*instruction));
    }
    if (now() < slice_end) continue;
    KILN_CO_RETURN_IF_ERROR(co_await recorder_.Poll());
    if (setting_.progress && !trial_ && slice_end - last_progress >= kProgressInterval) {
      KILN_CO_RETURN_IF_ERROR(co_await SendProgress());
      last_progress = now();
    }
    co_await job.Yield();
    slice_end = now() + kSlice;
  }
  co_return absl::OkStatus();
}

Task<> Runner::Perform(const ir::Instruction& instruction) {
  const std::span<const ir::Value> in = instruction.operands;
  const auto site = [&]() -> const ir::Site& { return plan_->ir.sites[instruction.immediate]; };
  switch (instruction.op) {
    case ir::Op::kRequire:
      co_return Invalid(
          "BAD_SHAPE", PlaceOfCall(setting_.module, plan_->ir, site()),
          Interleave(site(), [&](size_t i) { return interpreter_.scalar(in[i + 1]); }));
    case ir::Op::kCheck:
    case ir::Op::kAssert:
      // A launch before it may have failed first, and has its lines to print.
      KILN_CO_RETURN_IF_ERROR(co_await recorder_.Drain());
      co_return Fault(site(), interpreter_.Index(in.front()), interpreter_.Index(in.back()));
    case ir::Op::kPrint: {
      if (lines_ < kMaxLines) KILN_CO_RETURN_IF_ERROR(co_await recorder_.Drain());
      std::vector<uint64_t> values;
      for (const ir::Value value : in) values.push_back(interpreter_.scalar(value).bits());
      co_return co_await Print(site(), values);
    }
    case ir::Op::kAllocate: {
      const ir::Value result = instruction.results[0];
      const ir::Dims shape = interpreter_.Indices(in);
      KILN_CO_ASSIGN_OR_RETURN(
          Storage storage,
          co_await recorder_.Allocate(site().name, plan_->ir.types[result].dtype, shape));
      const auto release = [this](RunBuffer* dead) {
        recorder_.Release(*dead);
        delete dead;
      };
      interpreter_.buffer(result) = {new RunBuffer{std::move(storage)}, release};
      co_return absl::OkStatus();
    }
    case ir::Op::kRead:
    case ir::Op::kWrite:
      co_return co_await Access(instruction);
    case ir::Op::kTune:
      co_return co_await Tune(instruction);
    case ir::Op::kOutput:
      if (trial_) co_return absl::OkStatus();
      arrays_[instruction.immediate].buffer = interpreter_.buffer(in[0]);
      arrays_[instruction.immediate].shape = interpreter_.Indices(in.subspan(1));
      co_return absl::OkStatus();
    case ir::Op::kEmit: {
      const Outgoing snapshot = TakeOutgoing(instruction);
      KILN_CO_RETURN_IF_ERROR(co_await Send(snapshot, snapshots_[snapshot.name]++));
      co_return co_await recorder_.Flush();
    }
    case ir::Op::kResult:
      results_.push_back(TakeOutgoing(instruction));
      co_return absl::OkStatus();
    default:
      co_return absl::InternalError(absl::StrCat("a plan cannot ", ir::Name(instruction.op)));
  }
}

Task<> Runner::Access(const ir::Instruction& instruction) {
  RunBuffer& buffer = *interpreter_.buffer(instruction.operands[0]);
  const int64_t offset = interpreter_.Index(instruction.operands[1]);
  const int size = ir::Bytes(buffer.dtype);
  KILN_CO_RETURN_IF_ERROR(RequireInside(buffer, offset, 1));
  if (instruction.op == ir::Op::kWrite) {
    buffer.first_write = std::min(buffer.first_write, recorder_.batches());
    co_return co_await recorder_.Upload(buffer, offset * size,
                                        ToBytes(interpreter_.scalar(instruction.operands[2])));
  }
  const ir::Value result = instruction.results[0];
  // The recorder keeps the lambda alive while its coroutine runs.
  Recorder::Receiver receiver = [this, result](std::string data) -> Task<> {
    interpreter_.scalar(result) = FromBytes(plan_->ir.types[result].dtype, data);
    co_return absl::OkStatus();
  };
  KILN_CO_RETURN_IF_ERROR(
      co_await recorder_.Download(buffer, offset * size, size, std::move(receiver)));
  co_return co_await recorder_.Drain();
}

Runner::Outgoing Runner::TakeOutgoing(const ir::Instruction& instruction) {
  const std::span<const ir::Value> in = instruction.operands;
  const std::string& name = plan_->ir.sites[instruction.immediate].name;
  if (in.size() == 1) return {.name = name, .scalar = interpreter_.scalar(in[0])};
  return {.name = name,
          .buffer = interpreter_.buffer(in[0]),
          .offset = interpreter_.Index(in[1]),
          .shape = interpreter_.Indices(in.subspan(2))};
}

Task<> Runner::SendProgress() {
  v1::RunResponse event;
  v1::Progress& progress = *event.mutable_progress();
  progress.set_launches(setting_.job.launches());
  progress.set_device_seconds(setting_.job.device_seconds());
  const Interpreter::Turns turns = interpreter_.CountTurns();
  progress.set_turns_done(turns.done);
  progress.set_turns(turns.all);
  co_return co_await setting_.events.Send(std::move(event));
}

Task<> Runner::SendResults() {
  for (int i = 0; i < arrays_.size(); ++i) {
    const bool written = setting_.signature.parameters(i).access() != v1::ACCESS_UNSPECIFIED;
    if (written && arrays_[i].buffer != nullptr && arguments_[i].array_name.empty()) {
      KILN_CO_RETURN_IF_ERROR(co_await Send(arrays_[i], std::nullopt));
    }
  }
  for (const Outgoing& result : results_) {
    KILN_CO_RETURN_IF_ERROR(co_await Send(result, std::nullopt));
  }
  co_return absl::OkStatus();
}

Task<> Runner::Send(const Outgoing& value, std::optional<uint64_t> sequence) {
  const auto send = [this, sequence](v1::ArrayChunk chunk) {
    v1::RunResponse event;
    if (sequence) event.mutable_snapshot()->set_sequence(*sequence);
    *(sequence ? event.mutable_snapshot()->mutable_array() : event.mutable_array()) =
        std::move(chunk);
    return setting_.events.Send(std::move(event));
  };
  v1::ArrayChunk chunk;
  chunk.set_name(value.name);
  chunk.mutable_shape()->Assign(value.shape.begin(), value.shape.end());
  if (value.buffer != nullptr) {
    KILN_CO_ASSIGN_OR_RETURN(const int64_t count, CountElements(value.shape));
    KILN_CO_RETURN_IF_ERROR(RequireInside(*value.buffer, value.offset, count));
    co_return co_await recorder_.SendElements(*value.buffer, value.offset, count, std::move(chunk),
                                              setting_.raw, send);
  }
  // It may not overtake earlier events, nor follow a fault.
  KILN_CO_RETURN_IF_ERROR(co_await recorder_.Drain());
  chunk.set_dtype(EncodeDType(value.scalar.dtype()));
  chunk.set_last(true);
  SetElements(chunk, ToBytes(value.scalar), setting_.raw);
  co_return co_await send(std::move(chunk));
}

// Before the device has written them, so that a pipeline's next operation can go on at once. Other
// calls wait for the run's claim.
void Runner::CreateOutputs() {
  for (int i = 0; i < arguments_.size(); ++i) {
    Argument& argument = arguments_[i];
    const Outgoing& output = arrays_[i];
    if (argument.array_name.empty() || argument.resident || output.buffer == nullptr) continue;
    argument.created = std::make_shared<Array>(*output.buffer, output.shape);
    setting_.workspace->Replace(argument.array_name, argument.created);
    if (setting_.lane != nullptr) setting_.lane->Created(argument.array_name, *argument.created);
  }
}

void Runner::UpdateWorkspace(const absl::Status& status) {
  for (int i = 0; i < arguments_.size(); ++i) {
    const Argument& argument = arguments_[i];
    const v1::Access access = setting_.signature.parameters(i).access();
    const RunBuffer* buffer = arrays_[i].buffer.get();
    if (argument.array_name.empty() || buffer == nullptr) continue;
    if (argument.resident == nullptr) {
      if (!status.ok() && argument.created != nullptr) {
        setting_.workspace->Withdraw(argument.array_name, *argument.created);
      }
      continue;
    }
    const Reach reach = ReachOf(argument.view);
    const int size = ir::Bytes(buffer->dtype);
    if (!status.ok()) {
      if (access == v1::ACCESS_UNSPECIFIED || buffer->first_write >= recorder_.batches()) continue;
      argument.resident->Mark(reach.begin * size, reach.end * size,
                              MarkOfFailure(setting_.signature.name(), status));
    } else if (argument.accept_incomplete) {
      argument.resident->Unmark(0, buffer->bytes());
    } else if (access == v1::ACCESS_OUT &&
               CountElements(argument.view.shape).value_or(0) == reach.end - reach.begin) {
      argument.resident->Unmark(reach.begin * size, reach.end * size);
    }
  }
}

Task<> Runner::Print(const ir::Site& site, std::span<const uint64_t> values) {
  if (lines_ == kMaxLines) return PrintsDropped();
  ++lines_;
  return SendLine(
      Interleave(site, [&](size_t i) { return ir::Scalar::FromBits(site.dtypes[i], values[i]); }));
}

Task<> Runner::PrintsDropped() {
  if (std::exchange(told_of_dropped_lines_, true)) co_return absl::OkStatus();
  co_return co_await SendLine("(too many lines were printed; some are dropped)");
}

Task<> Runner::SendLine(std::string line) {
  if (trial_) co_return absl::OkStatus();
  v1::RunResponse event;
  event.set_print(Abridge(line, kMaxLineBytes));
  co_return co_await setting_.events.Send(std::move(event));
}

absl::Status Runner::Fault(const ir::Site& site, int64_t index, int64_t extent) {
  if (!trial_) setting_.runtime.metrics().CountFault(recorder_.account(), KindOfFault(site));
  return DescribeFault(setting_.module, plan_->ir, site, index, extent);
}

}  // namespace kiln::daemon
