#include "common/credentials.h"

#include <arpa/inet.h>
#include <openssl/rand.h>
#include <openssl/sha.h>

#include <algorithm>
#include <cerrno>
#include <fstream>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"

namespace kiln {
namespace {

constexpr std::string_view kTokenPrefix = "kiln_";
constexpr std::string_view kHashPrefix = "sha256:";
constexpr size_t kMaxFileBytes = size_t{4} << 20;

std::string ToHex(const std::array<unsigned char, 32>& bytes) {
  return absl::BytesToHexString({reinterpret_cast<const char*>(bytes.data()), bytes.size()});
}

}  // namespace

absl::StatusOr<std::string> NewToken() {
  std::array<unsigned char, 32> bytes{};
  if (RAND_bytes(bytes.data(), bytes.size()) != 1) {
    return absl::UnavailableError("the system has no random numbers to give");
  }
  return absl::StrCat(kTokenPrefix, ToHex(bytes));
}

TokenHash HashToken(std::string_view token) {
  TokenHash hash{};
  SHA256(reinterpret_cast<const unsigned char*>(token.data()), token.size(), hash.data());
  return hash;
}

std::string FormatHash(const TokenHash& hash) { return absl::StrCat(kHashPrefix, ToHex(hash)); }

std::optional<TokenHash> ParseHash(std::string_view text) {
  TokenHash hash{};
  std::string bytes;
  if (!absl::ConsumePrefix(&text, kHashPrefix) || !absl::HexStringToBytes(text, &bytes) ||
      bytes.size() != hash.size()) {
    return std::nullopt;
  }
  std::ranges::copy(bytes, hash.begin());
  return hash;
}

bool HoldsToken(std::string_view text) {
  constexpr size_t kTellingDigits = 32;
  for (size_t at = 0; (at = text.find(kTokenPrefix, at)) != std::string_view::npos; ++at) {
    const std::string_view digits = text.substr(at + kTokenPrefix.size(), kTellingDigits);
    if (std::ranges::count_if(digits, absl::ascii_isxdigit) == kTellingDigits) return true;
  }
  return false;
}

bool FollowsNameRule(std::string_view name) {
  const auto allowed = [](char c) { return absl::ascii_isalnum(c) || absl::StrContains("._-", c); };
  return !name.empty() && name.size() <= 64 && std::ranges::all_of(name, allowed);
}

bool IsLoopback(const std::string& host) {
  in_addr address = {};
  if (inet_pton(AF_INET, host.c_str(), &address) != 1) {
    return host == "[::1]" || host == "localhost";
  }
  return ntohl(address.s_addr) >> 24U == IN_LOOPBACKNET;
}

absl::StatusOr<std::string> ReadTextFile(const std::string& path) {
  if (HoldsToken(path)) {
    return absl::InvalidArgumentError("expected the name of a file, not a token");
  }
  if (absl::StrContains(path, "-----BEGIN")) {
    return absl::InvalidArgumentError("expected the name of a file, not its contents");
  }
  std::ifstream file(path, std::ios::binary);
  std::string text;
  std::array<char, 16384> block{};
  while (file && text.size() <= kMaxFileBytes) {
    file.read(block.data(), block.size());
    text.append(block.data(), file.gcount());
  }
  if (text.size() > kMaxFileBytes) return absl::InvalidArgumentError(path + " is over 4 MiB");
  if (!file.eof()) return absl::ErrnoToStatus(errno, "cannot read " + path);
  if (text.starts_with("\xff\xfe") || text.starts_with("\xfe\xff")) {
    return absl::InvalidArgumentError(path + " is UTF-16; save it as UTF-8");
  }
  return std::string(absl::StripPrefix(text, "\xef\xbb\xbf"));
}

}  // namespace kiln
