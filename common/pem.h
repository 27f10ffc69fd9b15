// Reads certificates and keys as gRPC will. gRPC itself tells of a bad one only in its log, and
// then fails every handshake.
#pragma once

#include <string>

#include "absl/status/statusor.h"

namespace kiln {

// Call before any use of TLS. OpenSSL would otherwise tear itself down as the process exits, while
// gRPC's threads are still using it. The readers below call it themselves.
void StartOpenSsl();

// One or more certificates.
absl::StatusOr<std::string> ReadAuthorities(const std::string& path);

// A certificate, followed by any intermediate ones, and its key.
struct KeyPair {
  std::string certificates;
  std::string key;
  // Fails if the certificate had expired when it was read, or was not yet valid.
  absl::Status validity;
};

absl::StatusOr<KeyPair> ReadKeyPair(const std::string& certificate_path,
                                    const std::string& key_path);

}  // namespace kiln
