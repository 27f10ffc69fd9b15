#include "client/cli/typed_function.h"

#include <algorithm>
#include <array>
#include <map>
#include <optional>
#include <ranges>
#include <span>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/substitute.h"
#include "client/cli/cpp_text.h"
#include "compiler/ir/dtype.h"

namespace kiln::cli {
namespace {

using absl::Substitute;

// In the order of `ir::DType`, which starts at 1.
constexpr auto kCppTypes = std::to_array<std::string_view>(
    {"bool", "std::int8_t", "std::int16_t", "std::int32_t", "std::int64_t", "std::uint8_t",
     "std::uint16_t", "std::uint32_t", "std::uint64_t", "kiln::Float16", "kiln::BFloat16", "float",
     "double", "std::int64_t"});
static_assert(kCppTypes.size() == static_cast<size_t>(ir::DType::kIndex));

std::string CppType(ir::DType dtype) { return std::string(kCppTypes[static_cast<int>(dtype) - 1]); }

std::string Axes(size_t count) { return absl::StrCat(count, count == 1 ? " axis" : " axes"); }

std::string Lines(std::span<const std::string> lines) {
  std::string text;
  for (const std::string& line : lines) absl::StrAppend(&text, "  ", line, "\n");
  return text;
}

class FunctionWriter {
 public:
  FunctionWriter(const Source& source, const check::Unit& unit, const v1::Signature& signature,
                 const std::string& name)
      : unit_(unit),
        function_(*unit.FindOwn(signature.name())->function),
        signature_(signature),
        products_(ProductsOf(source, signature.name())),
        name_(identifiers_.Take(name)) {}

  TypedFunction Run() && {
    Classify();
    for (const v1::Generic& generic : function_.generics()) {
      generic.constant() ? AddConstant(generic) : AddType(generic);
    }
    for (const Slot& slot : slots_) AddParameter(slot);
    // Last, as a later argument may tell an earlier output's rank.
    for (const Slot& slot : slots_) {
      if (slot.described->access() == v1::ACCESS_OUT) AddOutput(slot);
    }
    AddNamedResults();
    return {Structs(), Definition(), identifiers_.taken()};
  }

 private:
  struct Slot {
    const v1::Signature::Parameter* described;
    // In C++.
    std::string name;
    // It is written with brackets, as a vec is not.
    bool array;
    std::multiset<std::string_view> packs;
    // The template parameter that the argument's type is deduced as, if any. Of the arrays, only
    // the outputs that the daemon can make have none.
    std::string deduced;
  };
  struct Value {
    std::string name;
    std::string type;
    std::string expression;
  };

  // Names the parameters, and finds the arrays that must be given. An output must if it has a
  // dimension that nothing else tells.
  void Classify() {
    std::set<std::string_view> known(signature_.generics().begin(), signature_.generics().end());
    for (int i = 0; i < function_.parameters_size(); ++i) {
      const v1::Parameter& parameter = function_.parameters(i);
      slots_.push_back({&signature_.parameters(i), identifiers_.Take(parameter.name()),
                        parameter.type().has_shape()});
      known.insert(parameter.name());
    }
    for (const std::string& generic : signature_.generics()) {
      generics_[generic] = identifiers_.Take(generic);
    }
    for (const bool outputs : {false, true}) {
      for (int i = 0; i < function_.parameters_size(); ++i) {
        const v1::Parameter& parameter = function_.parameters(i);
        if (!slots_[i].array || (parameter.access() == v1::ACCESS_OUT) != outputs) continue;
        bool required = !outputs;
        for (const v1::Dimension& dimension : parameter.type().shape().dimensions()) {
          const std::string_view name = unit_.PlainName(dimension.extent());
          if (dimension.pack()) slots_[i].packs.insert(name);
          required |= !name.empty() && !unit_.IsConstant(name) && known.insert(name).second;
        }
        if (required) slots_[i].deduced = identifiers_.Take(CamelCase(parameter.name()) + "Array");
      }
    }
  }

  void Assert(const std::string& condition, std::string_view subject, std::string_view rule) {
    const std::string message = absl::StrCat(function_.name(), ": ", subject, " ", rule);
    assertions_.push_back(
        Substitute("static_assert(kiln::typed::$0, $1);", condition, StringLiteral(message)));
  }

