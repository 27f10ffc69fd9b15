#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "daemon/runtime/batcher.h"
#include "daemon/runtime/calls.h"
#include "daemon/runtime/lane.h"
#include "daemon/runtime/launcher.h"
#include "daemon/runtime/outbox.h"
#include "daemon/runtime/precedence.h"
#include "daemon/runtime/recorder.h"

namespace kiln::daemon {

// One operation of an Execute stream, with a job of its own.
class Operation : public Step, private Lane, private Sink<v1::RunResponse> {
 public:
  // What it needs of its pipeline.
  class Host {
   public:
    virtual ~Host() = default;
    virtual Batcher& batcher() = 0;
    virtual Outbox& outbox() = 0;
    // Null if it has none of that plan to lend.
    virtual std::shared_ptr<LaunchMemo> TakeMemo(const Plan& plan) = 0;
    virtual void Recorded(Operation& operation) = 0;
    // The oldest is woken when it becomes so.
    virtual bool IsOldest(const Operation& operation) const = 0;
  };

  Operation(Host& host, const Call& stream, v1::Operation request);

  Call& call() { return call_; }
  Job& job() const { return *job_; }
  const v1::Operation& request() const { return request_; }
  const v1::Done& done() const { return reply_->finished().done(); }
  // What it has borrowed, if anything.
  std::shared_ptr<LaunchMemo> ReturnMemo() { return std::move(memo_); }

  // Finds a run's entry, and with that `uses`. If it fails, all that the request names may be
  // written.
  Task<> Resolve();
  // What `Resolve` asked for; nothing if the client can no longer send it.
  void SupplyModule(v1::CompileRequest* module);
  // Does the work, unless it is bound to fail. The device has finished with it when this returns.
  Task<> Perform();
  // Gives the status for the client, once the operations that it comes after have concluded.
  Task<> Settle(absl::Status status);

  // The operation fails at once for the client, though the device may take a while to let go.
  void Cancel(const absl::Status& reason);
  // Sends the last reply, unless `Cancel` has.
  void Answer(const absl::Status& status);

 private:
  std::shared_ptr<LaunchMemo> BorrowMemo(const std::shared_ptr<const Plan>& plan) override;
  std::shared_ptr<Submission> Submit(std::vector<backend::Command> commands,
                                     const Traits& traits) override;
  void Stop(const Submission& submission) override { host_.batcher().Stop(submission); }
  void Created(const std::string& name, const Array& array) override;
  void Recorded() override { host_.Recorded(*this); }
  Task<> Confirm() override;
  Task<> AwaitEarlier() override;
  Task<> Send(v1::RunResponse event) override;

  Workspace& workspace() const { return **call_.workspace; }
  std::unique_ptr<v1::Reply> NewReply() const;
  Task<> TakeEntry();
  Task<> AskForModule();
  absl::Status FindTransferUses();
  void FindRunUses();
  bool FindsMarks() const;
  absl::Status Inherited() const;
  Task<> Transfer();
  Task<> Create(Recorder& recorder, v1::Dtype dtype, std::span<const int64_t> shape,
                std::optional<std::string> data);
  Task<> Download(Recorder& recorder);

  Host& host_;
  const std::shared_ptr<Job> job_;
  Call call_;
  v1::Operation request_;
  Entry entry_;
  std::shared_ptr<LaunchMemo> memo_;
  std::unique_ptr<v1::Reply> reply_;
  bool wants_module_ = false;
  bool answered_ = false;
};

}  // namespace kiln::daemon
