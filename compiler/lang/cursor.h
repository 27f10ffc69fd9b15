#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "compiler/lang/diagnostic.h"
#include "compiler/lang/lexer.h"
#include "kiln/v1/ir.pb.h"

namespace kiln::lang {

// The parser's place in the tokens. After a failure it shows only the end of the source and takes
// no more errors, so every rule returns without a test of its own, until one calls `Resume`.
class Cursor {
 public:
  Cursor(Tokens tokens, Diagnostics& diagnostics);

  const Token& Peek(size_t ahead = 0) const;
  bool At(std::string_view text, size_t ahead = 0) const { return Peek(ahead).text == text; }
  bool AtName(size_t ahead = 0) const { return Peek(ahead).kind == Token::Kind::kName; }
  bool AtEnd() const { return Peek().kind == Token::Kind::kEnd; }
  bool AtLineStart() const { return Peek().line != previous_.line; }
  // At `fn f(`, `kernel f<` and the like, which no statement resembles.
  bool AtFunction() const;
  size_t offset() const { return offset_; }

  Token Next();
  bool Accept(std::string_view text);
  // `context` ends the sentence "expected 'text' ...".
  void Expect(std::string_view text, std::string_view context);
  // `what` is, for example, "a parameter's name".
  std::string ExpectName(std::string_view what);
  // Takes one `>`, even from the front of `>>` or `>=`.
  bool AcceptClosingAngle();
  // A `;` that is missing at the end of a line is reported, and parsing goes on as if it were
  // there.
  void ExpectSemicolon();
  // What a text token says.
  const std::string& TextOf(const Token& token) const { return tokens_.texts[token.value]; }

  // Parses items between commas, up to and including `close`. A last comma is optional.
  template <typename ParseItem>
  void List(std::string_view close, ParseItem parse_item) {
    const auto closes = [&] { return close == ">" ? AcceptClosingAngle() : Accept(close); };
    while (!failed_ && !closes()) {
      parse_item();
      if (Accept(",")) continue;
      if (!closes()) FailInList(close);
      return;
    }
  }

  // From `first` to the last token taken, or to the end of its line.
  v1::Position Since(const Token& first) const;

  // An error after which parsing can simply go on.
  void Report(const Token& token, std::string message);
  void Report(const v1::Position& position, std::string message);
  // An error at the next token.
  void Fail(std::string message);
  // "expected `what`, but found ...", or advice if the next token is another language's.
  void FailExpecting(std::string_view what);
  // For an error that is reported already.
  void FailQuietly() { failed_ = true; }
  // A limit is passed: nothing more is parsed.
  void Stop(const Token& token, std::string message);

  bool failed() const { return failed_; }
  // Shows the tokens again from where the failure was, unless parsing has stopped for good.
  void Resume() { failed_ = stopped_; }

 private:
  void FailInList(std::string_view close);
  // The place just after the last token taken.
  Token Gap() const;

  Tokens tokens_;
  Diagnostics& diagnostics_;
  size_t offset_ = 0;
  Token previous_;
  bool failed_ = false;
  bool stopped_ = false;
};

}  // namespace kiln::lang
