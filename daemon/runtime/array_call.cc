#include "daemon/runtime/array_call.h"

#include <utility>

#include "daemon/runtime/values.h"
#include "daemon/runtime/views.h"

namespace kiln::daemon {

std::string TypeText(const Array& array) {
  return absl::StrCat(ShapeText(array.shape()), ir::Name(array.storage().dtype));
}

ArrayCall::ArrayCall(Call& call, std::string name, std::optional<Workspace::Use> use)
    : workspace_(**call.workspace),
      name_(std::move(name)),
      claim_(workspace_, call.job, use ? Workspace::Uses{{name_, *use}} : Workspace::Uses()),
      recorder_(call.job, workspace_.scheduler(), call.runtime.metrics()) {}

Task<> ArrayCall::Run(absl::FunctionRef<Task<>()> body) {
  KILN_CO_RETURN_IF_ERROR(CheckArrayName(name_));
  KILN_CO_RETURN_IF_ERROR(co_await claim_.Wait());
  absl::Status status = co_await body();
  if (!status.ok()) status.Update(co_await recorder_.Abandon());
  co_return status;
}

Task<absl::StatusOr<std::shared_ptr<Array>>> ArrayCall::Allocate(v1::Dtype wire_dtype,
                                                                 std::span<const int64_t> shape) {
  KILN_CO_ASSIGN_OR_RETURN(const ir::DType dtype, DecodeDType(wire_dtype));
  KILN_CO_ASSIGN_OR_RETURN(Storage storage,
                           co_await recorder_.Allocate(Quote(name_), dtype, shape));
  co_return std::make_shared<Array>(std::move(storage), ir::Dims(shape.begin(), shape.end()));
}

Task<> ArrayCall::Clear(const Array& array) {
  KILN_CO_RETURN_IF_ERROR(co_await recorder_.Zero(array.storage()));
  co_return co_await recorder_.Drain();
}

absl::Status ArrayCall::CheckRange(const Array& array, uint64_t offset, uint64_t length) const {
  const uint64_t total = array.storage().bytes();
  if (offset <= total && length <= total - offset) return absl::OkStatus();
  return Invalid("BAD_LENGTH", length, " bytes at offset ", offset, " go past the end of ",
                 Quote(name_), ": ", TypeText(array), " takes ", total, " bytes");
}

}  // namespace kiln::daemon
