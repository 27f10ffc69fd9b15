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
#include "daemon/runtime/active_runs.h"
#include "daemon/runtime/caps.h"
#include "daemon/runtime/devices.h"
#include "daemon/runtime/job.h"
#include "daemon/runtime/programs.h"
#include "daemon/runtime/recovery.h"
#include "daemon/runtime/tenant.h"
#include "daemon/runtime/workspace.h"

namespace kiln::daemon {

// All that outlasts a call. It is safe from any thread, and every job must end before it does.
class Runtime {
 public:
  Runtime(backend::Discovery discovery, Metrics& metrics, DiskCache& disk, bool revalidate);

  Metrics& metrics() const { return metrics_; }
  Programs& programs() { return programs_; }
  Workspaces& workspaces() { return workspaces_; }
  ActiveRuns& active_runs() { return active_runs_; }
  Tenants& tenants() { return tenants_; }
  Caps& caps() { return caps_; }
  const Devices& devices() const { return devices_; }
  Recovery& recovery() { return recovery_; }
  // Why the default is no GPU.
  const std::string& note() const { return note_; }
  // For a workspace that names no device.
  absl::StatusOr<Scheduler*> LeastLoadedDevice() const;

  // Until it is ended, a job is also woken a few times a second, so that it can watch the clock.
  // One that starts after `StopAdmitting` is cancelled from the outset.
  std::shared_ptr<Job> StartJob(const std::string& tenant, std::string workspace);
  void EndJob(const std::shared_ptr<Job>& job);
  // A job that rests is a stream with nothing to do. It counts as none and is not woken, and
  // `StopAdmitting` cancels it.
  void SetResting(Job& job, bool resting);

  void StopAdmitting();
  void CancelJobs();
  // Until there are none, or the time is up.
  void WaitForJobs(Clock::duration most);

  void SampleMetrics();
  // Calls `alive` on one of the threads that run calls, once it has had the locks of the jobs, the
  // workspaces and the tenants. So a runtime that is stuck never does.
  void TakePulse(absl::AnyInvocable<void()> alive);

 private:
  void Tick(const std::stop_token& stop);
  void Evacuate(const Scheduler& lost);

  // In this order, each is destroyed before what it uses.
  Metrics& metrics_;
  const std::string note_;
  Tenants tenants_;
  Caps caps_;
  Devices devices_;
  Workspaces workspaces_;
  Programs programs_;
  ActiveRuns active_runs_;

  std::mutex mutex_;
  std::condition_variable_any idle_;
  absl::flat_hash_set<std::shared_ptr<Job>> jobs_;
  absl::flat_hash_set<std::shared_ptr<Job>> resting_;
  bool admitting_ = true;
  // Ticks since there last was a job.
  int quiet_ticks_ = 0;

  ThreadPool pool_;
  Recovery recovery_;
  std::jthread ticker_;
};

}  // namespace kiln::daemon
