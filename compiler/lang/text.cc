#include "compiler/lang/text.h"

#include <array>
#include <bit>
#include <cstdint>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"

namespace kiln::lang {

Character DecodeUtf8(std::string_view text) {
  const auto lead = static_cast<uint8_t>(text.front());
  if (lead < 0x80) return {lead, 1, true};
  const size_t bytes = std::countl_one(lead);
  if (bytes < 2 || bytes > 4 || bytes > text.size()) return {};
  char32_t code = lead & (0x7F >> bytes);
  for (size_t i = 1; i < bytes; ++i) {
    const auto byte = static_cast<uint8_t>(text[i]);
    if ((byte & 0xC0) != 0x80) return {};
    code = code << 6 | (byte & 0x3F);
  }
  constexpr std::array<char32_t, 3> kLeast = {0x80, 0x800, 0x10000};
  if (code < kLeast[bytes - 2] || !IsScalarValue(code)) return {};
  return {code, bytes, true};
}

void AppendUtf8(char32_t code, std::string& text) {
  if (code < 0x80) {
    text += static_cast<char>(code);
    return;
  }
  int rest = code < 0x800 ? 1 : code < 0x10000 ? 2 : 3;
  text += static_cast<char>(0xFF80 >> rest | code >> (6 * rest));
  while (rest-- > 0) text += static_cast<char>(0x80 | (code >> (6 * rest) & 0x3F));
}

size_t ValidUtf8Prefix(std::string_view text) {
  size_t length = 0;
  while (length < text.size()) {
    const Character character = DecodeUtf8(text.substr(length));
    if (!character.valid) break;
    length += character.bytes;
  }
  return length;
}

std::string Escape(std::string_view text) { return Abbreviate(text, std::string::npos); }

std::string Abbreviate(std::string_view text, size_t max_bytes) {
  constexpr std::string_view kEllipsis = "...";
  std::string result;
  size_t cut = 0;
  while (!text.empty()) {
    const Character character = DecodeUtf8(text);
    if (!character.valid) {
      absl::StrAppendFormat(&result, "\\x%02X", static_cast<uint8_t>(text.front()));
    } else if (character.code == '\n') {
      result += "\\n";
    } else if (character.code == '\r') {
      result += "\\r";
    } else if (character.code == '\t') {
      result += "\\t";
    } else if (IsControl(character.code)) {
      absl::StrAppendFormat(&result, "\\u{%X}", static_cast<uint32_t>(character.code));
    } else {
      result += text.substr(0, character.bytes);
    }
    if (result.size() > max_bytes) return absl::StrCat(result.substr(0, cut), kEllipsis);
    if (result.size() + kEllipsis.size() <= max_bytes) cut = result.size();
    text.remove_prefix(character.bytes);
  }
  return result;
}

std::string Quote(std::string_view text) { return absl::StrCat("'", Abbreviate(text, 48), "'"); }

}  // namespace kiln::lang
