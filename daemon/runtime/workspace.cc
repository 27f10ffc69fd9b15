#include "daemon/runtime/workspace.h"

#include <algorithm>

#include "absl/log/log.h"
#include "absl/strings/ascii.h"

namespace kiln::daemon {
namespace {

constexpr size_t kMaxArrayNameBytes = 256;
constexpr size_t kMaxWorkspaceNameBytes = 64;

absl::Status CheckWorkspaceName(std::string_view name) {
  if (name.empty()) {
    return Invalid("NO_WORKSPACE", "this call needs a workspace; name one in the kiln-workspace ",
                   "metadata");
  }
  const auto allowed = [](char c) {
    return absl::ascii_isalnum(c) || c == '.' || c == '_' || c == '-';
  };
  if (name.size() > kMaxWorkspaceNameBytes || !std::ranges::all_of(name, allowed)) {
    return Invalid("BAD_NAME", "the workspace name ", Quote(name),
                   " does not match [A-Za-z0-9._-]{1,64}");
  }
  return absl::OkStatus();
}

absl::Status WorkspaceGone(std::string_view name) {
  return Error(absl::StatusCode::kNotFound, "WORKSPACE_NOT_FOUND", "workspace ", Quote(name),
               " is gone, or was never opened; a workspace ends when it is closed, when its ",
               "lease runs out and when the daemon restarts");
}

}  // namespace

void Array::Mark(int64_t begin, int64_t end, std::string cause) {
  if (begin >= end) return;
  const std::scoped_lock lock(mutex_);
  Erase(begin, end);
  marked_[begin] = end;
  cause_ = std::move(cause);
}

void Array::Unmark(int64_t begin, int64_t end) {
  const std::scoped_lock lock(mutex_);
  if (begin < end) Erase(begin, end);
}

std::map<int64_t, int64_t>::const_iterator Array::FirstEndingAfter(int64_t byte) const {
  const auto range = marked_.lower_bound(byte);
  return range != marked_.begin() && std::prev(range)->second > byte ? std::prev(range) : range;
}

void Array::Erase(int64_t begin, int64_t end) {
  auto range = FirstEndingAfter(begin);
  while (range != marked_.end() && range->first < end) {
    const auto [first, last] = *range;
    range = marked_.erase(range);
    if (first < begin) marked_[first] = begin;
    if (last > end) marked_[end] = last;
  }
}

size_t Array::CountMarkedRanges() const {
  const std::scoped_lock lock(mutex_);
  return marked_.size();
}

std::string Array::Incomplete(int64_t begin, int64_t end) const {
  const std::scoped_lock lock(mutex_);
  const auto range = FirstEndingAfter(begin);
  if (range == marked_.end() || std::max(range->first, begin) >= end) return "";
  return absl::StrCat("from byte ", range->first, ", ", cause_);
}

absl::Status Array::RequireComplete(std::string_view name, int64_t begin, int64_t end) const {
  const std::string cause = Incomplete(begin, end);
  if (cause.empty()) return absl::OkStatus();
  return Error(absl::StatusCode::kFailedPrecondition, "ARRAY_INCOMPLETE", "array ", Quote(name),
               " is incomplete: ", cause, "; overwrite it, or set accept_incomplete");
}

absl::Status CheckArrayName(std::string_view name) {
  if (name.empty() || name.size() > kMaxArrayNameBytes ||
      std::ranges::any_of(name, absl::ascii_iscntrl)) {
    return Invalid("BAD_NAME", Quote(name), " cannot name an array: a name has 1 to ",
                   kMaxArrayNameBytes, " bytes and no control characters");
  }
  return absl::OkStatus();
}

Workspace::Claim::Claim(Workspace& workspace, Job& job, Uses uses)
    : workspace_(workspace), job_(job), uses_(std::move(uses)) {
  const std::scoped_lock lock(workspace_.mutex_);
  if (workspace_.closer_ != nullptr) job_.Cancel(workspace_.ClosedError());
  ++workspace_.claimants_[&job_];
  if (workspace_.claimants_.size() > 1) {
    for (const Claim* earlier : workspace_.claims_) blockers_ += ConflictsWith(*earlier) ? 1 : 0;
  }
  place_ = workspace_.claims_.insert(workspace_.claims_.end(), this);
}

Workspace::Claim::~Claim() {
  const std::scoped_lock lock(workspace_.mutex_);
  std::list<Claim*>& claims = workspace_.claims_;
  const bool alone = workspace_.claimants_.size() == 1;
  for (auto later = claims.erase(place_); !alone && later != claims.end(); ++later) {
    if (ConflictsWith(**later) && --(*later)->blockers_ == 0) (*later)->job_.Wake();
  }
  if (--workspace_.claimants_[&job_] == 0) workspace_.claimants_.erase(&job_);
  if (workspace_.closer_ == nullptr || !claims.empty()) return;
  workspace_.Clear();
  workspace_.closer_->Wake();
}

Task<> Workspace::Claim::Wait() {
  co_return co_await job_.Until([&] { return granted(); });
}

bool Workspace::Claim::granted() const {
  const std::scoped_lock lock(workspace_.mutex_);
  return blockers_ == 0;
}

bool Workspace::Claim::ConflictsWith(const Claim& other) const {
  return &job_ != &other.job_ && std::ranges::any_of(uses_, [&](const auto& use) {
    const auto found = other.uses_.find(use.first);
    return found != other.uses_.end() && (use.second == Use::kWrite || use.second != found->second);
  });
}

absl::StatusOr<std::shared_ptr<Array>> Workspace::Find(const std::string& name) const {
  const std::scoped_lock lock(mutex_);
  if (const auto found = arrays_.find(name); found != arrays_.end()) return found->second;
  return Error(absl::StatusCode::kNotFound, "ARRAY_NOT_FOUND", "workspace ", Quote(name_),
               " has no array ", Quote(name),
               follows_loss_ ? "; its earlier arrays were lost with their device" : "");
}

std::shared_ptr<Array> Workspace::Replace(const std::string& name, std::shared_ptr<Array> array) {
  const std::scoped_lock lock(mutex_);
  std::swap(arrays_[name], array);
  if (arrays_[name] == nullptr) arrays_.erase(name);
  return array;
}

void Workspace::Withdraw(const std::string& name, Array& array, std::shared_ptr<Array> previous) {
  const std::scoped_lock lock(mutex_);
  while (previous != nullptr && previous->withdrawn_for_) {
    previous = std::shared_ptr(*previous->withdrawn_for_);
  }
  array.withdrawn_for_ = previous;
  const auto found = arrays_.find(name);
  if (found == arrays_.end() || found->second.get() != &array) return;
  if (previous == nullptr) {
    arrays_.erase(found);
  } else {
    found->second = std::move(previous);
  }
}

std::map<std::string, std::shared_ptr<Array>> Workspace::List() const {
  const std::scoped_lock lock(mutex_);
  return arrays_;
}

Task<> Workspace::Close(Job& job) {
  {
    const std::scoped_lock lock(mutex_);
    closer_ = job.shared_from_this();
    for (Claim* claim : claims_) claim->job_.Cancel(ClosedError());
    if (claims_.empty()) Clear();
  }
  co_return co_await job.Until([&] {
    const std::scoped_lock lock(mutex_);
    return claims_.empty();
  });
}

void Workspace::Clear() {
  arrays_.clear();
  uploads_.Clear();
}

absl::Status Workspace::ClosedError() const {
  return Error(absl::StatusCode::kAborted, "WORKSPACE_CLOSED", "workspace ", Quote(name_),
               " was closed during this call");
}

absl::Status Workspace::CheckDevice() const {
  if (scheduler_.healthy()) return absl::OkStatus();
  return Error(absl::StatusCode::kDataLoss, "WORKSPACE_LOST", "workspace ", Quote(name_),
               " and its arrays were lost with their device, ", scheduler_.info().name,
               "; opening it again gives an empty one");
}

absl::StatusOr<Workspaces::Hold> Workspaces::Open(Job& job, Scheduler& device) {
  KILN_RETURN_IF_ERROR(CheckWorkspaceName(job.workspace()));
  // Declared before the lock, so that its memory is freed after that is released.
  std::shared_ptr<Workspace> lost;
  const std::scoped_lock lock(mutex_);
  const std::pair key(job.tenant(), job.workspace());
  if (const auto found = open_.find(key); found != open_.end()) {
    if (found->second->CheckDevice().ok()) return HoldOpen(job, found->second);
    lost = found->second;
  }
  KILN_RETURN_IF_ERROR(device.device().health());
  auto workspace = std::make_shared<Workspace>(job.workspace(), device);
  if (lost != nullptr) {
    workspace->follows_loss_ = true;
    workspace->lease_ = lost->lease_;
    workspace->count_ = std::move(lost->count_);
  } else {
    KILN_ASSIGN_OR_RETURN(workspace->count_, job.owner().quota(Quota::kWorkspaces).Take(1));
  }
  return HoldOpen(job, open_[key] = std::move(workspace));
}

absl::StatusOr<Workspaces::Hold> Workspaces::Find(Job& job) {
  KILN_RETURN_IF_ERROR(CheckWorkspaceName(job.workspace()));
  const std::scoped_lock lock(mutex_);
  const auto found = open_.find({job.tenant(), job.workspace()});
  if (found == open_.end()) return WorkspaceGone(job.workspace());
  KILN_RETURN_IF_ERROR(found->second->CheckDevice());
  return HoldOpen(job, found->second);
}

absl::StatusOr<std::shared_ptr<Workspace>> Workspaces::Remove(const std::string& tenant,
                                                              const std::string& name) {
  KILN_RETURN_IF_ERROR(CheckWorkspaceName(name));
  const std::scoped_lock lock(mutex_);
  auto node = open_.extract({tenant, name});
  if (node.empty()) return WorkspaceGone(name);
  node.mapped()->count_ = {};
  return std::move(node.mapped());
}

Clock::duration Workspaces::SetLease(Workspace& workspace, std::optional<Clock::duration> lease) {
  const std::scoped_lock lock(mutex_);
  workspace.lease_ = lease.value_or(workspace.lease_);
  return workspace.lease_;
}

Clock::time_point Workspaces::DropExpired() {
  // Declared before the lock, so that their memory is freed after it is released.
  std::vector<std::shared_ptr<Workspace>> expired;
  const Clock::time_point now = Clock::now();
  Clock::time_point next = Clock::time_point::max();
  const std::scoped_lock lock(mutex_);
  std::erase_if(open_, [&](const auto& entry) {
    Workspace& workspace = *entry.second;
    const Clock::time_point end =
        (workspace.calls_ > 0 ? now : workspace.last_used_) + workspace.lease_;
    if (now < end) {
      next = std::min({next, end, workspace.uploads_.DropIdle(now)});
      return false;
    }
    LOG(INFO) << "the lease of workspace " << Quote(workspace.name_) << " ran out";
    expired.push_back(entry.second);
    return true;
  });
  return next;
}

void Workspaces::DropArrays(const Scheduler& lost) {
  const std::scoped_lock lock(mutex_);
  for (const auto& [key, workspace] : open_) {
    if (&workspace->scheduler() != &lost) continue;
    const std::scoped_lock arrays(workspace->mutex_);
    workspace->Clear();
  }
}

std::vector<v1::WorkspaceUsage> Workspaces::Describe(const Tenant* tenant) const {
  std::vector<v1::WorkspaceUsage> described;
  std::vector<std::shared_ptr<Workspace>> workspaces;
  std::unique_lock lock(mutex_);
  for (const auto& [key, workspace] : open_) {
    if (tenant != nullptr && key.first != tenant->name()) continue;
    v1::WorkspaceUsage& usage = described.emplace_back();
    usage.set_tenant(key.first);
    usage.set_name(key.second);
    usage.set_calls(workspace->calls_);
    const double idle = workspace->calls_ > 0 ? 0 : Seconds(Clock::now() - workspace->last_used_);
    usage.set_lease_left_seconds(std::max(Seconds(workspace->lease_) - idle, 0.0));
    workspaces.push_back(workspace);
  }
  // Every tenant's calls need that lock, and there may be very many arrays to add up.
  lock.unlock();
  for (size_t i = 0; i < workspaces.size(); ++i) {
    const Workspace& workspace = *workspaces[i];
    v1::WorkspaceUsage& usage = described[i];
    usage.set_device(workspace.scheduler().info().name);
    usage.set_lost(!workspace.scheduler().healthy());
    const std::scoped_lock arrays(workspace.mutex_);
    usage.set_arrays(workspace.arrays_.size());
    for (const auto& [name, array] : workspace.arrays_) {
      usage.set_bytes(usage.bytes() + array->storage().bytes());
    }
  }
  return described;
}

size_t Workspaces::CountOn(const Scheduler& device) const {
  const std::scoped_lock lock(mutex_);
  return std::ranges::count(open_, &device,
                            [](const auto& entry) { return &entry.second->scheduler(); });
}

size_t Workspaces::size() const {
  const std::scoped_lock lock(mutex_);
  return open_.size();
}

Workspaces::Hold Workspaces::HoldOpen(Job& job, const std::shared_ptr<Workspace>& workspace) {
  job.set_device(workspace->scheduler());
  ++workspace->calls_;
  return {workspace.get(), [this, workspace](Workspace* /*held*/) {
            const std::scoped_lock lock(mutex_);
            --workspace->calls_;
            workspace->last_used_ = Clock::now();
          }};
}

}  // namespace kiln::daemon
