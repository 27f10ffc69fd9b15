#include "daemon/runtime/uploads.h"

#include <algorithm>

#include "daemon/runtime/workspace.h"

namespace kiln::daemon {
namespace {

constexpr size_t kMaxUploadSessions = 256;
constexpr size_t kMaxSessionNameBytes = 64;

absl::Status SessionGone() {
  return Error(absl::StatusCode::kNotFound, "UPLOAD_NOT_FOUND",
               "the upload has ended, stood still for too long or was never begun; start it again");
}

}  // namespace

void UploadTarget::Start(Array& target) {
  const std::scoped_lock lock(mutex_);
  if (!std::exchange(started_, true)) target.Mark(begin, end, "its upload has not finished");
}

std::string UploadTarget::Missing(const Array& target) const {
  const std::scoped_lock lock(mutex_);
  return started_ || begin == end ? target.Incomplete(begin, end) : "none has come";
}

bool UploadSessions::Known(const std::string& id) const {
  const std::scoped_lock lock(mutex_);
  return open_.contains(id) ||
         std::ranges::any_of(ended_, [&](const auto& ended) { return ended.first == id; });
}

bool UploadSessions::Committed(const std::string& id) const {
  const std::scoped_lock lock(mutex_);
  return std::ranges::find(ended_, std::pair(id, true)) != ended_.end();
}

absl::Status UploadSessions::Open(const std::string& id, std::shared_ptr<UploadTarget> target,
                                  Clock::duration patience) {
  if (id.size() > kMaxSessionNameBytes) {
    return Invalid("BAD_NAME", "a session's name has at most ", kMaxSessionNameBytes, " bytes");
  }
  if (Known(id)) return absl::OkStatus();
  const std::scoped_lock lock(mutex_);
  if (open_.size() == kMaxUploadSessions) {
    return Error(absl::StatusCode::kResourceExhausted, "TOO_MANY_UPLOADS", "the workspace has ",
                 kMaxUploadSessions, " unfinished uploads, which is the limit");
  }
  open_.emplace(id, std::make_shared<Session>(std::move(target), patience, Clock::now()));
  return absl::OkStatus();
}

absl::StatusOr<UploadSessions::Membership> UploadSessions::Join(const std::string& id, Job& job) {
  const std::scoped_lock lock(mutex_);
  const auto found = open_.find(id);
  if (found == open_.end() || found->second->sealed) return SessionGone();
  const std::shared_ptr<Session>& session = found->second;
  session->streams.push_back(&job);
  return Membership(session->target.get(), [this, session, &job](UploadTarget* /*left*/) {
    const std::scoped_lock leaving(mutex_);
    std::erase(session->streams, &job);
    session->last_used = Clock::now();
  });
}

absl::StatusOr<std::shared_ptr<UploadTarget>> UploadSessions::Seal(const std::string& id) {
  const std::scoped_lock lock(mutex_);
  const auto found = open_.find(id);
  if (found == open_.end()) return SessionGone();
  Session& session = *found->second;
  session.sealed = true;
  session.last_used = Clock::now();
  for (Job* stream : session.streams) stream->Cancel(SessionGone());
  return session.streams.empty() ? session.target : nullptr;
}

bool UploadSessions::End(const std::string& id, bool committed) {
  const std::scoped_lock lock(mutex_);
  if (open_.erase(id) == 0) return false;
  if (ended_.size() == kMaxUploadSessions) ended_.pop_front();
  ended_.emplace_back(id, committed);
  return true;
}

bool UploadSessions::DropIdleDrafts(const std::string& name) {
  const std::scoped_lock lock(mutex_);
  return std::erase_if(open_, [&](const auto& entry) {
           const Session& session = *entry.second;
           return session.streams.empty() && session.target->draft && session.target->name == name;
         }) > 0;
}

Clock::time_point UploadSessions::DropIdle(Clock::time_point now) {
  Clock::time_point next = Clock::time_point::max();
  const std::scoped_lock lock(mutex_);
  std::erase_if(open_, [&](const auto& entry) {
    const Session& session = *entry.second;
    const Clock::time_point end =
        (session.streams.empty() ? session.last_used : now) + session.patience;
    if (now < end) next = std::min(next, end);
    return now >= end;
  });
  return next;
}

void UploadSessions::Clear() {
  const std::scoped_lock lock(mutex_);
  open_.clear();
}

}  // namespace kiln::daemon
