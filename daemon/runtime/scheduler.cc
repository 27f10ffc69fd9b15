#include "daemon/runtime/scheduler.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "compiler/build_id.h"
#include "compiler/encoding.h"
#include "daemon/disk_cache.h"
#include "daemon/runtime/accompany.h"

namespace kiln::daemon {
namespace {

// One runs while the next is ready. A device cannot reorder what it has been given, so each further
// one would add its length to a newcomer's wait.
constexpr int kComputeTurns = 2;
constexpr int kTransferTurns = 8;
constexpr double kLoadSeconds = 5;

std::string FingerprintOf(const backend::DeviceInfo& info) {
  return Hash(codegen::Encode(codegen::BuildId(), info.target, info.uuid, info.driver,
                              info.cache_identity));
}

}  // namespace

Scheduler::Scheduler(std::unique_ptr<backend::Device> device, Metrics& metrics,
                     std::function<void()> on_loss)
    : metrics_(metrics),
      fingerprint_(FingerprintOf(device->info())),
      computing_(kComputeTurns),
      transferring_(kTransferTurns),
      device_(std::move(device), std::move(on_loss)) {}

double Scheduler::RecentLoad() {
  const std::scoped_lock lock(mutex_);
  const Clock::time_point now = Clock::now();
  AgeLoad(now);
  return std::min(load_ + (turns_.empty() ? 0 : Seconds(now - held_since_) / kLoadSeconds), 1.0);
}

absl::StatusOr<std::shared_ptr<backend::Buffer>> Scheduler::Allocate(Tenant& tenant,
                                                                     int64_t bytes) {
  KILN_ASSIGN_OR_RETURN(Charge array, tenant.quota(Quota::kArrays).Take(1));
  KILN_ASSIGN_OR_RETURN(Charge memory, tenant.quota(Quota::kDeviceMemory).Take(bytes));
  auto buffer = device_.Allocate(bytes);
  if (absl::IsResourceExhausted(buffer.status())) {
    return WithReason(buffer.status(), "OUT_OF_DEVICE_MEMORY");
  }
  KILN_RETURN_IF_ERROR(buffer.status());
  return Accompany(*std::move(buffer), std::pair(std::move(array), std::move(memory)));
}

Task<absl::StatusOr<std::shared_ptr<Submission>>> Scheduler::Submit(
    Job& job, std::vector<backend::Command> batch) {
  FairQueue& queue = std::ranges::all_of(batch, backend::IsTransfer) ? transferring_ : computing_;
  auto submission = std::make_shared<Submission>();
  {
    const std::scoped_lock lock(mutex_);
    queue.Join(job);
  }
  const absl::Status status =
      co_await job.Until([&] { return TryToBegin(queue, job, submission, batch); });
  if (status.ok()) co_return submission;
  const std::scoped_lock lock(mutex_);
  queue.Leave(job);
  WakeNext(queue);
  co_return status;
}

bool Scheduler::TryToBegin(FairQueue& queue, Job& job,
                           const std::shared_ptr<Submission>& submission,
                           std::vector<backend::Command>& batch) {
  const bool computes = &queue == &computing_;
  std::unique_lock handover(handover_mutex_, std::defer_lock);
  if (computes) handover.lock();
  {
    const std::scoped_lock lock(mutex_);
    if (queue.Next() != &job) return false;
    queue.Begin(job);
    if (computes) {
      if (turns_.empty()) held_since_ = Clock::now();
      turns_.push_back({&job.owner(), submission.get()});
    }
    WakeNext(queue);
  }
  submission->ticket = device_.Submit(
      std::move(batch),
      [this, &queue, submission, waiter = job.shared_from_this()](backend::Outcome outcome) {
        submission->outcome = std::move(outcome);
        End(queue, waiter->owner(), *submission);
        submission->done = true;
        waiter->Wake();
      });
  return true;
}

void Scheduler::End(FairQueue& queue, Tenant& tenant, Submission& submission) {
  backend::Outcome& outcome = submission.outcome;
  const double seconds = std::reduce(outcome.seconds.begin(), outcome.seconds.end());
  metrics_.CountBatch({info().name, tenant.name()}, seconds, outcome.replayed);
  tenant.AddDeviceSeconds(seconds);

  const std::scoped_lock lock(mutex_);
  const Clock::time_point now = submission.finished = Clock::now();
  if (const auto turn = std::ranges::find(turns_, &submission, &Turn::submission);
      turn != turns_.end()) {
    if (turn->overran) {
      outcome.status.Update(
          InContext("work that cannot be split held the device for too long",
                    tenant.quota(Quota::kDeviceHold).Refuse(MillisecondsHeld(now))));
    }
    if (turn == turns_.begin()) held_since_ = now;
    turns_.erase(turn);
  }
  AgeLoad(now);
  load_ += seconds / kLoadSeconds;
  queue.End(tenant, seconds);
  WakeNext(queue);
}

void Scheduler::StopOverrun() {
  // Its ticket is known once the handover is done.
  const std::scoped_lock handover(handover_mutex_);
  std::unique_lock lock(mutex_);
  if (turns_.empty()) return;
  Turn& turn = turns_.front();
  if (MillisecondsHeld(Clock::now()) <= turn.tenant->quota(Quota::kDeviceHold).limit()) return;
  turn.overran = true;
  const backend::Device::Ticket ticket = turn.submission->ticket;
  lock.unlock();
  device_.Stop(ticket);
}

void Scheduler::WakeNext(const FairQueue& queue) {
  if (Job* next = queue.Next()) next->Wake();
}

int64_t Scheduler::MillisecondsHeld(Clock::time_point now) const {
  return (now - held_since_) / std::chrono::milliseconds(1);
}

void Scheduler::AgeLoad(Clock::time_point now) {
  load_ *= std::exp(-Seconds(now - std::exchange(load_time_, now)) / kLoadSeconds);
}

}  // namespace kiln::daemon
