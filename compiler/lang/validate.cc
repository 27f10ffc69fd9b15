#include "compiler/lang/validate.h"

#include <algorithm>
#include <cmath>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "compiler/lang/limits.h"
#include "compiler/lang/syntax.h"
#include "compiler/lang/text.h"

namespace kiln::lang {
namespace {

// Visits each node once, in the order of its list, so it needs no recursion. The first fault is
// kept.
class ModuleValidator {
 public:
  explicit ModuleValidator(const v1::Module& module) : module_(module) {}

  absl::Status Run() && {
    Require(
        static_cast<size_t>(module_.expressions_size()) + module_.statements_size() <= kMaxNodes,
        "it has more than ", kMaxNodes, " expressions and statements");
    Text(module_.name(), "name");
    Require(!status_.ok() || Escape(module_.name()) == module_.name(),
            "name has a control character");
    for (const std::string& file : module_.other_files()) Text(file, "one of other_files");
    Each("expression", module_.expressions());
    Each("statement", module_.statements());
    Each("constant", module_.constants());
    Each("alias", module_.aliases());
    Each("struct", module_.structs());
    Each("function", module_.functions());
    return std::move(status_);
  }

 private:
  // What is known of a node that has been visited.
  struct Node {
    int height = 0;
    bool used = false;
  };
  // The kinds of expression that are allowed in one place only.
  enum class Also : uint8_t { kNothing, kRange, kText };
  using Arguments = google::protobuf::RepeatedPtrField<v1::Argument>;

  template <typename Item>
  void Each(std::string_view what, const google::protobuf::RepeatedPtrField<Item>& items) {
    what_ = what;
    for (number_ = 1; number_ <= items.size() && status_.ok(); ++number_) {
      height_ = 0;
      Check(items[number_ - 1]);
    }
  }

  template <typename... Parts>
  bool Require(bool holds, const Parts&... message) {
    if (!holds) Refuse({absl::AlphaNum(message).Piece()...});
    return holds;
  }

  void Refuse(std::initializer_list<std::string_view> message) {
    if (!status_.ok()) return;
    std::string text = "malformed IR: ";
    absl::StrAppend(&text, what_.empty() ? "module" : absl::StrCat(what_, " ", number_), ": ");
    for (const std::string_view part : message) text += part;
    status_ = absl::InvalidArgumentError(text);
  }

  void Identifier(std::string_view name, std::string_view field) {
    if (!Require(!name.empty(), field, " is missing")) return;
    Require(name.size() <= kMaxNameBytes, field, " is longer than ", kMaxNameBytes, " characters");
    const bool plain = !absl::ascii_isdigit(name.front()) && std::ranges::all_of(name, [](char c) {
      return absl::ascii_isalnum(c) || c == '_';
    });
    if (!plain) Refuse({field, " ", Quote(name), " is not an identifier"});
    if (IsReserved(name)) Refuse({field, " ", Quote(name), " is a reserved word"});
  }

  void Text(std::string_view text, std::string_view field) {
    if (Require(text.size() <= kMaxTextBytes, field, " is longer than ", kMaxTextBytes, " bytes")) {
      Require(ValidUtf8Prefix(text) == text.size(), field, " is not valid UTF-8");
    }
  }

  // Takes the one reference that a node may have. `nodes` holds only those visited so far.
  bool Claim(std::vector<Node>& nodes, std::string_view list, uint32_t number,
             std::string_view field) {
    return Require(number != 0, field, " is missing") &&
           Require(number <= nodes.size(), field, " refers to ", list, " ", number,
                   ", which does not come before it") &&
           Require(!std::exchange(nodes[number - 1].used, true), field, " refers to ", list, " ",
                   number, ", which is already in use");
  }

