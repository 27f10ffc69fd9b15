#pragma once

#include <cstddef>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "daemon/disk_cache.h"
#include "daemon/metrics.h"
#include "daemon/runtime/job.h"

namespace kiln::daemon {

// The results of tuning, in memory and on disk. Safe from any thread.
class Winners {
 public:
  // The winner for one key, or else the task of finding it. Others who ask for the key wait until
  // this is gone, and if there is still no winner one of them gets the task.
  class Claim {
   public:
    Claim(Winners& winners, Job& job, std::string key)
        : winners_(winners), job_(job), key_(std::move(key)) {}
    Claim(const Claim&) = delete;
    Claim& operator=(const Claim&) = delete;
    ~Claim();

    // Nothing if it falls to this job to find it.
    Task<absl::StatusOr<std::optional<size_t>>> Wait();
    void Keep(size_t winner);

   private:
    Winners& winners_;
    Job& job_;
    const std::string key_;
    bool holding_ = false;
  };

  Winners(DiskCache& disk, Metrics& metrics) : disk_(disk), metrics_(metrics) {}

 private:
  struct Entry {
    size_t winner = 0;
    DiskCache::LastUse last_use;
  };

  void Remember(const std::string& key, size_t winner);

  DiskCache& disk_;
  Metrics& metrics_;

  std::mutex mutex_;
  absl::flat_hash_map<std::string, std::shared_ptr<Entry>> entries_;
  // The keys that are being tuned, and who waits for each.
  absl::flat_hash_map<std::string, std::vector<std::shared_ptr<Job>>> waiters_;
};

}  // namespace kiln::daemon
