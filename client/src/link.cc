#include "client/src/link.h"

#include <grpcpp/grpcpp.h>

#include <mutex>
#include <utility>

#include "client/src/wire.h"
#include "kiln/v1/compute.grpc.pb.h"

namespace kiln::internal {
namespace {

class GrpcLink final : public Link,
                       public grpc::ClientBidiReactor<v1::ExecuteRequest, v1::ExecuteResponse> {
 public:
  GrpcLink(const std::shared_ptr<grpc::Channel>& channel, const std::string& workspace,
           Explain explain, Listener& listener)
      : stub_(channel), explain_(std::move(explain)), listener_(listener) {
    context_.AddMetadata("kiln-workspace", workspace);
  }

  void Start() override {
    stub_.async()->Execute(&context_, this);
    // Writes start on the callers' threads, so the call must last until there can be no more.
    AddHold();
    StartRead(&response_);
    StartCall();
  }

  void Write(v1::ExecuteRequest message) override {
    {
      const std::scoped_lock lock(mutex_);
      if (ending_) return;
      writing_ = true;
    }
    request_ = std::move(message);
    StartWrite(&request_);
  }

  void Cancel() override { context_.TryCancel(); }

  void OnWriteDone(bool ok) override {
    request_ = {};
    std::unique_lock lock(mutex_);
    writing_ = false;
    const bool ending = ending_;
    lock.unlock();
    if (ending) {
      RemoveHold();
    } else if (ok) {
      listener_.OnWritten();
    }
  }

  void OnReadDone(bool ok) override {
    if (ok) {
      listener_.OnReplies(response_);
      StartRead(&response_);
      return;
    }
    std::unique_lock lock(mutex_);
    ending_ = true;
    const bool writing = writing_;
    lock.unlock();
    if (!writing) RemoveHold();
  }

  void OnDone(const grpc::Status& status) override {
    listener_.OnEnd(status.ok() ? ProtocolError("an end to a stream that was still in use")
                                : explain_(status));
  }

 private:
  v1::ComputeService::Stub stub_;
  const Explain explain_;
  Listener& listener_;
  grpc::ClientContext context_;
  v1::ExecuteRequest request_;
  v1::ExecuteResponse response_;

  std::mutex mutex_;
  bool writing_ = false;
  bool ending_ = false;
};

}  // namespace

std::shared_ptr<Link> Link::Make(const std::shared_ptr<grpc::Channel>& channel,
                                 const std::string& workspace, Explain explain,
                                 Listener& listener) {
  return std::make_shared<GrpcLink>(channel, workspace, std::move(explain), listener);
}

}  // namespace kiln::internal
