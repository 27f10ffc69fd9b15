#include "compiler/check/check.h"

#include <algorithm>
#include <array>
#include <mutex>
#include <utility>

#include "absl/base/no_destructor.h"
#include "absl/strings/str_join.h"
#include "common/status.h"
#include "compiler/check/library.h"
#include "compiler/check/lower.h"
#include "compiler/ir/validate.h"
#include "compiler/lang/printer.h"
#include "compiler/lang/syntax.h"
#include "compiler/lang/text.h"

namespace kiln::check {
namespace {

// One type of each family that a bound allows. An open type has none.
std::vector<DType> Representatives(v1::Generic::Bound bound) {
  if (bound == v1::Generic::BOUND_FLOAT) return {DType::kF32};
  if (bound == v1::Generic::BOUND_INT) return {DType::kI32, DType::kU32};
  if (bound == v1::Generic::BOUND_NUMBER) return {DType::kF32, DType::kI32, DType::kU32};
  return {};
}

// An entry of the library has no place in the user's text.
Position PlaceInEntry(Context& c, const Invocation& call, const v1::Position& position) {
  return call.unit == &c.session.unit ? c.Locate(position) : Position{};
}

Invocation EntryCall(Context& c, const Unit::Item& item) {
  const v1::Function& function = *item.function;
  Invocation call = {.unit = item.unit, .function = &function, .entry = true};
  c.plan.name = function.name();
  c.position = PlaceInEntry(c, call, function.position());
  call.generics.resize(function.generics_size());
  call.arguments.resize(function.parameters_size());
  return call;
}

// Gives false once the module's work is spent.
bool CheckFunction(Session& session, const Unit::Item& item) {
  const v1::Function& function = *item.function;
  size_t rounds = 1;
  for (size_t round = 0; round < rounds; ++round) {
    Context c(session);
    Invocation call = EntryCall(c, item);
    if (!CheckDeclaration(c, session.unit, function)) return true;
    for (int i = 0; i < function.generics_size(); ++i) {
      const v1::Generic& generic = function.generics(i);
      if (generic.constant()) continue;
      const std::vector<DType> types = Representatives(generic.bound());
      rounds = std::max(rounds, types.size());
      call.generics[i] = {types.empty() ? Type{} : Type::Scalar(types[round % types.size()]),
                          c.position};
    }
    c.lone_fn = function.kind() == v1::Function::KIND_FN;
    if (c.lone_fn) {
      Rehearse(c, [&] { Inline(c, call); });
    } else {
      Inline(c, call);
    }
    if (c.stopped) return false;
  }
  return true;
}

v1::Signature::Parameter DescribeParameter(Context& c, const v1::Function& function,
                                           const v1::Parameter& parameter) {
  const Unit& unit = *c.frame->unit;
  v1::Signature::Parameter result;
  result.set_name(parameter.name());
  result.set_access(parameter.access());
  result.set_may_omit(parameter.default_value() != 0 || parameter.access() == v1::ACCESS_OUT);
  const auto& dimensions = parameter.type().shape().dimensions();
  size_t rank = dimensions.size() - std::ranges::count_if(dimensions, &v1::Dimension::pack);
  result.set_any_rank(rank < dimensions.size());
  // The sizes of a vec or mat may be generic, and do not matter here.
  uint32_t element = parameter.type().element();
  if (const Arguments& generics = unit.expression(element).name().generics(); !generics.empty()) {
    rank += generics.size() - 1;
    element = generics[0].value();
  }
  const std::string_view name = unit.PlainName(element);
  if (std::ranges::any_of(function.generics(),
                          [&](auto& generic) { return generic.name() == name; })) {
    result.set_generic(name);
  } else {
    const Type type = NamedType(c, element);
    result.set_dtype(static_cast<v1::Dtype>(type.dtype));
    rank += type.Trailing().size();
  }
  result.set_array(parameter.type().has_shape() || rank > 0);
  result.set_rank(rank);
  return result;
}

v1::Signature DescribeEntry(Context& c, const Unit& unit, const v1::Function& function) {
  Frame frame = {.unit = &unit};
  const Override in_frame(c.frame, &frame);
  v1::Signature signature;
  signature.set_name(function.name());
  signature.set_kind(function.kind());
  signature.set_text(lang::PrintSignature(unit.module(), function));
  for (const v1::Generic& generic : function.generics()) signature.add_generics(generic.name());
  for (const v1::Parameter& parameter : function.parameters()) {
    *signature.add_parameters() = DescribeParameter(c, function, parameter);
  }
  return signature;
}

bool SameStorage(DType a, DType b) {
  const auto stored = [](DType dtype) { return dtype == DType::kIndex ? DType::kI64 : dtype; };
  return stored(a) == stored(b);
}

absl::Status Refuse(const v1::Function& function, std::string_view problem) {
  return absl::InvalidArgumentError(absl::StrCat(function.name(), ": ", problem));
}

absl::Status TakeGenerics(Context& c, const Instance& instance, Invocation& call) {
  const auto& declared = call.function->generics();
  for (const auto& [name, given] : instance.generics) {
    const auto found =
        std::ranges::find_if(declared, [&](auto& generic) { return generic.name() == name; });
    if (found == declared.end())
      return Refuse(*call.function, "there is no generic called " + name);
    Value value;
    if (const auto* dtype = std::get_if<DType>(&given)) value = Type::Scalar(*dtype);
    if (const auto* flag = std::get_if<bool>(&given)) value = ScalarData(c, c.b().Bool(*flag));
    if (const auto* integer = std::get_if<int64_t>(&given)) value = Literal::Integer(*integer);
    if (const auto* number = std::get_if<double>(&given)) value = Literal::Real(*number);
    call.generics[found - declared.begin()] = {value, PlaceInEntry(c, call, found->position())};
  }
  return absl::OkStatus();
}

// Makes the plan's parameters.
absl::Status TakeArguments(Context& c, const Instance& instance, Invocation& call) {
  const v1::Function& function = *call.function;
  if (instance.arguments.size() != function.parameters_size()) {
    return Refuse(function,
                  absl::StrCat("it takes ", Count(function.parameters_size(), "argument")));
  }
  const v1::Signature signature = DescribeEntry(c, *call.unit, function);
  // The type that each generic has so far, and the reason.
  absl::flat_hash_map<std::string, std::pair<DType, std::string>> types;
  for (const auto& [name, given] : instance.generics) {
    if (const auto* dtype = std::get_if<DType>(&given)) types[name] = {*dtype, ""};
  }
  for (int i = 0; i < function.parameters_size(); ++i) {
    const v1::Signature::Parameter& parameter = signature.parameters(i);
    const std::string& name = parameter.name();
    const std::optional<Instance::Argument>& given = instance.arguments[i];
    if (!given && parameter.may_omit()) continue;
    if (!given)
      return Refuse(function, absl::StrCat(name, " is missing; the entry is ", signature.text()));
    auto dtype = static_cast<DType>(parameter.dtype());
    std::string expected = "it must be ";
    std::string source;
    if (!parameter.generic().empty()) {
      std::tie(dtype, source) =
          types.try_emplace(parameter.generic(), given->dtype, " from " + name).first->second;
      expected = parameter.generic() + " is ";
    }
    if (c.failed()) return absl::OkStatus();
    if (!SameStorage(dtype, given->dtype)) {
      return Refuse(function, absl::StrCat(name, " is ", ir::Name(given->dtype), ", but ", expected,
                                           ir::Name(dtype), source));
    }
    const int rank = static_cast<int>(parameter.rank());
    if (given->rank > ir::kMaxRank || given->rank < rank ||
        (given->rank > rank && !parameter.any_rank())) {
      const std::string needed = given->rank > ir::kMaxRank && parameter.any_rank()
                                     ? absl::StrCat("at most ", ir::kMaxRank)
                                     : absl::StrCat(parameter.any_rank() ? "at least " : "", rank);
      return Refuse(function,
                    absl::StrCat(name, " has ", Count(given->rank, "axis", "axes"),
                                 ", but must have ", needed, "; the entry is ", signature.text()));
    }
    call.arguments[i] = {parameter.array()
                             ? Value(PlanArray(c, name, Type::Scalar(dtype), given->rank))
                             : ScalarData(c, c.b().Parameter({dtype})),
                         PlaceInEntry(c, call, function.parameters(i).position())};
  }
  return absl::OkStatus();
}

// Moves the session's diagnostics out in the order of the text, and gives the first error.
absl::Status Deliver(Session& session, lang::Diagnostics& diagnostics) {
  std::ranges::stable_sort(session.diagnostics, {}, [](const lang::Diagnostic& diagnostic) {
    return std::pair(diagnostic.line, diagnostic.column);
  });
  diagnostics.insert(diagnostics.end(), session.diagnostics.begin(), session.diagnostics.end());
  const auto error = std::ranges::find(session.diagnostics, lang::Diagnostic::Severity::kError,
                                       &lang::Diagnostic::severity);
  if (error == session.diagnostics.end()) return absl::OkStatus();
  return absl::InvalidArgumentError(lang::Render({&*error, 1}, session.unit.module(), "")[0]);
}

std::vector<v1::Signature> CheckUnit(const v1::Module& module, bool library,
                                     lang::Diagnostics& diagnostics) {
  Session session(module, {}, library);
  session.checking = true;
  std::vector<v1::Signature> signatures;
  for (const auto& [name, item] : session.unit.entries()) {
    Context c(session);
    c.plan.name = name;
    c.position = c.Locate(*item.position);
    if (const Unit::Item* first = session.unit.Find(name); first != &item) {
      c.Error(c.position, name, " is already defined, on line ", first->position->line(),
              "; rename one");
    } else if (item.function == nullptr) {
      EvaluateItem(c, item);
    } else if (item.function->kind() != v1::Function::KIND_FN &&
               CheckDeclaration(c, session.unit, *item.function)) {
      signatures.push_back(DescribeEntry(c, session.unit, *item.function));
    }
    if (c.stopped || (item.function != nullptr && !CheckFunction(session, item))) break;
  }
  Deliver(session, diagnostics).IgnoreError();
  return signatures;
}

absl::StatusOr<const v1::Signature*> LibrarySignature(std::string_view name) {
  const Unit::Item* item = FindInLibrary(name);
  if (item == nullptr) {
    return absl::InvalidArgumentError(
        absl::StrCat("there is no ", lang::Abbreviate(name, 80), "; ", AdviseOnLibraryName(name)));
  }
  struct Known {
    std::mutex mutex;
    std::map<const Unit::Item*, v1::Signature> signatures;
  };
  static absl::NoDestructor<Known> known;
  const std::scoped_lock lock(known->mutex);
  const auto [found, added] = known->signatures.try_emplace(item);
  if (added) {
    Session session(v1::Module::default_instance(), {});
    Context c(session);
    found->second = DescribeEntry(c, *item->unit, *item->function);
  }
  return &found->second;
}

}  // namespace

std::vector<v1::Signature> CheckModule(const v1::Module& module, lang::Diagnostics& diagnostics) {
  return CheckUnit(module, false, diagnostics);
}

std::vector<v1::Signature> CheckLibraryFile(v1::Module module, lang::Diagnostics& diagnostics) {
  QualifyEntries(module);
  return CheckUnit(module, true, diagnostics);
}

bool IsLibraryName(std::string_view entry) { return entry.starts_with(lang::kLibraryPrefix); }

std::vector<v1::Signature> LibrarySignatures() {
  std::vector<v1::Signature> signatures;
  for (const std::string_view name : LibraryEntries()) {
    if (const auto found = LibrarySignature(name); found.ok()) signatures.push_back(**found);
  }
  return signatures;
}

const v1::Module& ModuleOf(const v1::Module* module, std::string_view entry) {
  const Unit::Item* item = IsLibraryName(entry) ? FindInLibrary(entry) : nullptr;
  return item == nullptr ? *module : item->unit->module();
}

absl::StatusOr<const v1::Signature*> FindEntry(std::span<const v1::Signature> signatures,
                                               std::string_view name) {
  if (IsLibraryName(name) || (name == "std" && signatures.empty())) return LibrarySignature(name);
  if (signatures.empty())
    return absl::InvalidArgumentError("the module has no kernel or graph to run");
  if (name.empty() && signatures.size() == 1) return signatures.data();
  for (const v1::Signature& signature : signatures) {
    if (signature.name() == name) return &signature;
  }
  constexpr size_t kShown = 20;
  const std::string choices = absl::StrJoin(
      signatures.first(std::min(kShown, signatures.size())), ", ",
      [](std::string* out, const v1::Signature& signature) { out->append(signature.name()); });
  return absl::InvalidArgumentError(
      absl::StrCat(name.empty() ? "name the entry to run"
                                : absl::StrCat("there is no kernel or graph called ", name),
                   "; the module has ", choices, signatures.size() > kShown ? " and more" : ""));
}

Instance TypicalInstance(const v1::Module& module, const v1::Signature& signature,
                         std::map<std::string, Instance::Generic> generics) {
  const Unit own(module);
  const Unit::Item* item = own.Find(signature.name());
  Instance instance = {.entry = signature.name(), .generics = std::move(generics)};
  if (item == nullptr || item->function == nullptr) return instance;
  const v1::Function* function = item->function;
  const Unit& unit = *item->unit;
  absl::flat_hash_map<std::string_view, DType> types;
  for (const v1::Generic& generic : function->generics()) {
    const auto given = instance.generics.find(generic.name());
    std::optional<DType> dtype;
    if (generic.default_value() != 0)
      dtype = ir::FindDType(unit.PlainName(generic.default_value()));
    if (given != instance.generics.end() && std::holds_alternative<DType>(given->second)) {
      dtype = std::get<DType>(given->second);
    }
    types[generic.name()] =
        dtype.value_or(generic.bound() == v1::Generic::BOUND_INT ? DType::kI32 : DType::kF32);
  }
  // An output is given too if it names a dimension that nothing else does.
  absl::flat_hash_set<std::string_view> known;
  for (const v1::Generic& generic : function->generics()) known.insert(generic.name());
  for (const v1::Parameter& parameter : function->parameters()) {
    known.insert(parameter.name());
    if (parameter.access() == v1::ACCESS_OUT) continue;
    for (const auto& dimension : parameter.type().shape().dimensions())
      known.insert(unit.PlainName(dimension.extent()));
  }
  for (int i = 0; i < signature.parameters_size(); ++i) {
    const v1::Signature::Parameter& parameter = signature.parameters(i);
    bool given = parameter.access() != v1::ACCESS_OUT;
    int rank = static_cast<int>(parameter.rank());
    for (const v1::Dimension& dimension : function->parameters(i).type().shape().dimensions()) {
      const std::string_view name = unit.PlainName(dimension.extent());
      if (dimension.pack()) ++rank;
      if (!name.empty() && !unit.IsConstant(name) && known.insert(name).second) given = true;
    }
    const DType dtype = parameter.generic().empty() ? static_cast<DType>(parameter.dtype())
                                                    : types[parameter.generic()];
    instance.arguments.push_back(given ? std::optional<Instance::Argument>({dtype, rank})
                                       : std::nullopt);
  }
  return instance;
}

absl::StatusOr<ir::Plan> Instantiate(const v1::Module& module, const Instance& instance,
                                     const ir::Target& target, lang::Diagnostics& diagnostics) {
  Session session(module, target);
  session.tuning = instance.tuning;
  const Unit::Item* item = session.unit.Find(instance.entry);
  if (item == nullptr || item->function == nullptr ||
      item->function->kind() == v1::Function::KIND_FN) {
    return absl::InvalidArgumentError("there is no kernel or graph called " + instance.entry);
  }
  Context c(session);
  Invocation call = EntryCall(c, *item);
  if (CheckDeclaration(c, *item->unit, *item->function)) {
    KILN_RETURN_IF_ERROR(TakeGenerics(c, instance, call));
    KILN_RETURN_IF_ERROR(TakeArguments(c, instance, call));
    if (!c.failed()) Inline(c, call);
  }
  KILN_RETURN_IF_ERROR(Deliver(session, diagnostics));
  c.b().Finish();
  c.ledger.Finish();
  KILN_RETURN_IF_ERROR(ir::ValidatePlan(c.plan));
  return std::move(c.plan);
}

absl::StatusOr<ir::Function> LowerFunction(const v1::Module& module, std::string_view name,
                                           std::span<const ir::DType> parameters) {
  Session session(module, {});
  session.math = true;
  const Unit::Item* item = session.unit.Find(name);
  if (item == nullptr || item->function == nullptr || !item->function->has_result() ||
      item->function->parameters_size() != parameters.size()) {
    return absl::InvalidArgumentError(absl::StrCat("there is no fn ", name, " with a result and ",
                                                   Count(parameters.size(), "parameter")));
  }
  Context c(session);
  ir::Function function;
  Writer writer(function);
  c.writer = &writer;
  Invocation call = EntryCall(c, *item);
  for (size_t i = 0; i < parameters.size(); ++i) {
    call.arguments[i] = {ScalarData(c, c.b().Parameter({parameters[i]})), c.position};
  }
  const Value result =
      CheckDeclaration(c, session.unit, *item->function) ? Inline(c, call) : Value();
  lang::Diagnostics diagnostics;
  KILN_RETURN_IF_ERROR(Deliver(session, diagnostics));
  const auto* data = result.As<Data>();
  if (data == nullptr || !data->type.scalar()) {
    return absl::InvalidArgumentError(absl::StrCat(name, " does not return a scalar"));
  }
  c.b().Do(Op::kYield, data->parts);
  c.b().Finish();
  return function;
}

}  // namespace kiln::check
