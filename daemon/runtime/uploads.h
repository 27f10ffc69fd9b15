// Uploads that span several streams, and so outlast any one of them.
#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "daemon/runtime/job.h"

namespace kiln::daemon {

class Array;

// The bytes that an upload is to bring.
class UploadTarget {
 public:
  // Marks the range, once. It comes just before the first write, so that an upload which never
  // gets that far loses nothing.
  void Start(Array& target);
  // Empty once every byte has come.
  std::string Missing(const Array& target) const;

  std::string name;
  // A new array. Nothing else can reach it until it is whole, so it need not be zeroed.
  std::shared_ptr<Array> draft;
  // The draft, or else an array of the workspace, which an upload must not keep from being freed.
  std::weak_ptr<Array> array;
  int64_t begin = 0;
  int64_t end = 0;

 private:
  mutable std::mutex mutex_;
  bool started_ = false;
};

// A workspace's unfinished uploads, by the names that clients gave them. Thread-safe.
class UploadSessions {
 public:
  // Counts a job among a session's streams while it lives.
  using Membership = std::shared_ptr<UploadTarget>;

  // Whether it is open, or is among the last that ended.
  bool Known(const std::string& id) const;
  bool Committed(const std::string& id) const;
  // Does nothing if `id` is known. The session is dropped once it has had no stream for `patience`.
  absl::Status Open(const std::string& id, std::shared_ptr<UploadTarget> target,
                    Clock::duration patience);
  absl::StatusOr<Membership> Join(const std::string& id, Job& job);
  // Admits no more streams and cancels those there are. Gives the target once none is left, and
  // null until then. A stream whose connection died unnoticed could otherwise write at any time.
  absl::StatusOr<std::shared_ptr<UploadTarget>> Seal(const std::string& id);
  // False if it had ended already.
  bool End(const std::string& id, bool committed);

  // Drops the drafts for that name which no stream is filling. False if there is none.
  bool DropIdleDrafts(const std::string& name);
  // Gives the time at which to call it again.
  Clock::time_point DropIdle(Clock::time_point now);
  void Clear();

 private:
  struct Session {
    std::shared_ptr<UploadTarget> target;
    Clock::duration patience;
    Clock::time_point last_used;
    std::vector<Job*> streams;
    bool sealed = false;
  };

  mutable std::mutex mutex_;
  std::map<std::string, std::shared_ptr<Session>> open_;
  // Whether each was committed, for a client that missed the answer and asks again.
  std::deque<std::pair<std::string, bool>> ended_;
};

}  // namespace kiln::daemon
