#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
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

// Takes batches from Device::Submit to their callbacks. Each queue has a few frames, a timeline
// semaphore that counts its finished batches, and a thread that waits on that. A batch that finds
// no frame free waits on the host, and is sent by the thread that frees one. A long batch is
// recorded by another thread, while the caller makes the next. Batches are sent and retired in
// order, but several may be prepared or collected at once, as that is where their data is copied.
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
  // Has the frames that were last used before that time shed their memory. Tells whether any other
  // is left.
  bool Trim(Heap::Clock::time_point before);

 private:
  struct Berth {
    std::unique_ptr<Frame> frame;
    bool taken = false;
    // Nothing once the frame has shed its memory.
    std::optional<Heap::Clock::time_point> last_used;
  };

  struct Job {
    Device::Ticket ticket = 0;
    std::vector<Command> commands;
    Device::Done done;
    Placement placement;
    bool stopped = false;
    // Set while a stop can still reach the device.
    Berth* berth = nullptr;
    // Set once it is prepared; null if the device was lost first.
    std::optional<VkCommandBuffer> prepared;
    // Whether the driver took it, and so will signal the semaphore.
    bool running = false;
  };

  struct Queue {
    // Constant once open.
    VkQueue handle = VK_NULL_HANDLE;
    VkSemaphore timeline = VK_NULL_HANDLE;
    std::vector<std::thread> threads;

    // The rest is guarded by the mutex. Batch `retired + 1` is the first of `jobs`.
    std::deque<Job> jobs;
    std::vector<Berth> berths;
    // The number of the last batch that a thread began to prepare, that was sent, that a thread
    // began to wait for, and whose callback ran. Two are also polled without the mutex.
    uint64_t begun = 0;
    std::atomic<uint64_t> sent = 0;
    std::atomic<uint64_t> awaited = 0;
    uint64_t retired = 0;
    // One thread at a time sends, with the mutex released.
    bool sending = false;
  };

  void SendReady() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  bool PrepareNext(Queue& queue) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  bool SendNext(int index) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Status Send(int index, const Job& job) ABSL_LOCKS_EXCLUDED(mutex_);
  void SendLongBatches() ABSL_LOCKS_EXCLUDED(mutex_);
  bool Over() const ABSL_SHARED_LOCKS_REQUIRED(mutex_);
  // A helper takes a batch only while an earlier one keeps another thread busy.
  void Serve(int index, bool helper) ABSL_LOCKS_EXCLUDED(mutex_);
  absl::Status Await(const Queue& queue, uint64_t number) const;
  Outcome Finish(Queue& queue, Job& job) ABSL_LOCKS_EXCLUDED(mutex_);
  void Lose(const absl::Status& cause) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  static void StopJob(Job& job);

  const Context& context_;
  Heap& heap_;
  std::array<Queue, kQueueCount> queues_;
  std::thread sender_;
  mutable absl::Mutex mutex_;
  bool sender_wanted_ ABSL_GUARDED_BY(mutex_) = false;
  Ordering ordering_ ABSL_GUARDED_BY(mutex_);
  absl::flat_hash_map<Device::Ticket, Job*> unfinished_ ABSL_GUARDED_BY(mutex_);
  Device::Ticket last_ticket_ ABSL_GUARDED_BY(mutex_) = 0;
  absl::Status health_ ABSL_GUARDED_BY(mutex_);
  bool closing_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace kiln::backend::vulkan
