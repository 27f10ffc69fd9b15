// UTF-8, and making other people's text safe to show.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace kiln::lang {

inline constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
inline constexpr char32_t kReplacementCharacter = 0xFFFD;

struct Character {
  char32_t code = kReplacementCharacter;
  size_t bytes = 1;
  bool valid = false;
};

// The first character of `text`, which is not empty. A malformed byte is one invalid character.
Character DecodeUtf8(std::string_view text);
void AppendUtf8(char32_t code, std::string& text);
// The length of the longest prefix that is valid UTF-8.
size_t ValidUtf8Prefix(std::string_view text);

constexpr bool IsScalarValue(char32_t code) {
  return code <= 0x10FFFF && (code < 0xD800 || code > 0xDFFF);
}

// Whether showing it could move the cursor, break the line or reorder what follows.
constexpr bool IsControl(char32_t code) {
  return code < 0x20 || (code >= 0x7F && code < 0xA0) || (code >= 0x2028 && code <= 0x202E) ||
         (code >= 0x2066 && code <= 0x2069);
}

// Valid UTF-8 on one line: control characters and malformed bytes become escapes.
std::string Escape(std::string_view text);
// Escaped, and cut short with "..." where it would pass `max_bytes`.
std::string Abbreviate(std::string_view text, size_t max_bytes);
// For a message: escaped, short and in single quotes.
std::string Quote(std::string_view text);

}  // namespace kiln::lang
