#include "compiler/lang/diagnostic.h"

#include <algorithm>

#include "absl/functional/function_ref.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "compiler/lang/limits.h"
#include "compiler/lang/text.h"
#include "kiln/v1/ir.pb.h"

namespace kiln::lang {
namespace {

// The most characters of a line that are shown, and how many of them precede a far caret.
constexpr size_t kWindow = 120;
constexpr size_t kWindowLead = 40;
// Several must fit in the message of one failed call.
constexpr size_t kMaxFileNameBytes = 200;

// A source decoded once, so that any column of any line is found in constant time.
class SourceLines {
 public:
  explicit SourceLines(std::string_view source) {
    source = absl::StripPrefix(source, kByteOrderMark).substr(0, kMaxSourceBytes);
    if (source.empty()) return;
    while (!source.empty()) {
      if (absl::ConsumePrefix(&source, "\r\n") || absl::ConsumePrefix(&source, "\n") ||
          absl::ConsumePrefix(&source, "\r")) {
        bounds_.push_back(characters_.size());
        continue;
      }
      const Character character = DecodeUtf8(source);
      const bool shown = character.code == '\t' || !IsControl(character.code);
      characters_ += shown ? character.code : kReplacementCharacter;
      source.remove_prefix(character.bytes);
    }
    bounds_.push_back(characters_.size());
  }

  // Empty if there is no such line.
  std::u32string_view Line(size_t number) const {
    if (number == 0 || number >= bounds_.size()) return {};
    return std::u32string_view(characters_)
        .substr(bounds_[number - 1], bounds_[number] - bounds_[number - 1]);
  }

 private:
  std::u32string characters_;
  std::vector<size_t> bounds_ = {0};
};

void AppendExcerpt(std::u32string_view line, const Diagnostic& diagnostic, std::string& text) {
  if (line.empty() || diagnostic.column == 0 || diagnostic.column > line.size() + 1) return;
  const size_t caret = diagnostic.column - 1;
  const bool far = line.size() > kWindow && caret > kWindow - kWindowLead;
  const size_t begin = far ? caret - kWindowLead : 0;
  const size_t end = std::min(line.size(), begin + kWindow);

  text += far ? "\n..." : "\n";
  for (size_t i = begin; i < end; ++i) AppendUtf8(line[i], text);
  if (end < line.size()) text += "...";
  text += far ? "\n   " : "\n";
  for (size_t i = begin; i < caret; ++i) text += line[i] == '\t' ? '\t' : ' ';
  text += '^';
  const size_t marked = std::min<size_t>(diagnostic.length, end - caret);
  if (marked > 1) text.append(marked - 1, '~');
}

std::vector<std::string> RenderEach(std::span<const Diagnostic> diagnostics,
                                    std::string_view source,
                                    absl::FunctionRef<std::string(uint32_t)> file_name) {
  if (diagnostics.empty()) return {};
  const SourceLines lines(source);
  std::vector<std::string> texts;
  texts.reserve(diagnostics.size());
  for (const Diagnostic& diagnostic : diagnostics) {
    std::string& text = texts.emplace_back(file_name(diagnostic.file));
    if (diagnostic.line != 0) {
      absl::StrAppend(&text, ":", diagnostic.line);
      if (diagnostic.column != 0) absl::StrAppend(&text, ":", diagnostic.column);
    }
    const bool error = diagnostic.severity == Diagnostic::Severity::kError;
    absl::StrAppend(&text, error ? ": error: " : ": warning: ", Escape(diagnostic.message));
    AppendExcerpt(lines.Line(diagnostic.line), diagnostic, text);
  }
  return texts;
}

}  // namespace

bool HasErrors(std::span<const Diagnostic> diagnostics) {
  return std::ranges::any_of(diagnostics, [](const Diagnostic& diagnostic) {
    return diagnostic.severity == Diagnostic::Severity::kError;
  });
}

std::vector<std::string> Render(std::span<const Diagnostic> diagnostics, std::string_view file,
                                std::string_view source) {
  const std::string name = file.empty() ? "<source>" : Abbreviate(file, kMaxTextBytes);
  return RenderEach(diagnostics, source, [&](uint32_t /*file*/) { return std::string(name); });
}

std::vector<std::string> Render(std::span<const Diagnostic> diagnostics, const v1::Module& module,
                                std::string_view source) {
  return RenderEach(diagnostics, source, [&](uint32_t file) { return FileName(module, file); });
}

std::string FileName(const v1::Module& module, uint32_t file) {
  const bool other = file != 0 && file <= static_cast<uint32_t>(module.other_files_size());
  const std::string& name = other ? module.other_files(file - 1) : module.name();
  return name.empty() ? "<source>" : Abbreviate(name, kMaxFileNameBytes);
}

}  // namespace kiln::lang
