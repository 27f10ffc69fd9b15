#include "client/cli/cpp_text.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "compiler/lang/text.h"

namespace kiln::cli {
namespace {

// Each list has a space on both sides of every word.
constexpr std::string_view kCppKeywords =
    " alignas alignof and and_eq asm auto bitand bitor bool break case catch char char8_t char16_t"
    " char32_t class co_await co_return co_yield compl concept const const_cast consteval constexpr"
    " constinit continue contract_assert decltype default defined delete do double dynamic_cast"
    " else enum explicit export extern false float for friend goto if inline int long mutable"
    " namespace new noexcept not not_eq nullptr operator or or_eq private protected public register"
    " reinterpret_cast requires return short signed sizeof static static_assert static_cast struct"
    " switch template this thread_local throw true try typedef typeid typename typeof union"
    " unsigned using virtual void volatile wchar_t while xor xor_eq"
    // A header is safe from every macro, but its callers could not write these.
    " BUFSIZ EOF INFINITY NAN NULL assert errno linux stderr stdin stdout unix"
    // A header's own code must find these.
    " kiln std ";
// What every header declares.
constexpr std::string_view kHeaderNames =
    " call detail future gpu on_print options results stop timeout ";
// A namespace cannot share the name of a global function, and these are the likely ones.
constexpr std::string_view kGlobalFunctions =
    " abort abs access acos alarm asin atan atan2 bind cbrt ceil clock clone close connect cos cosh"
    " div dup erf erfc exit exp exp2 floor fma fmax fmin fmod fork free gamma hypot index j0 j1 jn"
    " kill lgamma link log log10 log2 main nan nice open pause pipe poll pow qsort raise rand "
    "random"
    " read remainder remove rename round select send signal sin sincos sinh sleep socket sqrt stat"
    " sync system tan tanh tgamma time times trunc truncate wait write y0 y1 yn ";

bool IsListed(std::string_view list, std::string_view word) {
  return absl::StrContains(list, absl::StrCat(" ", word, " "));
}

bool IsIdentifierByte(char c) { return absl::ascii_isalnum(c) || c == '_'; }

// Names such as `__int128` and `_Pragma` are the compiler's.
bool StartsWell(std::string_view name) {
  if (name.empty() || absl::ascii_isdigit(name[0])) return false;
  return name.size() == 1 || name[0] != '_' || (name[1] != '_' && !absl::ascii_isupper(name[1]));
}

}  // namespace

std::string CamelCase(std::string_view name) {
  std::string joined;
  for (const std::string_view word : absl::StrSplit(name, '_', absl::SkipEmpty())) {
    joined += absl::ascii_toupper(word.front());
    joined += word.substr(1);
  }
  return StartsWell(joined) ? joined : "Kiln" + joined;
}

std::string NamespaceFor(std::string_view stem) {
  std::string name;
  for (const char c : stem) {
    if (IsIdentifierByte(c) || !name.ends_with('_')) name += IsIdentifierByte(c) ? c : '_';
  }
  if (!StartsWell(name) || name == "_") name = "kiln_" + name;
  return IsListed(kCppKeywords, name) || IsListed(kGlobalFunctions, name) ? name + "_" : name;
}

bool IsNamespace(std::string_view text) {
  const std::vector<std::string_view> names = absl::StrSplit(text, "::");
  return std::ranges::all_of(names, [](std::string_view name) {
    return StartsWell(name) && std::ranges::all_of(name, IsIdentifierByte) &&
           !IsListed(kCppKeywords, name);
  });
}

std::string StringLiteral(std::string_view bytes) {
  // Two question marks could start a trigraph.
  return absl::StrCat("\"", absl::StrReplaceAll(absl::CEscape(bytes), {{"?", "\\?"}}), "\"");
}

std::string LineComment(std::string_view text) {
  const std::string line =
      lang::Escape(absl::StrReplaceAll(absl::StripTrailingAsciiWhitespace(text), {{"\t", "  "}}));
  // A backslash at the end, or its trigraph, would take the next line into the comment.
  const bool splices = line.ends_with('\\') || line.ends_with("?\?/");
  return absl::StrCat("//", line, splices ? " //" : "", "\n");
}

std::string Identifiers::Take(std::string_view wanted) {
  std::string name = absl::StrCat(StartsWell(wanted) ? "" : "kiln", wanted);
  while (IsListed(kCppKeywords, name) || IsListed(kHeaderNames, name) ||
         !taken_.insert(name).second) {
    name += '_';
  }
  return name;
}

}  // namespace kiln::cli
