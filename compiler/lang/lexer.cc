#include "compiler/lang/lexer.h"

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "compiler/lang/limits.h"
#include "compiler/lang/syntax.h"
#include "compiler/lang/text.h"

namespace kiln::lang {
namespace {

// Longest first. Some are other languages' symbols, for the parser to explain.
constexpr auto kLongSymbols = std::to_array<std::string_view>(
    {"<<=", ">>=", "..=", "...", "..", "->", "<<", ">>", "<=", ">=", "==", "!=", "&&",
     "||",  "+=",  "-=",  "*=",  "/=", "%=", "&=", "|=", "^=", "++", "--", "**", "::"});
constexpr std::string_view kShortSymbols = "()[]{},;:.+-*/%&|^~!<>=?@";

bool IsWordByte(char c) { return absl::ascii_isalnum(c) || c == '_'; }
bool IsLineBreak(char c) { return c == '\n' || c == '\r'; }
bool IsCurlyQuote(char32_t code) { return code >= 0x2018 && code <= 0x201F; }

// With the spaces that editors and web pages put in, which nobody can see.
bool IsSpace(char32_t code) {
  return code == ' ' || (code >= '\t' && code <= '\r') || code == 0xA0 ||
         (code >= 0x2000 && code <= 0x200B) || code == 0x202F || code == 0x205F || code == 0x2060 ||
         code == 0x3000 || code == 0xFEFF;
}

class Lexer {
 public:
  Lexer(std::string_view source, Diagnostics& diagnostics)
      : rest_(absl::StripPrefix(source, kByteOrderMark)), diagnostics_(diagnostics) {}

  Tokens Run() && {
    if (Admit()) {
      bool joined = false;
      while (!rest_.empty() && diagnostics_.size() <= kMaxDiagnostics) {
        Begin();
        if (SkipBlank()) {
          joined = false;
          continue;
        }
        token_.joined = std::exchange(joined, true);
        token_.kind = Scan();
        token_.text = Scanned();
        token_.length = column_ - token_.column;
        tokens_.list.push_back(token_);
      }
    }
    tokens_.list.emplace_back();
    return std::move(tokens_);
  }

 private:
  using Kind = Token::Kind;

  // Refuses a source that is too large, or is not UTF-8 text.
  bool Admit() {
    const auto refuse = [&](std::string message) {
      diagnostics_.push_back({.message = std::move(message)});
      return false;
    };
    if (rest_.size() > kMaxSourceBytes) {
      return refuse(absl::StrCat("the source has ", rest_.size(), " bytes, and the limit is ",
                                 kMaxSourceBytes, " (", kMaxSourceBytes >> 20, " MiB)"));
    }
    if (rest_.starts_with("\xFF\xFE") || rest_.starts_with("\xFE\xFF") ||
        absl::StrContains(rest_.substr(0, 2), '\0')) {
      return refuse("the source seems to be UTF-16 or UTF-32; save it as UTF-8");
    }
    const size_t invalid = rest_.size() - ValidUtf8Prefix(rest_);
    if (invalid == 0) return true;
    while (rest_.size() > invalid) Advance();
    Begin();
    Error(absl::StrCat("the byte ", Quote(rest_.substr(0, 1)),
                       " is not valid UTF-8; save the source as UTF-8"));
    return false;
  }

  char Byte(size_t ahead = 0) const { return ahead < rest_.size() ? rest_[ahead] : '\0'; }
  char32_t Code() const { return rest_.empty() ? 0 : DecodeUtf8(rest_).code; }
  bool AtLineEnd() const { return rest_.empty() || IsLineBreak(Byte()); }
  std::string_view Scanned() const { return start_.substr(0, start_.size() - rest_.size()); }

  void Begin() {
    start_ = rest_;
    token_ = {.line = line_, .column = column_};
  }

