#pragma once

#include <cstddef>
#include <cstdint>
#include <mutex>
#include <optional>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "daemon/runtime/job.h"
#include "kiln/v1/activity.pb.h"

namespace kiln::daemon {

// The runs in progress, of all tenants. Safe from any thread. A stream can start 100,000 in a
// second, so joining and leaving allocate nothing.
class ActiveRuns {
 public:
  // A run is listed for as long as this lives. The job and both names must outlive it.
  class Member {
   public:
    Member(ActiveRuns& runs, Job& job, std::string_view entry, std::string_view device);
    Member(const Member&) = delete;
    Member& operator=(const Member&) = delete;
    ~Member();

   private:
    friend ActiveRuns;
    v1::ActiveRun Describe() const;

    ActiveRuns& runs_;
    Job& job_;
    const std::string_view entry_;
    const std::string_view device_;
    const Clock::time_point start_ = Clock::now();
    // Guarded by the mutex of `runs_`.
    uint64_t id_ = 0;
    Member* older_ = nullptr;
    Member* newer_ = nullptr;
  };

  struct Listing {
    // The oldest first.
    std::vector<v1::ActiveRun> runs;
    // With those past `most`.
    size_t count = 0;
  };
  // With no tenant, those of all.
  Listing List(const Tenant* tenant, size_t most) const;

  // Gives the run as it stood, or nothing if no such run is in progress.
  std::optional<v1::ActiveRun> Cancel(uint64_t id, absl::Status reason);

 private:
  mutable std::mutex mutex_;
  uint64_t last_id_ = 0;
  Member* oldest_ = nullptr;
  Member* newest_ = nullptr;
};

}  // namespace kiln::daemon
