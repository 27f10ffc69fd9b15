#pragma once

#include <condition_variable>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "backends/discover.h"
#include "daemon/metrics.h"
#include "daemon/runtime/job.h"
#include "daemon/runtime/programs.h"
#include "daemon/runtime/scheduler.h"
#include "daemon/runtime/workspace.h"

namespace kiln::daemon {

// All that outlasts a call. It is safe from any thread, and every job must end before it does.
class Runtime {
 public:
  Runtime(backend::Discovery discovery, Metrics& metrics, DiskCache& disk, bool revalidate);

  Metrics& metrics() const { return metrics_; }
  Programs& programs() { return programs_; }
  Workspaces& workspaces() { return workspaces_; }
  // The first is the default.
  const std::vector<std::unique_ptr<Scheduler>>& devices() const { return devices_; }
  // Why the default is no GPU.
  const std::string& note() const { return note_; }
  // By name or UUID; the default if `name` is empty.
  absl::StatusOr<Scheduler*> FindDevice(std::string_view name) const;

  // Until it is ended, a job is also woken a few times a second, so that it can watch the clock.
  // One that starts after `StopAdmitting` is cancelled from the outset.
  std::shared_ptr<Job> StartJob(std::string tenant, std::string workspace);
  void EndJob(const std::shared_ptr<Job>& job);

  void StopAdmitting();
  void CancelJobs();
  // Until there are none, or the time is up.
  void WaitForJobs(Clock::duration most);

  void SampleMetrics();

 private:
  void Tick(const std::stop_token& stop);

  // In this order, each is destroyed before what it uses.
  Metrics& metrics_;
  const std::string note_;
  std::vector<std::unique_ptr<Scheduler>> devices_;
  Workspaces workspaces_;
  Programs programs_;

  std::mutex mutex_;
  std::condition_variable_any idle_;
  absl::flat_hash_set<std::shared_ptr<Job>> jobs_;
  bool admitting_ = true;
  // Ticks since there last was a job.
  int quiet_ticks_ = 0;

  ThreadPool pool_;
  std::jthread ticker_;
};

}  // namespace kiln::daemon
