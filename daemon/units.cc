#include "daemon/units.h"

#include <cmath>
#include <string>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "absl/time/time.h"

namespace kiln::daemon {

std::optional<int64_t> ReadSize(std::string_view text) {
  const std::string lower = absl::AsciiStrToLower(absl::StripAsciiWhitespace(text));
  std::string_view rest = absl::StripSuffix(lower, "b");
  const bool binary = absl::ConsumeSuffix(&rest, "i");
  const size_t power = rest.empty() ? 0 : std::string_view("kmgtp").find(rest.back()) + 1;
  if (power > 0) rest.remove_suffix(1);
  double number = 0;
  if ((binary && power == 0) || !absl::SimpleAtod(rest, &number)) return std::nullopt;
  const double bytes = number * std::pow(binary ? 1024 : 1000, power);
  // A fraction of a byte means that the unit was left out.
  if (power == 0 && bytes != std::floor(bytes)) return std::nullopt;
  if (bytes >= 0 && bytes <= 0x1p62) return std::llround(bytes);
  return std::nullopt;
}

std::optional<std::chrono::nanoseconds> ReadDuration(std::string_view text) {
  absl::Duration duration;
  if (double seconds = 0; absl::SimpleAtod(text, &seconds) && std::isfinite(seconds)) {
    duration = absl::Seconds(seconds);
  } else if (!absl::ParseDuration(absl::StrReplaceAll(text, {{" ", ""}, {"min", "m"}}),
                                  &duration)) {
    return std::nullopt;
  }
  if (duration < absl::ZeroDuration() || duration > absl::Seconds(1e6)) return std::nullopt;
  return absl::ToChronoNanoseconds(duration);
}

}  // namespace kiln::daemon