  // After a fault it gives an empty expression.
  const v1::Expression& Use(uint32_t number, std::string_view field, Also also = Also::kNothing) {
    if (!Claim(expressions_, "expression", number, field)) {
      return v1::Expression::default_instance();
    }
    const v1::Expression& expression = module_.expressions(number - 1);
    Require(!expression.has_range() || also == Also::kRange, field,
            " is a range, which can only be a subscript");
    Require(!expression.has_text() || also == Also::kText, field,
            " is text, which can only be printed");
    return expression;
  }

  void UseIfPresent(uint32_t number, std::string_view field) {
    if (number != 0) Use(number, field);
  }

  void Check(const Arguments& arguments) {
    for (const v1::Argument& argument : arguments) {
      if (!argument.name().empty()) Identifier(argument.name(), "an argument's name");
      Use(argument.value(), "an argument's value");
    }
  }

  void Check(const v1::Expression& expression) {
    switch (expression.kind_case()) {
      case v1::Expression::kInteger:
      case v1::Expression::kBoolean:
        break;
      case v1::Expression::kReal:
        Require(std::isfinite(expression.real()) && !std::signbit(expression.real()),
                "real must be finite and not negative");
        break;
      case v1::Expression::kText:
        Text(expression.text(), "text");
        break;
      case v1::Expression::kName:
        Identifier(expression.name().name(), "name");
        Check(expression.name().generics());
        break;
      case v1::Expression::kUnary: {
        const OperatorInfo* info = FindOperator(expression.unary().op());
        Require(info != nullptr && info->IsPrefix(), "op is not a unary operator");
        Use(expression.unary().operand(), "operand");
        break;
      }
      case v1::Expression::kBinary: {
        const OperatorInfo* info = FindOperator(expression.binary().op());
        Require(info != nullptr && info->IsBinary(), "op is not a binary operator");
        Use(expression.binary().left(), "left");
        Use(expression.binary().right(), "right");
        break;
      }
      case v1::Expression::kCall:
        Identifier(absl::StripPrefix(expression.call().callee(), kLibraryPrefix), "callee");
        Check(expression.call().generics());
        Check(expression.call().arguments());
        break;
      case v1::Expression::kIndex:
        Use(expression.index().base(), "base");
        for (const uint32_t subscript : expression.index().subscripts()) {
          Use(subscript, "a subscript", Also::kRange);
        }
        break;
      case v1::Expression::kRange:
        UseIfPresent(expression.range().start(), "start");
        UseIfPresent(expression.range().end(), "end");
        UseIfPresent(expression.range().step(), "step");
        break;
      case v1::Expression::kMember:
        Use(expression.member().base(), "base");
        Identifier(expression.member().name(), "name");
        break;
      case v1::Expression::kList:
        Require(!expression.list().elements().empty(), "a list needs an element");
        for (const uint32_t element : expression.list().elements()) Use(element, "an element");
        break;
      case v1::Expression::KIND_NOT_SET:
        Refuse({"kind is missing"});
    }
    if (!status_.ok()) return;
    ForEachOperand(expression, [&](uint32_t operand) {
      if (operand != 0) height_ = std::max(height_, expressions_[operand - 1].height);
    });
    Require(height_ < kMaxExpressionDepth, "it is more than ", kMaxExpressionDepth, " deep");
    expressions_.push_back({.height = height_ + 1});
  }

  void Check(const v1::Type& type) {
    Require(Use(type.element(), "the type's element").has_name(),
            "the type's element is not a name");
    for (const v1::Dimension& dimension : type.shape().dimensions()) {
      const v1::Expression& extent = Use(dimension.extent(), "an extent");
      Require(!dimension.pack() || (extent.has_name() && extent.name().generics().empty()),
              "a pack is not a plain name");
    }
  }

  void Check(const v1::Block& block) {
    for (const uint32_t statement : block.statements()) {
      if (!Claim(statements_, "statement", statement, "a block")) return;
      height_ = std::max(height_, statements_[statement - 1].height);
    }
  }

