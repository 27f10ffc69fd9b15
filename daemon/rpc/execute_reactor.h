#pragma once

#include <atomic>
#include <memory>
#include <utility>

#include "daemon/rpc/reactors.h"
#include "grpcpp/alarm.h"

namespace kiln::daemon {

// The two-way stream of Execute. Unlike the other calls it is served on gRPC's thread until its
// first slice is over, since waking another thread would cost a small operation more than all else.
class ExecuteReactor : public Reactor<grpc::ServerBidiReactor<grpc::ByteBuffer, grpc::ByteBuffer>>,
                       private Exchange {
 public:
  using Reactor::Reactor;

  void OnReadDone(bool ok) override {
    // A stream that was broken off must not pass for one that has ended.
    if (!ok && context().IsCancelled()) OnCancel();
    const bool large = ok && request_.Length() > kInlineBytes;
    if (ok) Require(large ? Hold(request_.Length()) : Decode(request_, message_));
    unparsed_ = large;
    input_ = ok ? Input::kMessage : Input::kEnd;
    large ? job().Wake() : job().Resume();
  }

  void OnWriteDone(bool ok) override {
    if (!ok) {
      broken_ = true;
      OnCancel();
    }
    response_.Clear();
    writing_ = false;
    job().Resume();
  }

 private:
  // A larger message could take seconds to parse, and gRPC's threads serve every client.
  static constexpr size_t kInlineBytes = size_t{1} << 20;

  // Cancels the stream if it is a failure.
  bool Require(const absl::Status& status) {
    if (!status.ok()) job().Cancel(status);
    return status.ok();
  }

  Task<> Serve(Call& call) override {
    StartRead(&request_);
    co_return co_await Execute(call, *this);
  }

  Input Read(v1::ExecuteRequest& message, Charge& memory) override {
    const Input input = input_;
    if (input != Input::kMessage) return input;
    if (unparsed_ && !Require(Decode(request_, message_))) return Input::kNothing;
    message.Swap(&message_);
    memory = TakeRequestCharge();
    input_ = Input::kNothing;
    StartRead(&request_);
    return input;
  }

  bool Writing() override {
    if (!writing_) return false;
    // A status cannot overtake the write that is stuck, so the stream is reset.
    if (CancelIfStalled(write_started_, "reading")) context().TryCancel();
    return true;
  }

  void Write(const v1::ExecuteResponse& message) override {
    if (broken_ || !Require(Encode(message, response_))) return;
    write_started_ = Clock::now();
    writing_ = true;
    StartWrite(&response_);
  }

  void WakeBy(Clock::time_point time) override {
    if (alarm_ != nullptr && alarm_time_ <= time && !*rung_) return;
    alarm_time_ = time;
    rung_ = std::make_shared<std::atomic<bool>>();
    alarm_ = std::make_unique<grpc::Alarm>();
    alarm_->Set(std::chrono::system_clock::now() + (time - Clock::now()),
                [job = job().weak_from_this(), rung = rung_](bool /*expired*/) {
                  *rung = true;
                  if (const std::shared_ptr<Job> alive = job.lock()) alive->Wake();
                });
  }

  grpc::ByteBuffer request_;
  v1::ExecuteRequest message_;
  bool unparsed_ = false;
  std::atomic<Input> input_ = Input::kNothing;

  grpc::ByteBuffer response_;
  Clock::time_point write_started_;
  std::atomic<bool> writing_ = false;
  std::atomic<bool> broken_ = false;

  std::unique_ptr<grpc::Alarm> alarm_;
  Clock::time_point alarm_time_;
  std::shared_ptr<std::atomic<bool>> rung_;
};

}  // namespace kiln::daemon
