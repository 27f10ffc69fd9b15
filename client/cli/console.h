// What the command says, and how it ends. Results go to standard output and all else to standard
// error. Any thread may write. Control characters are written as escapes, so that no name from a
// file or the daemon can drive the terminal.
#pragma once

#include <stdexcept>
#include <string>
#include <string_view>

namespace kiln::cli {

inline constexpr int kFailedJob = 1;
inline constexpr int kWrongCall = 2;

// A mistake in the command line.
class UsageError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// A failure of which all has been said.
class QuietFailure : public std::exception {};

// With newlines and tabs as escapes too.
std::string OneLine(std::string_view text);

// Each writes at once, and throws if it cannot. The second escapes nothing.
void Print(std::string_view text);
void PrintRaw(std::string_view bytes);

// Each writes one line to standard error: as it is, or after `kiln: note:` or `kiln: error:`.
void Say(std::string_view line);
void Note(std::string_view message);
void Complain(std::string_view message);

struct Screen {
  // Both are zero unless the file is a terminal on which text can be drawn over.
  int rows = 0;
  int columns = 0;
};
Screen ScreenOf(int file);

// Between these, a line that is too long is cut off and does not wrap.
inline constexpr std::string_view kNoWrap = "\x1b[?7l";
inline constexpr std::string_view kWrap = "\x1b[?7h";

// Draws a line on standard error that the next one, or any other output, takes the place of.
void ShowStatus(std::string_view line);
void ClearStatus();

}  // namespace kiln::cli