  void Check(const v1::Counter& counter) {
    Identifier(counter.name(), "the counter's name");
    Use(counter.range().start(), "the range's start");
    Use(counter.range().end(), "the range's end");
    UseIfPresent(counter.range().step(), "the range's step");
  }

  void Check(const v1::Statement::Declare& declare) {
    Identifier(declare.name(), "name");
    if (declare.has_type()) Check(declare.type());
    UseIfPresent(declare.value(), "value");
    switch (declare.kind()) {
      case v1::Statement::Declare::KIND_LET:
        Require(declare.value() != 0, "a let needs a value");
        break;
      case v1::Statement::Declare::KIND_VAR:
        Require(declare.has_type() || declare.value() != 0, "a var needs a type or a value");
        break;
      case v1::Statement::Declare::KIND_SHARED:
        Require(declare.has_type() && declare.value() == 0, "a shared needs a type and no value");
        break;
      default:
        Refuse({"the declaration's kind is missing or unknown"});
    }
  }

  void Check(const v1::Statement::Assign& assign) {
    Require(IsPlace(Use(assign.target(), "target")), "target cannot be assigned to");
    const OperatorInfo* info = FindOperator(assign.op());
    Require(assign.op() == v1::OPERATOR_UNSPECIFIED || (info != nullptr && info->assigns),
            "op is not an assignment's operator");
    Use(assign.value(), "value");
  }

  void Check(const v1::Statement::If& if_else) {
    Require(!if_else.branches().empty(), "an if needs a branch");
    for (const v1::Statement::If::Branch& branch : if_else.branches()) {
      Use(branch.condition(), "condition");
      Check(branch.body());
    }
    Check(if_else.otherwise());
  }

  void Check(const v1::Statement::Switch& switch_on) {
    Use(switch_on.subject(), "subject");
    for (const v1::Statement::Switch::Case& arm : switch_on.cases()) {
      Require(!arm.values().empty(), "a case needs a value");
      for (const uint32_t value : arm.values()) Use(value, "a case's value");
      Check(arm.body());
    }
    Check(switch_on.otherwise());
  }

  void Check(const v1::Statement::Return& result) {
    Check(result.values());
    for (const v1::Argument& value : result.values()) {
      Require(result.values_size() == 1 || !value.name().empty(), "several results need names");
    }
  }

  void Check(const v1::Statement& statement) {
    switch (statement.kind_case()) {
      case v1::Statement::kDeclare:
        Check(statement.declare());
        break;
      case v1::Statement::kAssign:
        Check(statement.assign());
        break;
      case v1::Statement::kCall:
        Require(Use(statement.call(), "call").has_call(), "call is not a call expression");
        break;
      case v1::Statement::kIfElse:
        Check(statement.if_else());
        break;
      case v1::Statement::kForLoop:
        Check(statement.for_loop().counter());
        Check(statement.for_loop().body());
        break;
      case v1::Statement::kParallel:
        Require(!statement.parallel().counters().empty(), "a parallel loop needs a counter");
        for (const v1::Counter& counter : statement.parallel().counters()) Check(counter);
        Check(statement.parallel().body());
        break;
      case v1::Statement::kWhileLoop:
        Use(statement.while_loop().condition(), "condition");
        Check(statement.while_loop().body());
        break;
      case v1::Statement::kSwitchOn:
        Check(statement.switch_on());
        break;
      case v1::Statement::kBreakLoop:
      case v1::Statement::kContinueLoop:
        break;
      case v1::Statement::kReturnValues:
        Check(statement.return_values());
        break;
      case v1::Statement::kEmit:
        Identifier(statement.emit().name(), "name");
        Use(statement.emit().value(), "value");
        break;
      case v1::Statement::kAssertion:
        Use(statement.assertion().condition(), "condition");
        Text(statement.assertion().message(), "message");
        break;
      case v1::Statement::kPrint:
        for (const uint32_t value : statement.print().values()) Use(value, "a value", Also::kText);
        break;
      case v1::Statement::KIND_NOT_SET:
        Refuse({"kind is missing"});
    }
    Require(height_ < kMaxStatementDepth, "it is more than ", kMaxStatementDepth, " deep");
    statements_.push_back({.height = height_ + 1});
  }

