// Arrays that stay on a device between calls. All of it is safe from any thread.
#pragma once

#include <atomic>
#include <cstdint>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "compiler/ir/dtype.h"
#include "compiler/ir/layout.h"
#include "daemon/runtime/job.h"
#include "daemon/runtime/scheduler.h"
#include "daemon/runtime/uploads.h"
#include "daemon/runtime/write_log.h"
#include "kiln/v1/activity.pb.h"

namespace kiln::daemon {

// Device memory that holds elements of one type.
struct Storage {
  int64_t bytes() const { return elements * ir::Bytes(dtype); }

  std::shared_ptr<backend::Buffer> buffer;
  ir::DType dtype = ir::DType::kF32;
  int64_t elements = 0;
};

// A workspace's array, and which of its bytes cannot be trusted.
class Array {
 public:
  Array(Storage storage, ir::Dims shape) : storage_(std::move(storage)), shape_(std::move(shape)) {}

  const Storage& storage() const { return storage_; }
  const ir::Dims& shape() const { return shape_; }

  // Ranges are in bytes.
  void Mark(int64_t begin, int64_t end, std::string cause);
  void Unmark(int64_t begin, int64_t end);
  size_t CountMarkedRanges() const;
  // Why the array is marked in that range; empty if it is not.
  std::string Incomplete(int64_t begin = 0, int64_t end = INT64_MAX) const;
  absl::Status RequireComplete(std::string_view name, int64_t begin = 0,
                               int64_t end = INT64_MAX) const;

  // Whatever may write the array notes it here first, while it has its claim.
  WriteLog& writes() { return writes_; }

 private:
  friend class Workspace;
  std::map<int64_t, int64_t>::const_iterator FirstEndingAfter(int64_t byte) const;
  void Erase(int64_t begin, int64_t end);

  const Storage storage_;
  const ir::Dims shape_;
  WriteLog writes_;
  // Once it is withdrawn: what had its name before, or null. Guarded by the workspace's mutex.
  std::optional<std::shared_ptr<Array>> withdrawn_for_;

  mutable std::mutex mutex_;
  // Disjoint ranges: each one's end, by its beginning.
  std::map<int64_t, int64_t> marked_;
  std::string cause_;
};

absl::Status CheckArrayName(std::string_view name);

class Workspace {
 public:
  // Reads go together, and so do uploads, which bring different ranges.
  enum class Use : uint8_t { kRead, kUpload, kWrite };
  using Uses = std::map<std::string, Use>;

  // A job's place in the order of the calls that use some arrays. It asks for them all at once, so
  // jobs cannot deadlock, and by name, so it covers arrays that do not exist yet. The claims of one
  // job never conflict: it orders them itself.
  class Claim {
   public:
    Claim(Workspace& workspace, Job& job, Uses uses);
    Claim(const Claim&) = delete;
    ~Claim();

    // Until every earlier claim that conflicts with this one is gone.
    Task<> Wait();
    bool granted() const;

   private:
    friend Workspace;
    bool ConflictsWith(const Claim& other) const;

    Workspace& workspace_;
    Job& job_;
    const Uses uses_;
    std::list<Claim*>::iterator place_;
    int blockers_ = 0;
  };

  Workspace(std::string name, Scheduler& scheduler)
      : name_(std::move(name)), scheduler_(scheduler) {}

  Scheduler& scheduler() const { return scheduler_; }
  // Above zero, and no other workspace of the process has had it.
  uint64_t serial() const { return serial_; }

  absl::StatusOr<std::shared_ptr<Array>> Find(const std::string& name) const;
  // Gives the array that had the name, if any. A null `array` deletes.
  std::shared_ptr<Array> Replace(const std::string& name, std::shared_ptr<Array> array);
  // Takes back an array that was put there before the work that makes it failed, unless another has
  // the name by now. It never returns as another's `previous`: its memory may not even have been
  // zeroed. Its own `previous` does.
  void Withdraw(const std::string& name, Array& array, std::shared_ptr<Array> previous = nullptr);
  std::map<std::string, std::shared_ptr<Array>> List() const;
  UploadSessions& uploads() { return uploads_; }

  // Cancels the jobs that use its arrays, and waits for them to let go. The arrays are freed then,
  // even if `job` has given up.
  Task<> Close(Job& job);

 private:
  friend class Workspaces;
  absl::Status ClosedError() const;
  // Fails if its device has been lost.
  absl::Status CheckDevice() const;
  // Needs `mutex_`.
  void Clear();

  static inline std::atomic<uint64_t> serials_ = 0;

  const uint64_t serial_ = ++serials_;
  const std::string name_;
  Scheduler& scheduler_;
  // It took the place of a workspace that was lost.
  bool follows_loss_ = false;
  UploadSessions uploads_;

  mutable std::mutex mutex_;
  std::map<std::string, std::shared_ptr<Array>> arrays_;
  std::list<Claim*> claims_;
  // How many each job has. A pipeline has thousands, which need no comparing while it is alone.
  std::map<const Job*, int> claimants_;
  // Set once it is closed.
  std::shared_ptr<Job> closer_;

  // Guarded by the mutex of `Workspaces`.
  Clock::duration lease_ = std::chrono::hours(1);
  Clock::time_point last_used_;
  int calls_ = 0;
  Charge count_;
};

// The open workspaces of all tenants. A job says which one it means.
class Workspaces {
 public:
  // The lease does not run while one of these lives, and starts anew after it.
  using Hold = std::shared_ptr<Workspace>;

  // `device` matters only if the workspace is not open yet, or is lost: then it starts anew.
  absl::StatusOr<Hold> Open(Job& job, Scheduler& device);
  absl::StatusOr<Hold> Find(Job& job);
  absl::StatusOr<std::shared_ptr<Workspace>> Remove(const std::string& tenant,
                                                    const std::string& name);
  // Gives the lease that is then in force.
  Clock::duration SetLease(Workspace& workspace, std::optional<Clock::duration> lease);

  // Gives the time at which the next lease runs out, if no call comes before.
  Clock::time_point DropExpired();
  // Lets go of the arrays on a device that is lost.
  void DropArrays(const Scheduler& lost);
  size_t size() const;
  // With no tenant, those of all. It renews no lease.
  std::vector<v1::WorkspaceUsage> Describe(const Tenant* tenant) const;
  size_t CountOn(const Scheduler& device) const;

 private:
  // Needs `mutex_`.
  Hold HoldOpen(Job& job, const std::shared_ptr<Workspace>& workspace);

  mutable std::mutex mutex_;
  // By tenant and name.
  std::map<std::pair<std::string, std::string>, std::shared_ptr<Workspace>> open_;
};

}  // namespace kiln::daemon
