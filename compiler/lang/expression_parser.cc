#include "compiler/lang/expression_parser.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "absl/strings/str_cat.h"
#include "compiler/lang/limits.h"

namespace kiln::lang {
namespace {

std::string TooDeep() {
  return absl::StrCat("this expression is more than ", kMaxExpressionDepth,
                      " operations deep; split it with 'let'");
}

}  // namespace

void ExpressionParser::Descend() {
  // A level of the tree takes at most two: one for the operator and one for parentheses.
  if (++recursion_ > 2 * kMaxExpressionDepth + 1) cursor_.Stop(cursor_.Peek(), TooDeep());
}

uint32_t ExpressionParser::Add(const Token& first, v1::Expression& expression) {
  int height = 0;
  ForEachOperand(expression,
                 [&](uint32_t operand) { height = std::max(height, heights_[operand]); });
  if (height >= kMaxExpressionDepth) cursor_.Stop(first, TooDeep());
  if (cursor_.failed()) return 0;
  *expression.mutable_position() = cursor_.Since(first);
  *module_.add_expressions() = std::move(expression);
  heights_.push_back(height + 1);
  return module_.expressions_size();
}

const OperatorInfo* ExpressionParser::PeekOperator(bool prefix) const {
  const Token& token = cursor_.Peek();
  if (token.kind != Token::Kind::kSymbol) return nullptr;
  for (const OperatorInfo& info : kOperators) {
    if (info.text == token.text && info.IsPrefix() == prefix) return &info;
  }
  return nullptr;
}

uint32_t ExpressionParser::Binary(Precedence loosest, Context context) {
  Descend();
  const Token first = cursor_.Peek();
  uint32_t left = Prefix(context);
  bool compared = false;
  while (const OperatorInfo* info = PeekOperator(/*prefix=*/false)) {
    if (info->precedence < loosest) break;
    if (context == Context::kGeneric && info->op == v1::OPERATOR_SHIFT_RIGHT) break;
    if (info->precedence == Precedence::kCompare && std::exchange(compared, true)) {
      cursor_.Fail("comparisons do not chain; write 'a < b && b < c', or add parentheses");
    }
    cursor_.Next();
    v1::Expression node;
    node.mutable_binary()->set_op(info->op);
    node.mutable_binary()->set_left(left);
    node.mutable_binary()->set_right(Binary(Tighter(info->precedence), context));
    left = Add(first, node);
  }
  --recursion_;
  return left;
}

uint32_t ExpressionParser::Prefix(Context context) {
  cursor_.Accept("+");
  const OperatorInfo* info = PeekOperator(/*prefix=*/true);
  if (info == nullptr) return Postfix(context);
  const Token first = cursor_.Next();
  v1::Expression node;
  node.mutable_unary()->set_op(info->op);
  Descend();
  node.mutable_unary()->set_operand(Prefix(context));
  --recursion_;
  return Add(first, node);
}

uint32_t ExpressionParser::Postfix(Context context) {
  const Token first = cursor_.Peek();
  uint32_t base = Primary(context);
  while (true) {
    v1::Expression node;
    if (cursor_.Accept("[")) {
      v1::Expression::Index& index = *node.mutable_index();
      index.set_base(base);
      cursor_.List("]", [&] { index.add_subscripts(Subscript()); });
    } else if (cursor_.Accept(".")) {
      if (cursor_.AtName() && cursor_.At("(", 1)) {
        cursor_.Fail(absl::StrCat("there are no methods, and no modules but 'std'; write '",
                                  cursor_.Peek().text, "(x)'"));
      }
      node.mutable_member()->set_base(base);
      node.mutable_member()->set_name(cursor_.ExpectName("a field's name after '.'"));
    } else {
      return base;
    }
    base = Add(first, node);
  }
}

uint32_t ExpressionParser::Primary(Context context) {
  if (cursor_.AtName()) return NameOrCall(context);
  if (cursor_.At("(")) return Parenthesized();
  if (!cursor_.At("[")) return Literal();
  if (cursor_.At("]", 1)) cursor_.Fail("a list needs at least one element");
  const Token first = cursor_.Next();
  v1::Expression node;
  cursor_.List("]", [&] {
    node.mutable_list()->add_elements(Expression());
    if (cursor_.At(";") && cursor_.At("]", 2)) {
      cursor_.Next();
      cursor_.Fail("an array of one repeated value is declared as in 'var a: [4]f32 = 0.0;'");
    }
  });
  return Add(first, node);
}

uint32_t ExpressionParser::Literal() {
  const Token& token = cursor_.Peek();
  v1::Expression node;
  if (token.kind == Token::Kind::kInteger) {
    node.set_integer(token.value);
  } else if (token.kind == Token::Kind::kReal) {
    node.set_real(std::bit_cast<double>(token.value));
  } else if (token.text == "true" || token.text == "false") {
    node.set_boolean(token.text == "true");
  } else {
    FailExpectingValue();
  }
  return Add(cursor_.Next(), node);
}

void ExpressionParser::FailExpectingValue() {
  if (cursor_.Peek().kind == Token::Kind::kText) {
    cursor_.Fail("a string can only be printed, or be the message of an 'assert'");
  } else if (cursor_.At("if") && !cursor_.AtLineStart()) {
    cursor_.Fail("'if' gives no value; write 'select(c, a, b)', or assign to a 'var'");
  } else if (cursor_.At("&") || cursor_.At("*")) {
    cursor_.Fail("expected a value; there are no pointers, so write an element as 'x[i]'");
  } else if (cursor_.At("{") && cursor_.At(",", 2)) {
    cursor_.Fail("a list takes square brackets, as in '[1, 2, 3]'");
  } else {
    cursor_.FailExpecting("a value");
  }
}

uint32_t ExpressionParser::Parenthesized() {
  const Token::Kind after = cursor_.Peek(3).kind;
  if (cursor_.AtName(1) && cursor_.At(")", 2) && cursor_.Peek(3).line == cursor_.Peek().line) {
    const std::string_view word = cursor_.Peek(1).text;
    const bool is_type = word == "float" || word == "double" || word == "int" || word == "f32" ||
                         word == "f64" || word == "i32" || word == "u32";
    if (is_type && (after == Token::Kind::kName || cursor_.At("(", 3)) && !AtStep(3)) {
      cursor_.Fail("a cast is written as a call, as in 'f32(x)'");
    }
  }
  cursor_.Next();
  const uint32_t inner = Expression();
  if (cursor_.At(",")) cursor_.Fail("there are no tuples; use a 'vec' or a 'struct'");
  cursor_.Expect(")", "to close the '('");
  return inner;
}

uint32_t ExpressionParser::NameOrCall(Context context) {
  if (cursor_.At("not") && cursor_.AtName(1) && !AtStep(1)) cursor_.Fail("write '!' for 'not'");
  const bool library = cursor_.At("std") && cursor_.At(".", 1) && cursor_.AtName(2) &&
                       (cursor_.At("(", 3) || cursor_.Peek(3).opens_generics ||
                        (context == Context::kGeneric && cursor_.At("<", 3)));
  const Token first = cursor_.Next();
  std::string name(first.text);
  if (library) {
    cursor_.Next();
    name = absl::StrCat(kLibraryPrefix, cursor_.Next().text);
  }
  Arguments generics;
  if (context == Context::kGeneric || cursor_.Peek().opens_generics) Generics(generics);

  v1::Expression node;
  if (library || cursor_.At("(")) {
    v1::Expression::Call& call = *node.mutable_call();
    call.set_callee(std::move(name));
    call.mutable_generics()->Swap(&generics);
    cursor_.Expect("(", "to begin the arguments");
    cursor_.List(")", [&] { *call.add_arguments() = Argument(); });
  } else {
    node.mutable_name()->set_name(std::move(name));
    node.mutable_name()->mutable_generics()->Swap(&generics);
  }
  return Add(first, node);
}

void ExpressionParser::Generics(Arguments& generics) {
  if (!cursor_.Accept("<")) return;
  cursor_.List(">", [&] {
    v1::Argument& generic = *generics.Add();
    generic.set_name(ArgumentName());
    generic.set_value(GenericValue());
  });
}

std::string ExpressionParser::ArgumentName() {
  if (!cursor_.AtName() || !cursor_.At("=", 1)) return {};
  std::string name(cursor_.Next().text);
  cursor_.Next();
  return name;
}

v1::Argument ExpressionParser::Argument() {
  if (cursor_.AtName() && cursor_.At(":", 1)) cursor_.Fail("name a value with '=', as in 'x = 1'");
  v1::Argument argument;
  argument.set_name(ArgumentName());
  argument.set_value(Expression());
  return argument;
}

// After `..`, `step` may be the keyword or a variable. It is the keyword if an operand follows,
// and spacing settles `step -1` against `step - 1` and `step (k)` against `step(k)`.
bool ExpressionParser::AtStep(size_t ahead) const {
  // In a row of `step`s, keywords and variables alternate; a range has at most three.
  bool flipped = false;
  for (int i = 0; i < 2 && cursor_.At("step", ahead) && cursor_.At("step", ahead + 1); ++i) {
    flipped = !flipped;
    ++ahead;
  }
  if (!cursor_.At("step", ahead)) return false;
  const Token& next = cursor_.Peek(ahead + 1);
  bool keyword = BeginsExpression(next);
  if (next.kind == Token::Kind::kSymbol) keyword &= !next.joined;
  if (next.text == "-" || next.text == "+") keyword &= cursor_.Peek(ahead + 2).joined;
  return keyword != flipped;
}

uint32_t ExpressionParser::Subscript() {
  const Token first = cursor_.Peek();
  const auto at_colon = [&] { return cursor_.At(":") || cursor_.At("::"); };
  const uint32_t start = cursor_.At("..") || at_colon() ? 0 : Expression();
  if (at_colon()) cursor_.Fail("a slice is written 'x[a..b]', 'x[..]' or 'x[a..b step 2]'");
  if (!cursor_.Accept("..")) return start;
  v1::Expression node;
  v1::Range& range = *node.mutable_range();
  range.set_start(start);
  if (BeginsExpression(cursor_.Peek()) && !AtStep()) range.set_end(Expression());
  if (cursor_.Accept("step")) range.set_step(Expression());
  return Add(first, node);
}

v1::Range ExpressionParser::LoopRange() {
  const Token first = cursor_.Peek();
  const bool python = cursor_.At("range") && cursor_.At("(", 1);
  if (cursor_.At("..")) cursor_.Fail("a loop's range needs a start, as in '0..n'");
  v1::Range range;
  range.set_start(Expression());
  if (python && !cursor_.At("..")) {
    cursor_.Report(cursor_.Since(first),
                   "write '0..n' for 'range(n)', 'a..b step k' for 'range(a, b, k)', and put the "
                   "body in '{ }'");
    cursor_.FailQuietly();
  }
  if (cursor_.At("{"))
    cursor_.Fail("a loop goes over a range of numbers, as in '0..n' or '0..len(x)'");
  cursor_.Expect("..", "in the loop's range, as in '0..n'");
  if (cursor_.At("{")) cursor_.Fail("a loop's range needs an end, as in '0..n'");
  range.set_end(Expression());
  if (cursor_.Accept("step")) range.set_step(Expression());
  return range;
}

uint32_t ExpressionParser::Printable() {
  if (cursor_.At("f") && cursor_.Peek(1).kind == Token::Kind::kText) {
    cursor_.Fail("there are no f-strings; write 'print(\"x is\", x);'");
  }
  if (cursor_.Peek().kind != Token::Kind::kText) return Expression();
  v1::Expression node;
  node.set_text(cursor_.TextOf(cursor_.Peek()));
  return Add(cursor_.Next(), node);
}

uint32_t ExpressionParser::PlainName(std::string_view what) {
  const Token first = cursor_.Peek();
  v1::Expression node;
  node.mutable_name()->set_name(cursor_.ExpectName(what));
  return Add(first, node);
}

uint32_t ExpressionParser::TypeName() {
  const Token first = cursor_.Peek();
  v1::Expression node;
  node.mutable_name()->set_name(cursor_.ExpectName("a type, such as 'f32' or '[n]f32'"));
  Generics(*node.mutable_name()->mutable_generics());
  return Add(first, node);
}

v1::Type ExpressionParser::Type() {
  constexpr std::string_view kArrayForm =
      "an array's type is its shape and then its element, as in '[n]f32' or '[m, n]f32'";
  const auto refuse = [&](std::string_view symbol) {
    if (cursor_.At(symbol) && !cursor_.AtLineStart()) cursor_.Fail(std::string(kArrayForm));
  };
  const Token first = cursor_.Peek();
  v1::Type type;
  if (cursor_.At("(")) cursor_.Fail("there are no tuples; use a 'vec' or a 'struct'");
  refuse("&");
  refuse("*");
  if (cursor_.Accept("[")) {
    v1::Shape& shape = *type.mutable_shape();
    cursor_.List("]", [&] {
      v1::Dimension& dimension = *shape.add_dimensions();
      dimension.set_pack(cursor_.Accept(".."));
      dimension.set_extent(dimension.pack() ? PlainName("a name for the axes, as in '[..s]f32'")
                                            : Expression());
      refuse(";");
    });
    refuse("[");
  }
  type.set_element(TypeName());
  refuse("[");
  refuse("*");
  *type.mutable_position() = cursor_.Since(first);
  return type;
}

}  // namespace kiln::lang
