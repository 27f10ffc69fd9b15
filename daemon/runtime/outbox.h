#pragma once

#include <cstddef>
#include <deque>
#include <memory>
#include <vector>

#include "daemon/runtime/calls.h"

namespace kiln::daemon {

// A pipeline's replies on their way to the client. Those that come while a message is being written
// go together in the next.
class Outbox {
 public:
  Outbox(Exchange& exchange, Allowance& host_memory)
      : exchange_(exchange), host_memory_(host_memory), unread_(host_memory.Overdraw(0)) {}

  size_t bytes() const { return bytes_; }
  bool idle() { return messages_.empty() && !exchange_.Writing(); }

  // For an operation's last reply, which never waits.
  void Add(std::unique_ptr<v1::Reply> reply);
  // Waits while the client is behind.
  Task<> Send(Job& job, std::unique_ptr<v1::Reply> reply);
  // Starts the next write, if it can.
  void Flush();

 private:
  struct Message {
    v1::ExecuteResponse response;
    size_t bytes = 0;
  };

  Exchange& exchange_;
  Allowance& host_memory_;
  std::deque<Message> messages_;
  size_t bytes_ = 0;
  // Of the message that is being written.
  size_t written_bytes_ = 0;
  Charge unread_;
  std::vector<std::shared_ptr<Job>> senders_;
};

}  // namespace kiln::daemon
