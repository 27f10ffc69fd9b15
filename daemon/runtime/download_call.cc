#include <algorithm>
#include <utility>

#include "daemon/runtime/array_call.h"
#include "daemon/runtime/calls.h"

namespace kiln::daemon {
namespace {

absl::Status ChangedMeanwhile(const std::string& name, std::string_view how) {
  return Error(absl::StatusCode::kAborted, "ARRAY_CHANGED", "array ", Quote(name), " was ", how,
               " while it was being downloaded");
}

Task<> SendRange(ArrayCall& call, const v1::DownloadRequest& request,
                 Sink<v1::DownloadResponse>& chunks) {
  KILN_CO_ASSIGN_OR_RETURN(const std::shared_ptr<Array> array, call.workspace().Find(call.name()));
  const WriteLog& writes = array->writes();
  if (request.has_version() && !writes.Issued(request.version())) {
    co_return ChangedMeanwhile(call.name(), "replaced");
  }
  const Storage& storage = array->storage();
  const uint64_t total = storage.bytes();
  const uint64_t offset = request.offset();
  const uint64_t length = request.has_length() ? request.length() : total - std::min(offset, total);
  const uint64_t size = ir::Bytes(storage.dtype);
  KILN_CO_RETURN_IF_ERROR(call.CheckRange(*array, offset, length));
  if (offset % size != 0 || length % size != 0) {
    co_return Invalid("BAD_LENGTH", length, " bytes at offset ", offset,
                      " are not whole elements of ", ir::Name(storage.dtype));
  }
  if (request.has_version() && writes.WrittenSince(request.version(), offset, offset + length)) {
    co_return ChangedMeanwhile(call.name(), "written");
  }
  if (!request.accept_incomplete()) {
    KILN_CO_RETURN_IF_ERROR(array->RequireComplete(call.name(), offset, offset + length));
  }

  v1::ArrayChunk header;
  header.set_name(call.name());
  header.mutable_shape()->Assign(array->shape().begin(), array->shape().end());
  header.set_offset(offset / size);
  const auto send = [&chunks, version = writes.version()](v1::ArrayChunk chunk) {
    v1::DownloadResponse response;
    *response.mutable_array() = std::move(chunk);
    response.set_version(version);
    return chunks.Send(std::move(response));
  };
  KILN_CO_RETURN_IF_ERROR(co_await call.recorder().SendElements(
      storage, offset / size, length / size, std::move(header), request.raw(), send));
  co_return co_await call.recorder().Drain();
}

}  // namespace

Task<> Download(Call& call, v1::DownloadRequest& request, Sink<v1::DownloadResponse>& chunks) {
  KILN_CO_RETURN_IF_ERROR(call.workspace.status());
  ArrayCall array(call, request.name(), Workspace::Use::kRead);
  co_return co_await array.Run([&] { return SendRange(array, request, chunks); });
}

}  // namespace kiln::daemon
