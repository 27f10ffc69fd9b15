// Calls to a Runtime in this process, served as daemon/rpc serves them but with no gRPC.
#pragma once

#include <condition_variable>
#include <deque>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "daemon/runtime/calls.h"

namespace kiln::daemon {

// The client's end of one call, for one thread. Messages cross as bytes, and a client that does not
// read holds up its handler.
class LocalCall {
 public:
  // The type of its requests says which call it is.
  LocalCall(Runtime& runtime, const std::string& tenant, std::string workspace,
            const google::protobuf::Descriptor& requests);
  LocalCall(const LocalCall&) = delete;
  // Cancels the call, and waits for its handler to return.
  ~LocalCall();

  void Send(const google::protobuf::Message& request);
  void EndRequests();
  void Cancel();

  // The next response. Nothing if the call has ended, or if none comes in time.
  std::optional<std::string> Receive(Clock::duration patience = std::chrono::hours(1));
  // Nothing until the handler has returned and all its responses have been received.
  std::optional<absl::Status> status() const;

 private:
  class Server;

  void Notify();

  Runtime& runtime_;
  const std::shared_ptr<Job> job_;
  // Execute goes on on the thread that brings it news.
  const bool resumes_;
  std::unique_ptr<Server> server_;

  mutable std::mutex mutex_;
  std::condition_variable answered_;
  std::deque<std::string> requests_;
  bool requests_ended_ = false;
  std::deque<std::string> responses_;
  std::optional<absl::Status> status_;
};

}  // namespace kiln::daemon