  void AddConstant(const v1::Generic& generic) {
    const std::string& name = generics_[generic.name()];
    fields_.push_back(Substitute("kiln::typed::Optional<kiln::typed::Number<void>> $0{};", name));
    steps_.push_back(Substitute("call.SetConstant(\"$0\", options.$1);", generic.name(), name));
  }

  // The C++ for a generic's default, if C++ can tell. It is `index` for that type, which C++ cannot
  // tell from i64.
  std::optional<std::string> DefaultType(uint32_t id) const {
    const v1::Expression::Name& name = unit_.expression(id).name();
    if (name.name() == "compute_type" && name.generics_size() == 1) {
      std::optional<std::string> type = DefaultType(name.generics(0).value());
      if (!type || type == "index") return type;
      return Substitute("kiln::typed::ComputeType<$0>", *type);
    }
    if (generics_.contains(name.name())) {
      const auto found = types_.find(name.name());
      return found == types_.end() ? std::nullopt : std::optional(found->second);
    }
    if (const std::optional<ir::DType> dtype = ir::FindDType(name.name())) {
      return dtype == ir::DType::kIndex ? "index" : CppType(*dtype);
    }
    const check::Unit::Item* item = unit_.FindOwn(name.name());
    if (item == nullptr || item->alias == nullptr) return std::nullopt;
    return DefaultType(item->alias->type().element());
  }

  // What a generic type is unless the caller names it. As in the language, an array comes before
  // the default, and that before a number.
  std::optional<std::string> Infer(const v1::Generic& generic) {
    const auto typed = [&](const Slot& slot) {
      return slot.described->generic() == generic.name();
    };
    for (const Slot& slot : slots_) {
      if (typed(slot) && !slot.deduced.empty()) {
        return Substitute("kiln::typed::ElementOf<$0>", slot.deduced);
      }
    }
    if (generic.default_value() != 0) return DefaultType(generic.default_value());
    for (Slot& slot : slots_) {
      if (typed(slot) && !slot.described->array() && !slot.described->may_omit()) {
        return slot.deduced = identifiers_.Take(CamelCase(slot.described->name()) + "Number");
      }
    }
    return std::nullopt;
  }

  void AddType(const v1::Generic& generic) {
    const std::string& name = generics_[generic.name()];
    const std::optional<std::string> inferred = Infer(generic);
    std::string sent = name;
    if (inferred) {
      const bool index = inferred == "index";
      const std::string given = identifiers_.Take("Given" + CamelCase(generic.name()));
      optional_types_.push_back(Substitute("typename $0 = void", given));
      derived_types_.push_back(Substitute("typename $0 = kiln::typed::Or<$1, $2>", name, given,
                                          index ? "std::int64_t" : *inferred));
      types_[generic.name()] = index ? "index" : name;
      if (index) sent = given;
    } else if (std::ranges::any_of(signature_.parameters(), [&](const auto& parameter) {
                 return parameter.generic() == generic.name();
               })) {
      required_types_.push_back("typename " + name);
      types_[generic.name()] = name;
    } else {
      optional_types_.push_back(Substitute("typename $0 = void", name));
    }
    steps_.push_back(Substitute("call.SetType<$0>(\"$1\");", sent, generic.name()));
    if (generic.bound() == v1::Generic::BOUND_UNSPECIFIED || !types_.contains(generic.name()))
      return;
    constexpr std::array<std::string_view, 3> kTests = {"kIsFloat", "kIsInt", "kIsNumber"};
    constexpr std::array<std::string_view, 3> kKinds = {"a float", "an integer", "a number"};
    Assert(Substitute("$0<$1>", kTests[generic.bound() - 1], name), generic.name(),
           Substitute("must be $0 type", kKinds[generic.bound() - 1]));
  }

  std::string ElementType(const Slot& slot) const {
    const std::string& generic = slot.described->generic();
    return generic.empty() ? CppType(static_cast<ir::DType>(slot.described->dtype()))
                           : generics_.at(generic);
  }

