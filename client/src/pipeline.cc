#include "client/src/pipeline.h"

#include <algorithm>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/container/flat_hash_set.h"
#include "google/protobuf/util/time_util.h"

namespace kiln::internal {
namespace {

// Well under the daemon's limits, so that it never stops reading and a cancellation gets through.
constexpr size_t kWindowCalls = 4096;
constexpr size_t kWindowBytes = size_t{16} << 20;
constexpr size_t kLargestCallBytes = size_t{32} << 20;
constexpr int kMessageOperations = 1024;
constexpr size_t kMessageBytes = size_t{1} << 20;
// How long a call that nobody waits for stays in the queue.
constexpr auto kLinger = std::chrono::microseconds(100);
constexpr std::chrono::duration<double> kLongestRenewal = std::chrono::seconds(10);
constexpr auto kDeletionsAtExit = std::chrono::seconds(2);

}  // namespace

Pipeline::~Pipeline() {
  attendant_ = {};
  Lock lock(mutex_);
  if (const std::shared_ptr<Link> link = state_ == State::kOpen ? link_ : nullptr) {
    lock.unlock();
    link->Cancel();
    lock.lock();
  }
  changed_.wait(lock, [&] { return state_ == State::kClosed; });
}

void Pipeline::KeepLease(std::chrono::duration<double> lease) {
  const std::scoped_lock lock(mutex_);
  if (attendant_.joinable()) return;
  renewal_ = std::chrono::duration_cast<Clock::duration>(std::min(lease / 3, kLongestRenewal));
  reopen_ = Clock::now() + renewal_;
  attendant_ = std::jthread([this](const std::stop_token& stop) { Attend(stop); });
}

void Pipeline::Submit(v1::Operation operation, const std::shared_ptr<Pending>& call,
                      const Limits& limits) {
  call->bytes = operation.ByteSizeLong();
  if (call->bytes > kLargestCallBytes) {
    throw Error(Code::kInvalidArgument, "BAD_LENGTH",
                "the literals of a launch may take 32 MiB; pass a HostArray instead");
  }
  if (limits.stop.stop_possible()) {
    call->on_stop.emplace(limits.stop, [this, &stopped = *call] { Cancel(stopped); });
  }
  Lock lock(mutex_);
  while (state_ != State::kOpen || !HasRoom()) {
    if (state_ == State::kClosed) {
      Open(lock, &limits);
    } else {
      Wait(lock, limits,
           [&] { return state_ == State::kClosed || (state_ == State::kOpen && HasRoom()); });
    }
  }
  // The daemon's memory of a failure ends with its stream, or when it is acknowledged.
  for (const auto& [name, use] : call->uses) {
    const std::shared_ptr<Failure> failure = use == Use::kReplace ? nullptr : failures_.Of(name);
    if (failure != nullptr && (failure->id < first_id_ || failure->acknowledged)) Throw(*failure);
  }
  for (const auto& [name, use] : call->uses) {
    if (use == Use::kReplace) failures_.Forget(name);
  }
  if (limits.deadline != std::chrono::system_clock::time_point::max()) {
    const std::chrono::nanoseconds left = limits.deadline - std::chrono::system_clock::now();
    *operation.mutable_timeout() =
        google::protobuf::util::TimeUtil::NanosecondsToDuration(left.count());
  }
  Enqueue(std::move(operation), call);
  if (call->cancelled) Append(call->id).mutable_cancel();
}

void Pipeline::Delete(std::string name) {
  const std::scoped_lock lock(mutex_);
  if (!attendant_.joinable()) return;
  unwanted_.push_back(std::move(name));
  EnqueueDeletions();
  if (link_ != nullptr) return;
  reopen_ = Clock::now();
  nudged_.notify_one();
}

void Pipeline::Cancel(Pending& call) {
  const std::scoped_lock lock(mutex_);
  if (call.done || std::exchange(call.cancelled, true) || call.id == 0) return;
  Append(call.id).mutable_cancel();
}

void Pipeline::Abandon(Pending& call) {
  const std::scoped_lock lock(mutex_);
  call.abandoned = true;
  call.events.clear();
}

void Pipeline::Await(Pending& call, const Limits& limits) {
  if (call.done && call.failure == nullptr) return;
  Lock lock(mutex_);
  Wait(lock, limits, [&] { return call.done.load(); });
  if (call.failure != nullptr) Throw(*call.failure);
}

void Pipeline::Finish(Pending& call, const Limits& limits) {
  try {
    Await(call, limits);
  } catch (const Error&) {
    const std::scoped_lock lock(mutex_);
    if (call.done) throw;
    call.cancelled = true;
    Append(call.id).mutable_cancel();
    // The caller hears of it now.
    Acknowledge(call.id);
    call.uses.clear();
    throw;
  }
}

void Pipeline::AwaitAll(const Limits& limits) {
  Lock lock(mutex_);
  if (link_ == nullptr && state_ == State::kClosed && !unwanted_.empty()) Open(lock, nullptr);
  Wait(lock, limits, [&] { return unwanted_.empty() || state_ == State::kClosed; });
  const uint64_t end = next_id_;
  Wait(lock, limits, [&] { return pending_.empty() || pending_.begin()->first >= end; });
  const std::shared_ptr<Failure> failure = failures_.Oldest();
  if (failure != nullptr && failure->id < end) Throw(*failure);
}

void Pipeline::Settle(const std::string& array, Use use, const Limits& limits) {
  Lock lock(mutex_);
  Calls earlier;
  for (const auto& [id, call] : pending_) {
    const auto conflicts = [&](const NamedUse& other) {
      return other.name == array && (use != Use::kRead || other.use != Use::kRead);
    };
    if (std::ranges::any_of(call->uses, conflicts)) earlier.push_back(call);
  }
  WaitFor(lock, earlier, limits);
  const std::shared_ptr<Failure> failure = failures_.Of(array);
  if (failure == nullptr) return;
  if (use != Use::kReplace) Throw(*failure);
  failures_.Forget(array);
  if (!std::exchange(failure->acknowledged, true)) Acknowledge(failure->id);
}

void Pipeline::AwaitDeletions(const Limits& limits) {
  Lock lock(mutex_);
  if (link_ == nullptr && !unwanted_.empty()) {
    if (state_ == State::kClosed) Open(lock, nullptr);
    Wait(lock, limits, [&] { return state_ != State::kChanging; });
  }
  Calls deletions;
  absl::flat_hash_set<std::string_view> busy;
  for (const auto& [id, call] : pending_) {
    for (const NamedUse& use : call->uses) {
      if (busy.insert(use.name).second && call->deletes) deletions.push_back(call);
    }
  }
  WaitFor(lock, deletions, limits);
}

void Pipeline::Drain() {
  try {
    Lock lock(mutex_);
    Calls work;
    for (const auto& [id, call] : pending_) {
      if (!call->deletes) work.push_back(call);
    }
    WaitFor(lock, work, Limits(std::nullopt, {}));
    lock.unlock();
    AwaitAll(Limits(kDeletionsAtExit, {}));
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): nobody is left to tell.
  }
}

