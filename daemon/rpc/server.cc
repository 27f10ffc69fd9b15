#include "daemon/rpc/server.h"

#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <string_view>

#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "daemon/rpc/admin_service.h"
#include "daemon/rpc/execute_reactor.h"
#include "daemon/rpc/reactors.h"
#include "grpcpp/ext/proto_server_reflection_plugin.h"
#include "grpcpp/health_check_service_interface.h"
#include "grpcpp/resource_quota.h"
#include "kiln/v1/compute.grpc.pb.h"

namespace kiln::daemon {
namespace {

constexpr int kMaxRequestBytes = 64 << 20;
constexpr int kHandshakeMilliseconds = 20'000;
constexpr int kIdleMilliseconds = 600'000;
// On one connection. A client's further calls wait for these.
constexpr int kMaxStreams = 1024;
// For cancelled calls to deliver their status, and then for connections to close.
constexpr auto kFarewell = std::chrono::seconds(1);

using Stubs = v1::ComputeService;
using RawService = Stubs::WithRawCallbackMethod_ListDevices<Stubs::WithRawCallbackMethod_Compile<
    Stubs::WithRawCallbackMethod_Run<Stubs::WithRawCallbackMethod_OpenWorkspace<
        Stubs::WithRawCallbackMethod_CloseWorkspace<Stubs::WithRawCallbackMethod_CreateArray<
            Stubs::WithRawCallbackMethod_ListArrays<Stubs::WithRawCallbackMethod_DeleteArray<
                Stubs::WithRawCallbackMethod_Upload<Stubs::WithRawCallbackMethod_Download<
                    Stubs::WithRawCallbackMethod_Execute<Stubs::Service>>>>>>>>>>>;

class Service : public Stubs::WithRawCallbackMethod_GetActivity<RawService> {
 public:
  using Context = grpc::CallbackServerContext;
  using Bytes = grpc::ByteBuffer;
  using Unary = grpc::ServerUnaryReactor;

  explicit Service(Serving serving) : serving_(std::move(serving)) {}

  const Serving& serving() const { return serving_; }

  Unary* ListDevices(Context* context, const Bytes* request, Bytes* response) override {
    return Start(new UnaryReactor(serving_, *context, daemon::ListDevices, *request, *response));
  }
  Unary* GetActivity(Context* context, const Bytes* request, Bytes* response) override {
    return Start(new UnaryReactor(serving_, *context, daemon::GetActivity, *request, *response));
  }
  Unary* Compile(Context* context, const Bytes* request, Bytes* response) override {
    return Start(new UnaryReactor(serving_, *context, daemon::Compile, *request, *response));
  }
  grpc::ServerWriteReactor<Bytes>* Run(Context* context, const Bytes* request) override {
    return Start(new WriteReactor(serving_, *context, daemon::Run, *request));
  }
  Unary* OpenWorkspace(Context* context, const Bytes* request, Bytes* response) override {
    return Start(new UnaryReactor(serving_, *context, daemon::OpenWorkspace, *request, *response));
  }
  Unary* CloseWorkspace(Context* context, const Bytes* request, Bytes* response) override {
    return Start(new UnaryReactor(serving_, *context, daemon::CloseWorkspace, *request, *response));
  }
  Unary* CreateArray(Context* context, const Bytes* request, Bytes* response) override {
    return Start(new UnaryReactor(serving_, *context, daemon::CreateArray, *request, *response));
  }
  Unary* ListArrays(Context* context, const Bytes* request, Bytes* response) override {
    return Start(new UnaryReactor(serving_, *context, daemon::ListArrays, *request, *response));
  }
  Unary* DeleteArray(Context* context, const Bytes* request, Bytes* response) override {
    return Start(new UnaryReactor(serving_, *context, daemon::DeleteArray, *request, *response));
  }
  grpc::ServerReadReactor<Bytes>* Upload(Context* context, Bytes* response) override {
    return Start(new ReadReactor(serving_, *context, daemon::Upload, *response));
  }
  grpc::ServerWriteReactor<Bytes>* Download(Context* context, const Bytes* request) override {
    return Start(new WriteReactor(serving_, *context, daemon::Download, *request));
  }
  grpc::ServerBidiReactor<Bytes, Bytes>* Execute(Context* context) override {
    return Start(new ExecuteReactor(serving_, *context));
  }

 private:
  template <typename Base>
  static Base* Start(Reactor<Base>* reactor) {
    reactor->Start();
    return reactor;
  }

