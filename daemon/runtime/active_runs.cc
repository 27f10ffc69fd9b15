#include "daemon/runtime/active_runs.h"

#include <utility>

#include "daemon/errors.h"

namespace kiln::daemon {

ActiveRuns::Member::Member(ActiveRuns& runs, Job& job, std::string_view entry,
                           std::string_view device)
    : runs_(runs), job_(job), entry_(entry), device_(device) {
  const std::scoped_lock lock(runs_.mutex_);
  id_ = ++runs_.last_id_;
  older_ = std::exchange(runs_.newest_, this);
  (older_ != nullptr ? older_->newer_ : runs_.oldest_) = this;
}

ActiveRuns::Member::~Member() {
  const std::scoped_lock lock(runs_.mutex_);
  (older_ != nullptr ? older_->newer_ : runs_.oldest_) = newer_;
  (newer_ != nullptr ? newer_->older_ : runs_.newest_) = older_;
}

v1::ActiveRun ActiveRuns::Member::Describe() const {
  constexpr size_t kLongestEntry = 100;
  v1::ActiveRun run;
  run.set_id(id_);
  run.set_tenant(job_.tenant());
  run.set_workspace(job_.workspace());
  run.set_entry(Abridge(entry_, kLongestEntry));
  run.set_device(device_);
  run.set_age_seconds(Seconds(Clock::now() - start_));
  run.set_launches(job_.launches());
  run.set_device_seconds(job_.device_seconds());
  return run;
}

ActiveRuns::Listing ActiveRuns::List(const Tenant* tenant, size_t most) const {
  Listing listing;
  const std::scoped_lock lock(mutex_);
  for (const Member* member = oldest_; member != nullptr; member = member->newer_) {
    if (tenant != nullptr && &member->job_.owner() != tenant) continue;
    if (++listing.count <= most) listing.runs.push_back(member->Describe());
  }
  return listing;
}

std::optional<v1::ActiveRun> ActiveRuns::Cancel(uint64_t id, absl::Status reason) {
  const std::scoped_lock lock(mutex_);
  for (const Member* member = oldest_; member != nullptr; member = member->newer_) {
    if (member->id_ != id) continue;
    member->job_.Cancel(std::move(reason));
    return member->Describe();
  }
  return std::nullopt;
}

}  // namespace kiln::daemon
