// Joins gRPC's callbacks to a call's coroutine. Messages cross as bytes, so that they are parsed
// off gRPC's threads and a malformed one gets an error that says so.
#pragma once

#include <climits>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <utility>

#include "daemon/rpc/connections.h"
#include "daemon/rpc/gate.h"
#include "daemon/rpc/parsed_size.h"
#include "daemon/rpc/status.h"
#include "daemon/runtime/calls.h"
#include "grpcpp/grpcpp.h"
#include "grpcpp/impl/codegen/proto_utils.h"

namespace kiln::daemon {

template <typename Message>
absl::Status Encode(const Message& message, grpc::ByteBuffer& bytes) {
  bool owned = false;
  const grpc::Status status =
      grpc::SerializationTraits<Message>::Serialize(message, &bytes, &owned);
  return status.ok() ? absl::OkStatus() : absl::InternalError(status.error_message());
}

// For a message that may be mostly a cord, which is sent from where it lies. `Encode` would take a
// block as large as the whole message for the few bytes around it.
template <typename Message>
absl::Status EncodeInBlocks(const Message& message, grpc::ByteBuffer& bytes) {
  constexpr int kBlockBytes = 16384;
  const size_t size = message.ByteSizeLong();
  if (size <= kBlockBytes || size > INT_MAX) return Encode(message, bytes);
  grpc::ProtoBufferWriter writer(&bytes, kBlockBytes, static_cast<int>(size));
  return message.SerializeToZeroCopyStream(&writer)
             ? absl::OkStatus()
             : absl::InternalError("a response cannot be serialised");
}

// What the calls of one server share.
struct Serving {
  Runtime& runtime;
  Gate& gate;
  // How long a client may leave a stream standing still.
  Clock::duration stall_timeout;
  std::shared_ptr<Connections> connections;
};

// One call: it starts the job, passes on cancellation and finishes with the job's status.
template <typename Base>
class Reactor : public Base {
 public:
  Reactor(const Serving& serving, grpc::CallbackServerContext& context)
      : serving_(serving), context_(context), pass_(serving.gate, context) {
    const auto named = context.client_metadata().find("kiln-workspace");
    std::string workspace;
    if (named != context.client_metadata().end()) {
      workspace.assign(named->second.begin(), named->second.end());
    }
    job_ = serving.runtime.StartJob(pass_.caller().tenant, std::move(workspace));
    pass_.Guard(job_);
    if (const absl::Status status = Admit(); !status.ok()) job_->Cancel(status);
  }

  Detached Start() {
    co_await job_->Yield();
    absl::Status status = job_->status();
    if (status.ok()) {
      Call call = {serving_.runtime, *job_, serving_.runtime.workspaces().Find(*job_),
                   serving_.stall_timeout};
      status = co_await Serve(call);
    }
    status.Update(co_await Settle());
    // gRPC may delete this object at any time from here on.
    this->Finish(ToGrpc(status));
  }

  void OnCancel() override {
    // The client's timer ends the call a little before the server's own.
    constexpr auto kSkew = std::chrono::milliseconds(50);
    const bool late = std::chrono::system_clock::now() + kSkew >= context_.deadline();
    job_->Cancel(late ? absl::DeadlineExceededError("the deadline passed")
                      : absl::CancelledError("the client cancelled the call"));
  }

  void OnDone() override {
    serving_.runtime.EndJob(job_);
    delete this;
  }

 protected:
  // What any call is taken to hold, its small responses included.
  static constexpr int64_t kCallBytes = 128 << 10;

  Job& job() const { return *job_; }
  grpc::CallbackServerContext& context() const { return context_; }

  Allowance& host_memory() const { return job_->owner().quota(Quota::kHostMemory); }

  // The bytes count against the tenant until this is called again or the call ends.
  absl::Status Hold(int64_t bytes) {
    message_charge_ = {};
    KILN_ASSIGN_OR_RETURN(message_charge_, host_memory().Take(bytes));
    return absl::OkStatus();
  }