  const Serving serving_;
};

// gRPC replaces a socket file that is in its way, even if another daemon is serving on it.
bool SocketIsServed(std::string_view address) {
  if (!absl::ConsumePrefix(&address, "unix:")) return false;
  sockaddr_un name = {.sun_family = AF_UNIX};
  address.copy(name.sun_path, sizeof name.sun_path - 1);
  const int probe = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
  const bool served = connect(probe, reinterpret_cast<const sockaddr*>(&name), sizeof name) == 0;
  close(probe);
  return served;
}

// gRPC reads a Unix address as a URI, in which these would not stand for themselves.
std::string EscapeAddress(const std::string& address) {
  return absl::StrReplaceAll(address, {{"%", "%25"}, {"?", "%3F"}, {"#", "%23"}, {" ", "%20"}});
}

// A client that answers no ping for about as long as it may stall is taken for dead. That ends its
// calls, and with them their hold on leases.
void SetKeepalive(grpc::ServerBuilder& builder, Clock::duration stall_timeout) {
  const auto half = static_cast<int>(std::min(Seconds(stall_timeout), 3600.0) * 500);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, std::max(half, 1000));
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, std::max(half, 5000));
  builder.AddChannelArgument("grpc.http2.ping_timeout_ms", std::max(half, 5000));
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  // By default gRPC drops a client that pings more than once in five minutes.
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MIN_RECV_PING_INTERVAL_WITHOUT_DATA_MS, 5000);
}

// What a client can make gRPC hold before Kiln has seen a whole request.
void LimitTransport(grpc::ServerBuilder& builder, const Caps& caps) {
  // Up to here, a call on a connection past the cap is told so.
  const int64_t connections = 2 * std::min<int64_t>(caps.connections.limit(), 1 << 29);
  builder.AddChannelArgument(GRPC_ARG_MAX_ALLOWED_INCOMING_CONNECTIONS,
                             static_cast<int>(connections));
  builder.AddChannelArgument(GRPC_ARG_SERVER_HANDSHAKE_TIMEOUT_MS, kHandshakeMilliseconds);
  builder.AddChannelArgument(GRPC_ARG_MAX_CONNECTION_IDLE_MS, kIdleMilliseconds);
  builder.AddChannelArgument(GRPC_ARG_MAX_CONCURRENT_STREAMS, kMaxStreams);
  builder.SetResourceQuota(
      grpc::ResourceQuota().Resize(std::max<int64_t>(caps.requests.limit(), 2 * kMaxRequestBytes)));
}

class GrpcServer : public Server {
 public:
  GrpcServer(const Serving& serving, const ReloadFunction& reload)
      : runtime_(serving.runtime), service_(serving), admin_(MakeAdminService(serving, reload)) {}

  bool Listen(const std::string& address, std::shared_ptr<grpc::ServerCredentials> credentials) {
    grpc::EnableDefaultHealthCheckService(true);
    grpc::reflection::InitProtoReflectionServerBuilderPlugin();
    grpc::ServerBuilder builder;
    builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
    SetKeepalive(builder, service_.serving().stall_timeout);
    builder.SetMaxReceiveMessageSize(kMaxRequestBytes);
    LimitTransport(builder, runtime_.caps());
    builder.AddListeningPort(EscapeAddress(address), std::move(credentials), &port_);
    builder.RegisterService(&service_);
    builder.RegisterService(admin_.get());
    server_ = builder.BuildAndStart();
    if (server_ == nullptr) return false;
    ShowHealth();
    return true;
  }

  void ShowHealth() override {
    grpc::HealthCheckServiceInterface& health = *server_->GetHealthCheckService();
    for (const Scheduler* device : runtime_.devices().List()) {
      health.SetServingStatus(device->info().name, device->healthy());
    }
    const bool serving = runtime_.devices().Choices().ok();
    for (const char* name : {"", Stubs::service_full_name()})
      health.SetServingStatus(name, serving);
  }

  int port() const override { return port_; }

  void Shutdown(Clock::duration grace) override {
    runtime_.StopAdmitting();
    server_->GetHealthCheckService()->Shutdown();
    runtime_.WaitForJobs(grace);
    runtime_.CancelJobs();
    server_->Shutdown(std::chrono::system_clock::now() + kFarewell);
    server_->Wait();
  }

 private:
  Runtime& runtime_;
  Service service_;
  std::unique_ptr<grpc::Service> admin_;
  std::unique_ptr<grpc::Server> server_;
  int port_ = 0;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Server>> Server::Start(Runtime& runtime, Gate& gate,
                                                      const ReloadFunction& reload,
                                                      const std::string& address,
                                                      Clock::duration stall_timeout) {
  KILN_ASSIGN_OR_RETURN(const auto credentials, gate.MakeCredentials());
  auto server = std::make_unique<GrpcServer>(
      Serving{runtime, gate, stall_timeout,
              std::make_shared<Connections>(runtime.caps().connections)},
      reload);
  if (SocketIsServed(address) || !server->Listen(address, credentials)) {
    return absl::UnavailableError(absl::StrCat(
        "cannot listen on ", address, ": the address is in use or cannot be bound; see --listen"));
  }
  return server;
}

}  // namespace kiln::daemon
