#include "daemon/runtime/bind.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "daemon/runtime/views.h"

namespace kiln::daemon {
namespace {

using Parameter = v1::Signature::Parameter;

// In either of its forms; null if there is none. It may point to `spare`.
const v1::ArrayRef* FindRef(const v1::RunRequest& request, const std::string& name,
                            v1::ArrayRef& spare) {
  if (const auto typed = request.args().find(name); typed != request.args().end()) {
    return typed->second.has_ref() ? &typed->second.ref() : nullptr;
  }
  const auto value = request.values().find(name);
  if (value == request.values().end() || !value->second.string_value().starts_with('@')) {
    return nullptr;
  }
  spare.set_name(value->second.string_value().substr(1));
  return &spare;
}

absl::StatusOr<ir::Layout> DecodeView(const v1::ArrayRef& ref, const Array& array) {
  if (!ref.has_view()) return RowMajor(array.shape());
  const v1::ArrayRef::View& view = ref.view();
  KILN_ASSIGN_OR_RETURN(const int64_t elements, CountElements(view.shape()));
  if (!view.strides().empty() && view.strides_size() != view.shape_size()) {
    return Invalid("BAD_VIEW", "the view has ", view.shape_size(), " extents but ",
                   view.strides_size(), " strides");
  }
  ir::Layout layout = RowMajor(view.shape());
  // What leads to no element may be anything, and is kept out of later arithmetic.
  if (elements == 0) return layout;
  layout.offset = view.offset();
  for (int axis = 0; axis < view.strides_size(); ++axis) {
    if (view.shape(axis) > 1 || (view.strides(axis) >= 0 && view.strides(axis) < (1LL << 48))) {
      layout.strides[axis] = view.strides(axis);
    }
  }
  if (!LiesWithin(layout, array.storage().elements)) {
    return Invalid("BAD_VIEW", "the view with offset ", layout.offset, ", shape ",
                   ShapeText(layout.shape), " and strides ", ShapeText(layout.strides),
                   " does not lie inside the ", array.storage().elements, " elements of ",
                   Quote(ref.name()));
  }
  return layout;
}

// The dtype of an argument that has one of its own.
std::optional<ir::DType> OwnDType(const Argument& argument) {
  if (argument.resident != nullptr) return argument.resident->storage().dtype;
  return argument.sent ? std::optional(argument.sent->dtype) : std::nullopt;
}

class Binder {
 public:
  Binder(const Module& module, const v1::Signature& signature, v1::RunRequest& request,
         const Workspace* workspace)
      : module_(module), signature_(signature), request_(request), workspace_(workspace) {}

  absl::StatusOr<Binding> Run() && {
    KILN_RETURN_IF_ERROR(CheckNames());
    binding_.instance.entry = signature_.name();
    KILN_ASSIGN_OR_RETURN(binding_.instance.generics,
                          DecodeGenerics(signature_, request_.generics()));
    for (const auto& [name, generic] : binding_.instance.generics) {
      if (const auto* dtype = std::get_if<ir::DType>(&generic)) types_[name] = *dtype;
    }
    binding_.arguments.resize(signature_.parameters_size());
    binding_.instance.arguments.resize(signature_.parameters_size());
    // Arguments with a dtype of their own go first, since they settle the open types.
    for (const auto step : {&Binder::BindTyped, &Binder::BindRest}) {
      for (int i = 0; i < signature_.parameters_size(); ++i) {
        const absl::Status status = (this->*step)(i);
        if (!status.ok()) return InContext(signature_.parameters(i).name(), status);
      }
    }
    return std::move(binding_);
  }

