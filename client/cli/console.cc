#include "client/cli/console.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <system_error>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "utf8_validity.h"

namespace kiln::cli {
namespace {

std::mutex console_mutex;
bool status_shown = false;

// Beyond ASCII: the C1 controls, and the marks that reverse the text after them.
size_t WideControlBytes(std::string_view text) {
  const auto within = [&](std::string_view low, std::string_view high) {
    return text.substr(0, low.size()) >= low && text.substr(0, high.size()) <= high;
  };
  if (within("\xc2\x80", "\xc2\x9f")) return 2;
  // NOLINTNEXTLINE(misc-misleading-bidirectional)
  return within("\xe2\x80\xaa", "\xe2\x80\xae") || within("\xe2\x81\xa6", "\xe2\x81\xa9") ? 3 : 0;
}

std::string WithEscapes(std::string_view text, std::string_view kept) {
  std::string escaped;
  // How much of what is left is known to be UTF-8.
  size_t valid = 0;
  while (!text.empty()) {
    if (valid == 0) valid = utf8_range::SpanStructurallyValid(text);
    const char first = text.front();
    size_t count = valid == 0 ? 1 : WideControlBytes(text);
    if (absl::ascii_iscntrl(first) && !absl::StrContains(kept, first)) count = 1;
    if (count == 0) escaped += first;
    for (const char c : text.substr(0, count)) {
      absl::StrAppendFormat(&escaped, "\\x%02x", static_cast<uint8_t>(c));
    }
    count = std::max<size_t>(count, 1);
    text.remove_prefix(count);
    valid -= std::min(valid, count);
  }
  return escaped;
}

void WriteError(std::string_view text) { std::fwrite(text.data(), 1, text.size(), stderr); }

// Needs the mutex.
void EraseStatus() {
  if (std::exchange(status_shown, false)) WriteError("\r\x1b[K");
}

}  // namespace

std::string OneLine(std::string_view text) { return WithEscapes(text, ""); }

void Print(std::string_view text) { PrintRaw(WithEscapes(text, "\n\t")); }

void PrintRaw(std::string_view bytes) {
  const std::scoped_lock lock(console_mutex);
  EraseStatus();
  if (std::fwrite(bytes.data(), 1, bytes.size(), stdout) == bytes.size() &&
      std::fflush(stdout) == 0) {
    return;
  }
  // A reader such as `head` has all it wants.
  if (errno == EPIPE) throw QuietFailure();
  throw std::system_error(errno, std::generic_category(), "cannot write to standard output");
}

void Say(std::string_view line) {
  const std::scoped_lock lock(console_mutex);
  EraseStatus();
  WriteError(WithEscapes(line, "\n\t") + "\n");
}

void Note(std::string_view message) { Say(absl::StrCat("kiln: note: ", message)); }

void Complain(std::string_view message) { Say(absl::StrCat("kiln: error: ", message)); }

Screen ScreenOf(int file) {
  const char* const kind = std::getenv("TERM");  // NOLINT(concurrency-mt-unsafe)
  winsize size{};
  if ((kind != nullptr && std::string_view(kind) == "dumb") ||
      ioctl(file, TIOCGWINSZ, &size) != 0) {
    return {};
  }
  // A serial line, or a new pseudo-terminal, does not know its size.
  return {size.ws_row > 0 ? size.ws_row : 24, size.ws_col > 0 ? size.ws_col : 80};
}

void ShowStatus(std::string_view line) {
  // A job in the background would draw over the shell's prompt.
  if (const pid_t front = tcgetpgrp(STDERR_FILENO); front > 0 && front != getpgrp()) return;
  const std::scoped_lock lock(console_mutex);
  WriteError(absl::StrCat("\r", kNoWrap, OneLine(line), "\x1b[K", kWrap));
  status_shown = true;
}

void ClearStatus() {
  const std::scoped_lock lock(console_mutex);
  EraseStatus();
}

}  // namespace kiln::cli