  // What the message takes is held.
  template <typename Message>
  absl::Status Decode(grpc::ByteBuffer& bytes, Message& message) {
    Allowance& unparsed = serving_.runtime.caps().requests;
    if (const auto size = ParsedSize(bytes, *Message::descriptor(), unparsed.limit())) {
      KILN_ASSIGN_OR_RETURN(const Charge parsing, unparsed.Take(*size));
      KILN_RETURN_IF_ERROR(Hold(*size));
      if (grpc::SerializationTraits<Message>::Deserialize(&bytes, &message).ok()) {
        return absl::OkStatus();
      }
    }
    return Invalid("MALFORMED_REQUEST", "the request is not a valid ", message.GetTypeName(),
                   ": it is cut short, is nested too deeply or has text that is not UTF-8");
  }

  Charge TakeRequestCharge() { return std::move(message_charge_); }

  // Cancels the job if the client has done nothing for too long. True if so.
  bool CancelIfStalled(Clock::time_point since, std::string_view activity) const {
    if (Clock::now() - since < serving_.stall_timeout) return false;
    job_->Cancel(Error(absl::StatusCode::kCancelled, "CLIENT_STALLED", "the client stopped ",
                       activity, " for ", Seconds(serving_.stall_timeout), " s"));
    return true;
  }

 private:
  absl::Status Admit() {
    // An admin must be able to reach a daemon that is full.
    if (!pass_.caller().admin) {
      KILN_ASSIGN_OR_RETURN(seat_, serving_.connections->Enter(context_.peer()));
    }
    KILN_ASSIGN_OR_RETURN(call_charge_, host_memory().Take(kCallBytes));
    return absl::OkStatus();
  }

  virtual Task<> Serve(Call& call) = 0;
  // Waits until the call may be finished.
  virtual Task<> Settle() { co_return absl::OkStatus(); }

  const Serving& serving_;
  grpc::CallbackServerContext& context_;
  Gate::Pass pass_;
  std::shared_ptr<Job> job_;
  Connections::Seat seat_;
  Charge call_charge_;
  Charge message_charge_;
};

template <typename Request, typename Response>
class UnaryReactor : public Reactor<grpc::ServerUnaryReactor> {
 public:
  using Handler = std::function<Task<>(Call&, Request&, Response&)>;

  UnaryReactor(const Serving& serving, grpc::CallbackServerContext& context, Handler handler,
               const grpc::ByteBuffer& request, grpc::ByteBuffer& response)
      : Reactor(serving, context),
        handler_(std::move(handler)),
        request_(request),
        response_(response) {}

 private:
  Task<> Serve(Call& call) override {
    Request request;
    Response response;
    KILN_CO_RETURN_IF_ERROR(Decode(request_, request));
    KILN_CO_RETURN_IF_ERROR(co_await handler_(call, request, response));
    // It stays with gRPC for as long as the client does not read.
    if (const size_t bytes = response.ByteSizeLong(); bytes > kCallBytes / 2) {
      KILN_CO_RETURN_IF_ERROR(Hold(bytes));
    }
    co_return Encode(response, response_);
  }