  void Advance(size_t characters = 1) {
    for (; characters > 0 && !rest_.empty(); --characters) {
      if (IsLineBreak(Byte())) {
        rest_.remove_prefix(rest_.starts_with("\r\n") ? 2 : 1);
        ++line_;
        column_ = 1;
      } else {
        rest_.remove_prefix(DecodeUtf8(rest_).bytes);
        ++column_;
      }
    }
  }

  // Marks what has been scanned of the present token.
  void Error(std::string message) {
    if (diagnostics_.size() > kMaxDiagnostics) return;
    const uint32_t length = line_ == token_.line ? column_ - token_.column : 0;
    diagnostics_.push_back({.line = token_.line,
                            .column = token_.column,
                            .length = std::max(length, 1U),
                            .message = std::move(message)});
  }

  bool SkipBlank() {
    if (IsSpace(Code())) {
      Advance();
    } else if (rest_.starts_with("/*")) {
      Advance(2);
      if (!absl::StrContains(rest_, "*/")) Error("this comment never ends; close it with '*/'");
      while (!rest_.empty() && !rest_.starts_with("*/")) Advance();
      Advance(2);
    } else if (rest_.starts_with("//") || Byte() == '#') {
      if (Byte() == '#') Error(ExplainHash());
      while (!AtLineEnd()) Advance();
    } else {
      return false;
    }
    return true;
  }

  std::string ExplainHash() const {
    if (rest_.starts_with("#include")) return "there is no '#include'; the math is built in";
    if (rest_.starts_with("#define")) return "there is no '#define'; write 'const NAME = value;'";
    if (rest_.starts_with("#pragma")) return "there is no '#pragma'; to unroll, write 'unroll for'";
    return "comments begin with '//', not '#'";
  }

  Kind Scan() {
    const char c = Byte();
    if (absl::ascii_isdigit(c) || (c == '.' && absl::ascii_isdigit(Byte(1)))) return ScanNumber();
    if (IsWordByte(c)) return ScanWord();
    if (c == '"') return ScanText();
    if (c == '\'' || IsCurlyQuote(Code())) return ScanMisquotedText();
    if (!absl::StrContains(kShortSymbols, c)) return ScanStray();
    const auto found = std::ranges::find_if(kLongSymbols, [&](std::string_view symbol) {
      return symbol.front() == c && rest_.starts_with(symbol);
    });
    Advance(found == kLongSymbols.end() ? 1 : found->size());
    return Kind::kSymbol;
  }

  Kind ScanWord() {
    while (IsWordByte(Byte())) Advance();
    if (Scanned().size() > kMaxNameBytes) {
      Error(absl::StrCat("this name has ", Scanned().size(), " characters, and the limit is ",
                         kMaxNameBytes));
      return Kind::kInvalid;
    }
    return IsReserved(Scanned()) ? Kind::kReserved : Kind::kName;
  }

  void ScanDigits(int base) {
    while (Byte() == '_' ||
           (base == 16 ? absl::ascii_isxdigit(Byte()) : Byte() >= '0' && Byte() < '0' + base)) {
      Advance();
    }
  }

  // Scans what makes decimal digits a real, if it is there.
  bool ScanFractionAndExponent() {
    const bool fraction = Byte() == '.' && Byte(1) != '.';
    if (fraction) {
      Advance();
      ScanDigits(10);
    }
    const size_t marks = Byte(1) == '+' || Byte(1) == '-' ? 2 : 1;
    if (absl::ascii_tolower(Byte()) != 'e' || !absl::ascii_isdigit(Byte(marks))) return fraction;
    Advance(marks);
    ScanDigits(10);
    return true;
  }

