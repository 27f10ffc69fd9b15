// The daemon's RPCs as plain functions that throw. Nothing else in the client knows gRPC.
#pragma once

#include <atomic>
#include <chrono>
#include <cstddef>
#include <map>
#include <memory>
#include <mutex>
#include <stop_token>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "client/src/dialer.h"
#include "client/src/link.h"
#include "kiln/call.h"
#include "kiln/client.h"
#include "kiln/v1/compute.pb.h"

namespace grpc {
class ClientContext;
}

namespace kiln::internal {

class Pipeline;

// What ends an operation early. The clock starts once, however many calls the operation takes.
struct Limits {
  Limits(Timeout timeout, std::stop_token stop);

  std::chrono::system_clock::time_point deadline = std::chrono::system_clock::time_point::max();
  std::stop_token stop;
};

// The responses of a streaming call. Dropping it cancels the call.
template <typename Response>
class Responses {
 public:
  virtual ~Responses() = default;
  // False once the call has succeeded; throws if it failed. Not to be called after either.
  virtual bool Next(Response& response) = 0;
};

// A channel and a workspace. Thread-safe. It must outlive the `Responses` that it gives.
class Connection {
 public:
  Connection(std::string_view address, const ClientOptions& options);
  // Closes the workspace if it is the client's own.
  ~Connection();

  const std::string& device() const { return options_.device; }
  const std::string& workspace() const { return workspace_; }

  Pipeline& pipeline() const { return *pipeline_; }
  // One that no other array of the workspace has.
  std::string NewArrayName();

  // The client's own workspace is opened only when an array needs it. After a failure that may
  // have ended the workspace, this looks for it, and opens it anew if it is gone.
  void OpenWorkspace(const Limits& limits);
  // A stream for the pipeline.
  std::shared_ptr<Link> MakeLink(Link::Listener& listener);
  // For a missing array, it adds why the workspace had to be opened again, if it has.
  Error ErrorOf(Code code, std::string reason, std::string message);

  // For a unary call of another service, which `send` makes.
  using Sender = grpc::Status(const std::shared_ptr<grpc::Channel>&, grpc::ClientContext*);
  void Invoke(absl::FunctionRef<Sender> send, const Limits& limits);

  v1::ListDevicesResponse ListDevices(const Limits& limits);
  v1::GetActivityResponse GetActivity(const Limits& limits);
  v1::CompileResponse Compile(const v1::CompileRequest& request, const Limits& limits);
  std::unique_ptr<Responses<v1::RunResponse>> Run(const v1::RunRequest& request,
                                                  const Limits& limits);

  v1::ListArraysResponse ListArrays(const Limits& limits);
  void DeleteArray(const v1::DeleteArrayRequest& request, const Limits& limits);
  void CloseWorkspace(const Limits& limits);

  // Large transfers go by lanes: numbered connections of their own, each made when first used.
  // `next` fills in a message, or gives false at the end. If it throws, the call is cancelled.
  void Upload(int lane, absl::FunctionRef<bool(v1::UploadRequest&)> next, const Limits& limits);
  std::unique_ptr<Responses<v1::DownloadResponse>> Download(int lane,
                                                            const v1::DownloadRequest& request,
                                                            const Limits& limits);
  // Its next call connects anew, without the back-off that gRPC would wait out.
  void DropLane(int lane);

 private:
  struct Stubs;
  class Call;
  template <typename Response>
  class StreamingCall;

  // For all calls but large transfers.
  static constexpr int kMainLane = -1;

  // The first call. Behind a proxy a workspace's name decides its daemon, so this gives the
  // client's own workspace a name whose daemon is serving.
  grpc::Status Greet(const Limits& limits);
  // Throws unless the workspace is there, or is gone and `may_be_gone`.
  void Probe(bool may_be_gone, const Limits& limits);
  std::shared_ptr<Stubs> Lane(int lane);
  // For every call that fails, so that the next one starts afresh where it must.
  Error NoteFailure(const grpc::Status& status, int lane);

  std::string address_;
  Dialer dialer_;
  ClientOptions options_;
  std::string workspace_;
  std::atomic<bool> opened_ = false;
  // The workspace may have ended since it was opened.
  std::atomic<bool> in_doubt_ = false;
  std::mutex mutex_;
  std::map<int, std::shared_ptr<Stubs>> lanes_;
  // How the daemon last said that the workspace was gone.
  std::string loss_;
  std::string array_prefix_;
  std::atomic<uint64_t> arrays_ = 0;
  std::unique_ptr<Pipeline> pipeline_;
};

}  // namespace kiln::internal
