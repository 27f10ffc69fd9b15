#include "daemon/access.h"

#include <openssl/crypto.h>

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "common/status.h"
#include "daemon/errors.h"

namespace kiln::daemon {
namespace {

template <typename... Pieces>
absl::Status Unauthenticated(std::string_view reason, const Pieces&... pieces) {
  return Error(absl::StatusCode::kUnauthenticated, reason, pieces...);
}

bool SameHash(const TokenHash& a, const TokenHash& b) {
  return CRYPTO_memcmp(a.data(), b.data(), a.size()) == 0;
}

absl::StatusOr<std::string> TenantOfToken(const Access& access, const TokenHash& token) {
  // A lookup by key would take a time that depends on the hashes.
  const std::string* found = nullptr;
  for (const auto& [hash, tenant] : access.tokens) {
    if (SameHash(hash, token)) found = &tenant;
  }
  if (found != nullptr) return *found;
  return Unauthenticated("unknown_token", "the token is wrong, or has been revoked");
}

absl::StatusOr<std::string> TenantOfNames(const Access& access,
                                          const std::vector<std::string>& names) {
  std::set<std::string> tenants;
  for (const std::string& name : names) {
    const auto found = access.certificates.find(name);
    if (found != access.certificates.end()) tenants.insert(found->second);
  }
  if (tenants.size() == 1) return *tenants.begin();
  return Unauthenticated("unknown_certificate", "the certificate for ", Quote(names.front()),
                         tenants.empty() ? " is no tenant's" : " has the names of several tenants");
}

absl::StatusOr<std::string> TenantOf(const Access& access, const Evidence& evidence) {
  if (!access.required) return Caller().tenant;
  if (evidence.bad_header) {
    return Unauthenticated("bad_header", "expected one header `authorization: Bearer TOKEN`");
  }
  // The token comes first, since a proxy has one certificate for all whom it serves.
  if (evidence.token) return TenantOfToken(access, *evidence.token);
  if (!evidence.names.empty()) return TenantOfNames(access, evidence.names);
  return Unauthenticated("missing", access.client_authorities.empty() ? "" : "a certificate or ",
                         "a token is required (KILN_TOKEN, or `authorization: Bearer TOKEN`)");
}

}  // namespace

void Evidence::AddHeader(std::string_view value) {
  constexpr std::string_view kScheme = "Bearer ";
  const std::string_view text =
      absl::StripAsciiWhitespace(value.substr(std::min(value.size(), kScheme.size())));
  if (token || text.empty() || !absl::StartsWithIgnoreCase(value, kScheme)) bad_header = true;
  token = HashToken(text);
}

absl::StatusOr<Caller> Access::Identify(const Evidence& evidence) const {
  KILN_ASSIGN_OR_RETURN(const std::string tenant, TenantOf(*this, evidence));
  return Caller{tenant, admins.contains(tenant)};
}

bool Access::MayScrape(std::string_view token) const {
  const TokenHash given = HashToken(token);
  const auto same = [&](const TokenHash& hash) { return SameHash(hash, given); };
  return !metrics_tokens || std::ranges::count_if(*metrics_tokens, same) > 0;
}

absl::Status Access::CheckChangeTo(const Access& next) const {
  const auto restart = [](std::string_view change) {
    return absl::FailedPreconditionError(absl::StrCat(change, " needs a restart"));
  };
  // Even on loopback, where a proxy may stand in front. A file that is being saved can be empty.
  if (required && !next.required) return restart("the file has no credentials; serving everyone");
  if (tls.has_value() != next.tls.has_value()) return restart("adding or removing [tls]");
  if (client_authorities.empty() != next.client_authorities.empty()) {
    return restart("adding or removing client_ca");
  }
  if (metrics_tokens.has_value() != next.metrics_tokens.has_value()) {
    return restart("adding or removing metrics_tokens");
  }
  // One that has expired in service must not stand in the way of revoking a token.
  if (tls && tls->certificates != next.tls->certificates) return next.tls->validity;
  return absl::OkStatus();
}

}  // namespace kiln::daemon
