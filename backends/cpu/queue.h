#pragma once

#include <chrono>
#include <condition_variable>
#include <list>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "absl/status/status.h"
#include "backends/cpu/executor.h"
#include "backends/cpu/thread.h"
#include "backends/device.h"

namespace kiln::backend::cpu {

// Takes batches from Device::Submit to their callbacks. One thread runs those that have kernels, in
// order, and others run the rest beside them. A batch waits for the earlier ones with which it
// shares a buffer.
class Queue {
 public:
  using Clock = std::chrono::steady_clock;

  Queue() = default;
  Queue(const Queue&) = delete;
  Queue& operator=(const Queue&) = delete;
  ~Queue();

  // A command is spread over that many threads at most.
  absl::Status Open(int threads);

  Device::Ticket Submit(std::vector<Command> batch, Device::Done done);
  void Stop(Device::Ticket ticket);
  // Frees what kernels work in, unless one has run since that time. Tells whether it is still held.
  bool Trim(Clock::time_point before);

 private:
  struct Job {
    Device::Ticket ticket = 0;
    std::vector<Command> commands;
    Device::Done done;
    bool has_kernels = false;
    bool stopped = false;
    absl::flat_hash_set<const Buffer*> buffers;
    // How many jobs it still waits for, and those that wait for it.
    int awaited = 0;
    std::vector<Job*> waiting;
    // Set once it has begun.
    Executor* executor = nullptr;
  };
  using Jobs = std::list<Job>;

  void Serve(Executor& executor, bool kernels);
  // These need `mutex_`. Next gives the end if no job of that kind can begin.
  Jobs::iterator Next(bool kernels);
  void WakeForWork();
  bool Over() const { return closing_ && jobs_.empty(); }
  static void StopJob(Job& job);

  // The first runs the kernels.
  std::list<Executor> executors_;
  std::vector<std::unique_ptr<Thread>> threads_;

  std::mutex mutex_;
  std::condition_variable kernels_ready_;
  std::condition_variable transfers_ready_;
  // In the order submitted, until their callbacks have returned.
  Jobs jobs_;
  Device::Ticket last_ticket_ = 0;
  // When a batch with kernels last ended. The far future while one runs; nothing after a Trim.
  std::optional<Clock::time_point> last_kernel_;
  bool closing_ = false;
};

}  // namespace kiln::backend::cpu
