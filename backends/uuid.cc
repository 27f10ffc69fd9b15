#include "backends/uuid.h"

#include <array>
#include <bit>
#include <random>

#include "absl/strings/escaping.h"

namespace kiln::backend {

std::string FormatUuid(std::span<const uint8_t, 16> bytes) {
  std::string text = absl::BytesToHexString(std::string(bytes.begin(), bytes.end()));
  for (const int position : {20, 16, 12, 8}) text.insert(position, "-");
  return text;
}

std::string UuidFrom(std::string_view text) {
  // Unlike a hash of the library's, its results are laid down in the standard.
  std::seed_seq mixer(text.begin(), text.end());
  std::array<uint32_t, 4> words{};
  mixer.generate(words.begin(), words.end());
  return FormatUuid(std::bit_cast<std::array<uint8_t, 16>>(words));
}

}  // namespace kiln::backend