  Kind ScanNumber() {
    const char marker = Byte() == '0' ? absl::ascii_tolower(Byte(1)) : '\0';
    const int base = marker == 'x' ? 16 : marker == 'b' ? 2 : 10;
    const size_t prefix = base == 10 ? 0 : 2;
    Advance(prefix);
    ScanDigits(base);
    const bool real = base == 10 && ScanFractionAndExponent();
    const std::string_view number = Scanned();
    while (IsWordByte(Byte())) Advance();
    const std::string_view suffix = Scanned().substr(number.size());

    std::string digits(number.substr(prefix));
    std::erase(digits, '_');
    const char* end = std::to_address(digits.end());
    if (digits.empty() || (!suffix.empty() && absl::ascii_isdigit(suffix.front()))) {
      Error(absl::StrCat(Quote(Scanned()), " is not a number in base ", base));
    } else if (!suffix.empty()) {
      Error(ExplainSuffix(number, suffix, real));
    } else if (real) {
      double value = 0;
      if (std::from_chars(digits.data(), end, value).ec != std::errc()) {
        Error(absl::StrCat(Quote(number), " is beyond the range of f64"));
      }
      token_.value = std::bit_cast<uint64_t>(value);
    } else if (std::from_chars(digits.data(), end, token_.value, base).ec != std::errc()) {
      Error(absl::StrCat(Quote(number), " does not fit in 64 bits; for a float, add '.0'"));
    } else if (base == 10 && digits.front() == '0' && token_.value != 0) {
      Error("an integer cannot begin with 0, which means octal in C; remove it");
    }
    return real ? Kind::kReal : Kind::kInteger;
  }

  static std::string ExplainSuffix(std::string_view number, std::string_view suffix, bool real) {
    const std::string shown = Abbreviate(number, 32);
    if (suffix.find_first_not_of("fFuUlLib123468") != std::string_view::npos) {
      return absl::StrCat("unexpected ", Quote(suffix), " after the number ", shown,
                          "; a name cannot begin with a digit, and a product needs '*'");
    }
    const bool is_float = real || absl::StrContainsIgnoreCase(suffix, 'f');
    return absl::StrCat("a number has no suffix, as it takes the type its place needs; write ",
                        shown, ", or with a type ", is_float ? "f32(" : "u32(", shown, ")");
  }

  Kind ScanText() {
    Advance();
    std::string text;
    bool curly = false;
    while (Byte() != '"') {
      if (AtLineEnd()) {
        Error(curly ? "this string ends in a curly quote; retype it as a straight one (\")"
                    : "this string does not end on its line; close it with '\"'");
        return Kind::kInvalid;
      }
      const char32_t code = Code();
      curly |= IsCurlyQuote(code);
      Advance();
      AppendUtf8(code == '\\' ? ScanEscape() : code, text);
    }
    Advance();
    if (text.size() > kMaxTextBytes) {
      Error(absl::StrCat("this string has ", text.size(), " bytes, and the limit is ",
                         kMaxTextBytes));
    }
    token_.value = tokens_.texts.size();
    tokens_.texts.push_back(std::move(text));
    return Kind::kText;
  }

  // After the backslash.
  char32_t ScanEscape() {
    constexpr std::string_view kLetters = "nrt\\\"'";
    constexpr std::u32string_view kMeanings = U"\n\r\t\\\"'";
    if (const size_t found = kLetters.find(Byte()); found != std::string_view::npos) {
      Advance();
      return kMeanings[found];
    }
    if (rest_.starts_with("u{")) {
      const std::string_view digits = rest_.substr(2, 6);
      uint32_t code = 0;
      const auto [end, error] =
          std::from_chars(digits.data(), digits.data() + digits.size(), code, 16);
      const size_t length = end - rest_.data();
      if (error == std::errc() && Byte(length) == '}' && IsScalarValue(code)) {
        Advance(length + 1);
        return code;
      }
    }
    Error(R"(unknown escape in this string; there are \n, \r, \t, \\, \" and \u{E9})");
    return kReplacementCharacter;
  }

  Kind ScanMisquotedText() {
    const auto at_quote = [&] { return Byte() == '\'' || Byte() == '"' || IsCurlyQuote(Code()); };
    const bool curly = Byte() != '\'';
    Advance();
    while (!AtLineEnd() && !at_quote()) Advance();
    if (at_quote()) Advance();
    Error(curly ? "these are curly quotes; retype them as straight ones, as in \"text\""
                : "strings take double quotes, as in \"text\"");
    return Kind::kInvalid;
  }

