#include "bench/echo.h"

#include <grpcpp/generic/callback_generic_service.h>
#include <grpcpp/generic/generic_stub_callback.h>
#include <grpcpp/grpcpp.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <condition_variable>
#include <mutex>
#include <stdexcept>

namespace kiln::bench {
namespace {

class Echo : public grpc::ServerGenericBidiReactor {
 public:
  Echo() { StartRead(&message_); }

  void OnReadDone(bool ok) override { ok ? StartWrite(&message_) : Finish(grpc::Status::OK); }
  void OnWriteDone(bool ok) override { ok ? StartRead(&message_) : Finish(grpc::Status::OK); }
  void OnDone() override { delete this; }

 private:
  grpc::ByteBuffer message_;
};

class EchoService : public grpc::CallbackGenericService {
 public:
  grpc::ServerGenericBidiReactor* CreateReactor(
      grpc::GenericCallbackServerContext* /*context*/) override {
    return new Echo;
  }
};

[[noreturn]] void ServeEchoes(const std::string& address, int line) {
  EchoService service;
  int port = 0;
  const auto server = grpc::ServerBuilder()
                          .AddListeningPort(address, grpc::InsecureServerCredentials(), &port)
                          .RegisterCallbackGenericService(&service)
                          .BuildAndStart();
  char nothing = 0;
  _exit(server != nullptr && write(line, &port, sizeof port) > 0 ? read(line, &nothing, 1) : 1);
}

}  // namespace

EchoServer::EchoServer(bool unix_socket)
    : address_(unix_socket ? "unix-abstract:kiln-echo-" + std::to_string(getpid()) : "127.0.0.1:") {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) == 0) pid_ = fork();
  if (pid_ < 0) throw std::runtime_error("cannot start the echo server");
  close(ends[pid_ == 0 ? 0 : 1]);
  if (pid_ == 0) ServeEchoes(unix_socket ? address_ : address_ + "0", ends[1]);
  line_ = ends[0];
  int port = 0;
  if (read(line_, &port, sizeof port) <= 0) throw std::runtime_error("the echo server failed");
  if (!unix_socket) address_ += std::to_string(port);
}

EchoServer::~EchoServer() {
  close(line_);
  waitpid(pid_, nullptr, 0);
}

class Pinger::Stream : public grpc::ClientBidiReactor<grpc::ByteBuffer, grpc::ByteBuffer> {
 public:
  explicit Stream(const std::string& address) {
    grpc::ChannelArguments arguments;
    arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
    grpc::GenericStubCallback(
        grpc::CreateCustomChannel(address, grpc::InsecureChannelCredentials(), arguments))
        .PrepareBidiStreamingCall(&context_, "/Echo/Echo", {}, this);
    AddHold();
    StartRead(&echo_);
    StartCall();
  }

  ~Stream() override {
    context_.TryCancel();
    RemoveHold();
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return done_; });
  }

  void Ping() {
    std::unique_lock lock(mutex_);
    awaited_ = 2;
    lock.unlock();
    StartWrite(&empty_);
    lock.lock();
    changed_.wait(lock, [&] { return awaited_ == 0 || failed_; });
    if (failed_) throw std::runtime_error("the echo server went away");
  }

  void OnWriteDone(bool ok) override { Note(ok); }
  void OnReadDone(bool ok) override {
    Note(ok);
    if (ok) StartRead(&echo_);
  }
  void OnDone(const grpc::Status& /*status*/) override {
    const std::scoped_lock lock(mutex_);
    done_ = true;
    changed_.notify_one();
  }

 private:
  void Note(bool ok) {
    std::unique_lock lock(mutex_);
    failed_ |= !ok;
    if (--awaited_ > 0 && ok) return;
    lock.unlock();
    changed_.notify_one();
  }

  grpc::ClientContext context_;
  const grpc::Slice nothing_;
  const grpc::ByteBuffer empty_{&nothing_, 1};
  grpc::ByteBuffer echo_;

  std::mutex mutex_;
  std::condition_variable changed_;
  // Of the write and the read.
  int awaited_ = 0;
  bool failed_ = false;
  bool done_ = false;
};

Pinger::Pinger(const EchoServer& server) : stream_(std::make_unique<Stream>(server.address())) {}
Pinger::~Pinger() = default;

void Pinger::Ping() { stream_->Ping(); }

}  // namespace kiln::bench
