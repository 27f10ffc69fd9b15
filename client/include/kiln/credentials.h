#pragma once

#include <optional>
#include <string>

#include "kiln/export.h"

namespace kiln {

// Who the client is, and how it knows the daemon. Files are PEM, and are read when a client is
// made. NOLINTBEGIN(readability-redundant-member-init): so that any field may be left out unwarned.
struct KILN_API Credentials {
  // From the variables named below.
  static Credentials FromEnvironment();

  // A bearer token (KILN_TOKEN), or else a file that holds one (KILN_TOKEN_FILE).
  std::string token{};
  std::string token_file{};
  // The authorities that may sign the daemon's certificate; the system's if empty (KILN_CA).
  std::string ca_file{};
  // The client's own certificate and key, for mutual TLS (KILN_CERT, KILN_KEY). With no
  // `key_file`, the key is in the certificate's file.
  std::string certificate_file{};
  std::string key_file{};
  // The name in the daemon's certificate, if it is not the address's host (KILN_SERVER_NAME).
  std::string server_name{};
  // If not given, TLS is used when any of the four above is set, or when a token would otherwise
  // leave this machine in the clear (KILN_TLS, 1 or 0).
  std::optional<bool> tls = std::nullopt;
};
// NOLINTEND(readability-redundant-member-init)

}  // namespace kiln
