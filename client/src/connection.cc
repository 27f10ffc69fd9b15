#include "client/src/connection.h"

#include <grpcpp/grpcpp.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <format>
#include <functional>
#include <random>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "client/src/pipeline.h"
#include "common/credentials.h"
#include "kiln/error.h"
#include "kiln/v1/compute.grpc.pb.h"
#include "kiln/v1/error.pb.h"

namespace kiln::internal {
namespace {

constexpr std::chrono::seconds kCleanupTimeout{2};
// Nobody comes back for the arrays of a client that was killed; but this outlasts a short outage.
constexpr std::chrono::seconds kOwnLease = std::chrono::minutes(5);
// With half of a proxy's daemons down, one client in 65,536 finds no name that works.
constexpr int kNamesToTry = 16;

// Empty unless the daemon itself made the error.
std::string ReasonOf(const grpc::Status& status) {
  v1::ErrorStatus details;
  if (!details.ParseFromString(status.error_details())) return "";
  for (const google::protobuf::Any& detail : details.details()) {
    v1::ErrorInfo info;
    if (detail.type_url().ends_with("/google.rpc.ErrorInfo") &&
        info.ParseFromString(detail.value())) {
      return info.reason();
    }
  }
  return "";
}

Error ErrorOfStatus(const grpc::Status& status, std::string_view address) {
  const auto code = static_cast<Code>(status.error_code());
  if (std::string reason = ReasonOf(status); !reason.empty()) {
    return {code, std::move(reason), status.error_message()};
  }
  // A proxy that has begun to pass on an answer has no other way to say that the daemon has gone.
  const bool reset =
      code == Code::kInternal && absl::StrContains(status.error_message(), "RST_STREAM");
  if (code == Code::kUnavailable || reset) {
    return {Code::kUnavailable, "CONNECTION_LOST",
            absl::StrCat("lost the connection to the daemon at ", address, ": ",
                         reset ? "the call was cut off, as when a daemon stops behind a proxy"
                               : InnermostCause(status.error_message()))};
  }
  std::string message = status.error_message();
  if (message.empty()) message = absl::StrCat("the daemon at ", address, " answered ", Name(code));
  if (code == Code::kCancelled) message = "the call was cancelled";
  if (code == Code::kDeadlineExceeded) message = "the deadline passed before the call finished";
  return {code, std::string(kiln::Name(code)), message};
}

// No other client will pick it.
std::string UniqueWorkspaceName() {
  std::random_device random;
  return std::format("client-{:08x}{:08x}{:08x}", random(), random(), random());
}

// Short, because a string of up to 15 bytes needs no allocation, and each launch copies its names.
std::string InBase36(uint64_t number) {
  std::array<char, 13> digits{};
  return {digits.data(), std::to_chars(digits.begin(), digits.end(), number, 36).ptr};
}

std::string UniqueArrayPrefix() {
  std::random_device random;
  return InBase36(std::uniform_int_distribution<uint64_t>(0, uint64_t{1} << 46U)(random)) + "-";
}

// gRPC aborts the process on metadata with unprintable characters, so the daemon cannot be left
// to refuse them.
void RequireWorkspaceName(std::string_view name) {
  if (FollowsNameRule(name)) return;
  throw Error(Code::kInvalidArgument, "BAD_NAME",
              absl::StrCat("'", name, "' cannot name a workspace: use ", kNameRule));
}

}  // namespace

Limits::Limits(Timeout timeout, std::stop_token stop) : stop(std::move(stop)) {
  // Anything longer would overflow the clock.
  if (timeout && *timeout < std::chrono::years(100)) {
    deadline = std::chrono::system_clock::now() +
               std::chrono::duration_cast<std::chrono::system_clock::duration>(
                   std::max(*timeout, Timeout::value_type::zero()));
  }
}

struct Connection::Stubs {
  explicit Stubs(const Dialer& dialer) : channel(dialer.Open()), compute(channel) {}

  std::shared_ptr<grpc::Channel> channel;
  v1::ComputeService::Stub compute;
};

// The context of one RPC.
class Connection::Call {
 public:
  Call(Connection& connection, const Limits& limits, int lane = kMainLane)
      : connection_(connection),
        lane_(lane),
        stubs_(connection.Lane(lane)),
        on_stop_(limits.stop, [this] { context_.TryCancel(); }) {
    context_.set_deadline(limits.deadline);
    if (connection.opened_) Name(connection.workspace_);
  }

  grpc::ClientContext* context() { return &context_; }
  const std::shared_ptr<grpc::Channel>& channel() const { return stubs_->channel; }
  v1::ComputeService::Stub& compute() const { return stubs_->compute; }

  void Name(const std::string& workspace) {
    if (!std::exchange(named_, true)) context_.AddMetadata("kiln-workspace", workspace);
  }

