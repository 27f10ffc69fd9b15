#pragma once

#include <array>
#include <atomic>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>
#include <vector>

#include "absl/status/status.h"
#include "backends/device.h"
#include "backends/webgpu/context.h"
#include "backends/webgpu/frame.h"

namespace kiln::backend::webgpu {

// Takes batches from Device::Submit to their callbacks, in order and on one thread. What WebGPU has
// been given cannot be taken back, so it gets one batch at a time. While that runs, the one before
// is collected and the next is recorded.
class Queue {
 public:
  Queue(Context& context, const Fixtures& fixtures)
      : context_(context), frames_{{{context, fixtures}, {context, fixtures}}} {}
  Queue(const Queue&) = delete;
  Queue& operator=(const Queue&) = delete;
  ~Queue();

  absl::Status Open();

  Device::Ticket Submit(std::vector<Command> batch, Device::Done done);
  void Stop(Device::Ticket ticket);

 private:
  struct Job {
    std::vector<Command> commands;
    Device::Done done;
    std::atomic<bool> stopped = false;
  };

  void Serve();
  // The job after `running`, if there is one. With none running it waits, until the queue closes.
  Job* Next(const Job* running);
  void Finish(Job& job, Frame& frame);
  // Any failure loses the device, as later batches may depend on this one.
  void Require(const absl::Status& status);

  Context& context_;
  std::array<Frame, 2> frames_;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Job> jobs_;
  // That of the first of `jobs_`. The rest follow it.
  Device::Ticket first_ticket_ = 1;
  bool closing_ = false;
  std::thread thread_;
};

}  // namespace kiln::backend::webgpu
