// The Execute call: it reads operations, starts each in its turn, and writes their replies.
//
// Every operation is a coroutine on a child of the stream's job. So they take turns with the loop
// here and share its state with no lock, and one that waits or runs long holds up only those that
// come after it by an array.

#include <algorithm>
#include <deque>
#include <functional>
#include <map>
#include <queue>
#include <set>
#include <utility>

#include "daemon/runtime/calls.h"
#include "daemon/runtime/operation.h"
#include "daemon/runtime/stream_log.h"

namespace kiln::daemon {
namespace {

constexpr int kOperationsAMessage = 4096;
// Past any of these, no more is read until there is room.
constexpr size_t kOpenOperations = 8192;
constexpr size_t kOpenRequestBytes = size_t{64} << 20;
constexpr size_t kUnreadBytes = size_t{16} << 20;
constexpr size_t kTrackedArrays = 1 << 17;
// About what an open operation takes beside its request.
constexpr int64_t kOperationBytes = 8 << 10;
// Of those that have started and have more to record.
constexpr int kRunningOperations = 8;
// The most that are started between two looks at the device and the client.
constexpr int kStartsARound = 256;
constexpr size_t kMemos = 64;
constexpr auto kStreamSlice = std::chrono::milliseconds(4);

class Pipeline : private Operation::Host {
 public:
  // The call has a workspace.
  Pipeline(Call& call, Exchange& exchange)
      : call_(call),
        job_(call.job),
        workspace_(**call.workspace),
        exchange_(exchange),
        host_memory_(job_.owner().quota(Quota::kHostMemory)),
        batcher_(job_, workspace_.scheduler()),
        outbox_(exchange, host_memory_),
        precedence_(host_memory_),
        log_(job_) {}

  Task<> Run() {
    Clock::time_point slice_end = Clock::now() + kStreamSlice;
    while (true) {
      const bool moved = Round();
      if ((ended_ || job_.cancelled()) && open_.empty() && outbox_.idle()) break;
      if (moved && Clock::now() < slice_end) continue;
      if (moved) {
        co_await job_.Yield();
      } else if (batcher_.Poll()) {
        continue;
      } else {
        Rest(outbox_.idle() && open_.empty());
        co_await job_.Park();
      }
      slice_end = Clock::now() + kStreamSlice;
    }
    while (!batcher_.Close()) {
      co_await job_.Yield();
      job_.ResumeChildren();
    }
    co_return job_.status();
  }

 private:
  struct Open : Operation {
    using Operation::Operation;

    size_t bytes = 0;
    // Of the tenant's host memory: the message that brought it, and its own state.
    std::shared_ptr<const Charge> message;
    Charge memory;
    Clock::time_point received;
    std::optional<Clock::time_point> deadline;
    std::optional<Workspace::Claim> claim;
    bool started = false;
  };
  struct Arrival {
    uint64_t id = 0;
    // Null for an acknowledgement.
    Open* operation = nullptr;
  };

  Batcher& batcher() override { return batcher_; }
  Outbox& outbox() override { return outbox_; }
  bool IsOldest(const Operation& operation) const override {
    return open_.begin()->first == operation.id;
  }

  std::shared_ptr<LaunchMemo> TakeMemo(const Plan& plan) override {
    const auto found = memos_.find(&plan);
    return found == memos_.end() ? nullptr : std::move(found->second);
  }

  void Recorded(Operation& operation) override {
    if (operation.recorded) return;
    --running_;
    if (std::shared_ptr<LaunchMemo> memo = operation.ReturnMemo()) {
      if (memos_.size() > kMemos) memos_.clear();
      const Plan* plan = memo->plan.get();
      memos_[plan] = std::move(memo);
    }
    batcher_.Recorded(operation.job());
    Precedence::Record(operation, [&](Step& step) { Offer(static_cast<Open&>(step)); });
  }

  // True if another round may have something to do without a wake.
  bool Round() {
    bool moved = batcher_.Retire();
    moved |= job_.ResumeChildren();
    outbox_.Flush();
    moved |= Read();
    WatchTheClock();
    if (job_.cancelled() && !std::exchange(cancelled_, true)) {
      batcher_.Cancel(job_.status());
      for (auto& [id, operation] : open_) operation.Cancel(job_.status());
    }
    if (ended_ && resolving_ != nullptr) resolving_->SupplyModule(nullptr);
    for (Open* operation : std::exchange(unclaimed_, {})) Offer(*operation);
    int starts = 0;
    // Each may take a slice of its own, while the device waits for this stream to take its turn.
    const Clock::time_point end = Clock::now() + kStreamSlice;
    bool cut_short = false;
    while (!cut_short && !batcher_.backed_up() && (StartNext() || AdmitNext())) {
      cut_short = ++starts == kStartsARound || Clock::now() >= end;
    }
    if (!cut_short) batcher_.Flush();
    outbox_.Flush();
    return moved || starts > 0;
  }

