#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "compiler/lang/diagnostic.h"

namespace kiln::lang {

struct Token {
  enum class Kind : uint8_t {
    kEnd,
    kName,
    kReserved,
    kSymbol,
    kInteger,
    kReal,
    kText,
    // The lexer has said what is wrong with it.
    kInvalid,
  };
  Kind kind = Kind::kEnd;
  // Nothing stands between it and the token before.
  bool joined = false;
  // A `<` that begins generic arguments even where a comparison could stand.
  bool opens_generics = false;
  uint32_t line = 0;
  uint32_t column = 0;
  uint32_t length = 0;
  // The column after the last token of its line.
  uint32_t line_end = 0;
  // As written; it points into the source.
  std::string_view text;
  // An integer, the bits of a real, or a text's position in `Tokens::texts`.
  uint64_t value = 0;
};

struct Tokens {
  // The last is kEnd. A source that is refused whole has no other.
  std::vector<Token> list;
  std::vector<std::string> texts;
};

Tokens Lex(std::string_view source, Diagnostics& diagnostics);

bool BeginsExpression(const Token& token);

}  // namespace kiln::lang