  // The rank of `slot`, where those of `sources` that hold its packs tell it.
  static std::optional<std::string> RankOf(const Slot& slot, std::span<const Slot> sources) {
    if (slot.packs.empty()) return absl::StrCat(slot.described->rank());
    std::multiset<std::string_view> left = slot.packs;
    int more = static_cast<int>(slot.described->rank());
    std::string arrays;
    for (const Slot& source : sources) {
      if (source.deduced.empty() || source.packs.empty()) continue;
      while (std::ranges::includes(left, source.packs)) {
        for (const std::string_view pack : source.packs) left.erase(left.find(pack));
        more -= static_cast<int>(source.described->rank());
        absl::StrAppend(&arrays, ", ", source.deduced);
      }
    }
    if (!left.empty()) return std::nullopt;
    return Substitute("kiln::typed::kRankFrom<$0$1>", more, arrays);
  }

  void CheckArray(const Slot& slot) {
    const v1::Signature::Parameter& described = *slot.described;
    const std::string& type = slot.deduced;
    const std::string element = ElementType(slot);
    Assert(Substitute("kHolds<$0, $1>", type, element), described.name(),
           absl::StrCat("must be a kiln::Array of ", element));
    if (!slot.packs.empty() && described.rank() > 0) {
      Assert(Substitute("kHasAtLeast<$0, $1>", type, described.rank()), described.name(),
             "must have at least " + Axes(described.rank()));
    }
    if (const auto rank = RankOf(slot, std::span(slots_).first(&slot - slots_.data()))) {
      Assert(Substitute("kHasRank<$0, $1>", type, *rank), described.name(),
             slot.packs.empty()
                 ? "must have " + Axes(described.rank())
                 : Substitute("must have as many axes in ..$0 as the arrays before it",
                              absl::StrJoin(slot.packs, " and ..")));
    }
    if (described.access() != v1::ACCESS_UNSPECIFIED) {
      Assert(Substitute("kWritable<$0>", type), described.name(),
             "is written, so it cannot be const");
    }
  }

  void AddParameter(const Slot& slot) {
    const v1::Signature::Parameter& described = *slot.described;
    std::string argument = slot.name;
    std::string type = described.array() ? Substitute("kiln::typed::Compound<$0, $1>",
                                                      ElementType(slot), described.rank())
                                         : Substitute("kiln::typed::Number<$0>", ElementType(slot));
    if (slot.array && slot.deduced.empty()) {
      argument = "options." + slot.name;
    } else if (slot.array) {
      CheckArray(slot);
      parameters_.emplace_back(Substitute("$0&& $1", slot.deduced, slot.name), false);
    } else if (!slot.deduced.empty()) {
      argument = Substitute("$0($1)", type, slot.name);
      parameters_.emplace_back(Substitute("$0 $1", slot.deduced, slot.name), false);
    } else {
      if (described.may_omit()) type = Substitute("kiln::typed::Optional<$0>", type);
      parameters_.emplace_back(Substitute("const $0& $1", type, slot.name), described.may_omit());
    }
    if (!slot.deduced.empty()) deduced_types_.push_back("typename " + slot.deduced);
    steps_.push_back(Substitute("call.Pass(\"$0\", $1);", described.name(), argument));
  }

  void AddOutput(const Slot& slot) {
    std::string type = Substitute("kiln::Array<$0, $1>", ElementType(slot),
                                  RankOf(slot, slots_).value_or("kiln::kAnyRank"));
    if (!slot.packs.empty() || !slot.described->generic().empty()) {
      const std::string alias = identifiers_.Take(CamelCase(slot.described->name()) + "Out");
      derived_types_.push_back(Substitute("typename $0 = $1", alias, type));
      output_types_.push_back(type = alias);
    }
    if (slot.deduced.empty()) {
      fields_.push_back(Substitute("kiln::typed::Target<$0> $1{};", type, slot.name));
    }
    values_.push_back(
        {slot.name, type, Substitute("call.Out<$0>(\"$1\")", type, slot.described->name())});
  }

  // In the order in which the text first returns them.
  void AddNamedResults() {
    const auto place = [](const v1::Position& at) { return std::pair(at.line(), at.column()); };
    for (const v1::Statement& statement : unit_.module().statements()) {
      if (place(statement.position()) < place(function_.position())) continue;
      for (const v1::Argument& value : statement.return_values().values()) {
        if (products_.returned.erase(value.name()) == 0) continue;
        values_.push_back({identifiers_.Take(value.name()), "kiln::typed::Returned",
                           Substitute("call.Named(\"$0\")", value.name())});
      }
    }
  }