  Kind ScanStray() {
    const char32_t code = Code();
    Advance();
    std::string_view hint;
    if (code == 0x2212 || (code >= 0x2010 && code <= 0x2015)) {
      hint = "; retype it as '-'";
    } else if (code == 0xD7 || code == 0xB7) {
      hint = "; multiply with '*'";
    } else if (code == 0x2026) {
      hint = "; a range is written 'a..b'";
    } else if (code == '\\') {
      hint = "; a statement may go on to the next line without it";
    } else if (!IsControl(code)) {
      hint = "; outside comments and strings, names have only ASCII letters, digits and '_'";
    }
    const std::string number = absl::AsciiStrToUpper(
        absl::StrCat(absl::Hex(static_cast<uint32_t>(code), absl::kZeroPad4)));
    Error(absl::StrCat("unexpected character ", Quote(Scanned()), " (U+", number, ")", hint));
    // One message serves a whole word of another alphabet.
    while (IsWordByte(Byte()) || (Code() >= 0x80 && !IsSpace(Code()))) Advance();
    return Kind::kInvalid;
  }

  std::string_view rest_;
  Diagnostics& diagnostics_;
  uint32_t line_ = 1;
  uint32_t column_ = 1;
  // The token being scanned, and the source from its start on.
  Token token_;
  std::string_view start_;
  Tokens tokens_;
};

void MarkLineEnds(std::vector<Token>& tokens) {
  for (size_t i = tokens.size() - 1; i-- > 0;) {
    const bool last = tokens[i + 1].line != tokens[i].line;
    tokens[i].line_end = last ? tokens[i].column + tokens[i].length : tokens[i + 1].line_end;
  }
}

// Tells `f<a, b>(c)` from comparisons in one pass, by pairing each `name <` with a `>` inside the
// same brackets. The pair holds generics if no operand follows it, or if a `(` does and it is not
// spaced as `a < b, c > (d)` is.
void MarkGenerics(std::vector<Token>& tokens) {
  // Null stands for an open bracket.
  std::vector<Token*> open;
  const auto pending = [&](size_t back) {
    return open.size() > back && open[open.size() - 1 - back] != nullptr;
  };
  for (size_t i = 1; i + 1 < tokens.size(); ++i) {
    if (tokens[i].kind != Token::Kind::kSymbol) continue;
    const std::string_view text = tokens[i].text;
    if (text == "<") {
      if (tokens[i - 1].kind == Token::Kind::kName) open.push_back(&tokens[i]);
    } else if (text == "(" || text == "[") {
      open.push_back(nullptr);
    } else if (text == ";" || text == "{" || text == "}") {
      open.clear();
    } else if (text == ")" || text == "]" || text == "&&" || text == "||") {
      while (pending(0)) open.pop_back();
      if (text.size() == 1 && !open.empty()) open.pop_back();
    } else if (pending(0) && (text == ">" || (text == ">>" && pending(1)))) {
      Token& less = *open[open.size() - text.size()];
      open.resize(open.size() - text.size());
      const Token& next = tokens[i + 1];
      less.opens_generics = next.text == "(" ? less.joined || next.joined : !BeginsExpression(next);
    }
  }
}

}  // namespace

Tokens Lex(std::string_view source, Diagnostics& diagnostics) {
  Tokens tokens = Lexer(source, diagnostics).Run();
  MarkLineEnds(tokens.list);
  MarkGenerics(tokens.list);
  return tokens;
}

bool BeginsExpression(const Token& token) {
  if (token.kind == Token::Kind::kReserved) return token.text == "true" || token.text == "false";
  if (token.kind != Token::Kind::kSymbol) return token.kind != Token::Kind::kEnd;
  return token.text.size() == 1 && absl::StrContains("([+-!~", token.text);
}

}  // namespace kiln::lang
