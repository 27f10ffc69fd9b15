#include "tests/runtime/local_call.h"

#include <map>
#include <utility>

namespace kiln::daemon {

using google::protobuf::Descriptor;
using google::protobuf::Message;

// The handler's end.
class LocalCall::Server : private Exchange {
 public:
  explicit Server(LocalCall& client) : client_(client), job_(*client.job_) {}

  void Start(const Descriptor* requests) {
    static const std::map<const Descriptor*, Handler> handlers = {
        Route<ListDevices>(ListDevices),
        Route<GetActivity>(GetActivity),
        Route<Compile>(Compile),
        Route<Run>(Run),
        Route<OpenWorkspace>(OpenWorkspace),
        Route<CloseWorkspace>(CloseWorkspace),
        Route<CreateArray>(CreateArray),
        Route<ListArrays>(ListArrays),
        Route<DeleteArray>(DeleteArray),
        Route<Download>(Download),
        {v1::UploadRequest::descriptor(), &Server::ServeUpload},
        {v1::ExecuteRequest::descriptor(), &Server::ServeExecute}};
    Serve(handlers.at(requests));
  }

 private:
  using Handler = Task<> (Server::*)(Call&);

  Detached Serve(Handler handler) {
    co_await job_.Yield();
    absl::Status status = job_.status();
    if (status.ok()) {
      Call call = {client_.runtime_, job_, client_.runtime_.workspaces().Find(job_)};
      Task<> serving = (this->*handler)(call);
      status = co_await serving;
    }
    request_charge_ = {};
    client_.runtime_.EndJob(client_.job_);
    const std::scoped_lock lock(client_.mutex_);
    client_.status_ = std::move(status);
    client_.answered_.notify_one();
  }

  template <typename Type>
  struct Stream : Sink<Type>, Source<Type> {
    explicit Stream(Server& owner) : server(owner) {}
    Task<> Send(Type message) override { co_return co_await server.Reply(message); }
    Task<absl::StatusOr<bool>> Receive(Type& message) override { return server.Await(message); }

    Server& server;
  };

  template <auto kHandler, typename Request, typename Response>
  static std::pair<const Descriptor*, Handler> Route(Task<> (* /*handler*/)(Call&, Request&,
                                                                            Response&)) {
    return {Request::descriptor(), &Server::ServeOne<kHandler, Request, Response>};
  }

  template <typename Type>
  static Stream<Type> StreamFor(const Sink<Type>* sink);

  // For a call that has one request.
  template <auto kHandler, typename Request, typename Response>
  Task<> ServeOne(Call& call) {
    Request request;
    KILN_CO_RETURN_IF_ERROR((co_await Await(request)).status());
    if constexpr (std::derived_from<Response, Message>) {
      Response response;
      KILN_CO_RETURN_IF_ERROR(co_await kHandler(call, request, response));
      Write(response);
      co_return absl::OkStatus();
    } else {
      decltype(StreamFor(std::declval<Response*>())) responses(*this);
      co_return co_await kHandler(call, request, responses);
    }
  }

  Task<> ServeUpload(Call& call) {
    Stream<v1::UploadRequest> requests(*this);
    v1::UploadResponse response;
    KILN_CO_RETURN_IF_ERROR(co_await Upload(call, requests, response));
    Write(response);
    co_return absl::OkStatus();
  }

  Task<> ServeExecute(Call& call) { return Execute(call, *this); }

  Task<absl::StatusOr<bool>> Await(Message& message) {
    Input input = Input::kNothing;
    KILN_CO_RETURN_IF_ERROR(co_await job_.Until([&] {
      input = Take(message, request_charge_);
      return input != Input::kNothing;
    }));
    KILN_CO_RETURN_IF_ERROR(job_.status());
    co_return input == Input::kMessage;
  }

  Task<> Reply(const Message& message) {
    KILN_CO_RETURN_IF_ERROR(co_await job_.Until([&] { return !Writing(); }));
    Write(message);
    co_return absl::OkStatus();
  }

  Input Take(Message& message, Charge& memory) {
    std::unique_lock lock(client_.mutex_);
    if (client_.requests_.empty()) return client_.requests_ended_ ? Input::kEnd : Input::kNothing;
    const std::string bytes = std::move(client_.requests_.front());
    client_.requests_.pop_front();
    lock.unlock();
    auto charge = job_.owner().quota(Quota::kHostMemory).Take(std::ssize(bytes));
    if (!charge.ok()) {
      job_.Cancel(charge.status());
    } else if (!message.ParseFromString(bytes)) {
      job_.Cancel(absl::InvalidArgumentError("the request is malformed"));
    } else {
      memory = *std::move(charge);
    }
    return Input::kMessage;
  }

  void Write(const Message& message) {
    std::string bytes = message.SerializeAsString();
    const std::scoped_lock lock(client_.mutex_);
    client_.responses_.push_back(std::move(bytes));
    client_.answered_.notify_one();
  }

  Input Read(v1::ExecuteRequest& message, Charge& memory) override { return Take(message, memory); }
  bool Writing() override {
    const std::scoped_lock lock(client_.mutex_);
    return !client_.responses_.empty() && !job_.cancelled();
  }
  void Write(const v1::ExecuteResponse& message) override {
    Write(static_cast<const Message&>(message));
  }
  // The runtime wakes every busy job a few times a second, which is soon enough here.
  void WakeBy(Clock::time_point /*time*/) override {}

  LocalCall& client_;
  Job& job_;
  Charge request_charge_;
};

LocalCall::LocalCall(Runtime& runtime, const std::string& tenant, std::string workspace,
                     const Descriptor& requests)
    : runtime_(runtime),
      job_(runtime.StartJob(tenant, std::move(workspace))),
      resumes_(&requests == v1::ExecuteRequest::descriptor()),
      server_(std::make_unique<Server>(*this)) {
  server_->Start(&requests);
}

LocalCall::~LocalCall() {
  Cancel();
  std::unique_lock lock(mutex_);
  answered_.wait(lock, [&] { return status_.has_value(); });
}

void LocalCall::Send(const Message& request) {
  {
    const std::scoped_lock lock(mutex_);
    requests_.push_back(request.SerializeAsString());
  }
  Notify();
}

void LocalCall::EndRequests() {
  {
    const std::scoped_lock lock(mutex_);
    requests_ended_ = true;
  }
  Notify();
}

void LocalCall::Cancel() { job_->Cancel(absl::CancelledError("the client cancelled the call")); }

std::optional<std::string> LocalCall::Receive(Clock::duration patience) {
  std::unique_lock lock(mutex_);
  answered_.wait_for(lock, patience, [&] { return status_ || !responses_.empty(); });
  if (responses_.empty()) return std::nullopt;
  std::string response = std::move(responses_.front());
  responses_.pop_front();
  lock.unlock();
  Notify();
  return response;
}

std::optional<absl::Status> LocalCall::status() const {
  const std::scoped_lock lock(mutex_);
  return responses_.empty() ? status_ : std::nullopt;
}

void LocalCall::Notify() { resumes_ ? job_->Resume() : job_->Wake(); }

}  // namespace kiln::daemon