  void Rest(bool resting) {
    // They would keep programs from leaving the cache, and a lost device from closing.
    if (resting || job_.cancelled()) memos_.clear();
    if (std::exchange(resting_, resting) != resting) call_.runtime.SetResting(job_, resting);
  }

  bool Read() {
    if (ended_ || job_.cancelled() || open_.size() + arrivals_.size() >= 2 * kOpenOperations ||
        open_.size() >= kOpenOperations || request_bytes_ >= kOpenRequestBytes ||
        outbox_.bytes() >= kUnreadBytes) {
      return false;
    }
    v1::ExecuteRequest message;
    Charge charge;
    const Exchange::Input input = exchange_.Read(message, charge);
    if (input == Exchange::Input::kNothing) return false;
    const auto memory = std::make_shared<const Charge>(std::move(charge));
    Rest(false);
    ended_ = input == Exchange::Input::kEnd;
    if (message.operations_size() > kOperationsAMessage) {
      job_.Cancel(Invalid("MALFORMED_REQUEST", "a message has ", message.operations_size(),
                          " operations, and may have ", kOperationsAMessage));
    }
    const Clock::time_point now = Clock::now();
    for (v1::Operation& request : *message.mutable_operations()) {
      if (!job_.cancelled()) Take(request, now, memory);
    }
    return true;
  }

  void Take(v1::Operation& request, Clock::time_point now,
            const std::shared_ptr<const Charge>& message) {
    const uint64_t id = request.id();
    if (request.has_acknowledge()) {
      if (id != 0) arrivals_.push_back({id});
    } else if (request.has_cancel() || request.has_module()) {
      const auto found = open_.find(id);
      if (found == open_.end()) return;
      if (request.has_module()) {
        found->second.SupplyModule(request.mutable_module());
      } else {
        found->second.Cancel(absl::CancelledError("the client cancelled the operation"));
      }
    } else if (id <= last_id_) {
      job_.Cancel(Invalid("MALFORMED_REQUEST", "an operation has the id ", id,
                          ", but each needs a higher one than the last, here ", last_id_));
    } else {
      last_id_ = id;
      const size_t bytes = request.ByteSizeLong();
      Operation::Host& host = *this;
      Open& operation = open_.try_emplace(open_.end(), id, host, call_, std::move(request))->second;
      request_bytes_ += operation.bytes = bytes;
      operation.received = now;
      if (operation.request().has_timeout()) SetDeadline(operation);
      arrivals_.push_back({id, &operation});
      operation.message = message;
      if (const absl::Status status = Count(operation); !status.ok()) {
        // It keeps its place all the same.
        operation.memory = host_memory_.Overdraw(kOperationBytes);
        operation.Cancel(status);
      }
    }
  }

  // A stream counts as one run while it has anything to do.
  absl::Status Count(Open& operation) {
    if (!run_) {
      KILN_ASSIGN_OR_RETURN(run_, job_.owner().quota(Quota::kRuns).Take(1));
    }
    KILN_ASSIGN_OR_RETURN(operation.memory, host_memory_.Take(kOperationBytes));
    return absl::OkStatus();
  }

  void SetDeadline(Open& operation) {
    // Anything longer would overflow the clock.
    constexpr int64_t kLongest = std::chrono::seconds(std::chrono::years(100)).count();
    const google::protobuf::Duration& timeout = operation.request().timeout();
    operation.deadline = operation.received + std::chrono::nanoseconds(timeout.nanos()) +
                         std::chrono::seconds(std::clamp<int64_t>(timeout.seconds(), -3, kLongest));
    deadlines_.emplace(*operation.deadline, &operation);
  }

  void WatchTheClock() {
    if (deadlines_.empty() && !log_.due()) return;
    const Clock::time_point now = Clock::now();
    while (!deadlines_.empty() && deadlines_.begin()->first <= now) {
      deadlines_.begin()->second->Cancel(absl::DeadlineExceededError("the deadline passed"));
      deadlines_.erase(deadlines_.begin());
    }
    if (log_.due() && *log_.due() <= now) log_.Flush();
    Clock::time_point next = log_.due().value_or(Clock::time_point::max());
    if (!deadlines_.empty()) next = std::min(next, deadlines_.begin()->first);
    if (next != Clock::time_point::max()) exchange_.WakeBy(next);
  }

