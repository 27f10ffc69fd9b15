#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"

namespace kiln::backend::vulkan {

// What drivers compiled, in a file for each key. A file holds a checksum of its key and its data,
// so that one which is cut off or foreign is a miss and never reaches a driver. Threads and
// processes may share a directory. Failing to write only loses the entry.
class PipelineCache {
 public:
  // Keeps nothing if `directory` is empty. Past `capacity` bytes, the oldest entries go.
  explicit PipelineCache(std::filesystem::path directory, int64_t capacity = 256 << 20);

  // Empty on a miss.
  std::string Find(std::string_view key) const;
  void Store(std::string_view key, std::string_view data);

 private:
  std::filesystem::path PathOf(std::string_view key) const;
  // Removes files until no more than `limit` bytes remain, and returns how many do.
  int64_t Trim(int64_t limit) const;

  const std::filesystem::path directory_;
  const int64_t capacity_;
  absl::Mutex mutex_;
  // An estimate of the directory's size, made at the first store.
  std::optional<int64_t> bytes_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace kiln::backend::vulkan
