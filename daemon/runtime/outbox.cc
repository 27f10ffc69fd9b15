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
}

Task<> Outbox::Send(Job& job, std::unique_ptr<v1::Reply> reply) {
  KILN_CO_RETURN_IF_ERROR(co_await job.Until([&] {
    if (bytes_ < kEventRoomBytes) return true;
    const auto self = job.shared_from_this();
    if (std::ranges::find(senders_, self) == senders_.end()) senders_.push_back(self);
    return false;
  }));
  KILN_CO_ASSIGN_OR_RETURN(Charge unread,
                           job.owner().quota(Quota::kHostMemory).Take(reply->ByteSizeLong()));
  Add(std::move(reply));
  messages_.back().unread.push_back(std::move(unread));
  co_return absl::OkStatus();
}

void Outbox::Flush() {
  while (!messages_.empty() && !exchange_.Writing()) {
    exchange_.Write(messages_.front().response);
    bytes_ -= messages_.front().bytes;
    messages_.pop_front();
    for (const std::shared_ptr<Job>& sender : std::exchange(senders_, {})) sender->Wake();
  }
}

}  // namespace kiln::daemon
