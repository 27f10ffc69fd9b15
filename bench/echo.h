// The least that a round trip over gRPC can cost: empty messages on a stream to another process.
#pragma once

#include <sys/types.h>

#include <memory>
#include <string>

namespace kiln::bench {

// A child process that sends every message back, with gRPC's callback API and default settings.
class EchoServer {
 public:
  // It forks, so make it before any thread, gRPC's included.
  explicit EchoServer(bool unix_socket);
  EchoServer(const EchoServer&) = delete;
  ~EchoServer();

  const std::string& address() const { return address_; }

 private:
  pid_t pid_ = -1;
  // The child ends when this is closed.
  int line_ = -1;
  std::string address_;
};

class Pinger {
 public:
  explicit Pinger(const EchoServer& server);
  ~Pinger();

  // Sends a message from this thread, and sleeps until it is back.
  void Ping();

 private:
  class Stream;
  std::unique_ptr<Stream> stream_;
};

}  // namespace kiln::bench