void Pipeline::Wait(Lock& lock, const Limits& limits, absl::FunctionRef<bool()> ready) {
  if (ready()) return;
  due_ = {};
  Flush(lock);
  if (limits.deadline == std::chrono::system_clock::time_point::max()
          ? changed_.wait(lock, limits.stop, ready)
          : changed_.wait_until(lock, limits.stop, limits.deadline, ready)) {
    return;
  }
  if (limits.stop.stop_requested()) {
    throw Error(Code::kCancelled, "CANCELLED", "the call was cancelled");
  }
  throw Error(Code::kDeadlineExceeded, "DEADLINE_EXCEEDED",
              "the deadline passed before the call finished");
}

void Pipeline::WaitFor(Lock& lock, const Calls& calls, const Limits& limits) {
  for (const auto& call : calls) Wait(lock, limits, [&] { return call->done.load(); });
}

// With `limits` it first makes sure of the workspace. Without, it neither waits nor throws.
void Pipeline::Open(Lock& lock, const Limits* limits) {
  state_ = State::kChanging;
  absl::Cleanup undo = [&] {
    lock.lock();
    state_ = State::kClosed;
    changed_.notify_all();
    nudged_.notify_one();
  };
  lock.unlock();
  if (limits != nullptr) connection_.OpenWorkspace(*limits);
  const std::shared_ptr<Link> link = connection_.MakeLink(*this);
  std::move(undo).Cancel();
  link->Start();
  lock.lock();
  link_ = link;
  first_id_ = next_id_;
  writing_ = false;
  state_ = State::kOpen;
  EnqueueDeletions();
  changed_.notify_all();
}

bool Pipeline::HasRoom() const {
  return pending_.size() < kWindowCalls && pending_bytes_ < kWindowBytes;
}

void Pipeline::Enqueue(v1::Operation operation, const std::shared_ptr<Pending>& call) {
  call->id = next_id_++;
  operation.set_id(call->id);
  Append(call->id, call->bytes) = std::move(operation);
  pending_.emplace_hint(pending_.end(), call->id, call);
  pending_bytes_ += call->bytes;
}

void Pipeline::EnqueueDeletions() {
  for (; state_ == State::kOpen && !unwanted_.empty() && HasRoom(); unwanted_.pop_back()) {
    v1::Operation operation;
    operation.mutable_delete_()->set_name(unwanted_.back());
    const auto call = std::make_shared<Pending>();
    call->uses.push_back({std::move(unwanted_.back()), Use::kReplace});
    call->deletes = true;
    Enqueue(std::move(operation), call);
  }
}

