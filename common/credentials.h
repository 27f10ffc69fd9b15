// Tokens, tenants' names, and the files that credentials are kept in.
#pragma once

#include <array>
#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace kiln {

// A token is 256 random bits, so a fast hash with no salt keeps it as well as a slow one would.
using TokenHash = std::array<unsigned char, 32>;

absl::StatusOr<std::string> NewToken();
TokenHash HashToken(std::string_view token);

// `sha256:` and 64 hexadecimal digits.
std::string FormatHash(const TokenHash& hash);
std::optional<TokenHash> ParseHash(std::string_view text);

// Whether `text` has a token, or much of one, and so must not be repeated in a message.
bool HoldsToken(std::string_view text);

inline constexpr std::string_view kNameRule = "1 to 64 letters, digits, '.', '_' or '-'";
// For a tenant or a workspace.
bool FollowsNameRule(std::string_view name);

// `host` is a name, an IPv4 address or an IPv6 one in brackets.
bool IsLoopback(const std::string& host);

// Up to 4 MiB of text, without its byte order mark.
absl::StatusOr<std::string> ReadTextFile(const std::string& path);

}  // namespace kiln