 private:
  absl::Status CheckNames() const {
    const auto check = [&](const auto& given) {
      for (const auto& [name, value] : given) {
        const auto& known = signature_.parameters();
        if (std::ranges::find(known, name, &Parameter::name) != known.end()) continue;
        return Invalid("UNKNOWN_ARGUMENT", "there is no parameter ", Quote(name), " in ",
                       signature_.text());
      }
      return absl::OkStatus();
    };
    KILN_RETURN_IF_ERROR(check(request_.values()));
    KILN_RETURN_IF_ERROR(check(request_.args()));
    for (const Parameter& parameter : signature_.parameters()) {
      const std::string& name = parameter.name();
      const size_t count = request_.values().count(name) + request_.args().count(name);
      if (count == 2) return Invalid("BAD_ARGUMENT", name, " is in both values and args");
      if (count == 0 && !parameter.may_omit()) {
        return Invalid("MISSING_ARGUMENT", "the argument ", name, " is missing for ",
                       signature_.text());
      }
    }
    return absl::OkStatus();
  }

  absl::Status BindTyped(int position) {
    const Parameter& parameter = signature_.parameters(position);
    Argument& argument = binding_.arguments[position];
    v1::ArrayRef spare;
    const v1::ArrayRef* ref = FindRef(request_, parameter.name(), spare);
    const auto typed = request_.mutable_args()->find(parameter.name());
    if (ref == nullptr && (typed == request_.args().end() || !typed->second.has_array())) {
      return absl::OkStatus();
    }
    if (!parameter.array()) return Invalid("BAD_ARGUMENT", "it takes a scalar, not an array");
    if (ref) {
      KILN_RETURN_IF_ERROR(BindRef(*ref, parameter.access(), argument));
    } else {
      KILN_ASSIGN_OR_RETURN(argument.sent, DecodeArray(*typed->second.mutable_array()));
    }
    const std::optional<ir::DType> dtype = OwnDType(argument);
    if (dtype && !parameter.generic().empty()) types_.emplace(parameter.generic(), *dtype);
    return absl::OkStatus();
  }

  absl::Status BindRef(const v1::ArrayRef& ref, v1::Access access, Argument& argument) {
    const bool out = access == v1::ACCESS_OUT;
    KILN_RETURN_IF_ERROR(CheckArrayName(ref.name()));
    if (workspace_ == nullptr) {
      return Invalid("NO_WORKSPACE", Quote("@" + ref.name()), " is an array of a workspace, but ",
                     "the call names none in its kiln-workspace metadata");
    }
    argument.array_name = ref.name();
    argument.accept_incomplete = ref.accept_incomplete();
    absl::StatusOr<std::shared_ptr<Array>> array = workspace_->Find(ref.name());
    if (!array.ok() && out && !ref.has_view()) {
      if (to_create_.insert(ref.name()).second) return absl::OkStatus();
      return Invalid("OVERLAP", Quote("@" + ref.name()), " is given for another output too");
    }
    KILN_ASSIGN_OR_RETURN(argument.resident, std::move(array));
    KILN_ASSIGN_OR_RETURN(argument.view, DecodeView(ref, *argument.resident));
    const Reach reach = ReachOf(argument.view);
    const int size = ir::Bytes(argument.resident->storage().dtype);
    if (access != v1::ACCESS_UNSPECIFIED) {
      argument.resident->writes().Note(reach.begin * size, reach.end * size);
    }
    // What an output held before is never read.
    if (out || ref.accept_incomplete()) return absl::OkStatus();
    return argument.resident->RequireComplete(ref.name(), reach.begin * size, reach.end * size);
  }

  absl::Status BindRest(int position) {
    const Parameter& parameter = signature_.parameters(position);
    Argument& argument = binding_.arguments[position];
    const auto value = request_.values().find(parameter.name());
    const auto typed = request_.args().find(parameter.name());
    const bool given = value != request_.values().end() || typed != request_.args().end();
    if (!given || (!argument.array_name.empty() && argument.resident == nullptr)) {
      return absl::OkStatus();
    }
    const ir::DType dtype = DTypeFor(position);
    if (const std::optional<ir::DType> own = OwnDType(argument)) {
      if (!Interchangeable(*own, dtype)) {
        const std::string& generic = parameter.generic();
        return Invalid("BAD_DTYPE", "the array is of ", ir::Name(*own), ", but ",
                       generic.empty() ? "the parameter takes" : generic + " is", " ",
                       ir::Name(dtype));
      }
    } else if (typed != request_.args().end()) {
      KILN_ASSIGN_OR_RETURN(const ir::Scalar scalar, DecodeScalar(typed->second.scalar(), dtype));
      if (parameter.array()) {
        argument.sent = HostArray{.dtype = dtype, .data = ToBytes(scalar)};
      } else {
        argument.scalar = scalar;
      }
    } else if (parameter.array()) {
      KILN_ASSIGN_OR_RETURN(argument.sent, DecodeArray(value->second, dtype));
    } else {
      KILN_ASSIGN_OR_RETURN(argument.scalar, DecodeScalar(value->second, dtype));
    }
    if (argument.sent) argument.view = RowMajor(argument.sent->shape);
    binding_.instance.arguments[position] = {dtype, static_cast<int>(argument.view.shape.size())};
    return absl::OkStatus();
  }

