#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "daemon/metrics.h"
#include "daemon/runtime/lane.h"
#include "daemon/runtime/programs.h"
#include "daemon/runtime/scheduler.h"
#include "daemon/runtime/workspace.h"

namespace kiln::daemon {

// The launches of the kernels of one name, in one run.
struct KernelTally {
  LaunchMeter meter;
  uint64_t launches = 0;
  double seconds = 0;
};

// Gathers one job's commands into batches of a few milliseconds, keeps two of them with the device
// and hands on what they bring back, in order. A command joins the open batch at once, and that
// batch is submitted when it is full. Any method may report the failure of an earlier batch; after
// a failure, call only `Wait` and `Abandon`.
class Recorder {
 public:
  // For what kernels have to say.
  class Listener {
   public:
    virtual ~Listener() = default;
    virtual Task<> Print(const ir::Site& site, std::span<const uint64_t> values) = 0;
    virtual Task<> PrintsDropped() = 0;
    virtual absl::Status Fault(const ir::Site& site, int64_t index, int64_t extent) = 0;
  };
  using Receiver = absl::AnyInvocable<Task<>(std::string data)>;
  struct Totals {
    double queue_seconds = 0;
    double transfer_seconds = 0;
    double device_seconds = 0;
  };

  // Only a job that launches needs a listener, and only a pipeline's operation has a lane.
  Recorder(Job& job, Scheduler& scheduler, Metrics& metrics, Listener* listener = nullptr,
           Lane* lane = nullptr);

  const Account& account() const { return account_; }
  const Totals& totals() const { return totals_; }
  // How many have been submitted, which is also the open batch's number.
  int64_t batches() const { return batches_; }

  // From now on new memory is zeroed, unless it holds only what this workspace's jobs wrote.
  void HideOthersData(uint64_t workspace);
  // Whether a pipeline's operation that finds no memory waits for earlier ones to free some, as it
  // does at first. Gives what was set before.
  bool SetAwaitsMemory(bool awaits) { return std::exchange(awaits_memory_, awaits); }
  // It holds zeros or the tenant's own data, once the open batch has run. `name` is for messages.
  Task<absl::StatusOr<Storage>> Allocate(std::string_view name, ir::DType dtype,
                                         std::span<const int64_t> shape);
  // Nothing else will use `storage` after the commands so far. While batches keep it alive, it
  // serves the job's next allocation of its size.
  void Release(const Storage& storage);
  Task<> Zero(const Storage& storage);
  // Offsets are in bytes. A copy is no part of any total.
  Task<> Copy(const Storage& from, const Storage& to, int64_t offset, int64_t bytes);
  Task<> Upload(const Storage& storage, int64_t offset, absl::Cord data);
  Task<> Upload(const Storage& storage, int64_t offset, std::string data) {
    return Upload(storage, offset, absl::Cord(std::move(data)));
  }
  // Of at most kMaxChunkBytes. `receiver` is not called if the batch fails.
  Task<> Download(const Storage& storage, int64_t offset, int64_t bytes, Receiver receiver);
  // Sends `count` elements from element `first` in chunks. `header` has their name and shape, and
  // the offset to report for the first.
  Task<> SendElements(const Storage& storage, int64_t first, int64_t count, v1::ArrayChunk header,
                      bool raw, std::function<Task<>(v1::ArrayChunk)> send);
  // `dispatch` has the slots and scalars. `tally` is null for work that counts as no launch. It
  // and `program` must outlive the batches.
  Task<> Launch(const Program& program, backend::Dispatch dispatch, std::span<const int64_t> phases,
                KernelTally* tally);

  // Submits the open batch.
  Task<> Flush();
  // For a job that is busy elsewhere: deals with finished batches, and gives an idle device work.
  Task<> Poll();
  // Waits for the batches that have been submitted.
  Task<> Wait();
  // Waits until everything recorded has happened.
  Task<> Drain();
  // The last Drain. In a pipeline, later operations go on meanwhile, and may join the open batch.
  Task<> Finish();
  // Drops the open batch, stops the others and waits for them.
  Task<> Abandon();

 private:
  // What to do with a command's outcome.
  struct Note {
    enum class Kind : uint8_t { kDispatch, kZero, kCopy, kUpload, kDownload };
    Kind kind = Kind::kDispatch;
    // The groups or bytes.
    int64_t amount = 0;
    const Program* program = nullptr;
    std::atomic<float>* seconds_per_group = nullptr;
    KernelTally* tally = nullptr;
    bool ends_launch = false;
  };
  struct Batch : Lane::Traits {
    absl::InlinedVector<Note, 1> notes;
    std::vector<Receiver> receivers;
    // For each, the host memory that its data takes until it is handed over.
    std::vector<Charge> unread;
    // They become the owner's once the batch has zeroed them.
    std::vector<std::shared_ptr<backend::Buffer>> taken_over;
    int64_t released_bytes = 0;
    // How often its first command has come again.
    uint32_t repeats = 0;
    // What that was when Poll last found the device waiting for the batch.
    uint32_t repeats_when_polled = 0;
    Clock::time_point queued;
    std::shared_ptr<Submission> submission;
  };

  struct Released {
    std::weak_ptr<backend::Buffer> buffer;
    // The number of the batch that was open.
    int64_t batch = 0;
  };

  // Null if there is none.
  std::shared_ptr<backend::Buffer> TakeReleased(int64_t bytes);
  int64_t MaxCommands() const;
  // Notes that `next` is to follow, and tells whether the open batch should end before it, so that
  // a loop's batches come out equal and the device can replay them.
  bool EndsRepeats(const backend::Dispatch& next);
  // True if the batch is now full.
  bool Add(backend::Command command, const Note& note);
  // How many of the `remaining` groups the next dispatch takes.
  int64_t SizePiece(const Program& program, int64_t remaining, double seconds_per_group) const;
  Task<> RetireOldest();
  void Measure(const Batch& batch, bool whole);
  void EndLaunch();
  Task<> Deliver(Batch& batch);

  Job& job_;
  Scheduler& scheduler_;
  Metrics& metrics_;
  Listener* const listener_;
  Lane* const lane_;
  const Account account_;
  const int64_t transfer_limit_;
  uint64_t owner_;
  bool awaits_memory_ = true;

  std::vector<backend::Command> commands_;
  Batch open_;
  std::vector<Batch> submitted_;
  int64_t batches_ = 0;
  // By their bytes.
  std::multimap<int64_t, Released> released_;

  Totals totals_;
  Clock::time_point last_finished_;
  // The launch of which some dispatches have been measured, but not the last.
  KernelTally* launch_ = nullptr;
  double launch_seconds_ = 0;
};

}  // namespace kiln::daemon
