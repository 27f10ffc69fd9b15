#include <algorithm>
#include <optional>
#include <utility>

#include "daemon/runtime/calls.h"
#include "daemon/runtime/recorder.h"
#include "daemon/runtime/values.h"
#include "daemon/runtime/views.h"

namespace kiln::daemon {
namespace {

constexpr std::chrono::seconds kLongestLease = std::chrono::days(30);
// Bounds the host memory that an upload of scattered bytes can take.
constexpr size_t kMaxGaps = 65536;

absl::StatusOr<std::optional<Clock::duration>> DecodeLease(
    const v1::OpenWorkspaceRequest& request) {
  if (!request.has_lease()) return std::nullopt;
  const std::chrono::seconds seconds(request.lease().seconds());
  const std::chrono::nanoseconds rest(request.lease().nanos());
  if (seconds.count() < 0 || rest.count() < 0 || seconds > kLongestLease ||
      (seconds + rest).count() == 0) {
    return Invalid("BAD_VALUE", "a lease must be above zero and at most 30 days");
  }
  return seconds + rest;
}

// A call on one array of a workspace.
class ArrayCall {
 public:
  // The call has a workspace.
  ArrayCall(Call& call, std::string name, Workspace::Use use)
      : workspace_(**call.workspace),
        name_(std::move(name)),
        claim_(workspace_, call.job, {{name_, use}}),
        recorder_(call.job, workspace_.scheduler(), call.runtime.metrics()) {}

  // Runs `body` in its turn. The device has finished with the array by the time it returns.
  Task<> Run(absl::FunctionRef<Task<>()> body) {
    KILN_CO_RETURN_IF_ERROR(CheckArrayName(name_));
    KILN_CO_RETURN_IF_ERROR(co_await claim_.Wait());
    absl::Status status = co_await body();
    if (!status.ok()) status.Update(co_await recorder_.Abandon());
    co_return status;
  }

  Task<> Create(const v1::CreateArrayRequest& request, v1::ArrayInfo& info) {
    KILN_CO_ASSIGN_OR_RETURN(const std::shared_ptr<Array> array,
                             co_await Allocate(request.dtype(), request.shape()));
    KILN_CO_RETURN_IF_ERROR(co_await Clear(*array));
    workspace_.Replace(name_, array);
    DescribeArray(name_, *array, info);
    co_return absl::OkStatus();
  }

  Task<> Delete() {
    KILN_CO_RETURN_IF_ERROR(workspace_.Find(name_).status());
    workspace_.Replace(name_, nullptr);
    co_return absl::OkStatus();
  }

  Task<> Download(const v1::DownloadRequest& request, Sink<v1::DownloadResponse>& chunks) {
    KILN_CO_ASSIGN_OR_RETURN(const std::shared_ptr<Array> array, workspace_.Find(name_));
    if (!request.accept_incomplete()) KILN_CO_RETURN_IF_ERROR(array->RequireComplete(name_));
    const Storage& storage = array->storage();
    const uint64_t total = storage.bytes();
    const uint64_t offset = request.offset();
    const uint64_t length =
        request.has_length() ? request.length() : total - std::min(offset, total);
    const uint64_t size = ir::Bytes(storage.dtype);
    KILN_CO_RETURN_IF_ERROR(CheckRange(*array, offset, length));
    if (offset % size != 0 || length % size != 0) {
      co_return Invalid("BAD_LENGTH", length, " bytes at offset ", offset,
                        " are not whole elements of ", ir::Name(storage.dtype));
    }
    v1::ArrayChunk header;
    header.set_name(name_);
    header.mutable_shape()->Assign(array->shape().begin(), array->shape().end());
    header.set_offset(offset / size);
    const auto send = [&chunks](v1::ArrayChunk chunk) {
      v1::DownloadResponse response;
      *response.mutable_array() = std::move(chunk);
      return chunks.Send(std::move(response));
    };
    KILN_CO_RETURN_IF_ERROR(co_await recorder_.SendElements(
        storage, offset / size, length / size, std::move(header), request.raw(), send));
    co_return co_await recorder_.Drain();
  }

