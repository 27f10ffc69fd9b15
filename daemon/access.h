// Who may call, and as which tenant.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "common/credentials.h"
#include "common/pem.h"

namespace kiln::daemon {

// What a call shows of who makes it.
struct Evidence {
  // Takes the value of an `authorization` header.
  void AddHeader(std::string_view value);

  std::optional<TokenHash> token;
  bool bad_header = false;
  // The common and alternative names of a certificate that the handshake has verified.
  std::vector<std::string> names;
};

struct Caller {
  bool operator==(const Caller&) const = default;

  std::string tenant = "default";
  bool admin = false;
};

struct Access {
  // UNAUTHENTICATED says what is wrong, and has a reason that can label a metric.
  absl::StatusOr<Caller> Identify(const Evidence& evidence) const;
  bool MayScrape(std::string_view token) const;
  // Fails if a daemon that runs with these settings cannot change to `next`.
  absl::Status CheckChangeTo(const Access& next) const;

  // If not, every caller is the tenant `default`. It stays true when the last token is revoked.
  bool required = false;
  // Tenants by their credentials.
  std::map<TokenHash, std::string> tokens;
  std::map<std::string, std::string> certificates;
  std::set<std::string> admins;
  // Without them, /metrics is open.
  std::optional<std::vector<TokenHash>> metrics_tokens;

  std::optional<KeyPair> tls;
  // Empty unless clients may have certificates.
  std::string client_authorities;
};

}  // namespace kiln::daemon