  const Handler handler_;
  grpc::ByteBuffer request_;
  grpc::ByteBuffer& response_;
};

template <typename Request, typename Response>
UnaryReactor(const Serving&, grpc::CallbackServerContext&, Task<> (*)(Call&, Request&, Response&),
             const grpc::ByteBuffer&, grpc::ByteBuffer&) -> UnaryReactor<Request, Response>;

// A stream of responses, through a bounded queue.
template <typename Request, typename Response>
class WriteReactor : public Reactor<grpc::ServerWriteReactor<grpc::ByteBuffer>>,
                     private Sink<Response> {
 public:
  using Handler = Task<> (*)(Call&, Request&, Sink<Response>&);

  WriteReactor(const Serving& serving, grpc::CallbackServerContext& context, Handler handler,
               const grpc::ByteBuffer& request)
      : Reactor(serving, context), handler_(handler), request_(request) {}

  void OnWriteDone(bool ok) override {
    if (!ok) OnCancel();
    std::unique_lock lock(mutex_);
    queued_bytes_ -= queue_.front().cost;
    queue_.pop_front();
    if (!ok) queue_.clear();
    if (!queue_.empty()) WriteFront(lock);
    job().Wake();
  }

 private:
  static constexpr size_t kQueueBytes = size_t{4} << 20;
  // Added for each message, which bounds their number too.
  static constexpr size_t kMessageBytes = 16384;
  // So that a run which has done its work can always say so.
  static constexpr size_t kUnchargedBytes = 512;

  struct Queued {
    grpc::ByteBuffer bytes;
    size_t cost = 0;
    Charge charge;
  };

  Task<> Serve(Call& call) override {
    Request request;
    KILN_CO_RETURN_IF_ERROR(Decode(request_, request));
    co_return co_await handler_(call, request, *this);
  }

  Task<> Send(Response message) override {
    Queued queued;
    KILN_CO_RETURN_IF_ERROR(EncodeInBlocks(message, queued.bytes));
    queued.cost = queued.bytes.Length() + kMessageBytes;
    if (queued.bytes.Length() > kUnchargedBytes) {
      KILN_CO_ASSIGN_OR_RETURN(queued.charge, host_memory().Take(queued.bytes.Length()));
    }
    KILN_CO_RETURN_IF_ERROR(co_await job().Until([&] {
      const std::scoped_lock lock(mutex_);
      if (queued_bytes_ < kQueueBytes) return true;
      CancelIfStalled(write_started_, "reading");
      return false;
    }));
    std::unique_lock lock(mutex_);
    queued_bytes_ += queued.cost;
    queue_.push_back(std::move(queued));
    if (queue_.size() == 1) WriteFront(lock);
    co_return absl::OkStatus();
  }

  // What was sent before a failure is still delivered, so this waits even for a cancelled job.
  Task<> Settle() override {
    while (true) {
      std::unique_lock lock(mutex_);
      if (queue_.empty()) co_return absl::OkStatus();
      const Clock::time_point since = write_started_;
      lock.unlock();
      // A status cannot overtake the write that is stuck, so the stream is reset.
      if (CancelIfStalled(since, "reading")) context().TryCancel();
      co_await job().Park();
    }
  }

  // Releases the lock first.
  void WriteFront(std::unique_lock<std::mutex>& lock) {
    write_started_ = Clock::now();
    const grpc::ByteBuffer* front = &queue_.front().bytes;
    lock.unlock();
    StartWrite(front);
  }

  const Handler handler_;
  grpc::ByteBuffer request_;

  std::mutex mutex_;
  // The first is being written.
  std::deque<Queued> queue_;
  size_t queued_bytes_ = 0;
  Clock::time_point write_started_;
};

// A stream of requests, each read only when the handler asks for it.
template <typename Request, typename Response>
class ReadReactor : public Reactor<grpc::ServerReadReactor<grpc::ByteBuffer>>,
                    private Source<Request> {
 public:
  using Handler = Task<> (*)(Call&, Source<Request>&, Response&);

  ReadReactor(const Serving& serving, grpc::CallbackServerContext& context, Handler handler,
              grpc::ByteBuffer& response)
      : Reactor(serving, context), handler_(handler), response_(response) {}

  void OnReadDone(bool ok) override {
    // A stream that was broken off must not pass for one that has ended.
    if (!ok && context().IsCancelled()) OnCancel();
    state_ = ok ? State::kMessage : State::kEnded;
    job().Wake();
  }

 private:
  enum class State : uint8_t { kReading, kMessage, kEnded };

  Task<> Serve(Call& call) override {
    Response response;
    KILN_CO_RETURN_IF_ERROR(co_await handler_(call, *this, response));
    co_return Encode(response, response_);
  }

  Task<absl::StatusOr<bool>> Receive(Request& message) override {
    const Clock::time_point since = Clock::now();
    state_ = State::kReading;
    StartRead(&request_);
    KILN_CO_RETURN_IF_ERROR(co_await job().Until([&] {
      if (state_ != State::kReading) return true;
      CancelIfStalled(since, "sending");
      return false;
    }));
    KILN_CO_RETURN_IF_ERROR(job().status());
    if (state_ == State::kEnded) co_return false;
    KILN_CO_RETURN_IF_ERROR(Decode(request_, message));
    co_return true;
  }

  const Handler handler_;
  grpc::ByteBuffer request_;
  grpc::ByteBuffer& response_;
  std::atomic<State> state_ = State::kReading;
};

}  // namespace kiln::daemon
