#include "daemon/runtime/runtime.h"

#include <malloc.h>

#include <algorithm>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_join.h"

namespace kiln::daemon {
namespace {

constexpr auto kTick = std::chrono::milliseconds(200);
// After this many ticks with no job the daemon is idle. By then the devices have let go of what
// they keep.
constexpr int kTicksToIdle = 35;

absl::Status ShuttingDown() {
  return Error(absl::StatusCode::kUnavailable, "SHUTTING_DOWN", "the daemon is shutting down");
}

}  // namespace

Runtime::Runtime(backend::Discovery discovery, Metrics& metrics, DiskCache& disk, bool revalidate)
    : metrics_(metrics),
      note_(std::move(discovery.note)),
      programs_(metrics, disk, revalidate),
      pool_(std::clamp(std::thread::hardware_concurrency(), 2U, 16U)),
      ticker_([this](const std::stop_token& stop) { Tick(stop); }) {
  for (std::unique_ptr<backend::Device>& device : discovery.devices) {
    devices_.push_back(std::make_unique<Scheduler>(std::move(device), metrics));
  }
}

absl::StatusOr<Scheduler*> Runtime::FindDevice(std::string_view name) const {
  std::vector<std::string_view> names;
  for (const std::unique_ptr<Scheduler>& device : devices_) {
    const backend::DeviceInfo& info = device->info();
    if (name.empty() || name == info.name || absl::EqualsIgnoreCase(name, info.uuid)) {
      return device.get();
    }
    names.push_back(info.name);
  }
  return Error(absl::StatusCode::kNotFound, "DEVICE_NOT_FOUND", "there is no device ", Quote(name),
               "; this daemon has ", absl::StrJoin(names, ", "));
}

std::shared_ptr<Job> Runtime::StartJob(std::string tenant, std::string workspace) {
  auto job = std::make_shared<Job>(pool_, std::move(tenant), std::move(workspace));
  const std::scoped_lock lock(mutex_);
  if (!admitting_) job->Cancel(ShuttingDown());
  jobs_.insert(job);
  if (std::exchange(quiet_ticks_, 0) >= kTicksToIdle) idle_.notify_all();
  return job;
}

void Runtime::EndJob(const std::shared_ptr<Job>& job) {
  const std::scoped_lock lock(mutex_);
  jobs_.erase(job);
  if (jobs_.empty() && !admitting_) idle_.notify_all();
}

void Runtime::StopAdmitting() {
  const std::scoped_lock lock(mutex_);
  admitting_ = false;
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
  for (const std::unique_ptr<Scheduler>& device : devices_) {
    metrics_.SetDevice(device->info().name, device->device().memory_in_use(),
                       device->device().memory_pooled(), device->info().memory_bytes,
                       device->healthy());
  }
  const size_t workspaces = workspaces_.size();
  const std::scoped_lock lock(mutex_);
  metrics_.SetActivity(jobs_.size(), workspaces);
}

void Runtime::Tick(const std::stop_token& stop) {
  // The allocator otherwise keeps what starting, a large compile or a large request has freed.
  malloc_trim(0);
  while (!stop.stop_requested()) {
    const Clock::time_point next_expiry = workspaces_.DropExpired();
    std::unique_lock lock(mutex_);
    if (quiet_ticks_ >= kTicksToIdle) {
      lock.unlock();
      malloc_trim(0);
      lock.lock();
      // A wait until the end of time overflows, and returns at once.
      const Clock::time_point end = std::min(next_expiry, Clock::now() + std::chrono::hours(24));
      idle_.wait_until(lock, stop, end, [&] { return quiet_ticks_ == 0; });
      continue;
    }
    for (const std::shared_ptr<Job>& job : jobs_) job->Wake();
    idle_.wait_for(lock, stop, kTick, [] { return false; });
    if (jobs_.empty()) ++quiet_ticks_;
  }
}

}  // namespace kiln::daemon
