#include <algorithm>
#include <optional>
#include <utility>

#include "daemon/runtime/array_call.h"
#include "daemon/runtime/calls.h"
#include "daemon/runtime/values.h"
#include "daemon/runtime/views.h"

namespace kiln::daemon {
namespace {

// Bounds the host memory that an upload of scattered bytes can take.
constexpr size_t kMaxGaps = 65536;

// One Upload stream.
class UploadStream {
 public:
  UploadStream(Call& call, v1::UploadRequest& first, Source<v1::UploadRequest>& rest,
               v1::ArrayInfo& info)
      : call_(call),
        workspace_(**call.workspace),
        sessions_(workspace_.uploads()),
        name_(first.name()),
        session_(first.session()),
        message_(first),
        rest_(rest),
        info_(info) {}

  Task<> Serve() {
    const v1::UploadRequest::Step step = message_.step();
    if (step == v1::UploadRequest::STEP_UNSPECIFIED) {
      if (session_.empty()) co_return co_await Claiming(Use::kUpload, &UploadStream::Alone);
      KILN_CO_ASSIGN_OR_RETURN(target_, sessions_.Join(session_, call_.job));
      co_return co_await Claiming(target_->draft ? std::nullopt : std::optional(Use::kUpload),
                                  &UploadStream::Contribute);
    }
    if (session_.empty() || !message_.data().empty() || !v1::UploadRequest::Step_IsValid(step)) {
      co_return Invalid("MALFORMED_REQUEST", "a step is STEP_BEGIN, STEP_COMMIT or STEP_ABORT, ",
                        "with a session and no data");
    }
    if (step == v1::UploadRequest::STEP_BEGIN) {
      if (sessions_.Known(session_)) co_return absl::OkStatus();
      // An array that is to be overwritten may be the output of a run that has yet to end.
      co_return co_await Claiming(
          message_.has_overwrite() ? std::optional(Use::kUpload) : std::nullopt,
          &UploadStream::Begin);
    }
    absl::Status status = co_await Seal();
    if (status.ok() && step == v1::UploadRequest::STEP_ABORT) {
      sessions_.End(session_, false);
    } else if (status.ok()) {
      status = co_await Claiming(target_->draft ? std::optional(Use::kWrite) : std::nullopt,
                                 &UploadStream::Commit);
    }
    co_return step == v1::UploadRequest::STEP_COMMIT&& sessions_.Committed(session_)
        ? absl::OkStatus()
        : status;
  }

 private:
  using Use = Workspace::Use;

  Task<> Claiming(std::optional<Use> use, Task<> (UploadStream::*body)()) {
    co_return co_await array_call_.emplace(call_, name_, use).Run([&] { return (this->*body)(); });
  }

  Task<> Begin() {
    KILN_CO_RETURN_IF_ERROR(co_await MakeTarget());
    co_return sessions_.Open(session_, target_, call_.stall_timeout);
  }

  Task<> Contribute() {
    KILN_CO_ASSIGN_OR_RETURN(const std::shared_ptr<Array> array, FindTarget());
    position_ = target_->begin;
    co_return co_await Receive(*array);
  }

  Task<> Seal() {
    absl::Status refusal;
    KILN_CO_RETURN_IF_ERROR(co_await call_.job.Until([&] {
      const auto sealed = sessions_.Seal(session_);
      refusal = sealed.status();
      target_ = sealed.value_or(nullptr);
      return !refusal.ok() || target_ != nullptr;
    }));
    co_return refusal;
  }

  Task<> Commit() {
    const absl::StatusOr<std::shared_ptr<Array>> array = FindTarget();
    const absl::Status status = array.ok() ? RequireArrived(**array) : array.status();
    if (!sessions_.End(session_, status.ok())) co_return sessions_.Seal(session_).status();
    if (status.ok()) Publish(*array);
    co_return status;
  }

