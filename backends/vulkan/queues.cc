#include "backends/vulkan/queues.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "backends/poll.h"
#include "backends/vulkan/api.h"
#include "common/status.h"

namespace kiln::backend::vulkan {
namespace {

// Recording this many takes longer than waking a thread.
constexpr size_t kLongBatchCommands = 128;
constexpr int kComputeFrames = 4;
// Transfers come from several connections at once, and one thread cannot copy for them all.
constexpr int kTransferFrames = 8;
constexpr int kTransferHelpers = 2;

VkSemaphoreSubmitInfo TimelinePoint(VkSemaphore timeline, uint64_t value) {
  return {.sType = VK_STRUCTURE_TYPE_SEMAPHORE_SUBMIT_INFO,
          .semaphore = timeline,
          .value = value,
          .stageMask = VK_PIPELINE_STAGE_2_ALL_COMMANDS_BIT};
}

}  // namespace

absl::Status Queues::Open() {
  const std::vector<QueueFamily>& families = context_.capabilities.families;
  for (int index = 0; index < families.size(); ++index) {
    Queue& queue = queues_[index];
    vkGetDeviceQueue(context_.device, families[index].index, 0, &queue.handle);
    const VkSemaphoreTypeCreateInfo type{.sType = VK_STRUCTURE_TYPE_SEMAPHORE_TYPE_CREATE_INFO,
                                         .semaphoreType = VK_SEMAPHORE_TYPE_TIMELINE};
    const VkSemaphoreCreateInfo info{.sType = VK_STRUCTURE_TYPE_SEMAPHORE_CREATE_INFO,
                                     .pNext = &type};
    KILN_RETURN_IF_ERROR(Check(vkCreateSemaphore(context_.device, &info, nullptr, &queue.timeline),
                               "create a semaphore"));
    const bool transfers = index == kTransferQueue;
    queue.berths.resize(transfers ? kTransferFrames : kComputeFrames);
    for (Berth& berth : queue.berths) {
      berth.frame = std::make_unique<Frame>(context_, heap_, index);
      KILN_RETURN_IF_ERROR(berth.frame->Open());
    }
    for (int i = 0; i <= (transfers ? kTransferHelpers : 0); ++i) {
      queue.threads.emplace_back([this, index, i] { Serve(index, i > 0); });
    }
  }
  sender_ = std::thread([this] { SendLongBatches(); });
  return absl::OkStatus();
}

Queues::~Queues() {
  {
    const absl::MutexLock lock(mutex_);
    closing_ = true;
    for (const auto& [ticket, job] : unfinished_) StopJob(*job);
  }
  for (Queue& queue : queues_) {
    for (std::thread& thread : queue.threads) thread.join();
  }
  if (sender_.joinable()) sender_.join();
  if (context_.device == VK_NULL_HANDLE) return;
  vkDeviceWaitIdle(context_.device);
  for (const Queue& queue : queues_) vkDestroySemaphore(context_.device, queue.timeline, nullptr);
}

Device::Ticket Queues::Submit(std::vector<Command> batch, Device::Done done) {
  const bool transfer =
      queues_[kTransferQueue].handle != VK_NULL_HANDLE && std::ranges::all_of(batch, IsTransfer);
  const int index = transfer ? kTransferQueue : kComputeQueue;
  const absl::MutexLock lock(mutex_);
  const Device::Ticket ticket = ++last_ticket_;
  Job& job = queues_[index].jobs.emplace_back();
  job.ticket = ticket;
  job.placement = ordering_.Place(batch, index);
  job.commands = std::move(batch);
  job.done = std::move(done);
  job.stopped = closing_;
  unfinished_[ticket] = &job;
  if (job.commands.size() >= kLongBatchCommands) {
    sender_wanted_ = true;
  } else {
    SendReady();
  }
  return ticket;
}

void Queues::Stop(Device::Ticket ticket) {
  const absl::MutexLock lock(mutex_);
  if (const auto found = unfinished_.find(ticket); found != unfinished_.end()) {
    StopJob(*found->second);
  }
}

void Queues::StopJob(Job& job) {
  job.stopped = true;
  if (job.berth != nullptr) job.berth->frame->Stop();
}

absl::Status Queues::health() const {
  const absl::MutexLock lock(mutex_);
  return health_;
}

bool Queues::Trim(Heap::Clock::time_point before) {
  const absl::MutexLock lock(mutex_);
  bool left = false;
  for (Queue& queue : queues_) {
    for (Berth& berth : queue.berths) {
      // After a loss the driver may not have finished with a frame that is free.
      if (berth.last_used && *berth.last_used < before && !berth.taken && health_.ok()) {
        berth.frame->Shed();
        berth.last_used.reset();
      }
      left = left || berth.last_used.has_value();
    }
  }
  return left && health_.ok();
}

// Any failure to send or to wait counts: later batches may depend on the one that failed.
void Queues::Lose(const absl::Status& cause) {
  if (!health_.ok()) return;
  health_ = absl::UnavailableError(
      absl::StrCat(context_.capabilities.info.name, " is lost: ", cause.message()));
  for (const auto& [ticket, job] : unfinished_) StopJob(*job);
}

void Queues::SendReady() {
  while (SendNext(kComputeQueue) || SendNext(kTransferQueue) ||
         PrepareNext(queues_[kComputeQueue]) || PrepareNext(queues_[kTransferQueue])) {
  }
}

bool Queues::PrepareNext(Queue& queue) {
  const uint64_t position = queue.begun - queue.retired;
  // Always the first that is free, as that is the likeliest to have a recording of the batch.
  const auto berth = std::ranges::find(queue.berths, false, &Berth::taken);
  if (position == queue.jobs.size() || berth == queue.berths.end()) return false;
  Job& job = queue.jobs[position];
  ++queue.begun;
  absl::StatusOr<VkCommandBuffer> buffer = VkCommandBuffer{};
  if (health_.ok()) {
    const bool stopped = job.stopped;
    berth->taken = true;
    berth->last_used = Heap::Clock::now();
    job.berth = &*berth;
    mutex_.unlock();
    buffer = berth->frame->Prepare(job.commands, job.placement.barriers, stopped);
    mutex_.lock();
  }
  if (!buffer.ok()) Lose(buffer.status());
  job.prepared = buffer.value_or(VkCommandBuffer{});
  return true;
}

bool Queues::SendNext(int index) {
  Queue& queue = queues_[index];
  if (queue.sending || queue.sent == queue.begun) return false;
  Job& job = queue.jobs[queue.sent - queue.retired];
  // Waiting on a batch that the driver does not have yet would hang if that one failed to go.
  if (!job.prepared || job.placement.starts_after > queues_[1 - index].sent) return false;
  if (health_.ok()) {
    queue.sending = true;
    mutex_.unlock();
    const absl::Status status = Send(index, job);
    mutex_.lock();
    queue.sending = false;
    job.running = status.ok();
    if (!status.ok()) Lose(status);
  }
  ++queue.sent;
  return true;
}

absl::Status Queues::Send(int index, const Job& job) {
  const auto wait = TimelinePoint(queues_[1 - index].timeline, job.placement.starts_after);
  const auto signal = TimelinePoint(queues_[index].timeline, job.placement.number);
  const VkCommandBufferSubmitInfo commands{.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_SUBMIT_INFO,
                                           .commandBuffer = *job.prepared};
  const VkSubmitInfo2 submit{.sType = VK_STRUCTURE_TYPE_SUBMIT_INFO_2,
                             .waitSemaphoreInfoCount = wait.value > 0 ? 1U : 0U,
                             .pWaitSemaphoreInfos = &wait,
                             .commandBufferInfoCount = 1,
                             .pCommandBufferInfos = &commands,
                             .signalSemaphoreInfoCount = 1,
                             .pSignalSemaphoreInfos = &signal};
  return Check(vkQueueSubmit2(queues_[index].handle, 1, &submit, VK_NULL_HANDLE), "submit a batch");
}

// A callback on either queue's thread may still submit to the other.
bool Queues::Over() const {
  return closing_ &&
         std::ranges::all_of(queues_, [](const Queue& queue) { return queue.jobs.empty(); });
}

void Queues::SendLongBatches() {
  const auto wanted_or_over = [&] { return sender_wanted_ || Over(); };
  for (;;) {
    const absl::MutexLock lock(mutex_, absl::Condition(&wanted_or_over));
    if (!std::exchange(sender_wanted_, false)) return;
    SendReady();
  }
}

void Queues::Serve(int index, bool helper) {
  Queue& queue = queues_[index];
  const Queue& other = queues_[1 - index];
  const auto has_work = [&] { return queue.sent > queue.awaited; };
  const auto has_work_or_is_over = [&] {
    return (has_work() && (!helper || queue.awaited > queue.retired)) || Over();
  };
  for (;;) {
    Job* job = nullptr;
    // A graph that reads a result on every trip sends its next batch at once.
    if (context_.capabilities.info.gpu && !helper) PollBriefly(has_work);
    {
      const absl::MutexLock lock(mutex_, absl::Condition(&has_work_or_is_over));
      if (queue.jobs.empty()) return;
      job = &queue.jobs[queue.awaited++ - queue.retired];
    }
    Outcome outcome = Finish(queue, *job);
    job->commands.clear();
    {
      const auto is_next = [&] {
        return job == &queue.jobs.front() && other.retired >= job->placement.finishes_after;
      };
      const absl::MutexLock lock(mutex_, absl::Condition(&is_next));
    }
    std::exchange(job->done, nullptr)(std::move(outcome));
    const absl::MutexLock lock(mutex_);
    queue.jobs.pop_front();
    ++queue.retired;
  }
}

absl::Status Queues::Await(const Queue& queue, uint64_t number) const {
  if (context_.capabilities.info.gpu) {
    PollBriefly([&] {
      uint64_t reached = 0;
      return vkGetSemaphoreCounterValue(context_.device, queue.timeline, &reached) != VK_SUCCESS ||
             reached >= number;
    });
  }
  const VkSemaphoreWaitInfo wait{.sType = VK_STRUCTURE_TYPE_SEMAPHORE_WAIT_INFO,
                                 .semaphoreCount = 1,
                                 .pSemaphores = &queue.timeline,
                                 .pValues = &number};
  return Check(vkWaitSemaphores(context_.device, &wait, UINT64_MAX), "wait for a batch");
}

Outcome Queues::Finish(Queue& queue, Job& job) {
  absl::Status status;
  if (job.running) status = Await(queue, job.placement.number);
  Berth* berth = nullptr;
  {
    const absl::MutexLock lock(mutex_);
    unfinished_.erase(job.ticket);
    berth = std::exchange(job.berth, nullptr);
  }
  Outcome outcome;
  if (job.running && status.ok()) status = berth->frame->Collect(job.commands, outcome);

  const absl::MutexLock lock(mutex_);
  if (!status.ok()) Lose(status);
  if (!health_.ok())
    outcome = {.status = health_, .seconds = std::vector(job.commands.size(), 0.0)};
  if (berth != nullptr) berth->taken = false;
  SendReady();
  return outcome;
}

}  // namespace kiln::backend::vulkan
