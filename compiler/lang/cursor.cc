#include "compiler/lang/cursor.h"

#include <algorithm>
#include <array>
#include <utility>

#include "absl/strings/str_cat.h"
#include "compiler/lang/limits.h"
#include "compiler/lang/syntax.h"
#include "compiler/lang/text.h"

namespace kiln::lang {
namespace {

struct Advice {
  std::string_view token;
  std::string_view message;
};

// For tokens that turn up where the grammar has no use for them.
constexpr auto kAdvice = std::to_array<Advice>({
    {"++", "there is no '++'; write 'i += 1;' as a statement of its own"},
    {"--", "there is no '--'; write 'i -= 1;' as a statement of its own"},
    {"**", "there is no '**'; write 'pow(x, y)', or 'x * x' for a square"},
    {"?", "there is no 'c ? a : b'; write 'select(c, a, b)', or use 'if'"},
    {"and", "write '&&' for 'and'"},
    {"or", "write '||' for 'or'"},
    {"as", "a cast is written as a call, as in 'f32(x)'"},
    {"..=", "a range leaves out its end; write 'a..b + 1' for 'a..=b'"},
    {"...", "a range has two dots, as in '0..n'"},
    {"::", "there is no '::'; write 'sqrt(x)', 'f<f32>(x)' or 'std.matmul(a, b, c)'"},
    {"@",
     "there is no '@'; a kernel needs no decorator, '*' multiplies a 'mat', and 'std.matmul' "
     "arrays"},
});

std::string_view FindAdvice(const Token& token) {
  const auto found = std::ranges::find(kAdvice, token.text, &Advice::token);
  return found == kAdvice.end() ? std::string_view() : found->message;
}

}  // namespace

Cursor::Cursor(Tokens tokens, Diagnostics& diagnostics)
    : tokens_(std::move(tokens)), diagnostics_(diagnostics) {}

const Token& Cursor::Peek(size_t ahead) const {
  const size_t at = offset_ + ahead;
  return failed_ || at >= tokens_.list.size() ? tokens_.list.back() : tokens_.list[at];
}

bool Cursor::AtFunction() const {
  return FindWord(kFunctionWords, Peek().text) != 0 && AtName(1) && (At("(", 2) || At("<", 2));
}

Token Cursor::Next() {
  if (AtEnd()) return Peek();
  previous_ = tokens_.list[offset_++];
  return previous_;
}

bool Cursor::Accept(std::string_view text) {
  if (!At(text)) return false;
  Next();
  return true;
}

void Cursor::Expect(std::string_view text, std::string_view context) {
  if (!Accept(text)) FailExpecting(absl::StrCat("'", text, "' ", context));
}

std::string Cursor::ExpectName(std::string_view what) {
  if (AtName()) return std::string(Next().text);
  if (Peek().kind == Token::Kind::kReserved && !AtLineStart()) {
    Report(Peek(), absl::StrCat(Quote(Peek().text), " is a reserved word; choose another name"));
    return std::string(Next().text);
  }
  FailExpecting(what);
  return {};
}

bool Cursor::AcceptClosingAngle() {
  if (Accept(">")) return true;
  if (!Peek().text.starts_with('>')) return false;
  Token& token = tokens_.list[offset_];
  previous_ = token;
  previous_.length = 1;
  token.text.remove_prefix(1);
  ++token.column;
  --token.length;
  return true;
}

void Cursor::ExpectSemicolon() {
  if (Accept(";")) return;
  if (AtLineStart() || At("}")) {
    Report(Gap(), "missing ';' at the end of the statement");
  } else if (At("{") && AtName(1) && At(":", 2)) {
    Fail("a struct is built with a call, as in 'Point(x = 1.0, y = 2.0)'");
  } else if (At("if")) {
    Fail("there is no 'a if c else b'; write 'select(c, a, b)', or end the statement with ';'");
  } else {
    FailExpecting("';' at the end of the statement");
  }
}

v1::Position Cursor::Since(const Token& first) const {
  const uint32_t end =
      previous_.line == first.line ? previous_.column + previous_.length : first.line_end;
  v1::Position position;
  position.set_line(first.line);
  position.set_column(first.column);
  position.set_length(end - std::min(end, first.column));
  return position;
}

Token Cursor::Gap() const {
  return {.line = previous_.line, .column = previous_.column + previous_.length, .length = 1};
}

void Cursor::Report(const Token& token, std::string message) {
  if (failed_ || token.kind == Token::Kind::kInvalid) return;
  const Token place = token.line == 0 ? Gap() : token;
  diagnostics_.push_back({.line = place.line,
                          .column = place.column,
                          .length = place.length,
                          .message = std::move(message)});
  if (diagnostics_.size() > kMaxDiagnostics) failed_ = stopped_ = true;
}

void Cursor::Report(const v1::Position& position, std::string message) {
  Report(Token{.line = position.line(), .column = position.column(), .length = position.length()},
         std::move(message));
}

void Cursor::Fail(std::string message) {
  Report(Peek(), std::move(message));
  failed_ = true;
}

void Cursor::FailExpecting(std::string_view what) {
  if (const std::string_view advice = FindAdvice(Peek()); !advice.empty()) {
    Fail(std::string(advice));
    return;
  }
  const std::string found = AtEnd() ? "the end of the source" : Quote(Peek().text);
  Fail(absl::StrCat("expected ", what, ", but found ", found));
}

void Cursor::FailInList(std::string_view close) {
  if (AtLineStart() && !AtEnd() && Peek().kind != Token::Kind::kInvalid) {
    Report(Gap(), absl::StrCat("missing ',' or '", close, "'"));
    failed_ = true;
  } else {
    FailExpecting(absl::StrCat("',' or '", close, "'"));
  }
}

void Cursor::Stop(const Token& token, std::string message) {
  if (failed_) return;
  Report(token, std::move(message));
  failed_ = stopped_ = true;
}

}  // namespace kiln::lang