v1::Operation& Pipeline::Append(uint64_t id, size_t bytes) {
  if (queue_.empty()) {
    due_ = Clock::now() + kLinger;
    if (!writing_) nudged_.notify_one();
  }
  if (queue_.empty() || queue_.back().operations_size() == kMessageOperations ||
      last_message_bytes_ >= kMessageBytes) {
    queue_.emplace_back();
    last_message_bytes_ = 0;
  }
  last_message_bytes_ += bytes;
  v1::Operation& operation = *queue_.back().add_operations();
  operation.set_id(id);
  return operation;
}

void Pipeline::Flush(Lock& lock) {
  if (state_ != State::kOpen || writing_ || queue_.empty()) return;
  writing_ = true;
  v1::ExecuteRequest message = std::move(queue_.front());
  queue_.pop_front();
  const std::shared_ptr<Link> link = link_;
  lock.unlock();
  link->Write(std::move(message));
  lock.lock();
}

void Pipeline::Acknowledge(uint64_t id) {
  if (state_ == State::kOpen && id >= first_id_) Append(id).mutable_acknowledge();
}

void Pipeline::Throw(Failure& failure) {
  if (!failure.thrown) {
    Acknowledge(failure.id);
    Acknowledge(failure.cause);
    failures_.Throw(failure);
  }
  throw Error(failure.error);
}

void Pipeline::Conclude(Pending& call) {
  pending_bytes_ -= call.bytes;
  if (!call.deletes || call.failure == nullptr) failures_.Note(call);
  call.module.reset();
  call.done = true;
}

void Pipeline::OnReplies(v1::ExecuteResponse& response) {
  Calls ended;
  Lock lock(mutex_);
  for (v1::Reply& reply : *response.mutable_replies()) {
    const auto found = pending_.find(reply.id());
    if (found == pending_.end()) continue;
    Pending& call = *found->second;
    if (reply.has_finished() || reply.has_failed()) {
      if (reply.has_finished()) {
        call.finished = std::move(*reply.mutable_finished());
      } else {
        const v1::Reply::Failed& failed = reply.failed();
        call.failure =
            std::make_shared<Failure>(connection_.ErrorOf(static_cast<Code>(failed.code()),
                                                          failed.info().reason(), failed.message()),
                                      call.id, failed.cause());
      }
      Conclude(call);
      ended.push_back(std::move(pending_.extract(found).mapped()));
    } else if (reply.has_event() && !call.abandoned) {
      call.events.push_back(std::move(*reply.mutable_event()));
    } else if (reply.has_module_wanted() && call.module != nullptr) {
      // In a message of its own, as it may be as large as one can be.
      last_message_bytes_ = kMessageBytes;
      *Append(call.id, kMessageBytes).mutable_module() = *call.module;
    }
  }
  EnqueueDeletions();
  lock.unlock();
  if (!ended.empty()) changed_.notify_all();
  // Not under the lock: this waits for a callback that is running, and that takes it.
  for (const auto& call : ended) call->on_stop.reset();
}

void Pipeline::OnWritten() {
  Lock lock(mutex_);
  writing_ = false;
  if (queue_.empty()) return;
  if (Clock::now() >= due_) {
    Flush(lock);
  } else {
    nudged_.notify_one();
  }
}

void Pipeline::OnEnd(const Error& error) {
  Lock lock(mutex_);
  // It may end before the thread that opens it has the lock again.
  changed_.wait(lock, [&] { return state_ == State::kOpen; });
  state_ = State::kChanging;
  queue_.clear();
  const auto lost = std::exchange(pending_, {});
  uint64_t first = 0;
  for (const auto& [id, call] : lost) {
    call->failure = std::make_shared<Failure>(error, id, first);
    if (call->deletes) {
      unwanted_.push_back(call->uses.front().name);
    } else if (first == 0 && !call->cancelled) {
      first = id;
    }
    Conclude(*call);
  }
  lock.unlock();
  for (const auto& [id, call] : lost) call->on_stop.reset();
  lock.lock();
  state_ = State::kClosed;
  // After any other error, trying again is for the next call.
  const bool passing = error.code() == Code::kUnavailable || error.code() == Code::kCancelled ||
                       error.code() == Code::kResourceExhausted;
  reopen_ = passing ? Clock::now() + renewal_ : Clock::time_point::max();
  changed_.notify_all();
  nudged_.notify_one();
}

void Pipeline::Attend(const std::stop_token& stop) {
  Lock lock(mutex_);
  const auto next = [&] {
    if (state_ == State::kClosed) return reopen_;
    return state_ == State::kOpen && !writing_ && !queue_.empty() ? due_ : Clock::time_point::max();
  };
  while (!stop.stop_requested()) {
    const Clock::time_point time = next();
    const auto sooner = [&] { return next() < time; };
    if (time == Clock::time_point::max()) {
      nudged_.wait(lock, stop, sooner);
    } else if (Clock::now() < time) {
      nudged_.wait_until(lock, stop, time, sooner);
    } else if (state_ == State::kClosed) {
      Open(lock, nullptr);
    } else {
      Flush(lock);
    }
  }
}

}  // namespace kiln::internal
