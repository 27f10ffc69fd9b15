#include <algorithm>

#include "absl/strings/str_join.h"
#include "compiler/check/lower.h"
#include "compiler/lang/printer.h"

namespace kiln::check {
namespace {

// What the arguments of a call say its generics are.
class Inference {
 public:
  Inference(Context& c, const Invocation& call) : c_(c), call_(call), unit_(*call.unit) {
    const auto& parameters = call.function->parameters();
    for (int i = 0; i < parameters.size(); ++i) {
      if (!call.arguments[i]) continue;
      const Value& value = call.arguments[i]->value;
      Learn(parameters[i].type(), value);
      const auto* data = value.As<Data>();
      const bool compound = unit_.PlainName(parameters[i].type().element()).empty();
      const bool fits = parameters[i].type().has_shape() ? value.As<Array>() || value.As<Table>()
                        : compound ? value.As<Place>() || (data && !data->type.scalar())
                                   : value.As<Place>() || data || value.untyped();
      if (!fits && !misfit_) misfit_ = i;
    }
  }

  // From an argument that has a type.
  std::optional<Value> Firm(std::string_view name) const {
    const auto found = firm_.find(name);
    return found == firm_.end() ? std::nullopt : std::optional(found->second);
  }

  // From literals, which give way to a default.
  std::optional<Value> Loose(const v1::Generic& generic) const {
    const auto found = real_.find(generic.name());
    if (generic.constant() || (found == real_.end() && !call_.entry)) return std::nullopt;
    const bool real = found == real_.end()
                          ? generic.bound() != v1::Generic::BOUND_INT
                          : found->second || generic.bound() == v1::Generic::BOUND_FLOAT;
    return Type::Scalar(real ? DType::kF32 : DType::kI32);
  }

  // Some argument is poison, and might have told.
  bool blind() const { return blind_; }
  // The first argument that is not even of its parameter's kind.
  std::optional<int> misfit() const { return misfit_; }

 private:
  void Learn(const v1::Type& type, const Value& value) {
    blind_ = blind_ || value.poison();
    const auto* table = value.As<Table>();
    if (value.untyped() || (table != nullptr && !table->contents->element.known())) {
      real_[unit_.PlainName(type.element())] |= table ? table->contents->real : value.real();
    } else if (const auto* data = value.As<Data>()) {
      const Arguments& generics = unit_.expression(type.element()).name().generics();
      if (data->literals.empty() || generics.size() != 2) {
        Match(type.element(), data->type);
      } else {
        real_[unit_.PlainName(generics[0].value())] |= data->real();
        Size(generics[1].value(), data->type.columns);
      }
    } else if (const auto* place = value.As<Place>()) {
      Match(type.element(), place->type);
    } else if (table != nullptr) {
      Match(type.element(), table->contents->element);
    }
    std::vector<std::optional<int64_t>> extents;
    if (table != nullptr) extents.assign(table->shape.begin(), table->shape.end());
    const auto& dimensions = type.shape().dimensions();
    const bool packed = std::ranges::any_of(dimensions, &v1::Dimension::pack);
    if (const auto* array = value.As<Array>()) {
      // An array of vectors serves as one of scalars with one more axis, and the other way round.
      const bool same_rank = dimensions.size() == array->rank();
      const bool whole = (packed || same_rank) && !IsBounded(unit_.PlainName(type.element()));
      const bool compound = unit_.PlainName(type.element()).empty();
      Match(type.element(), whole || compound || !array->element.known()
                                ? array->element
                                : Type::Scalar(array->element.dtype));
      for (const Reg extent : array->extents) extents.push_back(c_.Known(extent));
    }
    for (size_t i = 0; !packed && i < std::min<size_t>(dimensions.size(), extents.size()); ++i) {
      if (extents[i]) Size(dimensions[i].extent(), *extents[i]);
    }
  }

  bool IsBounded(std::string_view name) const {
    return std::ranges::any_of(call_.function->generics(), [&](const v1::Generic& generic) {
      return generic.name() == name && generic.bound() != v1::Generic::BOUND_UNSPECIFIED;
    });
  }

  void Size(uint32_t id, int64_t size) {
    firm_.try_emplace(unit_.PlainName(id), Literal::Integer(size));
  }

  void Match(uint32_t id, const Type& type) {
    const v1::Expression::Name& name = unit_.expression(id).name();
    const Arguments& generics = name.generics();
    blind_ = blind_ || !type.known();
    if (generics.empty()) {
      firm_.try_emplace(name.name(), type);
      return;
    }
    firm_.try_emplace(unit_.PlainName(generics[0].value()),
                      type.known() ? Type::Scalar(type.dtype) : type);
    if (type.kind < Type::Kind::kVector || generics.size() < 2) return;
    Size(generics.rbegin()->value(), type.columns);
    if (generics.size() == 3) Size(generics[1].value(), type.rows);
  }