  void Require(const grpc::Status& status) const {
    if (!status.ok()) throw connection_.NoteFailure(status, lane_);
  }

 private:
  Connection& connection_;
  const int lane_;
  const std::shared_ptr<Stubs> stubs_;
  bool named_ = false;
  grpc::ClientContext context_;
  std::stop_callback<std::function<void()>> on_stop_;
};

template <typename Response>
class Connection::StreamingCall final : public Responses<Response> {
 public:
  template <typename Start>
  StreamingCall(Connection& connection, const Limits& limits, int lane, const Start& start)
      : call_(connection, limits, lane), reader_(start(call_)) {}

  ~StreamingCall() override {
    if (finished_) return;
    call_.context()->TryCancel();
    for (Response unread; reader_->Read(&unread);) {
    }
    reader_->Finish();
  }

  bool Next(Response& response) override {
    if (reader_->Read(&response)) return true;
    finished_ = true;
    call_.Require(reader_->Finish());
    return false;
  }

 private:
  Call call_;
  std::unique_ptr<grpc::ClientReader<Response>> reader_;
  bool finished_ = false;
};

Connection::Connection(std::string_view address, const ClientOptions& options)
    : address_(FullAddress(address)),
      dialer_(address_,
              options.credentials ? *options.credentials : Credentials::FromEnvironment()),
      options_(options),
      workspace_(options.workspace.empty() ? UniqueWorkspaceName() : options.workspace),
      array_prefix_(UniqueArrayPrefix()),
      pipeline_(std::make_unique<Pipeline>(*this)) {
  RequireWorkspaceName(workspace_);

  const Limits limits(options.connect_timeout, options.stop);
  const grpc::Status status = Greet(limits);
  if (!status.ok() && !options.stop.stop_requested() && ReasonOf(status).empty()) {
    dialer_.FailToReach(status, options.connect_timeout);
  }
  if (!status.ok()) throw NoteFailure(status, kMainLane);
  if (options.workspace.empty()) return;
  opened_ = in_doubt_ = !options.create_workspace;
  try {
    OpenWorkspace(limits);
  } catch (const Error& error) {
    // It can still be closed. Any other call on it says that it is lost.
    if (error.reason() != "WORKSPACE_LOST") throw;
  }
}

grpc::Status Connection::Greet(const Limits& limits) {
  for (int names = options_.workspace.empty() ? kNamesToTry : 0;; --names) {
    Call call(*this, limits);
    if (names > 0) call.Name(workspace_);
    v1::ListDevicesResponse devices;
    grpc::Status status = call.compute().ListDevices(call.context(), {}, &devices);
    if (names == 0 || status.error_code() != grpc::UNAVAILABLE ||
        call.channel()->GetState(/*try_to_connect=*/false) != GRPC_CHANNEL_READY) {
      return status;
    }
    workspace_ = UniqueWorkspaceName();
  }
}

Connection::~Connection() {
  if (!options_.workspace.empty()) pipeline_->Drain();
  pipeline_.reset();
  if (!opened_ || !options_.workspace.empty()) return;
  Call call(*this, Limits(kCleanupTimeout, {}));
  v1::CloseWorkspaceResponse response;
  call.compute().CloseWorkspace(call.context(), {}, &response);
}

void Connection::OpenWorkspace(const Limits& limits) {
  // Two threads may both get past this, and opening twice is harmless.
  if (opened_ && !in_doubt_) return;
  if (opened_) Probe(options_.create_workspace || options_.workspace.empty(), limits);
  v1::OpenWorkspaceRequest request;
  request.set_device(options_.device);
  if (options_.lease || options_.workspace.empty()) {
    request.mutable_lease()->set_seconds(options_.lease.value_or(kOwnLease).count());
  }
  Call call(*this, limits);
  call.Name(workspace_);
  v1::OpenWorkspaceResponse response;
  call.Require(call.compute().OpenWorkspace(call.context(), request, &response));
  pipeline_->KeepLease(std::chrono::duration<double>(
      static_cast<double>(response.lease().seconds()) + 1e-9 * response.lease().nanos()));
  in_doubt_ = false;
  opened_ = true;
}

void Connection::Probe(bool may_be_gone, const Limits& limits) {
  Call call(*this, limits);
  v1::ListArraysResponse arrays;
  const grpc::Status status = call.compute().ListArrays(call.context(), {}, &arrays);
  if (may_be_gone && ReasonOf(status).starts_with("WORKSPACE_")) {
    const std::scoped_lock lock(mutex_);
    loss_ = status.error_message();
  } else {
    call.Require(status);
  }
}

std::string Connection::NewArrayName() { return array_prefix_ + InBase36(arrays_++); }

std::shared_ptr<Link> Connection::MakeLink(Link::Listener& listener) {
  const auto explain = [this](const grpc::Status& status) {
    // Nothing holds the lease from now on.
    in_doubt_ = true;
    return NoteFailure(status, kMainLane);
  };
  return Link::Make(Lane(kMainLane)->channel, workspace_, explain, listener);
}

Error Connection::ErrorOf(Code code, std::string reason, std::string message) {
  const std::scoped_lock lock(mutex_);
  if (reason == "ARRAY_NOT_FOUND" && !loss_.empty()) {
    absl::StrAppend(&message, " (it was opened again after this: ", loss_, ")");
  }
  return {code, std::move(reason), message};
}

Error Connection::NoteFailure(const grpc::Status& status, int lane) {
  const Error error = ErrorOfStatus(status, address_);
  if (error.reason() == "CONNECTION_LOST") DropLane(lane);
  if (error.reason().starts_with("WORKSPACE_") ||
      (lane == kMainLane && error.code() == Code::kUnavailable)) {
    in_doubt_ = true;
  }
  return ErrorOf(error.code(), std::string(error.reason()), error.what());
}

void Connection::Invoke(absl::FunctionRef<Sender> send, const Limits& limits) {
  Call call(*this, limits);
  call.Require(send(call.channel(), call.context()));
}

v1::ListDevicesResponse Connection::ListDevices(const Limits& limits) {
  pipeline_->AwaitDeletions(limits);
  Call call(*this, limits);
  v1::ListDevicesResponse response;
  call.Require(call.compute().ListDevices(call.context(), {}, &response));
  return response;
}

v1::GetActivityResponse Connection::GetActivity(const Limits& limits) {
  Call call(*this, limits);
  v1::GetActivityResponse response;
  call.Require(call.compute().GetActivity(call.context(), {}, &response));
  return response;
}

void Connection::DeleteArray(const v1::DeleteArrayRequest& request, const Limits& limits) {
  OpenWorkspace(limits);
  Call call(*this, limits);
  v1::DeleteArrayResponse response;
  call.Require(call.compute().DeleteArray(call.context(), request, &response));
}

void Connection::CloseWorkspace(const Limits& limits) {
  if (!opened_) return;
  Call call(*this, limits);
  v1::CloseWorkspaceResponse response;
  call.Require(call.compute().CloseWorkspace(call.context(), {}, &response));
}

v1::CompileResponse Connection::Compile(const v1::CompileRequest& request, const Limits& limits) {
  Call call(*this, limits);
  v1::CompileResponse response;
  call.Require(call.compute().Compile(call.context(), request, &response));
  return response;
}

std::unique_ptr<Responses<v1::RunResponse>> Connection::Run(const v1::RunRequest& request,
                                                            const Limits& limits) {
  if (opened_) OpenWorkspace(limits);
  return std::make_unique<StreamingCall<v1::RunResponse>>(
      *this, limits, kMainLane,
      [&](Call& call) { return call.compute().Run(call.context(), request); });
}

v1::ListArraysResponse Connection::ListArrays(const Limits& limits) {
  pipeline_->AwaitDeletions(limits);
  OpenWorkspace(limits);
  Call call(*this, limits);
  v1::ListArraysResponse response;
  call.Require(call.compute().ListArrays(call.context(), {}, &response));
  return response;
}

std::shared_ptr<Connection::Stubs> Connection::Lane(int lane) {
  const std::scoped_lock lock(mutex_);
  std::shared_ptr<Stubs>& stubs = lanes_[lane];
  if (stubs == nullptr) stubs = std::make_shared<Stubs>(dialer_);
  return stubs;
}

void Connection::DropLane(int lane) {
  const std::scoped_lock lock(mutex_);
  lanes_.erase(lane);
}

void Connection::Upload(int lane, absl::FunctionRef<bool(v1::UploadRequest&)> next,
                        const Limits& limits) {
  Call call(*this, limits, lane);
  call.Name(workspace_);
  v1::UploadResponse response;
  const auto writer = call.compute().Upload(call.context(), &response);
  try {
    // A write fails only once the call has ended, and `Finish` says why.
    for (v1::UploadRequest message; next(message) && writer->Write(message);) message.Clear();
  } catch (...) {
    call.context()->TryCancel();
    writer->Finish();
    throw;
  }
  writer->WritesDone();
  call.Require(writer->Finish());
}

std::unique_ptr<Responses<v1::DownloadResponse>> Connection::Download(
    int lane, const v1::DownloadRequest& request, const Limits& limits) {
  return std::make_unique<StreamingCall<v1::DownloadResponse>>(
      *this, limits, lane,
      [&](Call& call) { return call.compute().Download(call.context(), request); });
}

}  // namespace kiln::internal
