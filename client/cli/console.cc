#include "client/cli/console.h"

#include <cerrno>
#include <cstdio>
#include <system_error>

#include "absl/strings/str_cat.h"

namespace kiln::cli {

void Print(std::string_view text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) == text.size() && std::fflush(stdout) == 0) {
    return;
  }
  // A reader such as `head` has all it wants.
  if (errno == EPIPE) throw QuietFailure();
  throw std::system_error(errno, std::generic_category(), "cannot write to standard output");
}

void Say(std::string_view line) {
  const std::string text = absl::StrCat(line, "\n");
  std::fwrite(text.data(), 1, text.size(), stderr);
}

void Note(std::string_view message) { Say(absl::StrCat("kiln: note: ", message)); }

void Complain(std::string_view message) { Say(absl::StrCat("kiln: error: ", message)); }

}  // namespace kiln::cli
