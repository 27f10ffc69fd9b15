#include "backends/webgpu/queue.h"

#include <utility>

#include "common/status.h"

namespace kiln::backend::webgpu {

absl::Status Queue::Open() {
  for (Frame& frame : frames_) KILN_RETURN_IF_ERROR(frame.Open());
  thread_ = std::thread([this] { Serve(); });
  return absl::OkStatus();
}

Queue::~Queue() {
  {
    const std::scoped_lock lock(mutex_);
    closing_ = true;
    for (Job& job : jobs_) job.stopped = true;
  }
  changed_.notify_one();
  if (thread_.joinable()) thread_.join();
}

Device::Ticket Queue::Submit(std::vector<Command> batch, Device::Done done) {
  const std::scoped_lock lock(mutex_);
  jobs_.emplace_back(std::move(batch), std::move(done), closing_);
  changed_.notify_one();
  return first_ticket_ + jobs_.size() - 1;
}

void Queue::Stop(Device::Ticket ticket) {
  const std::scoped_lock lock(mutex_);
  if (ticket >= first_ticket_ && ticket - first_ticket_ < jobs_.size()) {
    jobs_[ticket - first_ticket_].stopped = true;
  }
}

void Queue::Serve() {
  Job* running = nullptr;
  for (int turn = 0;; turn = 1 - turn) {
    Frame& busy = frames_[turn];
    Frame& spare = frames_[1 - turn];
    Job* const next = Next(running);
    if (running == nullptr && next == nullptr) return;
    const bool stopped = next != nullptr && next->stopped;
    if (next != nullptr) Require(spare.Record(next->commands, stopped));
    if (running != nullptr) Require(busy.Await());
    if (next != nullptr) {
      if (!stopped && next->stopped) Require(spare.Record(next->commands, true));
      Require(spare.Send());
    }
    if (running != nullptr) Finish(*running, busy);
    running = next;
  }
}

Queue::Job* Queue::Next(const Job* running) {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return closing_ || !jobs_.empty(); });
  const size_t position = running != nullptr ? 1 : 0;
  return position < jobs_.size() ? &jobs_[position] : nullptr;
}

void Queue::Finish(Job& job, Frame& frame) {
  Outcome outcome;
  Require(frame.Collect(job.commands, outcome));
  if (absl::Status health = context_.health(); !health.ok()) {
    outcome = {.status = std::move(health), .seconds = std::vector(job.commands.size(), 0.0)};
  }
  job.commands.clear();
  std::exchange(job.done, nullptr)(std::move(outcome));
  const std::scoped_lock lock(mutex_);
  jobs_.pop_front();
  ++first_ticket_;
}

void Queue::Require(const absl::Status& status) {
  if (!status.ok()) context_.Lose(status.message());
}

}  // namespace kiln::backend::webgpu
