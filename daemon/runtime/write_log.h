#pragma once

#include <cstdint>
#include <map>
#include <mutex>
#include <utility>

namespace kiln::daemon {

// Which bytes of an array have been written since a given moment. Thread-safe.
class WriteLog {
 public:
  WriteLog();

  // The present moment. Each log counts from a random start, so that another array's version is
  // not taken for one of this array's, not even after a restart.
  uint64_t version() const;
  bool Issued(uint64_t version) const;

  void Note(int64_t begin, int64_t end);
  // After writes to very many different ranges, it errs towards true.
  bool WrittenSince(uint64_t version, int64_t begin, int64_t end) const;

 private:
  const uint64_t first_;

  mutable std::mutex mutex_;
  uint64_t version_;
  // The version that the last write to each range made.
  std::map<std::pair<int64_t, int64_t>, uint64_t> ranges_;
};

}  // namespace kiln::daemon
