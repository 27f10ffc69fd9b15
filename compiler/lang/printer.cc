#include "compiler/lang/printer.h"

#include <array>
#include <charconv>
#include <string_view>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "compiler/lang/syntax.h"
#include "compiler/lang/text.h"

namespace kiln::lang {
namespace {

// The shortest text that reads back as the same real.
std::string RealLiteral(double value) {
  std::array<char, 32> buffer{};
  std::string text(buffer.data(),
                   std::to_chars(buffer.data(), buffer.data() + buffer.size(), value).ptr);
  if (text.find_first_of(".e") == std::string::npos) text += ".0";
  return text;
}

std::string TextLiteral(std::string_view text) {
  return absl::StrCat("\"", Escape(absl::StrReplaceAll(text, {{"\\", "\\\\"}, {"\"", "\\\""}})),
                      "\"");
}

// How tightly the expression's text holds together.
Precedence Binding(const v1::Expression& expression) {
  if (expression.has_binary()) return FindOperator(expression.binary().op())->precedence;
  // A number before `.name` would take the dot.
  if (expression.has_unary() || expression.has_integer() || expression.has_real()) {
    return Precedence::kPrefix;
  }
  // `vec<T, 3> - 1` would read as two comparisons.
  if (!expression.name().generics().empty()) return Precedence::kNone;
  return Precedence::kPostfix;
}

// Appends to one string throughout, so its time is linear however deep the trees are.
class ModulePrinter {
 public:
  explicit ModulePrinter(const v1::Module& module) : module_(module) {}

  std::string Take() && { return std::move(text_); }

  void Module() {
    for (const v1::Constant& constant : module_.constants()) {
      Write("const ", constant.name());
      if (constant.has_type()) Annotation(constant.type());
      Initializer(constant.value());
      Write(";\n");
    }
    for (const v1::TypeAlias& alias : module_.aliases()) {
      Write("type ", alias.name(), " = ");
      Type(alias.type());
      Write(";\n");
    }
    for (const v1::Struct& record : module_.structs()) {
      Write("struct ", record.name(), " { ");
      Join(record.fields(), [&](const v1::Field& field) {
        Write(field.name());
        Annotation(field.type());
      });
      Write(" }\n");
    }
    for (const v1::Function& function : module_.functions()) {
      if (!text_.empty()) Write("\n");
      Signature(function);
      if (!function.groups().empty()) {
        Write("\n    groups(");
        Expressions(function.groups());
        Write(") threads(");
        Expressions(function.threads());
        Write(")");
      }
      Block(function.body());
      Write("\n");
    }
  }

  void Signature(const v1::Function& function) {
    Write(kFunctionWords[function.kind()], " ", function.name());
    if (!function.generics().empty()) {
      Write("<");
      Join(function.generics(), [&](const v1::Generic& generic) {
        Write(generic.constant() ? "const " : "", generic.name());
        if (generic.bound() != 0) Write(": ", kBoundWords[generic.bound()]);
        if (!generic.candidates().empty()) {
          Write(" in [");
          Expressions(generic.candidates());
          Write("]");
        }
        if (generic.default_value() == 0) return;
        Write(" = ");
        GenericValue(generic.default_value());
      });
      Write(">");
    }
    Write("(");
    Join(function.parameters(), [&](const v1::Parameter& parameter) {
      Write(parameter.name(), ": ");
      if (parameter.access() != 0) Write(kAccessWords[parameter.access()], " ");
      if (parameter.uninit()) Write("uninit ");
      Type(parameter.type());
      Initializer(parameter.default_value());
    });
    Write(")");
    if (function.has_result()) {
      Write(" -> ");
      Type(function.result());
    }
  }

  void Type(const v1::Type& type) {
    if (type.has_shape()) {
      Write("[");
      Join(type.shape().dimensions(), [&](const v1::Dimension& dimension) {
        if (dimension.pack()) Write("..");
        Expression(dimension.extent());
      });
      Write("]");
    }
    Expression(type.element());
  }

  // In parentheses if it binds more loosely than `loosest`.
  void Expression(uint32_t number, Precedence loosest = Precedence::kNone) {
    if (number == 0) return;
    const v1::Expression& expression = module_.expressions(number - 1);
    const bool enclosed = Binding(expression) < loosest;
    if (enclosed) Write("(");
    Bare(expression);
    if (enclosed) Write(")");
  }

