#include "backends/cpu/queue.h"

#include <algorithm>
#include <utility>
#include <variant>

#include "backends/ordering.h"
#include "common/status.h"

namespace kiln::backend::cpu {
namespace {

// Two, so that a large fill does not hold up every transfer.
constexpr int kTransferThreads = 2;

}  // namespace

absl::Status Queue::Open(int threads) {
  for (int i = 0; i <= kTransferThreads; ++i) {
    Executor& executor = executors_.emplace_back(threads);
    const auto serve = [this, &executor, i] { Serve(executor, i == 0); };
    KILN_ASSIGN_OR_RETURN(threads_.emplace_back(), Thread::Start(kStackBytes, serve));
  }
  return absl::OkStatus();
}

Queue::~Queue() {
  {
    const std::scoped_lock lock(mutex_);
    closing_ = true;
    std::ranges::for_each(jobs_, StopJob);
    WakeForWork();
  }
  threads_.clear();
}

Device::Ticket Queue::Submit(std::vector<Command> batch, Device::Done done) {
  Jobs added(1);
  Job& job = added.front();
  for (const Command& command : batch) {
    job.has_kernels |= std::holds_alternative<Dispatch>(command);
    ForEachBuffer(command, [&](Buffer* buffer, bool /*written*/) { job.buffers.insert(buffer); });
  }
  job.commands = std::move(batch);
  job.done = std::move(done);

  std::unique_lock lock(mutex_);
  for (Job& earlier : jobs_) {
    const auto uses = [&](const Buffer* buffer) { return earlier.buffers.contains(buffer); };
    if (std::ranges::none_of(job.buffers, uses)) continue;
    earlier.waiting.push_back(&job);
    ++job.awaited;
  }
  job.stopped = closing_;
  const Device::Ticket ticket = job.ticket = ++last_ticket_;
  std::condition_variable& ready = job.has_kernels ? kernels_ready_ : transfers_ready_;
  const bool can_begin = job.awaited == 0;
  jobs_.splice(jobs_.end(), added);
  lock.unlock();
  if (can_begin) ready.notify_one();
  return ticket;
}

void Queue::Stop(Device::Ticket ticket) {
  const std::scoped_lock lock(mutex_);
  if (const auto job = std::ranges::find(jobs_, ticket, &Job::ticket); job != jobs_.end()) {
    StopJob(*job);
  }
}

void Queue::StopJob(Job& job) {
  job.stopped = true;
  if (job.executor != nullptr) job.executor->Stop();
}

bool Queue::Trim(Clock::time_point before) {
  const std::scoped_lock lock(mutex_);
  if (last_kernel_ && *last_kernel_ < before) {
    executors_.front().Shed();
    last_kernel_.reset();
  }
  return last_kernel_.has_value();
}

Queue::Jobs::iterator Queue::Next(bool kernels) {
  for (auto job = jobs_.begin(); job != jobs_.end(); ++job) {
    if (job->has_kernels != kernels || job->executor != nullptr) continue;
    if (job->awaited == 0) return job;
    if (kernels) break;
  }
  return jobs_.end();
}

void Queue::WakeForWork() {
  if (Over() || Next(true) != jobs_.end()) kernels_ready_.notify_one();
  if (Over() || Next(false) != jobs_.end()) transfers_ready_.notify_all();
}

void Queue::Serve(Executor& executor, bool kernels) {
  std::condition_variable& ready = kernels ? kernels_ready_ : transfers_ready_;
  std::unique_lock lock(mutex_);
  while (true) {
    ready.wait(lock, [&] { return Over() || Next(kernels) != jobs_.end(); });
    if (Over()) return;
    const auto job = Next(kernels);
    job->executor = &executor;
    executor.Reset();
    if (job->stopped) executor.Stop();
    if (kernels) last_kernel_ = Clock::time_point::max();
    lock.unlock();

    Outcome outcome = executor.Run(job->commands);
    job->commands = {};
    std::exchange(job->done, nullptr)(std::move(outcome));

    lock.lock();
    if (kernels) last_kernel_ = Clock::now();
    for (Job* later : job->waiting) --later->awaited;
    jobs_.erase(job);
    WakeForWork();
  }
}

}  // namespace kiln::backend::cpu
