#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <filesystem>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>

namespace kiln::daemon {

// SHA-256, in hexadecimal.
std::string Hash(std::string_view bytes);

// What outlasts the daemon, in a file for each key. A file holds a checksum of its key and its
// data, so that one which is cut off, changed or foreign is a miss. Threads, and processes of one
// user, may share a directory. Failing to write only loses the entry.
class DiskCache {
 public:
  // When the file of an entry that is held in memory was last marked as used.
  using LastUse = std::atomic<std::chrono::steady_clock::time_point>;

  // Keeps nothing if `directory` is empty. Past `capacity` bytes, the least recently used go.
  DiskCache(std::filesystem::path directory, int64_t capacity);

  std::optional<std::string> Find(std::string_view key) const;
  void Store(std::string_view key, std::string_view data);
  // Tells of a use that needed no `Find`. It reaches the disk once a second at most.
  void Touch(std::string_view key, LastUse& last) const;

 private:
  std::filesystem::path PathOf(std::string_view key) const;
  // Measures the directory, and removes entries if it is over the capacity. Needs `mutex_`.
  void Trim();

  const std::filesystem::path directory_;
  const int64_t capacity_;

  std::mutex mutex_;
  // The size of the entries when they were last measured, and what this process has added since.
  int64_t measured_ = 0;
  int64_t added_ = 0;
};

}  // namespace kiln::daemon
