#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <memory>
#include <thread>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "absl/synchronization/mutex.h"
#include "backends/device.h"
#include "backends/ordering.h"
#include "backends/vulkan/context.h"
#include "backends/vulkan/frame.h"

namespace kiln::backend::vulkan {

// Takes batches from Device::Submit to their callbacks. Each queue has a ring of frames, a
// timeline semaphore that counts its finished batches, and a thread that waits on that. A batch
// that finds the ring full waits on the host, and is sent by the thread that frees its frame.
class Queues {
 public:
  Queues(const Context& context, Heap& heap) : context_(context), heap_(heap) {}
  Queues(const Queues&) = delete;
  Queues& operator=(const Queues&) = delete;
  ~Queues();

  absl::Status Open();

  Device::Ticket Submit(std::vector<Command> batch, Device::Done done);
  void Stop(Device::Ticket ticket);
  // kUnavailable from the moment that the device is lost.
  absl::Status health() const;

 private:
  static constexpr int kFrames = 4;

  struct Job {
    Device::Ticket ticket = 0;
    std::vector<Command> commands;
    Device::Done done;
    Placement placement;
    bool stopped = false;
    // Set while a stop can still reach the device.
    Frame* frame = nullptr;
    // Whether the driver took it, and so will signal the semaphore.
    bool running = false;
    absl::Status status;
  };

  struct Queue {
    // Constant once open.
    VkQueue handle = VK_NULL_HANDLE;
    VkSemaphore timeline = VK_NULL_HANDLE;
    std::vector<std::unique_ptr<Frame>> frames;
    std::thread thread;

    // The rest is guarded by the mutex. Batch `retired + 1` is the first of `jobs`.
    std::deque<Job> jobs;
    // The number of the last batch that was sent, that gave up its frame, and whose callback ran.
    uint64_t sent = 0;
    uint64_t collected = 0;
    uint64_t retired = 0;
    // One thread at a time records and sends, with the mutex released.
    bool sending = false;
  };

  void SendReady() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  bool SendNext(int index) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Status Send(int index, Job& job, Frame& frame, bool stopped) ABSL_LOCKS_EXCLUDED(mutex_);
  void Serve(int index) ABSL_LOCKS_EXCLUDED(mutex_);
  Outcome Finish(Queue& queue, Job& job) ABSL_LOCKS_EXCLUDED(mutex_);
  void Lose(const absl::Status& cause) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  static void StopJob(Job& job);

  const Context& context_;
  Heap& heap_;
  std::array<Queue, kQueueCount> queues_;
  mutable absl::Mutex mutex_;
  Ordering ordering_ ABSL_GUARDED_BY(mutex_);
  absl::flat_hash_map<Device::Ticket, Job*> unfinished_ ABSL_GUARDED_BY(mutex_);
  Device::Ticket last_ticket_ ABSL_GUARDED_BY(mutex_) = 0;
  absl::Status health_ ABSL_GUARDED_BY(mutex_);
  bool closing_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace kiln::backend::vulkan
