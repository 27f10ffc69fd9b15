// What the command says, and how it ends. Results go to standard output and all else to standard
// error.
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

// Writes at once, and throws if it cannot.
void Print(std::string_view text);

// Each writes one line to standard error: as it is, or after `kiln: note:` or `kiln: error:`.
void Say(std::string_view line);
void Note(std::string_view message);
void Complain(std::string_view message);

}  // namespace kiln::cli
