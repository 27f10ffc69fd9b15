#include "compiler/lang/statement_parser.h"

#include <algorithm>
#include <initializer_list>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "compiler/lang/limits.h"
#include "compiler/lang/syntax.h"

namespace kiln::lang {
namespace {

bool IsOneOf(std::string_view word, std::initializer_list<std::string_view> words) {
  return std::ranges::find(words, word) != words.end();
}

}  // namespace

v1::Block StatementParser::Block() {
  const Token open = cursor_.Peek();
  OpenBrace();
  v1::Block block;
  ++depth_;
  while (!cursor_.AtEnd() && !cursor_.At("}") && !cursor_.AtFunction()) {
    if (cursor_.Accept(";")) continue;
    const Token first = cursor_.Peek();
    const size_t start = cursor_.offset();
    if (depth_ > kMaxStatementDepth) {
      cursor_.Stop(first, absl::StrCat("statements are nested more than ", kMaxStatementDepth,
                                       " deep; move the inner ones to a 'fn'"));
    }
    v1::Statement statement;
    Statement(statement);
    if (cursor_.failed()) {
      Recover(first, start);
      continue;
    }
    *statement.mutable_position() = cursor_.Since(first);
    *module_.add_statements() = std::move(statement);
    block.add_statements(module_.statements_size());
  }
  --depth_;
  CloseBrace(open);
  return block;
}

void StatementParser::OpenBrace() {
  if (cursor_.At(":")) cursor_.Fail("a body goes between '{' and '}', with no ':' before it");
  cursor_.Expect("{", "to begin the body");
}

void StatementParser::CloseBrace(const Token& open) {
  if (cursor_.failed() || cursor_.Accept("}")) return;
  if (std::exchange(unclosed_at_, cursor_.offset()) == cursor_.offset()) return;
  cursor_.Report(open, cursor_.AtEnd()
                           ? "this '{' is never closed; add the missing '}'"
                           : absl::StrCat("this '{' is still open at the function on line ",
                                          cursor_.Peek().line, "; add the missing '}'"));
}

void StatementParser::Recover(const Token& first, size_t start) {
  cursor_.Resume();
  const bool has_body =
      IsOneOf(first.text, {"if", "else", "elif", "for", "unroll", "parallel", "while", "loop"});
  int braces = 0;
  while (!cursor_.AtEnd() && !cursor_.AtFunction()) {
    if (braces == 0) {
      if (cursor_.At("}")) return;
      if (cursor_.offset() > start && cursor_.AtLineStart() && !cursor_.At("else") &&
          (AtKeyword("parallel") ||
           (cursor_.Peek().kind == Token::Kind::kReserved && !BeginsExpression(cursor_.Peek())))) {
        return;
      }
      if (has_body && cursor_.At("{")) {
        Block();
        if (!cursor_.At("else")) return;
      }
    }
    const Token token = cursor_.Next();
    if (token.text == "{") ++braces;
    if (token.text == "}" && --braces == 0 && cursor_.AtLineStart()) return;
    // The header of a C loop has semicolons of its own.
    const bool in_header = first.text == "for" && token.line == first.line;
    if (token.text == ";" && braces == 0 && !in_header && !cursor_.At("else")) return;
  }
}

bool StatementParser::AtKeyword(std::string_view word) const {
  if (!cursor_.At(word) || !cursor_.AtName(1)) return false;
  // `shared max= x;` updates a variable called `shared`. `emit max = x;` is spaced otherwise.
  return !((cursor_.At("min", 1) || cursor_.At("max", 1)) && cursor_.At("=", 2) &&
           cursor_.Peek(2).joined);
}

void StatementParser::Statement(v1::Statement& statement) {
  if (cursor_.At("trusted") && (cursor_.At("{", 1) || cursor_.At("trusted", 1))) {
    cursor_.Fail("'trusted' goes before one statement, as in 'trusted y[to[i]] = x[i];'");
  }
  statement.set_trusted(cursor_.Accept("trusted"));
  if (cursor_.At("if")) {
    If(*statement.mutable_if_else());
  } else if (cursor_.At("for") || (cursor_.At("unroll") && cursor_.At("for", 1))) {
    For(*statement.mutable_for_loop());
  } else if (AtKeyword("parallel")) {
    Parallel(*statement.mutable_parallel());
  } else if (cursor_.Accept("while")) {
    statement.mutable_while_loop()->set_condition(Condition());
    *statement.mutable_while_loop()->mutable_body() = Block();
  } else if (cursor_.Accept("switch")) {
    Switch(*statement.mutable_switch_on());
  } else {
    if (cursor_.At("let") || cursor_.At("var") || AtKeyword("shared")) {
      Declare(*statement.mutable_declare());
    } else if (cursor_.Accept("break")) {
      statement.mutable_break_loop();
    } else if (cursor_.Accept("continue")) {
      statement.mutable_continue_loop();
    } else if (cursor_.Accept("return")) {
      Return(*statement.mutable_return_values());
    } else if (AtKeyword("emit")) {
      Emit(*statement.mutable_emit());
    } else if (cursor_.Accept("assert")) {
      Assert(*statement.mutable_assertion());
    } else if (cursor_.Accept("print")) {
      Print(*statement.mutable_print());
    } else {
      RefuseForeignStatement();
      AssignOrCall(statement);
    }
    cursor_.ExpectSemicolon();
  }
}

void StatementParser::RefuseForeignStatement() {
  const std::string_view word = cursor_.Peek().text;
  const std::string_view next = cursor_.Peek(1).text;
  const bool two_names = cursor_.AtName() && AtKeyword(word) &&
                         cursor_.Peek(1).line == cursor_.Peek().line &&
                         !IsOneOf(next, {"and", "or", "as"});
  if (word == "else") {
    cursor_.Fail("this 'else' follows no 'if'; it goes straight after the '}' of one");
  } else if (word == "{") {
    cursor_.Fail("a block cannot stand alone; remove the braces, or write 'if true {'");
  } else if (IsOneOf(word, {"loop", "do"}) && next == "{") {
    cursor_.Fail("write 'while true { ... }', and leave it with 'break'");
  } else if (word == "parallel" && next == "for") {
    cursor_.Fail("'parallel' takes the place of 'for', as in 'parallel i in 0..n { ... }'");
  } else if (cursor_.AtName() && next == ":") {
    cursor_.Fail(absl::StrCat("a declaration begins with 'let' or 'var', as in 'var ", word,
                              ": f32 = 0.0;'"));
  } else if (!two_names) {
    return;
  } else if (word == "elif") {
    cursor_.Fail("write 'else if' for 'elif'");
  } else if (IsOneOf(word, {"const", "constexpr"})) {
    cursor_.Fail("'const' belongs outside functions; here, write 'let name = value;'");
  } else if (IsOneOf(word, {"type", "struct"})) {
    cursor_.Fail(absl::StrCat("'", word, "' belongs outside functions"));
  } else if (word == "__shared__") {
    cursor_.Fail("shared memory is declared as in 'shared tile: [16, 16]f32;'");
  } else {
    cursor_.Fail(
        "a declaration begins with 'let' or 'var', and a type follows the name, as in "
        "'let x = 1.0;' or 'var x: f32;'");
  }
}

void StatementParser::Declare(v1::Statement::Declare& declare) {
  using Declaration = v1::Statement::Declare;
  const Token first = cursor_.Next();
  declare.set_kind(static_cast<Declaration::Kind>(FindWord(kDeclareWords, first.text)));
  if (cursor_.At("mut") && cursor_.AtName(1)) cursor_.Fail("write 'var' for 'let mut'");
  if (cursor_.At("(")) cursor_.Fail("there are no tuples; declare each variable by itself");
  declare.set_name(cursor_.ExpectName("a name for the variable"));
  if (cursor_.Accept(":")) *declare.mutable_type() = expressions_.Type();
  if (declare.kind() == Declaration::KIND_SHARED) {
    if (!declare.has_type()) cursor_.FailExpecting("a type, as in 'shared tile: [16, 16]f32;'");
    if (cursor_.At("=")) cursor_.Fail("shared memory starts as zeros, and takes no value here");
  }
  if (cursor_.Accept("=")) declare.set_value(expressions_.Expression());
  if (cursor_.At(",")) cursor_.Fail("declare each variable in a statement of its own");
  if (declare.value() != 0) return;
  if (declare.kind() == Declaration::KIND_LET) {
    cursor_.FailExpecting("'=' and a value (a 'var' with a type can do without)");
  } else if (!declare.has_type()) {
    cursor_.FailExpecting("a type or a value, as in 'var x: f32;' or 'var x = 0.0;'");
  }
}

uint32_t StatementParser::Condition() {
  const uint32_t condition = expressions_.Expression();
  if (cursor_.At("=")) cursor_.Fail("'=' assigns; compare with '=='");
  return condition;
}

void StatementParser::If(v1::Statement::If& if_else) {
  while (cursor_.Accept("if")) {
    v1::Statement::If::Branch& branch = *if_else.add_branches();
    branch.set_condition(Condition());
    *branch.mutable_body() = Block();
    if (!cursor_.Accept("else")) return;
  }
  *if_else.mutable_otherwise() = Block();
}

v1::Counter StatementParser::Counter() {
  if (cursor_.At("(")) cursor_.Fail("a loop is written 'for i in 0..n { ... }', with no '('");
  const Token first = cursor_.Peek();
  v1::Counter counter;
  counter.set_name(cursor_.ExpectName("a name for the counter"));
  *counter.mutable_position() = cursor_.Since(first);
  if (cursor_.At(",")) cursor_.Fail("each counter has its own range, as in 'r in 0..h, c in 0..w'");
  cursor_.Expect("in", "after the counter, as in 'i in 0..n'");
  *counter.mutable_range() = expressions_.LoopRange();
  return counter;
}

void StatementParser::For(v1::Statement::For& loop) {
  loop.set_unroll(cursor_.Accept("unroll"));
  cursor_.Next();
  *loop.mutable_counter() = Counter();
  if (cursor_.At(",")) cursor_.Fail("a 'for' has one counter; nest two loops");
  *loop.mutable_body() = Block();
}

void StatementParser::Parallel(v1::Statement::Parallel& loop) {
  cursor_.Next();
  do {
    *loop.add_counters() = Counter();
  } while (cursor_.Accept(",") && !cursor_.At("{"));
  *loop.mutable_body() = Block();
}

void StatementParser::Switch(v1::Statement::Switch& switch_on) {
  switch_on.set_subject(expressions_.Expression());
  const Token open = cursor_.Peek();
  OpenBrace();
  if (cursor_.failed()) return;
  while (!cursor_.AtEnd() && !cursor_.At("}") && !cursor_.AtFunction()) {
    if (cursor_.Accept("case")) {
      v1::Statement::Switch::Case& arm = *switch_on.add_cases();
      do {
        arm.add_values(expressions_.Expression());
      } while (cursor_.Accept(",") && !cursor_.At("{"));
      *arm.mutable_body() = Block();
    } else if (cursor_.At("default")) {
      if (switch_on.has_otherwise()) cursor_.Report(cursor_.Peek(), "a 'switch' has one 'default'");
      cursor_.Next();
      *switch_on.mutable_otherwise() = Block();
    } else {
      cursor_.FailExpecting("'case 1, 2 { ... }' or 'default { ... }'");
    }
  }
  if (cursor_.failed()) {
    cursor_.Resume();
    for (int braces = 0; !cursor_.AtEnd() && (braces > 0 || !cursor_.At("}")); cursor_.Next()) {
      if (cursor_.At("{")) ++braces;
      if (cursor_.At("}")) --braces;
    }
  }
  CloseBrace(open);
}

void StatementParser::Return(v1::Statement::Return& result) {
  if (cursor_.At(";") || cursor_.At("}")) return;
  const Token first = cursor_.Peek();
  bool all_named = true;
  do {
    const v1::Argument& value = *result.add_values() = expressions_.Argument();
    all_named &= !value.name().empty();
  } while (cursor_.Accept(",") && !cursor_.At(";"));
  if (result.values_size() > 1 && !all_named) {
    cursor_.Report(cursor_.Since(first),
                   "several results need names, as in 'return sum = s, count = n;'");
  }
}

void StatementParser::Emit(v1::Argument& emit) {
  cursor_.Next();
  emit.set_name(cursor_.Peek().text);
  if (cursor_.At("=", 1)) {
    emit = expressions_.Argument();
    return;
  }
  emit.set_value(expressions_.PlainName("a name"));
  if (!cursor_.At(";") && !cursor_.At("}") && !cursor_.AtLineStart()) {
    cursor_.Fail("what is emitted needs a name, as in 'emit row = u[0];'");
  }
}

void StatementParser::Assert(v1::Statement::Assert& assertion) {
  // The parentheses are the statement's in `assert(c, "text")`, and the condition's otherwise.
  bool enclosed = false;
  if (cursor_.At("(")) {
    int brackets = 0;
    for (size_t ahead = 0; !enclosed; ++ahead) {
      const Token& token = cursor_.Peek(ahead);
      if (token.text == "(" || token.text == "[") ++brackets;
      if (token.text == ")" || token.text == "]") --brackets;
      if (brackets == 0 || IsOneOf(token.text, {"", ";", "assert"})) break;
      enclosed = brackets == 1 && token.text == ",";
    }
  }
  if (enclosed) cursor_.Next();
  assertion.set_condition(Condition());
  if (cursor_.Accept(",") && !cursor_.At(")")) {
    if (cursor_.Peek().kind == Token::Kind::kText) {
      assertion.set_message(cursor_.TextOf(cursor_.Next()));
    } else {
      cursor_.FailExpecting("a message in double quotes");
    }
    cursor_.Accept(",");
  }
  if (enclosed) cursor_.Expect(")", "after the message");
}

void StatementParser::Print(v1::Statement::Print& print) {
  cursor_.Expect("(", "after 'print', as in 'print(\"x is\", x);'");
  cursor_.List(")", [&] { print.add_values(expressions_.Printable()); });
}

bool StatementParser::AcceptAssignment(v1::Statement::Assign& assign) {
  if (cursor_.Accept("=")) return true;
  std::string_view text = cursor_.Peek().text;
  const bool word = cursor_.AtName();
  if (word ? !cursor_.At("=", 1) : !text.ends_with('=')) return false;
  // `max = 1;` on the next line is a statement of its own, after a missing `;`.
  if (word && cursor_.AtLineStart() && !cursor_.Peek(1).joined) return false;
  if (!word) text.remove_suffix(1);
  const auto found = std::ranges::find_if(
      kOperators, [&](const OperatorInfo& info) { return info.assigns && info.text == text; });
  if (found == kOperators.end()) return false;
  assign.set_op(found->op);
  cursor_.Next();
  if (word) cursor_.Next();
  return true;
}

void StatementParser::AssignOrCall(v1::Statement& statement) {
  if (!BeginsExpression(cursor_.Peek())) cursor_.FailExpecting("a statement");
  const uint32_t left = expressions_.Expression();
  if (cursor_.failed()) return;
  const v1::Expression& node = module_.expressions(left - 1);
  if (v1::Statement::Assign assign; AcceptAssignment(assign)) {
    if (!IsPlace(node)) {
      cursor_.Report(node.position(),
                     "only a variable, an element such as 'x[i]' or a field can be assigned to");
    }
    assign.set_target(left);
    assign.set_value(expressions_.Expression());
    if (cursor_.At("=")) cursor_.Fail("assignments do not chain; write one statement for each");
    *statement.mutable_assign() = std::move(assign);
  } else if (node.has_call()) {
    if (node.call().callee() == "elif" && cursor_.At("{")) {
      cursor_.Fail("write 'else if' for 'elif'");
    }
    statement.set_call(left);
  } else if (cursor_.At(";") || cursor_.At("}") || cursor_.AtLineStart()) {
    const bool compares = node.binary().op() == v1::OPERATOR_EQUAL;
    cursor_.Report(node.position(), compares ? "'==' compares; assign with '='"
                                             : "this value is not used; assign it, or 'return' it");
    if (!cursor_.At(";")) cursor_.FailQuietly();
  } else {
    cursor_.FailExpecting("'=' or an update such as '+='");
  }
}

}  // namespace kiln::lang
