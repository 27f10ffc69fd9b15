#include "daemon/runtime/runtime.h"

#include <malloc.h>

#include <algorithm>
#include <cmath>
#include <utility>

namespace kiln::daemon {
namespace {

constexpr auto kTick = std::chrono::milliseconds(200);
// After this many ticks with no job the daemon is idle. By then the devices have let go of what
// they keep.
constexpr int kTicksToIdle = 35;

// So that those which open together, before any has done work, are spread.
constexpr double kLoadOfAWorkspace = 0.01;

int64_t MemoryOf(const backend::Discovery& discovery) {
  int64_t bytes = 0;
  for (const auto& device : discovery.devices) bytes += device->info().memory_bytes;
  return bytes;
}

absl::Status ShuttingDown() {
  return Error(absl::StatusCode::kUnavailable, "SHUTTING_DOWN", "the daemon is shutting down");
}

}  // namespace

Runtime::Runtime(backend::Discovery discovery, Metrics& metrics, DiskCache& disk, bool revalidate)
    : metrics_(metrics),
      note_(std::move(discovery.note)),
      tenants_(MemoryOf(discovery)),
      devices_(std::move(discovery.devices), metrics, [this] { recovery_.Notify(); }),
      programs_(metrics, disk, caps_.programs, revalidate),
      pool_(std::clamp(std::thread::hardware_concurrency(), 2U, 16U)),
      recovery_(devices_, metrics,
                {[this](const Scheduler& lost) { Evacuate(lost); }, std::move(discovery.reopen)}),
      ticker_([this](const std::stop_token& stop) { Tick(stop); }) {}

absl::StatusOr<Scheduler*> Runtime::LeastLoadedDevice() const {
  KILN_ASSIGN_OR_RETURN(const std::vector<Scheduler*> choices, devices_.Choices());
  return std::ranges::min(choices, {}, [&](Scheduler* device) {
    const auto memory = static_cast<double>(device->device().memory_in_use());
    return device->RecentLoad() + memory / static_cast<double>(device->info().memory_bytes) +
           kLoadOfAWorkspace * static_cast<double>(workspaces_.CountOn(*device));
  });
}

std::shared_ptr<Job> Runtime::StartJob(const std::string& tenant, std::string workspace) {
  auto job = std::make_shared<Job>(pool_, tenants_.Get(tenant), std::move(workspace));
  const std::scoped_lock lock(mutex_);
  if (!admitting_) job->Cancel(ShuttingDown());
  jobs_.insert(job);
  if (std::exchange(quiet_ticks_, 0) >= kTicksToIdle) idle_.notify_all();
  return job;
}

void Runtime::EndJob(const std::shared_ptr<Job>& job) {
  const std::scoped_lock lock(mutex_);
  jobs_.erase(job);
  resting_.erase(job);
  if (jobs_.empty() && !admitting_) idle_.notify_all();
}

void Runtime::SetResting(Job& job, bool resting) {
  const std::scoped_lock lock(mutex_);
  if (resting && !admitting_) {
    job.Cancel(ShuttingDown());
    return;
  }
  const std::shared_ptr<Job> moved = job.shared_from_this();
  (resting ? jobs_ : resting_).erase(moved);
  (resting ? resting_ : jobs_).insert(moved);
  if (std::exchange(quiet_ticks_, 0) >= kTicksToIdle) idle_.notify_all();
}

void Runtime::StopAdmitting() {
  const std::scoped_lock lock(mutex_);
  admitting_ = false;
  for (const std::shared_ptr<Job>& job : resting_) job->Cancel(ShuttingDown());
  jobs_.merge(resting_);
}

void Runtime::CancelJobs() {
  const std::scoped_lock lock(mutex_);
  for (const std::shared_ptr<Job>& job : jobs_) job->Cancel(ShuttingDown());
}

void Runtime::WaitForJobs(Clock::duration most) {
  std::unique_lock lock(mutex_);
  idle_.wait_for(lock, most, [&] { return jobs_.empty(); });
}

void Runtime::SampleMetrics() {
  for (const Scheduler* device : devices_.List()) {
    metrics_.SetDevice(device->info().name, device->device().memory_in_use(),
                       device->device().memory_pooled(), device->info().memory_bytes,
                       device->healthy());
  }
  const auto sample = [&](const std::string& tenant, const Allowance& each) {
    const double scale = each.info().unit == Unit::kMilliseconds ? 1e-3 : 1;
    const double limit = each.limit() == kUnlimited ? INFINITY : static_cast<double>(each.limit());
    metrics_.SetQuota(tenant, std::string(each.info().key),
                      scale * static_cast<double>(each.used()), scale * limit,
                      static_cast<double>(each.refusals()));
  };
  for (const Tenant* tenant : tenants_.List()) {
    metrics_.SetWeight(tenant->name(), tenant->weight());
    for (const Allowance& quota : tenant->quotas()) sample(tenant->name(), quota);
  }
  for (const Allowance* cap : caps_.List()) sample("", *cap);
  const size_t workspaces = workspaces_.size();
  const std::scoped_lock lock(mutex_);
  metrics_.SetActivity(jobs_.size(), workspaces);
}

void Runtime::TakePulse(absl::AnyInvocable<void()> alive) {
  pool_.Post([this, alive = std::move(alive)]() mutable {
    SampleMetrics();
    alive();
  });
}

void Runtime::Evacuate(const Scheduler& lost) {
  {
    const std::scoped_lock lock(mutex_);
    for (const auto* jobs : {&jobs_, &resting_}) {
      for (const std::shared_ptr<Job>& job : *jobs) {
        if (job->device() == &lost) job->Cancel(lost.device().health());
      }
    }
  }
  workspaces_.DropArrays(lost);
  programs_.Forget(lost);
}

void Runtime::Tick(const std::stop_token& stop) {
  // The allocator otherwise keeps what starting, a large compile or a large request has freed.
  malloc_trim(0);
  while (!stop.stop_requested()) {
    for (Scheduler* device : devices_.List()) device->StopOverrun();
    const Clock::time_point next_expiry = workspaces_.DropExpired();
    std::unique_lock lock(mutex_);
    if (quiet_ticks_ >= kTicksToIdle) {
      lock.unlock();
      malloc_trim(0);
      lock.lock();
      // A lease that an idle stream holds may always be about to end. A wait until the end of time
      // overflows, and returns at once.
      const Clock::time_point now = Clock::now();
      const Clock::time_point end =
          std::clamp(next_expiry, now + kTick, now + std::chrono::hours(24));
      idle_.wait_until(lock, stop, end, [&] { return quiet_ticks_ == 0; });
      continue;
    }
    for (const std::shared_ptr<Job>& job : jobs_) job->Wake();
    idle_.wait_for(lock, stop, kTick, [] { return false; });
    if (jobs_.empty()) ++quiet_ticks_;
  }
}

}  // namespace kiln::daemon