 private:
  using Arguments = google::protobuf::RepeatedPtrField<v1::Argument>;

  template <typename... Parts>
  void Write(const Parts&... parts) {
    (text_.append(parts), ...);
  }

  template <typename Items, typename PrintItem>
  void Join(const Items& items, PrintItem print_item) {
    std::string_view separator;
    for (const auto& item : items) {
      Write(std::exchange(separator, ", "));
      print_item(item);
    }
  }

  void Expressions(const google::protobuf::RepeatedField<uint32_t>& numbers) {
    Join(numbers, [&](uint32_t number) { Expression(number); });
  }

  void Annotation(const v1::Type& type) {
    Write(": ");
    Type(type);
  }

  void Initializer(uint32_t value) {
    if (value == 0) return;
    Write(" = ");
    Expression(value);
  }

  void Values(const Arguments& arguments) {
    Join(arguments, [&](const v1::Argument& argument) {
      if (!argument.name().empty()) Write(argument.name(), " = ");
      Expression(argument.value());
    });
  }

  void GenericValue(uint32_t number) {
    const bool is_name = module_.expressions(number - 1).has_name();
    Expression(number, is_name ? Precedence::kNone : Precedence::kSum);
  }

  void Generics(const Arguments& generics) {
    if (generics.empty()) return;
    Write("<");
    Join(generics, [&](const v1::Argument& generic) {
      if (!generic.name().empty()) Write(generic.name(), " = ");
      GenericValue(generic.value());
    });
    Write(">");
  }

  void Range(const v1::Range& range) {
    Expression(range.start(), Precedence::kOr);
    Write("..");
    Expression(range.end(), Precedence::kOr);
    if (range.step() == 0) return;
    Write(" step ");
    Expression(range.step(), Precedence::kOr);
  }

  void Bare(const v1::Expression& expression) {
    switch (expression.kind_case()) {
      case v1::Expression::kInteger:
        Write(absl::StrCat(expression.integer()));
        break;
      case v1::Expression::kReal:
        Write(RealLiteral(expression.real()));
        break;
      case v1::Expression::kBoolean:
        Write(expression.boolean() ? "true" : "false");
        break;
      case v1::Expression::kText:
        Write(TextLiteral(expression.text()));
        break;
      case v1::Expression::kName:
        Write(expression.name().name());
        Generics(expression.name().generics());
        break;
      case v1::Expression::kUnary: {
        const v1::Expression::Unary& unary = expression.unary();
        // Two minus signs together are C's decrement.
        const bool nested = module_.expressions(unary.operand() - 1).has_unary();
        Write(FindOperator(unary.op())->text);
        Expression(unary.operand(), nested ? Precedence::kPostfix : Precedence::kPrefix);
        break;
      }
      case v1::Expression::kBinary: {
        const OperatorInfo& info = *FindOperator(expression.binary().op());
        const bool chains = info.precedence != Precedence::kCompare;
        Expression(expression.binary().left(), chains ? info.precedence : Tighter(info.precedence));
        Write(" ", info.text, " ");
        Expression(expression.binary().right(), Tighter(info.precedence));
        break;
      }
      case v1::Expression::kCall:
        Write(expression.call().callee());
        Generics(expression.call().generics());
        Write("(");
        Values(expression.call().arguments());
        Write(")");
        break;
      case v1::Expression::kIndex:
        Expression(expression.index().base(), Precedence::kPostfix);
        Write("[");
        Expressions(expression.index().subscripts());
        Write("]");
        break;
      case v1::Expression::kRange:
        Range(expression.range());
        break;
      case v1::Expression::kMember:
        Expression(expression.member().base(), Precedence::kPostfix);
        Write(".", expression.member().name());
        break;
      case v1::Expression::kList:
        Write("[");
        Expressions(expression.list().elements());
        Write("]");
        break;
      case v1::Expression::KIND_NOT_SET:
        break;
    }
  }

  void NewLine() {
    text_ += '\n';
    text_.append(2 * depth_, ' ');
  }

  void Block(const v1::Block& block) {
    Write(" {");
    ++depth_;
    for (const uint32_t statement : block.statements()) {
      NewLine();
      Statement(module_.statements(statement - 1));
    }
    --depth_;
    if (!block.statements().empty()) NewLine();
    Write("}");
  }

  void Counter(const v1::Counter& counter) {
    Write(counter.name(), " in ");
    Range(counter.range());
  }