  Task<> Upload(v1::UploadRequest& message, Source<v1::UploadRequest>& rest, v1::ArrayInfo& info) {
    const bool fresh = message.dtype() != v1::DTYPE_UNSPECIFIED || !message.shape().empty();
    const bool partial = message.partial();
    std::shared_ptr<Array> array;
    std::shared_ptr<Array> previous;
    if (fresh) {
      KILN_CO_ASSIGN_OR_RETURN(array, co_await Allocate(message.dtype(), message.shape()));
      KILN_CO_RETURN_IF_ERROR(CheckRange(*array, message.offset(), message.data().size()));
      // It can be read while incomplete, and must not show what its memory held before.
      KILN_CO_RETURN_IF_ERROR(co_await Clear(*array));
      array->Mark(0, array->storage().bytes(), "its upload has not finished");
      previous = workspace_.Replace(name_, array);
    } else {
      KILN_CO_ASSIGN_OR_RETURN(array, workspace_.Find(name_));
    }

    int64_t position = 0;
    absl::Status status = co_await Receive(*array, message, rest, position);
    const int64_t total = array->storage().bytes();
    const bool refused = absl::IsInvalidArgument(status);
    if (!status.ok() && !fresh && recorder_.batches() > 0 && (refused || position < total)) {
      // How far it meant to go is unknown. Resuming it writes this byte, which lifts the mark.
      position = std::min(position, total - 1);
      array->Mark(position, position + 1, "an upload into it was cut off");
    }
    if (status.ok() && !partial && !array->Incomplete().empty()) {
      status = Invalid("BAD_LENGTH", "the upload of ", Quote(name_), " ended at byte ", position,
                       ", but ", Type(*array), " takes ", total, " bytes: ", array->Incomplete());
    }
    // Bad data loses nothing. An upload that was only interrupted stays, to be resumed.
    if (absl::IsInvalidArgument(status) && previous != nullptr && !partial &&
        workspace_.Find(name_).value_or(nullptr) == array) {
      workspace_.Replace(name_, std::move(previous));
    }
    DescribeArray(name_, *array, info);
    co_return status;
  }

 private:
  static std::string Type(const Array& array) {
    return absl::StrCat(ShapeText(array.shape()), ir::Name(array.storage().dtype));
  }

  absl::Status CheckRange(const Array& array, uint64_t offset, uint64_t length) const {
    const uint64_t total = array.storage().bytes();
    if (offset <= total && length <= total - offset) return absl::OkStatus();
    return Invalid("BAD_LENGTH", length, " bytes at offset ", offset, " go past the end of ",
                   Quote(name_), ": ", Type(array), " takes ", total, " bytes");
  }

  Task<absl::StatusOr<std::shared_ptr<Array>>> Allocate(v1::Dtype wire_dtype,
                                                        std::span<const int64_t> shape) {
    KILN_CO_ASSIGN_OR_RETURN(const ir::DType dtype, DecodeDType(wire_dtype));
    KILN_CO_ASSIGN_OR_RETURN(Storage storage,
                             co_await recorder_.Allocate(Quote(name_), dtype, shape));
    co_return std::make_shared<Array>(std::move(storage), ir::Dims(shape.begin(), shape.end()));
  }

  Task<> Clear(const Array& array) {
    KILN_CO_RETURN_IF_ERROR(co_await recorder_.Zero(array.storage()));
    co_return co_await recorder_.Drain();
  }

  // Takes the next message only when the last is on the device, so that the transport's flow
  // control holds back a fast client. `position` follows the bytes that have arrived.
  Task<> Receive(Array& array, v1::UploadRequest& message, Source<v1::UploadRequest>& rest,
                 int64_t& position) {
    while (true) {
      const uint64_t offset = message.has_offset() ? message.offset() : position;
      const int64_t length = std::ssize(message.data());
      KILN_CO_RETURN_IF_ERROR(CheckRange(array, offset, length));
      if (array.CountMarkedRanges() > kMaxGaps) {
        co_return Error(absl::StatusCode::kResourceExhausted, "TOO_MANY_GAPS", "the upload of ",
                        Quote(name_), " leaves over ", kMaxGaps, " gaps; send larger pieces");
      }
      position = static_cast<int64_t>(offset);
      KILN_CO_RETURN_IF_ERROR(
          co_await recorder_.Upload(array.storage(), position, std::move(*message.mutable_data())));
      KILN_CO_RETURN_IF_ERROR(co_await recorder_.Drain());
      array.Unmark(position, position + length);
      position += length;

      KILN_CO_ASSIGN_OR_RETURN(const bool more, co_await rest.Receive(message));
      if (!more) co_return absl::OkStatus();
      if (!message.name().empty() && message.name() != name_) {
        co_return Invalid("BAD_NAME", "the upload of ", Quote(name_), " goes on with ",
                          Quote(message.name()), "; a stream carries one array");
      }
    }
  }