  // A stream that belongs to no session.
  Task<> Alone() {
    const bool fresh = message_.dtype() != v1::DTYPE_UNSPECIFIED || !message_.shape().empty();
    if (!fresh && !message_.has_overwrite()) co_return co_await Continue();
    const bool partial = message_.partial();
    KILN_CO_RETURN_IF_ERROR(co_await MakeTarget());
    KILN_CO_ASSIGN_OR_RETURN(const std::shared_ptr<Array> array, FindTarget());
    if (target_->draft && std::ssize(message_.data()) < target_->end) {
      co_return co_await FillInTheOpen(array, partial);
    }
    KILN_CO_RETURN_IF_ERROR(co_await Receive(*array));
    if (!partial) KILN_CO_RETURN_IF_ERROR(RequireArrived(*array));
    Publish(array);
    co_return absl::OkStatus();
  }

  // The new array takes its name at once, so that other streams can add to it or resume it.
  Task<> FillInTheOpen(std::shared_ptr<Array> array, bool partial) {
    KILN_CO_RETURN_IF_ERROR(
        array_call_->CheckRange(*array, message_.offset(), message_.data().size()));
    // It can be read while incomplete, and must not show what its memory held before.
    KILN_CO_RETURN_IF_ERROR(co_await array_call_->Clear(*array));
    target_->Start(*array);
    std::shared_ptr<Array> previous = workspace_.Replace(name_, array);
    absl::Status status = co_await Receive(*array);
    if (status.ok() && !partial) status = RequireArrived(*array);
    // Bad data loses nothing. An upload that was only interrupted stays, to be resumed.
    if (absl::IsInvalidArgument(status) && previous != nullptr && !partial &&
        workspace_.Find(name_).value_or(nullptr) == array) {
      workspace_.Replace(name_, std::move(previous));
    }
    DescribeArray(name_, *array, info_);
    co_return status;
  }

  // Writes into the array that has the name, without having said how far.
  Task<> Continue() {
    const bool partial = message_.partial();
    KILN_CO_ASSIGN_OR_RETURN(const std::shared_ptr<Array> array, workspace_.Find(name_));
    const absl::Status status = co_await Receive(*array);
    const int64_t total = array->storage().bytes();
    if (!status.ok() && array_call_->recorder().batches() > 0 &&
        (absl::IsInvalidArgument(status) || position_ < total)) {
      // Resuming it writes this byte, which lifts the mark.
      const int64_t cut = std::min(position_, total - 1);
      array->Mark(cut, cut + 1, "an upload into it was cut off");
    }
    DescribeArray(name_, *array, info_);
    co_return status.ok() && !partial ? RequireArrived(*array) : status;
  }

  Task<> MakeTarget() {
    target_ = std::make_shared<UploadTarget>();
    target_->name = name_;
    if (message_.has_overwrite()) co_return AimAtExisting();
    absl::Status status = co_await AllocateDraft();
    // A client that was killed and started again should not wait for its old upload to lapse.
    if (absl::IsResourceExhausted(status) && sessions_.DropIdleDrafts(name_)) {
      status = co_await AllocateDraft();
    }
    co_return status;
  }

  Task<> AllocateDraft() {
    KILN_CO_ASSIGN_OR_RETURN(target_->draft,
                             co_await array_call_->Allocate(message_.dtype(), message_.shape()));
    target_->array = target_->draft;
    target_->end = target_->draft->storage().bytes();
    co_return co_await array_call_->recorder().Drain();
  }

  absl::Status AimAtExisting() {
    KILN_ASSIGN_OR_RETURN(const std::shared_ptr<Array> array, workspace_.Find(name_));
    KILN_ASSIGN_OR_RETURN(const ir::DType dtype, DecodeDType(message_.dtype()));
    KILN_RETURN_IF_ERROR(CountElements(message_.shape()).status());
    if (!Interchangeable(dtype, array->storage().dtype) ||
        !std::ranges::equal(message_.shape(), array->shape())) {
      return Error(absl::StatusCode::kFailedPrecondition, "ARRAY_REPLACED", "array ", Quote(name_),
                   " was ", ShapeText(message_.shape()), ir::Name(dtype),
                   ", but has been replaced by ", TypeText(*array));
    }
    KILN_RETURN_IF_ERROR(array_call_->CheckRange(*array, message_.offset(), message_.overwrite()));
    target_->array = array;
    target_->begin = static_cast<int64_t>(message_.offset());
    target_->end = target_->begin + static_cast<int64_t>(message_.overwrite());
    return absl::OkStatus();
  }

