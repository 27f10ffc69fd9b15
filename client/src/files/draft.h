#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <map>
#include <mutex>
#include <span>
#include <vector>

#include "client/src/files/bytes.h"

namespace kiln::internal {

// A new file that takes the place of `path` once it is whole, and otherwise leaves no trace. A pipe
// or a device is written to instead.
class Draft {
 public:
  explicit Draft(const std::filesystem::path& path);
  Draft(const Draft&) = delete;
  Draft& operator=(const Draft&) = delete;
  ~Draft();

  // Thread-safe. Each byte is written once.
  void Write(uint64_t offset, std::span<const std::byte> bytes);
  void Commit();

 private:
  void WriteInOrder(uint64_t offset, std::span<const std::byte> bytes);

  std::filesystem::path path_;
  // Both are empty for a pipe.
  std::filesystem::path target_;
  std::filesystem::path draft_;
  Descriptor file_;

  std::mutex pipe_mutex_;
  uint64_t piped_ = 0;
  // By offset: what came before its turn.
  std::map<uint64_t, std::vector<std::byte>> early_;
};

}  // namespace kiln::internal
