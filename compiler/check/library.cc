#include "compiler/check/library.h"

#include <algorithm>
#include <deque>
#include <map>
#include <optional>

#include "absl/base/call_once.h"
#include "absl/base/no_destructor.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "compiler/check/lower.h"
#include "compiler/lang/parser.h"
#include "compiler/lang/syntax.h"
#include "compiler/std/files.h"

namespace kiln::check {
namespace {

using lang::kLibraryPrefix;

class LazyFile {
 public:
  explicit LazyFile(const LibraryFile& file) : file_(file) {}

  // Null if the file has a syntax error.
  const Unit* unit() {
    absl::call_once(once_, [this] {
      lang::Diagnostics diagnostics;
      module_ = lang::Parse(file_.text, file_.name, diagnostics);
      if (lang::HasErrors(diagnostics)) return;
      QualifyEntries(module_);
      unit_.emplace(module_, true);
    });
    return unit_ ? &*unit_ : nullptr;
  }
  std::string_view name() const { return file_.name; }

 private:
  const LibraryFile& file_;
  absl::once_flag once_;
  v1::Module module_;
  std::optional<Unit> unit_;
};

// The name under which other files see the definition that begins the line, or an empty string.
std::string ExportedName(std::string_view line) {
  for (const std::string_view word : {"kernel ", "graph ", "fn ", "const ", "type ", "struct "}) {
    if (!absl::ConsumePrefix(&line, word)) continue;
    std::string name(line.begin(), std::ranges::find_if(line, [](char letter) {
                       return !absl::ascii_isalnum(letter) && letter != '_';
                     }));
    if (name.starts_with('_')) return name;
    return word == "kernel " || word == "graph " ? absl::StrCat(kLibraryPrefix, name) : "";
  }
  return "";
}

// Which file defines each name. It reads only how lines begin, which costs far less than parsing.
struct LibraryIndex {
  LibraryIndex() {
    for (const LibraryFile& file : LibraryFiles()) {
      LazyFile& lazy = files.emplace_back(file);
      for (const std::string_view line : absl::StrSplit(file.text, '\n')) {
        if (std::string name = ExportedName(line); !name.empty()) homes[std::move(name)] = &lazy;
      }
    }
  }

  std::deque<LazyFile> files;
  std::map<std::string, LazyFile*, std::less<>> homes;
};

const auto& Homes() {
  static const absl::NoDestructor<LibraryIndex> kIndex;
  return kIndex->homes;
}

}  // namespace

void QualifyEntries(v1::Module& module) {
  for (v1::Function& function : *module.mutable_functions()) {
    if (function.kind() == v1::Function::KIND_FN || function.name().starts_with('_')) continue;
    function.set_name(absl::StrCat(kLibraryPrefix, function.name()));
  }
}

const Unit::Item* FindInLibrary(std::string_view name) {
  const auto home = Homes().find(name);
  const Unit* unit = home == Homes().end() ? nullptr : home->second->unit();
  return unit == nullptr ? nullptr : unit->FindOwn(name);
}

std::vector<std::string_view> LibraryEntries() {
  std::vector<std::string_view> names;
  for (const auto& [name, file] : Homes()) {
    if (name.starts_with(kLibraryPrefix)) names.push_back(name);
  }
  return names;
}

std::string AdviseOnLibraryName(std::string_view name) {
  if (const auto home = Homes().find(name); home != Homes().end()) {
    return absl::StrCat("the library's file ", home->second->name(), " has a syntax error");
  }
  const std::string_view wanted = absl::StripPrefix(name, kLibraryPrefix).substr(0, 40);
  std::vector<std::string_view> all;
  std::vector<std::string_view> near;
  for (const std::string_view entry : LibraryEntries()) {
    const std::string_view own = all.emplace_back(entry.substr(kLibraryPrefix.size()));
    if (EditDistance(wanted, own) <= std::max<size_t>(wanted.size() / 3, 1) ||
        (wanted.size() > 2 && absl::StrContains(own, wanted))) {
      near.push_back(entry);
    }
  }
  return near.empty() ? absl::StrCat("the standard library has ", absl::StrJoin(all, ", "))
                      : absl::StrCat("did you mean ", absl::StrJoin(near, " or "), "?");
}

}  // namespace kiln::check
