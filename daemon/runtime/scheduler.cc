#include "daemon/runtime/scheduler.h"

#include <numeric>
#include <utility>

#include "compiler/build_id.h"
#include "compiler/encoding.h"
#include "daemon/disk_cache.h"

namespace kiln::daemon {
namespace {

// Enough to overlap transfers with kernels and to leave the device no gaps.
constexpr int kMaxTurns = 8;

}  // namespace

Scheduler::Scheduler(std::unique_ptr<backend::Device> device, Metrics& metrics)
    : metrics_(metrics),
      info_(device->info()),
      fingerprint_(Hash(codegen::Encode(codegen::BuildId(), info_.target, info_.uuid, info_.driver,
                                        info_.cache_identity))),
      device_(std::move(device)) {}

Task<absl::StatusOr<std::shared_ptr<Submission>>> Scheduler::Submit(
    Job& job, std::vector<backend::Command> batch) {
  {
    const std::scoped_lock lock(mutex_);
    waiting_.push_back(&job);
  }
  const absl::Status status = co_await job.Until([&] { return TakeTurn(job); });
  if (!status.ok()) {
    const std::scoped_lock lock(mutex_);
    waiting_.remove(&job);
    WakeNext();
    co_return status;
  }
  auto submission = std::make_shared<Submission>();
  submission->ticket = device_->Submit(
      std::move(batch),
      [this, submission, waiter = job.shared_from_this()](backend::Outcome outcome) {
        EndTurn(outcome);
        submission->outcome = std::move(outcome);
        submission->finished = Clock::now();
        submission->done = true;
        waiter->Wake();
      });
  co_return submission;
}

bool Scheduler::TakeTurn(Job& job) {
  const std::scoped_lock lock(mutex_);
  if (turns_ == kMaxTurns || waiting_.front() != &job) return false;
  ++turns_;
  waiting_.pop_front();
  WakeNext();
  return true;
}

void Scheduler::EndTurn(const backend::Outcome& outcome) {
  if (absl::IsUnavailable(outcome.status)) healthy_ = false;
  metrics_.CountBatch(info_.name, std::reduce(outcome.seconds.begin(), outcome.seconds.end()),
                      outcome.replayed);
  const std::scoped_lock lock(mutex_);
  --turns_;
  WakeNext();
}

void Scheduler::WakeNext() {
  if (!waiting_.empty() && turns_ < kMaxTurns) waiting_.front()->Wake();
}

}  // namespace kiln::daemon
