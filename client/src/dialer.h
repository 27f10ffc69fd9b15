#pragma once

#include <memory>
#include <string>

#include "kiln/credentials.h"

namespace grpc {
class Channel;
class ChannelArguments;
class ChannelCredentials;
class Status;
}  // namespace grpc

namespace kiln::internal {

// Opens channels to one daemon. Every call on them carries the client's credentials.
class Dialer {
 public:
  // Throws BAD_CREDENTIALS if they cannot be read or cannot work.
  Dialer(std::string address, const Credentials& credentials);

  std::shared_ptr<grpc::Channel> Open(grpc::ChannelArguments arguments) const;

  // Throws if the failure of a channel's first call has to do with credentials or TLS.
  void Diagnose(const grpc::Status& status) const;

 private:
  std::string address_;
  std::string server_name_;
  // For messages.
  std::string authorities_;
  bool tls_ = false;
  bool has_certificate_ = false;
  std::shared_ptr<grpc::ChannelCredentials> credentials_;
};

}  // namespace kiln::internal
