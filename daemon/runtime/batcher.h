#pragma once

#include <cstdint>
#include <list>
#include <memory>
#include <vector>

#include "daemon/runtime/job.h"
#include "daemon/runtime/lane.h"
#include "daemon/runtime/scheduler.h"

namespace kiln::daemon {

// Joins the commands of a pipeline's operations into batches, submits those in order, and gives
// each operation its share of the outcome. It is used only in the turns of the pipeline's job.
//
// A fault or a stop winds up all that is left of a batch, and nothing may run twice. So commands
// that can fault or be stopped guard their batch: only operations that would fail with them may
// follow. Those that can fault also wait for the kernels before them, and those that can be stopped
// have none before them.
class Batcher {
 public:
  Batcher(Job& pipeline, Scheduler& scheduler);

  // Names the commands that guard the open batch: zero for none, and higher for later ones.
  uint64_t guard() const { return open_.guard; }
  // Full batches are waiting for the device.
  bool backed_up() const;

  // `job` is woken when they are done. `depends_on` is the last guard that it would fail with.
  std::shared_ptr<Submission> Add(Job& job, std::vector<backend::Command> commands,
                                  const Lane::Traits& traits, uint64_t depends_on);
  // That job will add no more.
  void Recorded(const Job& job);
  void Stop(const Submission& submission);
  // Submits the open batch, unless the device has enough to go on with.
  void Flush();
  // Hands out the outcomes that have come. False if there were none.
  bool Retire();
  // Spins while a short batch is about to finish. True if one has.
  bool Poll() const;

  // What the device does not have yet fails with `reason`.
  void Cancel(const absl::Status& reason) { job_->Cancel(reason); }
  // Once every part is done. If false, call it again after the children have been resumed.
  bool Close();

 private:
  struct Part {
    Job* job = nullptr;
    std::shared_ptr<Submission> submission;
    uint32_t commands = 0;
    uint32_t downloads = 0;
  };
  struct Batch {
    std::vector<backend::Command> commands;
    std::vector<Part> parts;
    double estimated_seconds = 0;
    int64_t transfer_bytes = 0;
    uint64_t guard = 0;
    // Nothing in it could succeed if its first part did not.
    bool stoppable = false;
    bool stopped = false;
    // Its run has more to add.
    bool partial = false;
    std::shared_ptr<Submission> submission;
  };

  bool Fits(size_t commands, const Lane::Traits& traits) const;
  void Seal();
  // Takes the turns on the device, so that the pipeline never waits for one.
  Detached Pump();
  static void Distribute(Batch& batch);

  Scheduler& scheduler_;
  const std::shared_ptr<Job> job_;
  Batch open_;
  std::list<Batch> waiting_;
  std::list<Batch> running_;
  uint64_t guards_ = 0;
  bool closed_ = false;
  bool pumping_ = true;
};

}  // namespace kiln::daemon
