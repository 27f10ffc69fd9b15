#include "daemon/runtime/outbox.h"

#include <algorithm>
#include <utility>

namespace kiln::daemon {
namespace {

constexpr size_t kResponseBytes = size_t{1} << 20;
constexpr size_t kEventRoomBytes = size_t{4} << 20;
// About what a reply takes in memory beyond its length on the wire.
constexpr size_t kReplyBytes = 256;

}  // namespace

void Outbox::Add(std::unique_ptr<v1::Reply> reply) {
  const size_t bytes = reply->ByteSizeLong() + kReplyBytes;
  if (messages_.empty() || messages_.back().bytes + bytes > kResponseBytes)
    messages_.emplace_back();
  messages_.back().response.mutable_replies()->AddAllocated(reply.release());
  messages_.back().bytes += bytes;
  bytes_ += bytes;
  unread_.Resize(bytes_ + written_bytes_);
}

Task<> Outbox::Send(Job& job, std::unique_ptr<v1::Reply> reply) {
  KILN_CO_RETURN_IF_ERROR(co_await job.Until([&] {
    if (bytes_ < kEventRoomBytes) return true;
    const auto self = job.shared_from_this();
    if (std::ranges::find(senders_, self) == senders_.end()) senders_.push_back(self);
    return false;
  }));
  KILN_CO_RETURN_IF_ERROR(host_memory_.Take(reply->ByteSizeLong()).status());
  Add(std::move(reply));
  co_return absl::OkStatus();
}

void Outbox::Flush() {
  if (!exchange_.Writing()) written_bytes_ = 0;
  while (!messages_.empty() && !exchange_.Writing()) {
    exchange_.Write(messages_.front().response);
    written_bytes_ = messages_.front().bytes;
    bytes_ -= written_bytes_;
    messages_.pop_front();
    for (const std::shared_ptr<Job>& sender : std::exchange(senders_, {})) sender->Wake();
  }
  unread_.Resize(bytes_ + written_bytes_);
}

}  // namespace kiln::daemon
