#pragma once

#include <functional>
#include <memory>
#include <string>

#include "kiln/error.h"
#include "kiln/v1/compute.pb.h"

namespace grpc {
class Channel;
class Status;
}  // namespace grpc

namespace kiln::internal {

// One Execute stream. Thread-safe. It must not be destroyed before it has ended.
class Link {
 public:
  // Called on gRPC's threads, or from inside the link's methods.
  class Listener {
   public:
    virtual ~Listener() = default;
    virtual void OnReplies(v1::ExecuteResponse& response) = 0;
    virtual void OnWritten() = 0;
    // The last call.
    virtual void OnEnd(const Error& error) = 0;
  };
  using Explain = std::function<Error(const grpc::Status&)>;

  static std::shared_ptr<Link> Make(const std::shared_ptr<grpc::Channel>& channel,
                                    const std::string& workspace, Explain explain,
                                    Listener& listener);
  virtual ~Link() = default;

  virtual void Start() = 0;
  // One at a time: `OnWritten` follows, unless the stream is ending.
  virtual void Write(v1::ExecuteRequest message) = 0;
  virtual void Cancel() = 0;
};

}  // namespace kiln::internal