  Context& c_;
  const Invocation& call_;
  const Unit& unit_;
  absl::flat_hash_map<std::string_view, Value> firm_;
  absl::flat_hash_map<std::string_view, bool> real_;
  bool blind_ = false;
  std::optional<int> misfit_;
};

Value CheckGeneric(Context& c, const v1::Generic& generic, const Operand& operand) {
  const Value& value = operand.value;
  const std::string what = absl::StrCat(generic.name(), " of ", c.frame->function->name());
  if (value.poison()) return {};
  if (generic.constant()) {
    const auto* data = value.As<Data>();
    const auto* literal = value.As<Literal>();
    const uint32_t first =
        generic.candidates().empty() ? generic.default_value() : generic.candidates(0);
    const bool real = first != 0 && c.frame->unit->expression(first).has_real();
    if (literal != nullptr) return real ? Literal::Real(literal->AsDouble()) : *literal;
    if (data && std::ranges::all_of(data->parts, [&](Reg part) { return !!c.Known(part); })) {
      return value;
    }
    if (c.lone_fn && !value.As<Type>()) return {};
    return c.Error(operand.position, what, " must be a constant, but this is ", Describe(value),
                   data ? " that is known only at run time; make it a parameter" : "");
  }
  const auto* type = value.As<Type>();
  if (type == nullptr) {
    return c.Error(operand.position, what, " must be a type such as f32, but this is ",
                   Describe(value));
  }
  constexpr std::array<ir::TypeSet, 4> kAllowed = {0, ir::kFloats, ir::kIntegers, ir::kNumbers};
  constexpr std::array<std::string_view, 4> kNames = {"", "a float", "an integer", "a number"};
  if (generic.bound() == v1::Generic::BOUND_UNSPECIFIED || !type->known() ||
      (type->scalar() && ir::IsIn(type->dtype, kAllowed[generic.bound()]))) {
    return value;
  }
  return c.Error(operand.position, what, " must be ", kNames[generic.bound()], " type, but is ",
                 Name(*type), "; convert the arguments");
}

std::string SpellConstant(Context& c, const Value& value) {
  if (const auto* literal = value.As<Literal>()) return Spell(*literal);
  const auto* data = value.As<Data>();
  if (data == nullptr) return "?";
  const std::string parts = absl::StrJoin(data->parts, ", ", [&](std::string* out, Reg part) {
    out->append(c.b().AsConstant(part)->ToString());
  });
  return data->type.scalar() ? parts : absl::StrCat("(", parts, ")");
}

}  // namespace

bool BindGenerics(Context& c, const Invocation& call) {
  const Inference inference(c, call);
  const v1::Function& function = *call.function;
  std::vector<std::string> notes;
  std::vector<std::string> chosen;
  bool bound = true;
  for (int i = 0; i < function.generics_size(); ++i) {
    const v1::Generic& generic = function.generics(i);
    Operand operand = {.position = c.position};
    if (call.generics[i]) {
      operand = *call.generics[i];
    } else if (const std::optional<Value> firm = inference.Firm(generic.name())) {
      operand.value = *firm;
    } else if (!generic.candidates().empty()) {
      operand = Evaluate(c, generic.candidates(call.choice ? call.choice->picks[i] : 0));
    } else if (generic.default_value() != 0) {
      operand = Evaluate(c, generic.default_value());
    } else if (const std::optional<Value> loose = inference.Loose(generic)) {
      operand.value = *loose;
    } else if (const std::optional<int> at = inference.misfit(); at && !inference.blind()) {
      const v1::Parameter& parameter = function.parameters(*at);
      c.Error(call.arguments[*at]->position, "the argument ", parameter.name(), " of ",
              function.name(), " must be ", lang::PrintType(call.unit->module(), parameter.type()),
              ", but this is ", Describe(call.arguments[*at]->value),
              parameter.type().has_shape() ? "; pass an array, or a view such as x[a..b]"
              : call.arguments[*at]->value.As<Array>()
                  ? "; pass an element, or consecutive ones as in load<4>(x, i)"
                  : "");
    } else if (!inference.blind() && !(call.entry && c.session.checking)) {
      c.Error(c.position, "nothing tells what ", generic.name(), " of ", function.name(), " is; ",
              call.entry ? "give it among the generics"
                         : absl::StrCat("name it, as in ", function.name(), "<", generic.name(),
                                        generic.constant() ? " = 16" : " = f32", ">(...)"));
    }
    const Value value = CheckGeneric(c, generic, operand);
    c.Declare(generic.name(), value, Binding::Role::kGeneric);
    const auto* type = value.As<Type>();
    const auto* literal = value.As<Literal>();
    bound = bound && !value.poison() && (type == nullptr || type->known());
    if (literal != nullptr || (type != nullptr && type->known())) {
      notes.push_back(absl::StrCat(generic.name(), " = ", type ? Name(*type) : Spell(*literal)));
    }
    if (!generic.candidates().empty()) {
      chosen.push_back(absl::StrCat(generic.name(), " = ", SpellConstant(c, value)));
    }
  }
  if (call.choice != nullptr) call.choice->constants = absl::StrJoin(chosen, ", ");
  c.frame->generics = absl::StrJoin(notes, ", ");
  return bound;
}

}  // namespace kiln::check
