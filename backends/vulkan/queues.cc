#include "backends/vulkan/queues.h"

#include <algorithm>
#include <utility>
#include <variant>

#include "absl/strings/str_cat.h"
#include "backends/vulkan/api.h"
#include "common/status.h"

namespace kiln::backend::vulkan {
namespace {

bool IsTransfer(const Command& command) {
  return std::holds_alternative<Upload>(command) || std::holds_alternative<Download>(command);
}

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
    for (int i = 0; i < kFrames; ++i) {
      queue.frames.push_back(std::make_unique<Frame>(context_, heap_, index));
      KILN_RETURN_IF_ERROR(queue.frames.back()->Open());
    }
    queue.thread = std::thread([this, index] { Serve(index); });
  }
  return absl::OkStatus();
}

Queues::~Queues() {
  {
    const absl::MutexLock lock(mutex_);
    closing_ = true;
    for (const auto& [ticket, job] : unfinished_) StopJob(*job);
  }
  for (Queue& queue : queues_) {
    if (queue.thread.joinable()) queue.thread.join();
  }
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
  SendReady();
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
  if (job.frame != nullptr) job.frame->Stop();
}

absl::Status Queues::health() const {
  const absl::MutexLock lock(mutex_);
  return health_;
}

// Any failure to send or to wait counts: later batches may depend on the one that failed.
void Queues::Lose(const absl::Status& cause) {
  if (!health_.ok()) return;
  health_ = absl::UnavailableError(
      absl::StrCat(context_.capabilities.info.name, " is lost: ", cause.message()));
  for (const auto& [ticket, job] : unfinished_) StopJob(*job);
}

void Queues::SendReady() {
  while (SendNext(kComputeQueue) || SendNext(kTransferQueue)) {
  }
}

bool Queues::SendNext(int index) {
  Queue& queue = queues_[index];
  const uint64_t position = queue.sent - queue.retired;
  if (queue.sending || position == queue.jobs.size() || queue.sent - queue.collected == kFrames) {
    return false;
  }
  Job& job = queue.jobs[position];
  // Waiting on a batch that the driver does not have yet would hang if that one failed to go.
  if (job.placement.starts_after > queues_[1 - index].sent) return false;
  if (health_.ok()) {
    Frame& frame = *queue.frames[job.placement.number % kFrames];
    const bool stopped = job.stopped;
    job.frame = &frame;
    queue.sending = true;
    mutex_.unlock();
    const absl::Status status = Send(index, job, frame, stopped);
    mutex_.lock();
    queue.sending = false;
    job.running = status.ok();
    if (!status.ok()) Lose(status);
  }
  ++queue.sent;
  return true;
}

absl::Status Queues::Send(int index, Job& job, Frame& frame, bool stopped) {
  // Transfers and fills run even so: a fill that was skipped would lay old data bare.
  if (!stopped) job.status = frame.ReserveArguments(job.commands);
  KILN_RETURN_IF_ERROR(
      frame.Record(job.commands, job.placement.barriers, !stopped && job.status.ok()));
  const auto wait = TimelinePoint(queues_[1 - index].timeline, job.placement.starts_after);
  const auto signal = TimelinePoint(queues_[index].timeline, job.placement.number);
  const VkCommandBufferSubmitInfo commands{.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_SUBMIT_INFO,
                                           .commandBuffer = frame.commands()};
  const VkSubmitInfo2 submit{.sType = VK_STRUCTURE_TYPE_SUBMIT_INFO_2,
                             .waitSemaphoreInfoCount = wait.value > 0 ? 1U : 0U,
                             .pWaitSemaphoreInfos = &wait,
                             .commandBufferInfoCount = 1,
                             .pCommandBufferInfos = &commands,
                             .signalSemaphoreInfoCount = 1,
                             .pSignalSemaphoreInfos = &signal};
  return Check(vkQueueSubmit2(queues_[index].handle, 1, &submit, VK_NULL_HANDLE), "submit a batch");
}

void Queues::Serve(int index) {
  Queue& queue = queues_[index];
  const Queue& other = queues_[1 - index];
  // A callback on the other thread may still submit to this queue.
  const auto has_work_or_is_over = [&] {
    return queue.sent > queue.retired || (closing_ && queue.jobs.empty() && other.jobs.empty());
  };
  for (;;) {
    Job* job = nullptr;
    {
      const absl::MutexLock lock(mutex_, absl::Condition(&has_work_or_is_over));
      if (queue.jobs.empty()) return;
      job = &queue.jobs.front();
    }
    Outcome outcome = Finish(queue, *job);
    job->commands.clear();
    {
      const auto is_next = [&] { return other.retired >= job->placement.finishes_after; };
      const absl::MutexLock lock(mutex_, absl::Condition(&is_next));
    }
    std::exchange(job->done, nullptr)(std::move(outcome));
    const absl::MutexLock lock(mutex_);
    queue.jobs.pop_front();
    ++queue.retired;
  }
}

Outcome Queues::Finish(Queue& queue, Job& job) {
  absl::Status status;
  if (job.running) {
    const VkSemaphoreWaitInfo wait{.sType = VK_STRUCTURE_TYPE_SEMAPHORE_WAIT_INFO,
                                   .semaphoreCount = 1,
                                   .pSemaphores = &queue.timeline,
                                   .pValues = &job.placement.number};
    status = Check(vkWaitSemaphores(context_.device, &wait, UINT64_MAX), "wait for a batch");
  }
  Frame* frame = nullptr;
  {
    const absl::MutexLock lock(mutex_);
    unfinished_.erase(job.ticket);
    frame = std::exchange(job.frame, nullptr);
  }
  Outcome outcome{.status = job.status};
  if (job.running && status.ok()) status = frame->Collect(job.commands, outcome);

  const absl::MutexLock lock(mutex_);
  if (!status.ok()) Lose(status);
  if (!health_.ok())
    outcome = {.status = health_, .seconds = std::vector(job.commands.size(), 0.0)};
  ++queue.collected;
  SendReady();
  return outcome;
}

}  // namespace kiln::backend::vulkan