  void If(const v1::Statement::If& if_else) {
    std::string_view keyword = "if ";
    for (const v1::Statement::If::Branch& branch : if_else.branches()) {
      Write(std::exchange(keyword, " else if "));
      Expression(branch.condition());
      Block(branch.body());
    }
    if (!if_else.has_otherwise()) return;
    Write(" else");
    Block(if_else.otherwise());
  }

  void Switch(const v1::Statement::Switch& switch_on) {
    Write("switch ");
    Expression(switch_on.subject());
    Write(" {");
    ++depth_;
    for (const v1::Statement::Switch::Case& arm : switch_on.cases()) {
      NewLine();
      Write("case ");
      Expressions(arm.values());
      Block(arm.body());
    }
    if (switch_on.has_otherwise()) {
      NewLine();
      Write("default");
      Block(switch_on.otherwise());
    }
    --depth_;
    NewLine();
    Write("}");
  }

  void Statement(const v1::Statement& statement) {
    if (statement.trusted()) Write("trusted ");
    switch (statement.kind_case()) {
      case v1::Statement::kIfElse:
        If(statement.if_else());
        break;
      case v1::Statement::kForLoop:
        Write(statement.for_loop().unroll() ? "unroll for " : "for ");
        Counter(statement.for_loop().counter());
        Block(statement.for_loop().body());
        break;
      case v1::Statement::kParallel:
        Write("parallel ");
        Join(statement.parallel().counters(), [&](const v1::Counter& item) { Counter(item); });
        Block(statement.parallel().body());
        break;
      case v1::Statement::kWhileLoop:
        Write("while ");
        Expression(statement.while_loop().condition());
        Block(statement.while_loop().body());
        break;
      case v1::Statement::kSwitchOn:
        Switch(statement.switch_on());
        break;
      default:
        SimpleStatement(statement);
        Write(";");
    }
  }

  void SimpleStatement(const v1::Statement& statement) {
    switch (statement.kind_case()) {
      case v1::Statement::kDeclare:
        Write(kDeclareWords[statement.declare().kind()], " ", statement.declare().name());
        if (statement.declare().has_type()) Annotation(statement.declare().type());
        Initializer(statement.declare().value());
        break;
      case v1::Statement::kAssign: {
        const OperatorInfo* info = FindOperator(statement.assign().op());
        Expression(statement.assign().target());
        Write(" ", info == nullptr ? "" : info->text, "= ");
        Expression(statement.assign().value());
        break;
      }
      case v1::Statement::kCall:
        Expression(statement.call());
        break;
      case v1::Statement::kBreakLoop:
        Write("break");
        break;
      case v1::Statement::kContinueLoop:
        Write("continue");
        break;
      case v1::Statement::kReturnValues:
        Write(statement.return_values().values().empty() ? "return" : "return ");
        Values(statement.return_values().values());
        break;
      case v1::Statement::kEmit: {
        const v1::Argument& emit = statement.emit();
        const v1::Expression::Name& value = module_.expressions(emit.value() - 1).name();
        Write("emit ", emit.name());
        if (value.name() != emit.name() || !value.generics().empty()) Initializer(emit.value());
        break;
      }
      case v1::Statement::kAssertion:
        Write("assert(");
        Expression(statement.assertion().condition());
        if (!statement.assertion().message().empty()) {
          Write(", ", TextLiteral(statement.assertion().message()));
        }
        Write(")");
        break;
      case v1::Statement::kPrint:
        Write("print(");
        Expressions(statement.print().values());
        Write(")");
        break;
      default:
        break;
    }
  }

  const v1::Module& module_;
  std::string text_;
  size_t depth_ = 0;
};

}  // namespace

std::string Print(const v1::Module& module) {
  ModulePrinter printer(module);
  printer.Module();
  return std::move(printer).Take();
}

std::string PrintExpression(const v1::Module& module, uint32_t expression) {
  ModulePrinter printer(module);
  printer.Expression(expression);
  return std::move(printer).Take();
}

std::string PrintType(const v1::Module& module, const v1::Type& type) {
  ModulePrinter printer(module);
  printer.Type(type);
  return std::move(printer).Take();
}

std::string PrintSignature(const v1::Module& module, const v1::Function& function) {
  ModulePrinter printer(module);
  printer.Signature(function);
  return std::move(printer).Take();
}

}  // namespace kiln::lang