  Workspace& workspace_;
  const std::string name_;
  Workspace::Claim claim_;
  Recorder recorder_;
};

}  // namespace

void DescribeArray(const std::string& name, const Array& array, v1::ArrayInfo& info) {
  info.set_name(name);
  info.set_dtype(EncodeDType(array.storage().dtype));
  info.mutable_shape()->Assign(array.shape().begin(), array.shape().end());
  info.set_incomplete(array.Incomplete());
}

Task<> OpenWorkspace(Call& call, v1::OpenWorkspaceRequest& request,
                     v1::OpenWorkspaceResponse& response) {
  Workspaces& workspaces = call.runtime.workspaces();
  KILN_CO_ASSIGN_OR_RETURN(const std::optional<Clock::duration> asked, DecodeLease(request));
  KILN_CO_ASSIGN_OR_RETURN(Scheduler* const named,
                           request.device().empty()
                               ? call.runtime.LeastLoadedDevice()
                               : call.runtime.devices().Find(request.device()));
  KILN_CO_ASSIGN_OR_RETURN(call.workspace, workspaces.Open(call.job, *named));
  KILN_CO_ASSIGN_OR_RETURN(const Scheduler* const device, ChooseDevice(call, request.device()));
  const std::chrono::nanoseconds lease = workspaces.SetLease(**call.workspace, asked);
  response.set_device(device->info().name);
  response.mutable_lease()->set_seconds(lease / std::chrono::seconds(1));
  response.mutable_lease()->set_nanos((lease % std::chrono::seconds(1)).count());
  co_return absl::OkStatus();
}

Task<> CloseWorkspace(Call& call, v1::CloseWorkspaceRequest& /*request*/,
                      v1::CloseWorkspaceResponse& /*response*/) {
  KILN_CO_ASSIGN_OR_RETURN(const std::shared_ptr<Workspace> workspace,
                           call.runtime.workspaces().Remove(call.job));
  co_return co_await workspace->Close(call.job);
}

Task<> CreateArray(Call& call, v1::CreateArrayRequest& request, v1::CreateArrayResponse& response) {
  KILN_CO_RETURN_IF_ERROR(call.workspace.status());
  ArrayCall array(call, request.name(), Workspace::Use::kWrite);
  co_return co_await array.Run([&] { return array.Create(request, *response.mutable_array()); });
}

Task<> ListArrays(Call& call, v1::ListArraysRequest& /*request*/,
                  v1::ListArraysResponse& response) {
  KILN_CO_RETURN_IF_ERROR(call.workspace.status());
  for (const auto& [name, array] : (*call.workspace)->List()) {
    DescribeArray(name, *array, *response.add_arrays());
  }
  co_return absl::OkStatus();
}

Task<> DeleteArray(Call& call, v1::DeleteArrayRequest& request,
                   v1::DeleteArrayResponse& /*response*/) {
  KILN_CO_RETURN_IF_ERROR(call.workspace.status());
  ArrayCall array(call, request.name(), Workspace::Use::kWrite);
  co_return co_await array.Run([&] { return array.Delete(); });
}

Task<> Upload(Call& call, Source<v1::UploadRequest>& requests, v1::UploadResponse& response) {
  KILN_CO_RETURN_IF_ERROR(call.workspace.status());
  v1::UploadRequest first;
  KILN_CO_ASSIGN_OR_RETURN(const bool any, co_await requests.Receive(first));
  if (!any) co_return Invalid("BAD_NAME", "the upload has no message to name its array");
  ArrayCall array(call, first.name(), Workspace::Use::kUpload);
  co_return co_await array.Run(
      [&] { return array.Upload(first, requests, *response.mutable_array()); });
}

Task<> Download(Call& call, v1::DownloadRequest& request, Sink<v1::DownloadResponse>& chunks) {
  KILN_CO_RETURN_IF_ERROR(call.workspace.status());
  ArrayCall array(call, request.name(), Workspace::Use::kRead);
  co_return co_await array.Run([&] { return array.Download(request, chunks); });
}

}  // namespace kiln::daemon
