#pragma once

#include <chrono>
#include <memory>
#include <string>
#include <string_view>

#include "kiln/credentials.h"

namespace grpc {
class Channel;
class ChannelCredentials;
class Status;
}  // namespace grpc

namespace kiln::internal {

// With the default port if it has none. Throws BAD_ADDRESS.
std::string FullAddress(std::string_view address);
// Whether a full address is loopback or a Unix socket.
bool IsLocal(const std::string& address);
// Whether they have anything that only TLS uses.
bool NamesTls(const Credentials& credentials);
// gRPC nests causes; the innermost is the one that people can act on.
std::string_view InnermostCause(std::string_view message);

// Opens channels to one daemon. Every call on them carries the client's credentials.
class Dialer {
 public:
  // Throws BAD_CREDENTIALS if they cannot be read or cannot work.
  Dialer(std::string address, const Credentials& credentials);
  // TLS that takes any certificate, and so sends no credentials.
  static Dialer Unverified(std::string address);

  std::shared_ptr<grpc::Channel> Open() const;

  // Throws why a channel's first call, which had `timeout`, got no answer from a daemon.
  [[noreturn]] void FailToReach(const grpc::Status& status,
                                std::chrono::duration<double> timeout) const;

 private:
  // Throws if the failure has to do with credentials or TLS.
  void Diagnose(const grpc::Status& status) const;

  std::string address_;
  std::string server_name_;
  // For messages.
  std::string authorities_;
  bool tls_ = false;
  bool has_certificate_ = false;
  std::shared_ptr<grpc::ChannelCredentials> credentials_;
};

}  // namespace kiln::internal
