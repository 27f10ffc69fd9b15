#include "daemon/runtime/operation.h"

#include <algorithm>
#include <utility>

#include "daemon/runtime/faults.h"
#include "daemon/runtime/values.h"

namespace kiln::daemon {
namespace {

constexpr size_t kFailureBytes = 2048;

using Effect = ArrayUse::Effect;

void DescribeFailure(const absl::Status& status, v1::Reply::Failed& failed) {
  failed.set_code(status.raw_code());
  failed.set_message(Abridge(status.message(), kFailureBytes));
  *failed.mutable_info() = InfoOf(status);
}

}  // namespace

Operation::Operation(Host& host, const Call& stream, v1::Operation request)
    : Step{.id = request.id()},
      host_(host),
      job_(std::make_shared<Job>(stream.job.shared_from_this())),
      call_{stream.runtime, *job_, stream.workspace},
      request_(std::move(request)),
      reply_(NewReply()) {}

std::unique_ptr<v1::Reply> Operation::NewReply() const {
  auto reply = std::make_unique<v1::Reply>();
  reply->set_id(id);
  return reply;
}

Task<> Operation::Resolve() {
  if (!request_.has_run()) co_return FindTransferUses();
  absl::Status status = co_await TakeEntry();
  if (!status.ok() && request_.can_send_module() && ReasonOf(status) == "MODULE_NOT_FOUND") {
    (co_await AskForModule()).IgnoreError();
    status = co_await TakeEntry();
  }
  FindRunUses();
  co_return status;
}

Task<> Operation::TakeEntry() {
  KILN_CO_ASSIGN_OR_RETURN(entry_, co_await FindEntry(call_, *request_.mutable_run()));
  co_return absl::OkStatus();
}

absl::Status Operation::FindTransferUses() {
  switch (request_.kind_case()) {
    case v1::Operation::kCreate:
      uses.push_back({request_.create().name(), Effect::kReplace, false});
      break;
    case v1::Operation::kDelete:
      uses.push_back({request_.delete_().name(), Effect::kReplace, false});
      break;
    case v1::Operation::kUpload:
      uses.push_back({request_.upload().name(), Effect::kReplace, false});
      break;
    case v1::Operation::kDownload:
      patient = request_.download().accept_incomplete();
      uses.push_back({request_.download().name(), Effect::kNone, !patient});
      break;
    default:
      return Invalid("MALFORMED_REQUEST", "the operation is of no kind that this daemon knows");
  }
  absl::Status status = CheckArrayName(uses.front().name);
  if (!status.ok()) uses.clear();
  return status;
}

Task<> Operation::AskForModule() {
  wants_module_ = true;
  std::unique_ptr<v1::Reply> reply = NewReply();
  reply->set_module_wanted(Abridge(request_.run().module_id(), 128));
  if (!answered_) host_.outbox().Add(std::move(reply));
  const absl::Status status = co_await job_->Until([&] { return !wants_module_; });
  wants_module_ = false;
  co_return status;
}

void Operation::SupplyModule(v1::CompileRequest* module) {
  if (!std::exchange(wants_module_, false)) return;
  job_->Wake();
  if (module == nullptr) return;
  v1::RunRequest& run = *request_.mutable_run();
  if (module->has_ir()) *run.mutable_ir() = std::move(*module->mutable_ir());
  if (module->has_source()) run.set_source(std::move(*module->mutable_source()));
  run.set_file_name(module->file_name());
}

void Operation::FindRunUses() {
  const auto add = [&](const std::string& parameter, std::string_view name,
                       const v1::ArrayRef& ref) {
    if (!CheckArrayName(name).ok()) return;
    v1::Access access = v1::ACCESS_MUT;
    if (entry_.signature != nullptr) {
      const auto& parameters = entry_.signature->parameters();
      const auto found = std::ranges::find(parameters, parameter, &v1::Signature::Parameter::name);
      if (found != parameters.end()) access = found->access();
    }
    auto use = std::ranges::find(uses, name, &ArrayUse::name);
    if (use == uses.end()) use = &uses.emplace_back(ArrayUse{std::string(name), {}, false});
    if (access != v1::ACCESS_UNSPECIFIED) use->effect = Effect::kWrite;
    use->depends |= !ref.accept_incomplete() && (access != v1::ACCESS_OUT || ref.has_view());
    patient |= ref.accept_incomplete();
  };
  const v1::RunRequest& run = request_.run();
  // It will be refused, and the searches above would take time for each pair.
  const int most = entry_.signature != nullptr ? entry_.signature->parameters_size() : 0;
  if (run.args_size() + run.values_size() > most + 256) return;
  for (const auto& [parameter, operand] : run.args()) {
    if (operand.has_ref()) add(parameter, operand.ref().name(), operand.ref());
  }
  for (const auto& [parameter, value] : run.values()) {
    const std::string_view text = value.string_value();
    if (text.starts_with('@')) add(parameter, text.substr(1), v1::ArrayRef::default_instance());
  }
}

bool Operation::FindsMarks() const {
  return std::ranges::any_of(uses, [&](const ArrayUse& use) {
    if (!use.depends) return false;
    const auto array = workspace().Find(use.name);
    return array.ok() && (*array)->CountMarkedRanges() > 0;
  });
}

Task<> Operation::Perform() {
  // An earlier operation may be about to lift the mark.
  if (unconcluded > 0 && (patient || FindsMarks())) KILN_CO_RETURN_IF_ERROR(co_await Confirm());
  if (job_->cancelled()) co_return job_->status();
  if (cause) co_return Inherited();
  if (request_.has_run()) {
    const ActiveRuns::Member listed(call_.runtime.active_runs(), *job_, entry_.signature->name(),
                                    workspace().scheduler().info().name);
    co_return co_await RunEntry(call_, entry_, *request_.mutable_run(), *this,
                                *reply_->mutable_finished()->mutable_done(), this);
  }
  if (!request_.has_delete_()) co_return co_await Transfer();
  workspace().Replace(uses.front().name, nullptr);
  co_return absl::OkStatus();
}

Task<> Operation::Transfer() {
  Recorder recorder(*job_, workspace().scheduler(), call_.runtime.metrics(), nullptr, this);
  absl::Status status;
  if (request_.has_download()) {
    status = co_await Download(recorder);
  } else if (request_.has_create()) {
    const v1::CreateArrayRequest& create = request_.create();
    status = co_await Create(recorder, create.dtype(), create.shape(), std::nullopt);
  } else {
    KILN_CO_ASSIGN_OR_RETURN(HostArray array,
                             DecodeArray(*request_.mutable_upload()->mutable_array()));
    status =
        co_await Create(recorder, EncodeDType(array.dtype), array.shape, std::move(array.data));
  }
  if (!status.ok()) status.Update(co_await recorder.Abandon());
  co_return status;
}

Task<> Operation::Create(Recorder& recorder, v1::Dtype dtype, std::span<const int64_t> shape,
                         std::optional<std::string> data) {
  const std::string& name = uses.front().name;
  KILN_CO_ASSIGN_OR_RETURN(const ir::DType decoded, DecodeDType(dtype));
  KILN_CO_ASSIGN_OR_RETURN(const Storage storage,
                           co_await recorder.Allocate(Quote(name), decoded, shape));
  if (data) {
    KILN_CO_RETURN_IF_ERROR(co_await recorder.Upload(storage, 0, *std::move(data)));
  } else {
    KILN_CO_RETURN_IF_ERROR(co_await recorder.Zero(storage));
  }
  const auto array = std::make_shared<Array>(storage, ir::Dims(shape.begin(), shape.end()));
  std::shared_ptr<Array> previous = workspace().Replace(name, array);
  Created(name, *array);
  const absl::Status status = co_await recorder.Finish();
  if (!status.ok()) workspace().Withdraw(name, *array, std::move(previous));
  co_return status;
}

Task<> Operation::Download(Recorder& recorder) {
  const v1::Operation::Download& download = request_.download();
  KILN_CO_ASSIGN_OR_RETURN(const std::shared_ptr<Array> array, workspace().Find(download.name()));
  const Storage& storage = array->storage();
  if (!download.accept_incomplete()) {
    KILN_CO_RETURN_IF_ERROR(array->RequireComplete(download.name()));
  }
  DescribeArray(download.name(), *array, *reply_->mutable_finished()->add_arrays());
  if (download.has_max_bytes() && storage.bytes() > download.max_bytes()) {
    co_return absl::OkStatus();
  }
  v1::ArrayChunk header;
  header.set_name(download.name());
  header.mutable_shape()->Assign(array->shape().begin(), array->shape().end());
  const auto send = [this](v1::ArrayChunk chunk) {
    v1::RunResponse event;
    *event.mutable_array() = std::move(chunk);
    return Send(std::move(event));
  };
  KILN_CO_RETURN_IF_ERROR(co_await recorder.SendElements(storage, 0, storage.elements,
                                                         std::move(header), download.raw(), send));
  co_return co_await recorder.Finish();
}

Task<> Operation::Settle(absl::Status status) {
  if (status.ok() && !cause) Recorded();
  while (unconcluded > 0) co_await job_->Park();
  if (answered_) {
    cause.reset();
    co_return job_->status();
  }
  if (!cause) co_return status;
  // Whether it had begun is a matter of timing, so what it was to write is marked in either case.
  for (const ArrayUse& use : uses) {
    if (use.effect != Effect::kWrite || recorded) continue;
    if (const auto array = workspace().Find(use.name); array.ok()) {
      (*array)->Mark(0, (*array)->storage().bytes(),
                     MarkOfFailure(request_.run().entry(), Inherited()));
    }
  }
  co_return Inherited();
}

absl::Status Operation::Inherited() const {
  return InContext(absl::StrCat("array ", Quote(through->name), " depends on operation ", cause->id,
                                ", which failed"),
                   cause->status);
}

void Operation::Cancel(const absl::Status& reason) {
  job_->Cancel(reason);
  if (answered_) return;
  std::unique_ptr<v1::Reply> reply = NewReply();
  DescribeFailure(reason, *reply->mutable_failed());
  host_.outbox().Add(std::move(reply));
  answered_ = true;
}

void Operation::Answer(const absl::Status& status) {
  if (std::exchange(answered_, true)) return;
  if (status.ok()) {
    reply_->mutable_finished();
  } else {
    DescribeFailure(status, *reply_->mutable_failed());
    if (cause) reply_->mutable_failed()->set_cause(cause->id);
  }
  host_.outbox().Add(std::move(reply_));
}

std::shared_ptr<LaunchMemo> Operation::BorrowMemo(const std::shared_ptr<const Plan>& plan) {
  memo_ = host_.TakeMemo(*plan);
  if (memo_ == nullptr) memo_ = std::make_shared<LaunchMemo>(plan);
  return memo_;
}

std::shared_ptr<Submission> Operation::Submit(std::vector<backend::Command> commands,
                                              const Traits& traits) {
  Batcher& batcher = host_.batcher();
  std::shared_ptr<Submission> submission = batcher.Add(*job_, std::move(commands), traits, guard);
  guard = batcher.guard();
  return submission;
}

void Operation::Created(const std::string& name, const Array& array) {
  created_arrays = true;
  DescribeArray(name, array, *reply_->mutable_finished()->add_arrays());
}

Task<> Operation::Confirm() {
  while (unconcluded > 0) co_await job_->Park();
  co_return cause ? Inherited() : absl::OkStatus();
}

Task<> Operation::AwaitEarlier() {
  co_return co_await job_->Until([&] { return host_.IsOldest(*this); });
}

Task<> Operation::Send(v1::RunResponse event) {
  std::unique_ptr<v1::Reply> reply = NewReply();
  *reply->mutable_event() = std::move(event);
  return host_.outbox().Send(*job_, std::move(reply));
}

}  // namespace kiln::daemon