  bool streams() const { return !products_.emitted.empty(); }

  // The structs are templates on the types of the outputs that depend on the arguments.
  std::string StructType(std::string_view space) const {
    const std::string type = absl::StrCat(space, "::", name_);
    return output_types_.empty() ? type
                                 : Substitute("$0<$1>", type, absl::StrJoin(output_types_, ", "));
  }

  std::string Struct(std::string_view space, std::span<const std::string> fields) const {
    const std::string head =
        output_types_.empty()
            ? ""
            : Substitute("template <typename $0>\n", absl::StrJoin(output_types_, ", typename "));
    return Substitute("namespace $0 {\n$1struct $2 {\n$3};\n}  // namespace $0\n", space, head,
                      name_, Lines(fields));
  }

  std::string Structs() const {
    std::vector<std::string> fields = fields_;
    fields.insert(fields.end(), {"kiln::Timeout timeout{};", "std::stop_token stop{};",
                                 streams() ? "std::function<void(const std::string&)> on_print{};"
                                           : "std::optional<kiln::Future>* future = nullptr;"});
    std::string text = Struct("options", fields);
    if (streams() || values_.size() < 2) return text;
    fields.clear();
    for (const Value& value : values_)
      fields.push_back(Substitute("$0 $1;", value.type, value.name));
    return text + Struct("results", fields);
  }

  // The type that the function returns, and its last statements.
  std::pair<std::string, std::vector<std::string>> Ending() const {
    if (streams()) return {"kiln::Stream", {"return call.Start();"}};
    const std::string launch = "call.Launch(options.future);";
    if (values_.empty()) return {"kiln::Future", {"return " + launch}};
    if (values_.size() == 1) {
      return {values_[0].type, {launch, Substitute("return $0;", values_[0].expression)}};
    }
    const std::string all = absl::StrJoin(
        values_, ", ", [](std::string* out, const Value& value) { *out += value.expression; });
    return {StructType("results"), {launch, Substitute("return {$0};", all)}};
  }

  std::string Definition() const {
    std::vector<std::string> types;
    for (const auto* some :
         {&required_types_, &optional_types_, &deduced_types_, &derived_types_}) {
      types.insert(types.end(), some->begin(), some->end());
    }
    std::string parameters = Substitute("const $0& options = {}", StructType("options"));
    bool trailing = true;
    for (const auto& [text, optional] : std::views::reverse(parameters_)) {
      trailing = trailing && optional;
      parameters = absl::StrCat(text, trailing ? " = {}" : "", ",\n    ", parameters);
    }
    const auto [result, ending] = Ending();
    return absl::StrCat(
        types.empty() ? "" : Substitute("template <$0>\n", absl::StrJoin(types, ",\n          ")),
        streams() ? "[[nodiscard]] " : "", types.empty() ? "inline " : "", result, " ", name_,
        "(\n    const kiln::Client& gpu,\n    ", parameters, ") {\n", Lines(assertions_),
        "  kiln::typed::Call call(gpu, detail::Image(), \"", function_.name(), "\", options);\n",
        Lines(steps_), Lines(ending), "}\n");
  }

  const check::Unit& unit_;
  const v1::Function& function_;
  const v1::Signature& signature_;
  Products products_;
  Identifiers identifiers_;
  std::string name_;
  std::vector<Slot> slots_;
  // By their names in the module: the generics' names in C++, and the types that C++ knows.
  std::map<std::string, std::string> generics_;
  std::map<std::string, std::string> types_;

  // The template's parameters, in this order: those that the caller must name, those that the
  // caller may, those of the arguments, and those that follow from the rest.
  std::vector<std::string> required_types_;
  std::vector<std::string> optional_types_;
  std::vector<std::string> deduced_types_;
  std::vector<std::string> derived_types_;
  std::vector<std::string> output_types_;
  // Each with whether it has a default.
  std::vector<std::pair<std::string, bool>> parameters_;
  std::vector<std::string> fields_;
  std::vector<std::string> assertions_;
  std::vector<std::string> steps_;
  std::vector<Value> values_;
};

}  // namespace

TypedFunction WriteFunction(const Source& source, const check::Unit& unit,
                            const v1::Signature& signature, const std::string& name) {
  return FunctionWriter(source, unit, signature, name).Run();
}

}  // namespace kiln::cli
