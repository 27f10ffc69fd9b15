#include "client/cli/source.h"

#include <array>
#include <cerrno>
#include <fstream>
#include <system_error>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "client/cli/console.h"
#include "compiler/check/check.h"
#include "compiler/lang/diagnostic.h"
#include "compiler/lang/limits.h"
#include "compiler/lang/parser.h"
#include "kiln/error.h"

namespace kiln::cli {
namespace {

std::string ReadText(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  std::string text;
  for (std::array<char, 1 << 16> block{}; file;) {
    file.read(block.data(), block.size());
    text.append(block.data(), file.gcount());
    if (text.size() > lang::kMaxSourceBytes) {
      throw UsageError(absl::StrCat(path, " is past the limit of ", lang::kMaxSourceBytes >> 20,
                                    " MiB for a source file"));
    }
  }
  if (!file.eof()) {
    throw UsageError(
        absl::StrCat("cannot read ", path, ": ", std::generic_category().message(errno)));
  }
  return text;
}

// The blocks in which a graph's statement can hold an `emit`, a `return` or a call.
std::vector<const v1::Block*> InnerBlocks(const v1::Statement& statement) {
  // Those that it does not have are empty.
  std::vector<const v1::Block*> blocks = {
      &statement.for_loop().body(), &statement.while_loop().body(),
      &statement.if_else().otherwise(), &statement.switch_on().otherwise()};
  for (const auto& branch : statement.if_else().branches()) blocks.push_back(&branch.body());
  for (const auto& branch : statement.switch_on().cases()) blocks.push_back(&branch.body());
  return blocks;
}

// Adds what the body of `function` itself emits and returns, and gives the names that it calls.
std::vector<std::string_view> Survey(const v1::Module& module, const v1::Function& function,
                                     bool is_entry, Products& products) {
  std::vector<std::string_view> callees;
  for (std::vector<const v1::Block*> blocks = {&function.body()}; !blocks.empty();) {
    const v1::Block& block = *blocks.back();
    blocks.pop_back();
    for (const uint32_t id : block.statements()) {
      const v1::Statement& statement = module.statements(id - 1);
      if (statement.has_emit()) products.emitted.insert(statement.emit().name());
      if (statement.has_call()) {
        callees.push_back(module.expressions(statement.call() - 1).call().callee());
      }
      for (const v1::Argument& value : statement.return_values().values()) {
        if (is_entry && !value.name().empty()) products.returned.insert(value.name());
      }
      for (const v1::Block* inner : InnerBlocks(statement)) blocks.push_back(inner);
    }
  }
  return callees;
}

}  // namespace

std::vector<std::string> RenderWarnings(const Source& source, const lang::Diagnostics& found) {
  std::vector<std::string> rendered = lang::Render(found, source.path, source.text);
  if (lang::HasErrors(found)) {
    throw Error(Code::kInvalidArgument, "COMPILE_ERROR", absl::StrJoin(rendered, "\n"));
  }
  return rendered;
}

Source ReadSource(const std::string& path) {
  Source source{.path = path, .text = ReadText(path)};
  lang::Diagnostics diagnostics;
  source.module = std::make_shared<v1::Module>(lang::Parse(source.text, path, diagnostics));
  RenderWarnings(source, diagnostics);
  return source;
}

bool NamesLibraryEntry(std::string_view file) {
  return check::IsLibraryName(file) && !file.ends_with(".kiln") && !absl::StrContains(file, '/');
}

Source NoSource() { return {.path = "std", .module = std::make_shared<v1::Module>()}; }

std::vector<v1::Signature> CheckSource(const Source& source, bool library) {
  lang::Diagnostics diagnostics;
  std::vector<v1::Signature> signatures = library
                                              ? check::CheckLibraryFile(*source.module, diagnostics)
                                              : check::CheckModule(*source.module, diagnostics);
  for (const std::string& warning : RenderWarnings(source, diagnostics)) Say(warning);
  return signatures;
}

Products ProductsOf(const Source& source, std::string_view entry) {
  const v1::Module& module = check::ModuleOf(&*source.module, entry);
  Products products;
  std::set<std::string_view> seen = {entry};
  for (std::vector<std::string_view> pending = {entry}; !pending.empty();) {
    const std::string_view name = pending.back();
    pending.pop_back();
    for (const v1::Function& function : module.functions()) {
      if (function.name() != name) continue;
      for (const auto callee : Survey(module, function, name == entry, products)) {
        if (seen.insert(callee).second) pending.push_back(callee);
      }
    }
  }
  return products;
}

}  // namespace kiln::cli