  void Check(const v1::Constant& constant) {
    Identifier(constant.name(), "name");
    if (constant.has_type()) Check(constant.type());
    Use(constant.value(), "value");
  }

  void Check(const v1::TypeAlias& alias) {
    Identifier(alias.name(), "name");
    Check(alias.type());
  }

  void Check(const v1::Struct& record) {
    Identifier(record.name(), "name");
    for (const v1::Field& field : record.fields()) {
      Identifier(field.name(), "a field's name");
      Check(field.type());
    }
  }

  void Check(const v1::Generic& generic) {
    Identifier(generic.name(), "a generic's name");
    Require(v1::Generic::Bound_IsValid(generic.bound()), "a generic's bound is unknown");
    Require(!generic.constant() || generic.bound() == v1::Generic::BOUND_UNSPECIFIED,
            "a generic constant has a bound");
    for (const uint32_t candidate : generic.candidates()) Use(candidate, "a candidate");
    Require(generic.candidates().empty() || (generic.constant() && generic.default_value() == 0),
            "a generic with candidates is a type or has a default");
    if (generic.default_value() == 0) return;
    Require(Use(generic.default_value(), "a generic's default").has_name() || generic.constant(),
            "a generic type's default is not a name");
  }

  void Check(const v1::Function& function) {
    Require(v1::Function::Kind_IsValid(function.kind()) &&
                function.kind() != v1::Function::KIND_UNSPECIFIED,
            "kind is missing or unknown");
    Identifier(function.name(), "name");
    for (const v1::Generic& generic : function.generics()) Check(generic);
    const std::string problem = CandidatesProblem(function);
    Require(problem.empty(), problem);
    for (const v1::Parameter& parameter : function.parameters()) {
      Identifier(parameter.name(), "a parameter's name");
      Require(v1::Access_IsValid(parameter.access()), "a parameter's access is unknown");
      Require(!parameter.uninit() ||
                  (parameter.access() == v1::ACCESS_OUT && parameter.type().has_shape()),
              "only an out array can be uninit");
      Check(parameter.type());
      UseIfPresent(parameter.default_value(), "a parameter's default");
    }
    if (function.has_result()) {
      Require(function.kind() == v1::Function::KIND_FN, "only a fn has a result");
      Check(function.result());
    }
    if (!function.groups().empty() || !function.threads().empty()) {
      Require(function.kind() == v1::Function::KIND_KERNEL, "only a kernel has groups and threads");
      for (const auto* sizes : {&function.groups(), &function.threads()}) {
        Require(!sizes->empty() && sizes->size() <= 3,
                "groups and threads need one to three sizes each");
        for (const uint32_t size : *sizes) Use(size, "a size of the grid");
      }
    }
    Check(function.body());
  }

  const v1::Module& module_;
  absl::Status status_;
  std::vector<Node> expressions_;
  std::vector<Node> statements_;
  // The item being visited, and the height of the tallest node of its own list that it refers to.
  std::string_view what_;
  int number_ = 0;
  int height_ = 0;
};

}  // namespace

std::string CandidatesProblem(const v1::Function& function) {
  size_t combinations = 1;
  for (const v1::Generic& generic : function.generics()) {
    if (generic.candidates().empty()) continue;
    if (function.kind() == v1::Function::KIND_FN) {
      return "only a kernel or graph is tuned; list the candidates there, and pass the constant on";
    }
    combinations *= generic.candidates_size();
    if (combinations > kMaxCandidates) {
      return absl::StrCat("the lists of candidates make more than ", kMaxCandidates,
                          " combinations; shorten them");
    }
  }
  return "";
}

absl::Status ValidateModule(const v1::Module& module) { return ModuleValidator(module).Run(); }

}  // namespace kiln::lang
