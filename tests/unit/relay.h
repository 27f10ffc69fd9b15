// A TCP relay that breaks its connections.
#pragma once

#include <gtest/gtest.h>
#include <netinet/in.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cstdint>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

namespace kiln {

// From a port on loopback to a Unix socket.
class Relay {
 public:
  explicit Relay(const std::string& unix_address) {
    unix_address.substr(std::string_view("unix:").size())
        .copy(target_.sun_path, sizeof target_.sun_path - 1);
    sockaddr_in name = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    auto* raw = reinterpret_cast<sockaddr*>(&name);
    socklen_t length = sizeof name;
    EXPECT_EQ(bind(listener_, raw, length), 0);
    EXPECT_EQ(listen(listener_, 64), 0);
    EXPECT_EQ(getsockname(listener_, raw, &length), 0);
    address_ = "127.0.0.1:" + std::to_string(ntohs(name.sin_port));
    acceptor_ = std::jthread([this] { Accept(); });
  }

  ~Relay() {
    DeliverDelayed();
    shutdown(listener_, SHUT_RDWR);
    acceptor_.join();
    for (const int socket : sockets_) shutdown(socket, SHUT_RDWR);
    pumps_.clear();
    for (const int socket : sockets_) close(socket);
    close(listener_);
  }

  const std::string& address() const { return address_; }

  // The next time that this passes, its sender is cut off and it is kept back.
  void Delay(const char* text) { delayed_ = text; }
  void DeliverDelayed() {
    delivers_ = true;
    delivers_.notify_all();
  }

  // A connection is cut once it has carried this many bytes either way.
  std::atomic<int64_t> allowance = INT64_MAX;
  // Whether the daemon is left to think that the connection is still there.
  std::atomic<bool> cuts_silently = false;
  std::atomic<int> connections = 0;
  std::atomic<int> cuts = 0;

 private:
  void Accept() {
    for (int client = 0; (client = accept4(listener_, nullptr, nullptr, SOCK_CLOEXEC)) >= 0;) {
      ++connections;
      const int daemon = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
      sockets_.insert(sockets_.end(), {client, daemon});
      if (connect(daemon, reinterpret_cast<const sockaddr*>(&target_), sizeof target_) != 0) {
        shutdown(client, SHUT_RDWR);
        continue;
      }
      pumps_.emplace_back([=, this] { Pump(client, daemon, client, daemon); });
      pumps_.emplace_back([=, this] { Pump(daemon, client, client, daemon); });
    }
  }

  void Pump(int from, int to, int client, int daemon) {
    std::array<char, 1 << 16> buffer{};
    int64_t carried = 0;
    for (ssize_t got = 0; (got = read(from, buffer.data(), buffer.size())) > 0;) {
      carried += got;
      if (carried > allowance) {
        ++cuts;
        break;
      }
      const char* text = delayed_;
      if (text != nullptr &&
          std::string_view(buffer.data(), got).find(text) != std::string_view::npos) {
        delayed_ = nullptr;
        ++cuts;
        shutdown(from, SHUT_RDWR);
        delivers_.wait(false);
      }
      if (send(to, buffer.data(), got, MSG_NOSIGNAL) != got) break;
    }
    shutdown(client, SHUT_RDWR);
    if (!cuts_silently) shutdown(daemon, SHUT_RDWR);
  }

  const int listener_ = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
  sockaddr_un target_ = {.sun_family = AF_UNIX};
  std::string address_;
  std::atomic<const char*> delayed_ = nullptr;
  std::atomic<bool> delivers_ = false;
  std::vector<int> sockets_;
  std::vector<std::jthread> pumps_;
  std::jthread acceptor_;
};

}  // namespace kiln
