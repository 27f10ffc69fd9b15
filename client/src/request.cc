#include "client/src/request.h"

#include "absl/strings/str_cat.h"
#include "client/src/slice.h"
#include "client/src/wire.h"

namespace kiln::internal {

RunBuilder::RunBuilder(const ModuleState& module, const Signature& signature,
                       const Arguments& arguments, const Generics& generics, const Limits& limits,
                       v1::RunRequest& request)
    : module_(module), limits_(limits), request_(request) {
  // The library's entries need none.
  if (!module.id.empty()) request_.set_module_id(module.id);
  request_.set_entry(signature.name);
  request_.set_raw(true);
  if (!generics.empty()) *request_.mutable_generics() = ToWire(generics);
  for (const auto& [name, value] : arguments) {
    const Parameter* parameter = signature.Find(name);
    if (parameter == nullptr) {
      throw Error(Code::kInvalidArgument, "UNKNOWN_ARGUMENT",
                  absl::StrCat("there is no parameter '", name, "' in ", signature.text));
    }
    if (request_.args().contains(name) || request_.values().contains(name)) {
      throw Error(Code::kInvalidArgument, "BAD_ARGUMENT",
                  absl::StrCat(signature.name, ": ", name, " is given twice"));
    }
    std::visit([&](const auto& given) { Bind(*parameter, given); }, value.variant());
  }
}

v1::Operand& RunBuilder::OperandOf(const Parameter& parameter) {
  return (*request_.mutable_args())[parameter.name];
}

void RunBuilder::Refer(const Parameter& parameter, const std::string& name, bool whole) {
  module_.connection->OpenWorkspace(limits_);
  OperandOf(parameter).mutable_ref()->set_name(name);
  Use use = parameter.access == Parameter::Access::kRead ? Use::kRead : Use::kWrite;
  if (parameter.access == Parameter::Access::kOut && whole) use = Use::kReplace;
  uses_.push_back({name, use});
}

void RunBuilder::Bind(const Parameter& parameter, const Scalar& scalar) {
  *OperandOf(parameter).mutable_scalar() = ToWire(scalar);
}

void RunBuilder::Bind(const Parameter& parameter, const Literal& literal) {
  (*request_.mutable_values())[parameter.name] = ToWire(literal);
}

void RunBuilder::Bind(const Parameter& parameter, const ArrayName& array) {
  Refer(parameter, WireText(array.name), true);
}

void RunBuilder::Bind(const Parameter& parameter, const AnyArray& array) {
  const Connection& owner = *array.state().connection;
  if (&owner != module_.connection.get()) {
    if (owner.workspace() != module_.connection->workspace()) {
      throw Error(Code::kInvalidArgument, "BAD_ARGUMENT",
                  absl::StrCat(request_.entry(), ": ", parameter.name,
                               " is an array of another client's workspace"));
    }
    // The two clients' calls have no order but this.
    owner.pipeline().Settle(array.name(), Use::kWrite, limits_);
    array.state().LendTo(module_.connection);
  }
  held_.push_back(array);
  Refer(parameter, array.name(), array.view() == nullptr);
  if (const ArrayView* view = array.view()) {
    v1::ArrayRef::View& wire = *OperandOf(parameter).mutable_ref()->mutable_view();
    wire.set_offset(view->offset);
    wire.mutable_shape()->Assign(view->shape.begin(), view->shape.end());
    wire.mutable_strides()->Assign(view->strides.begin(), view->strides.end());
  }
}

void RunBuilder::Bind(const Parameter& parameter, const HostArray& array) {
  const std::span<const std::byte> bytes = array.bytes();
  if (bytes.size() <= inline_room_) {
    inline_room_ -= bytes.size();
    v1::Array& wire = *OperandOf(parameter).mutable_array();
    Describe(array.dtype(), array.shape(), wire);
    wire.set_data(bytes.data(), bytes.size());
    return;
  }
  const AnyArray staged(
      std::make_shared<ArrayState>(module_.connection, "", array.dtype(), array.shape()));
  staged.state().Upload(bytes, limits_);
  Bind(parameter, staged);
  if (parameter.access != Parameter::Access::kRead) staged_.emplace_back(parameter.name, staged);
}

}  // namespace kiln::internal