  ir::DType DTypeFor(int position) {
    const Parameter& parameter = signature_.parameters(position);
    if (parameter.dtype() != v1::DTYPE_UNSPECIFIED) {
      return static_cast<ir::DType>(parameter.dtype());
    }
    const auto [type, open] = types_.emplace(parameter.generic(), ir::DType::kF32);
    if (open) {
      // The generic's default or bound may rule out f32.
      const check::Instance typical =
          check::TypicalInstance(module_.ir, signature_, binding_.instance.generics);
      if (typical.arguments[position]) type->second = typical.arguments[position]->dtype;
    }
    return type->second;
  }

  const Module& module_;
  const v1::Signature& signature_;
  v1::RunRequest& request_;
  const Workspace* const workspace_;
  Binding binding_;
  std::map<std::string, ir::DType> types_;
  absl::flat_hash_set<std::string> to_create_;
};

std::optional<check::Instance::Generic> DecodeGeneric(const google::protobuf::Value& value) {
  if (value.has_bool_value()) return value.bool_value();
  if (value.has_number_value()) {
    const double number = value.number_value();
    if (number != std::trunc(number) || std::abs(number) >= 0x1p53) return number;
    return static_cast<int64_t>(number);
  }
  if (const std::optional<ir::DType> dtype = ir::FindDType(value.string_value())) return *dtype;
  if (int64_t number = 0; absl::SimpleAtoi(value.string_value(), &number)) return number;
  if (double number = 0; absl::SimpleAtod(value.string_value(), &number)) return number;
  return std::nullopt;
}

}  // namespace

absl::StatusOr<std::map<std::string, check::Instance::Generic>> DecodeGenerics(
    const v1::Signature& signature,
    const google::protobuf::Map<std::string, google::protobuf::Value>& generics) {
  std::map<std::string, check::Instance::Generic> decoded;
  for (const auto& [name, value] : generics) {
    if (std::ranges::find(signature.generics(), name) == signature.generics().end()) {
      return Invalid("UNKNOWN_ARGUMENT", "there is no generic ", Quote(name), " in ",
                     signature.text());
    }
    const std::optional<check::Instance::Generic> generic = DecodeGeneric(value);
    if (!generic) {
      return Invalid("BAD_VALUE", "the generic ", name,
                     " must be a number, a bool or the name of a type, such as \"f32\"");
    }
    decoded[name] = *generic;
  }
  return decoded;
}

Workspace::Uses FindUses(const v1::Signature& signature, const v1::RunRequest& request) {
  Workspace::Uses uses;
  for (const Parameter& parameter : signature.parameters()) {
    v1::ArrayRef spare;
    if (const v1::ArrayRef* ref = FindRef(request, parameter.name(), spare)) {
      Workspace::Use& use = uses.emplace(ref->name(), Workspace::Use::kRead).first->second;
      if (parameter.access() != v1::ACCESS_UNSPECIFIED) use = Workspace::Use::kWrite;
    }
  }
  return uses;
}

absl::StatusOr<Binding> Bind(const Module& module, const v1::Signature& signature,
                             v1::RunRequest& request, const Workspace* workspace) {
  absl::StatusOr<Binding> binding = Binder(module, signature, request, workspace).Run();
  if (!binding.ok()) return InContext(signature.name(), binding.status());
  return binding;
}

}  // namespace kiln::daemon
