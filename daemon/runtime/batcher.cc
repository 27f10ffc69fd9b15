#include "daemon/runtime/batcher.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "backends/poll.h"

namespace kiln::daemon {
namespace {

// Enough to make the cost of a submission small, and few enough for their operations to be still in
// the processor's cache when it is done.
constexpr int kSharedCommands = 256;
constexpr double kSharedSeconds = 4e-3;
constexpr int64_t kSharedTransferBytes = int64_t{4} << 20;
// With this many on their way, the open batch loses nothing by growing.
constexpr size_t kBatchesAhead = 2;

}  // namespace

Batcher::Batcher(Job& pipeline, Scheduler& scheduler)
    : scheduler_(scheduler), job_(std::make_shared<Job>(pipeline.shared_from_this())) {
  Pump();
}

bool Batcher::backed_up() const {
  // A long run always has a batch waiting, and must not keep other operations from starting.
  return std::ranges::count(waiting_, false, &Batch::partial) >= 2;
}

bool Batcher::Fits(size_t commands, const Lane::Traits& traits) const {
  const backend::DeviceInfo& device = scheduler_.info();
  return open_.commands.size() + commands <= std::min(kSharedCommands, device.max_commands) &&
         open_.estimated_seconds + traits.estimated_seconds <= kSharedSeconds &&
         open_.transfer_bytes + traits.transfer_bytes <=
             std::min(kSharedTransferBytes, device.max_transfer_bytes);
}

std::shared_ptr<Submission> Batcher::Add(Job& job, std::vector<backend::Command> commands,
                                         const Lane::Traits& traits, uint64_t depends_on) {
  // A run of several batches keeps them to itself, so that the device can replay them.
  const bool leads = traits.leads || !traits.last;
  if (leads || !Fits(commands.size(), traits) || (guard() != 0 && guard() != depends_on)) Seal();
  if (open_.parts.empty()) {
    open_.stoppable = leads;
  } else {
    for (const uint32_t at : traits.may_fault)
      std::get<backend::Dispatch>(commands[at]).alone = true;
  }
  if (leads || !traits.may_fault.empty()) open_.guard = ++guards_;
  open_.estimated_seconds += traits.estimated_seconds;
  open_.transfer_bytes += traits.transfer_bytes;

  auto submission = std::make_shared<Submission>();
  const auto downloads = std::ranges::count_if(commands, [](const backend::Command& command) {
    return std::holds_alternative<backend::Download>(command);
  });
  open_.parts.push_back(
      {&job, submission, static_cast<uint32_t>(commands.size()), static_cast<uint32_t>(downloads)});
  if (open_.commands.empty()) {
    open_.commands = std::move(commands);
  } else {
    std::ranges::move(commands, std::back_inserter(open_.commands));
  }
  open_.partial = !traits.last;
  if (open_.partial) Seal();
  return submission;
}

void Batcher::Recorded(const Job& job) {
  for (Batch& batch : waiting_) {
    if (batch.parts.front().job == &job) batch.partial = false;
  }
}

void Batcher::Stop(const Submission& submission) {
  const auto stop = [&](Batch& batch) {
    if (!batch.stoppable || batch.parts.front().submission.get() != &submission) return;
    batch.stopped = true;
    if (batch.submission != nullptr) scheduler_.device().Stop(batch.submission->ticket);
  };
  stop(open_);
  std::ranges::for_each(waiting_, stop);
  std::ranges::for_each(running_, stop);
}

void Batcher::Flush() {
  if (waiting_.size() + running_.size() < kBatchesAhead || open_.stopped) Seal();
}

void Batcher::Seal() {
  if (open_.parts.empty()) return;
  waiting_.push_back(std::exchange(open_, {}));
  job_->Resume();
}

Detached Batcher::Pump() {
  while (!closed_) {
    if (waiting_.empty()) {
      co_await job_->Park();
      continue;
    }
    Batch& batch = waiting_.front();
    auto submitted = co_await scheduler_.Submit(*job_, std::move(batch.commands));
    if (submitted.ok()) {
      batch.submission = *std::move(submitted);
      if (batch.stopped) scheduler_.device().Stop(batch.submission->ticket);
      running_.splice(running_.end(), waiting_, waiting_.begin());
      continue;
    }
    batch.submission = std::make_shared<Submission>();
    batch.submission->outcome.status = submitted.status();
    Distribute(batch);
    waiting_.pop_front();
  }
  pumping_ = false;
}

bool Batcher::Close() {
  closed_ = true;
  job_->Resume();
  return !pumping_;
}

bool Batcher::Retire() {
  return running_.remove_if([](Batch& batch) {
    if (!batch.submission->done) return false;
    Distribute(batch);
    return true;
  }) > 0;
}

bool Batcher::Poll() const {
  if (running_.empty() || !scheduler_.info().gpu) return false;
  const Batch& oldest = running_.front();
  const auto done = [&] { return oldest.submission->done.load(); };
  if (oldest.estimated_seconds < backend::kPollTime.count()) backend::PollBriefly(done);
  return done();
}

void Batcher::Distribute(Batch& batch) {
  backend::Outcome& whole = batch.submission->outcome;
  // Only the first part can print.
  backend::Outcome& first = batch.parts.front().submission->outcome;
  first.prints = std::move(whole.prints);
  first.prints_dropped = whole.prints_dropped;
  uint32_t command = 0;
  uint32_t download = 0;
  for (const Part& part : batch.parts) {
    backend::Outcome& share = part.submission->outcome;
    share.status = whole.status;
    if (command + part.commands <= whole.seconds.size()) {
      const auto begin = whole.seconds.begin() + command;
      share.seconds.assign(begin, begin + part.commands);
    }
    for (uint32_t i = 0; i < part.downloads && download < whole.downloads.size(); ++i) {
      share.downloads.push_back(std::move(whole.downloads[download++]));
    }
    if (whole.fault && whole.fault->command - command < part.commands) {
      share.fault = whole.fault;
      share.fault->command -= command;
    }
    command += part.commands;
    part.submission->finished = batch.submission->finished;
    part.submission->done = true;
    part.job->Wake();
  }
}

}  // namespace kiln::daemon