  // Operations take their places one at a time, since a run's depends on its signature.
  bool AdmitNext() {
    if (resolving_ != nullptr || arrivals_.empty()) return false;
    const Arrival next = arrivals_.front();
    arrivals_.pop_front();
    if (next.operation != nullptr) {
      Conduct(*next.operation);
    } else if (const auto found = open_.find(next.id); found == open_.end()) {
      precedence_.Acknowledge(next.id,
                              [&](const std::string& name) { return workspace_.Find(name).ok(); });
    } else {
      found->second.acknowledged = found->second.job().cancelled();
    }
    return true;
  }

  void Admit(Open& operation) {
    precedence_.Add(operation);
    if (precedence_.size() > kTrackedArrays) {
      job_.Cancel(Error(absl::StatusCode::kResourceExhausted, "TOO_MANY_ARRAYS", "over ",
                        kTrackedArrays, " arrays are in use by the stream or were left by its ",
                        "failures; delete those, or acknowledge the failures"));
    }
    Workspace::Uses uses;
    for (const ArrayUse& use : operation.uses) {
      uses.emplace(use.name, use.effect == ArrayUse::Effect::kNone ? Workspace::Use::kRead
                                                                   : Workspace::Use::kWrite);
    }
    operation.claim.emplace(workspace_, job_, std::move(uses));
    if (operation.unrecorded == 0) Offer(operation);
  }

  // For one that waits for no other operation of the stream.
  void Offer(Open& operation) {
    if (operation.job().cancelled() || operation.claim->granted()) {
      startable_.emplace(operation.id, &operation);
    } else {
      unclaimed_.push_back(&operation);
    }
  }

  bool StartNext() {
    if (startable_.empty()) return false;
    Open& operation = *startable_.top().second;
    // The running ones may all be waiting for the oldest to free its memory.
    if (running_ >= kRunningOperations && !IsOldest(operation)) return false;
    startable_.pop();
    ++running_;
    operation.started = true;
    operation.job().Resume();
    return true;
  }

  Detached Conduct(Open& operation) {
    resolving_ = &operation;
    absl::Status status = co_await operation.Resolve();
    resolving_ = nullptr;
    Admit(operation);
    while (!operation.started) co_await operation.job().Park();
    if (status.ok()) status = co_await operation.Perform();
    status = co_await operation.Settle(std::move(status));
    Recorded(operation);
    Conclude(operation, status);
  }

  void Conclude(Open& operation, const absl::Status& status) {
    if (operation.request().has_run()) {
      const Clock::time_point now = Clock::now();
      const double seconds = Seconds(now - operation.received);
      CountRun(operation.call(), status, operation.done(), seconds);
      log_.Add(operation.request().run().entry(), status, operation.done(), seconds, now);
    }
    operation.Answer(status);
    std::optional<Cause> failure;
    if (!status.ok()) failure = operation.cause.value_or(Cause{operation.id, status});
    precedence_.Conclude(operation, failure,
                         [](Step& step) { static_cast<Open&>(step).job().Wake(); });
    if (operation.deadline) deadlines_.erase({*operation.deadline, &operation});
    request_bytes_ -= operation.bytes;
    const bool oldest = IsOldest(operation);
    open_.erase(open_.find(operation.id));
    if (open_.empty()) run_.reset();
    if (oldest && !open_.empty() && !open_.begin()->second.recorded) {
      open_.begin()->second.job().Wake();
    }
  }

  Call& call_;
  Job& job_;
  Workspace& workspace_;
  Exchange& exchange_;
  Allowance& host_memory_;
  Batcher batcher_;
  Outbox outbox_;
  Precedence precedence_;
  StreamLog log_;
  absl::flat_hash_map<const Plan*, std::shared_ptr<LaunchMemo>> memos_;

  // By id, from when they are read until they have concluded.
  std::map<uint64_t, Open> open_;
  size_t request_bytes_ = 0;
  std::optional<Charge> run_;
  uint64_t last_id_ = 0;
  std::set<std::pair<Clock::time_point, Open*>> deadlines_;

  // An operation passes through these in order.
  std::deque<Arrival> arrivals_;
  Open* resolving_ = nullptr;
  // Another call has one of their arrays.
  std::vector<Open*> unclaimed_;
  using Numbered = std::pair<uint64_t, Open*>;
  std::priority_queue<Numbered, std::vector<Numbered>, std::greater<>> startable_;
  int running_ = 0;

  bool ended_ = false;
  bool cancelled_ = false;
  bool resting_ = false;
};

}  // namespace

Task<> Execute(Call& call, Exchange& exchange) {
  KILN_CO_RETURN_IF_ERROR(call.workspace.status());
  Pipeline pipeline(call, exchange);
  co_return co_await pipeline.Run();
}

}  // namespace kiln::daemon