  absl::StatusOr<std::shared_ptr<Array>> FindTarget() const {
    if (name_ != target_->name) return OtherArray(target_->name, name_);
    std::shared_ptr<Array> array = target_->array.lock();
    if (target_->draft || (array && workspace_.Find(name_).value_or(nullptr) == array)) {
      return array;
    }
    return Error(absl::StatusCode::kAborted, "ARRAY_CHANGED", "array ", Quote(name_),
                 " was replaced or deleted while it was being uploaded into");
  }

  static absl::Status OtherArray(std::string_view name, std::string_view other) {
    return Invalid("BAD_NAME", "the upload of ", Quote(name), " goes on with ", Quote(other),
                   "; an upload carries one array");
  }

  absl::Status RequireArrived(const Array& array) const {
    const std::string missing = target_ ? target_->Missing(array) : array.Incomplete();
    if (missing.empty()) return absl::OkStatus();
    return Invalid("BAD_LENGTH", "the upload of ", Quote(name_), " ended with bytes missing; ",
                   TypeText(array), " takes ", array.storage().bytes(), " bytes: ", missing);
  }

  void Publish(const std::shared_ptr<Array>& array) {
    if (target_->draft) workspace_.Replace(name_, array);
    DescribeArray(name_, *array, info_);
  }

  // Takes the next message only when the last is on the device. The transport reads ahead
  // meanwhile, as far as its flow control lets a fast client go.
  Task<> Receive(Array& array) {
    while (true) {
      KILN_CO_RETURN_IF_ERROR(co_await Write(array));
      KILN_CO_ASSIGN_OR_RETURN(const bool more, co_await rest_.Receive(message_));
      if (!more) co_return absl::OkStatus();
      if (!message_.name().empty() && message_.name() != name_) {
        co_return OtherArray(name_, message_.name());
      }
    }
  }

  Task<> Write(Array& array) {
    const uint64_t offset = message_.has_offset() ? message_.offset() : position_;
    KILN_CO_RETURN_IF_ERROR(array_call_->CheckRange(array, offset, message_.data().size()));
    const auto begin = static_cast<int64_t>(offset);
    const int64_t end = begin + std::ssize(message_.data());
    if (target_ && (begin < target_->begin || end > target_->end)) {
      co_return Invalid("BAD_LENGTH", "bytes ", begin, " to ", end, " of ", Quote(name_),
                        " are outside the upload's ", target_->begin, " to ", target_->end);
    }
    if (array.CountMarkedRanges() > kMaxGaps) {
      co_return Error(absl::StatusCode::kResourceExhausted, "TOO_MANY_GAPS", "the upload of ",
                      Quote(name_), " leaves over ", kMaxGaps, " gaps; send larger pieces");
    }
    position_ = begin;
    if (begin == end) co_return absl::OkStatus();
    if (target_) target_->Start(array);
    array.writes().Note(begin, end);
    Recorder& recorder = array_call_->recorder();
    KILN_CO_RETURN_IF_ERROR(co_await recorder.Upload(array.storage(), begin, message_.data()));
    message_.clear_data();
    KILN_CO_RETURN_IF_ERROR(co_await recorder.Drain());
    array.Unmark(begin, end);
    position_ = end;
    co_return absl::OkStatus();
  }

  Call& call_;
  Workspace& workspace_;
  UploadSessions& sessions_;
  const std::string name_;
  const std::string session_;
  v1::UploadRequest& message_;
  Source<v1::UploadRequest>& rest_;
  v1::ArrayInfo& info_;

  std::optional<ArrayCall> array_call_;
  // Null for a stream that does not say how far it means to go. It goes before the claim does, so
  // that closing the workspace leaves no draft behind.
  std::shared_ptr<UploadTarget> target_;
  // Follows the bytes that have reached the device.
  int64_t position_ = 0;
};

}  // namespace

Task<> Upload(Call& call, Source<v1::UploadRequest>& requests, v1::UploadResponse& response) {
  KILN_CO_RETURN_IF_ERROR(call.workspace.status());
  v1::UploadRequest first;
  KILN_CO_ASSIGN_OR_RETURN(const bool any, co_await requests.Receive(first));
  if (!any) co_return Invalid("BAD_NAME", "the upload has no message to name its array");
  UploadStream stream(call, first, requests, *response.mutable_array());
  co_return co_await stream.Serve();
}

}  // namespace kiln::daemon
