#pragma once

#include <chrono>
#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "absl/functional/function_ref.h"
#include "client/src/connection.h"
#include "client/src/link.h"
#include "client/src/pending.h"

namespace kiln::internal {

// A connection's calls on Execute. Thread-safe.
//
// A call is queued, and goes out with the others in the queue when somebody waits or a moment has
// passed. So a launch and the read that follows it travel together, and waiting adds no delay.
class Pipeline : private Link::Listener {
 public:
  explicit Pipeline(Connection& connection) : connection_(connection) {}
  // Cancels what is still pending.
  ~Pipeline() override;

  // The workspace is open: from now on the pipeline sees to it that a stream holds its lease.
  void KeepLease(std::chrono::duration<double> lease);

  // `limits` end the call itself, and the wait for a stream with room for it.
  void Submit(v1::Operation operation, const std::shared_ptr<Pending>& call, const Limits& limits);
  // Never waits or throws. No later call may use the array.
  void Delete(std::string name);
  void Cancel(Pending& call);
  void Abandon(Pending& call);

  // Each throws if its limits end the wait. The first four also throw what the calls failed with.
  void Await(Pending& call, const Limits& limits);
  // For a call that nobody else can wait for: it is cancelled if the wait ends early.
  void Finish(Pending& call, const Limits& limits);
  void AwaitAll(const Limits& limits);
  // For a call by another way: waits for those that it must come after.
  void Settle(const std::string& array, Use use, const Limits& limits);
  // Waits for the deletions that nothing holds up, so that their memory is free.
  void AwaitDeletions(const Limits& limits);
  // Lets the calls finish, and ignores their failures.
  void Drain();

 private:
  using Lock = std::unique_lock<std::mutex>;
  using Clock = std::chrono::steady_clock;
  using Calls = std::vector<std::shared_ptr<Pending>>;
  enum class State : uint8_t { kClosed, kChanging, kOpen };

  void OnReplies(v1::ExecuteResponse& response) override;
  void OnWritten() override;
  void OnEnd(const Error& error) override;

  // These need the lock, and those that take it may release it for a while.
  void Wait(Lock& lock, const Limits& limits, absl::FunctionRef<bool()> ready);
  void WaitFor(Lock& lock, const Calls& calls, const Limits& limits);
  void Open(Lock& lock, const Limits* limits);
  bool HasRoom() const;
  void Enqueue(v1::Operation operation, const std::shared_ptr<Pending>& call);
  void EnqueueDeletions();
  v1::Operation& Append(uint64_t id, size_t bytes = 0);
  void Flush(Lock& lock);
  void Acknowledge(uint64_t id);
  [[noreturn]] void Throw(Failure& failure);
  void Conclude(Pending& call);
  void Attend(const std::stop_token& stop);

  Connection& connection_;

  std::mutex mutex_;
  // For callers, and for the attendant.
  std::condition_variable_any changed_;
  std::condition_variable_any nudged_;

  State state_ = State::kClosed;
  std::shared_ptr<Link> link_;
  // Lower ids went on earlier streams.
  uint64_t first_id_ = 1;
  uint64_t next_id_ = 1;
  // When the attendant is to open a stream, if there is none.
  Clock::time_point reopen_ = Clock::time_point::max();
  Clock::duration renewal_ = {};

  std::map<uint64_t, std::shared_ptr<Pending>> pending_;
  size_t pending_bytes_ = 0;
  // Arrays to delete once there is a stream with room.
  std::vector<std::string> unwanted_;
  Failures failures_;

  std::deque<v1::ExecuteRequest> queue_;
  size_t last_message_bytes_ = 0;
  // When the queue is to go out.
  Clock::time_point due_;
  bool writing_ = false;

  // Sends what nobody waits for, and reopens the stream. Last, because it uses the rest.
  std::jthread attendant_;
};

}  // namespace kiln::internal
