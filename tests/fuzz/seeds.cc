// fuzz_seeds SOURCE_FOLDER WIRE_FOLDER FILE...: writes each function of the files, with the
// definitions that it names, as a seed for each fuzzer. Small seeds make for fast runs.

#include <algorithm>
#include <fstream>
#include <iostream>
#include <set>
#include <sstream>
#include <string>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "compiler/lang/parser.h"
#include "compiler/lang/printer.h"
#include "tests/fuzz/mutator.h"

namespace kiln::fuzz {
namespace {

constexpr size_t kMaxSeedBytes = 1500;

v1::Module ParseOrEmpty(std::string_view source) {
  lang::Diagnostics diagnostics;
  const v1::Module module = lang::Parse(source, "", diagnostics);
  return lang::HasErrors(diagnostics) ? v1::Module() : module;
}

// The text of that function, and of all that it needs.
std::string Extract(const v1::Module& module, const std::string& function) {
  std::set<std::string> names = {function};
  std::string text;
  for (size_t known = 0; known != names.size();) {
    known = names.size();
    v1::Module part = module;
    const auto keep_named = [&](auto* items) {
      for (int i = items->size(); i-- > 0;) {
        if (!names.contains(items->Get(i).name())) items->DeleteSubrange(i, 1);
      }
    };
    keep_named(part.mutable_constants());
    keep_named(part.mutable_aliases());
    keep_named(part.mutable_structs());
    keep_named(part.mutable_functions());
    text = lang::Print(part);
    std::string words = text;
    std::ranges::replace_if(words, [](char c) { return !absl::ascii_isalnum(c) && c != '_'; }, ' ');
    for (const std::string_view word : absl::StrSplit(words, ' ')) names.emplace(word);
  }
  return text;
}

}  // namespace
}  // namespace kiln::fuzz

int main(int argc, char** argv) {
  if (argc < 4) {
    std::cerr << "usage: fuzz_seeds SOURCE_FOLDER WIRE_FOLDER FILE...\n";
    return 2;
  }
  int count = 0;
  for (int i = 3; i < argc; ++i) {
    const kiln::v1::Module module =
        kiln::fuzz::ParseOrEmpty((std::ostringstream() << std::ifstream(argv[i]).rdbuf()).str());
    for (const kiln::v1::Function& function : module.functions()) {
      const std::string text = kiln::fuzz::Extract(module, function.name());
      if (text.size() > kiln::fuzz::kMaxSeedBytes) continue;
      ++count;
      std::ofstream(absl::StrCat(argv[1], "/", count)) << text;
      std::ofstream(absl::StrCat(argv[2], "/", count))
          << kiln::fuzz::WithoutPositions(kiln::fuzz::ParseOrEmpty(text)).SerializeAsString();
    }
  }
  std::cout << "Wrote " << count << " seeds\n";
  return count > 0 ? 0 : 1;
}
