#include "client/src/health.h"

#include <google/protobuf/wrappers.pb.h>
#include <grpcpp/generic/generic_stub.h>
#include <grpcpp/grpcpp.h>
#include <grpcpp/impl/proto_utils.h>

#include <future>

#include "absl/strings/str_cat.h"
#include "client/src/connection.h"
#include "client/src/dialer.h"
#include "kiln/error.h"

namespace kiln::internal {
namespace {

// On the wire, these are grpc.health.v1's request and response.
using HealthQuestion = google::protobuf::StringValue;
using HealthAnswer = google::protobuf::Int32Value;
constexpr int kServing = 1;

grpc::Status AskHealth(const Dialer& dialer, const HealthQuestion& question, const Limits& limits,
                       HealthAnswer& answer) {
  grpc::TemplatedGenericStub<HealthQuestion, HealthAnswer> stub(dialer.Open());
  grpc::ClientContext context;
  context.set_deadline(limits.deadline);
  const std::stop_callback on_stop(limits.stop, [&] { context.TryCancel(); });
  const auto ended = std::make_shared<std::promise<grpc::Status>>();
  stub.UnaryCall(&context, "/grpc.health.v1.Health/Check", {}, &question, &answer,
                 [ended](const grpc::Status& status) { ended->set_value(status); });
  return ended->get_future().get();
}

}  // namespace

void RequireServing(std::string_view address, const Credentials& credentials,
                    const std::string& device, const CallOptions& options) {
  const std::string target = FullAddress(address);
  const Limits limits(options.timeout, options.stop);
  HealthQuestion question;
  question.set_value(device);
  HealthAnswer answer;

  // A probe beside the daemon knows neither whether it has TLS nor the name in its certificate.
  const bool probe = IsLocal(target) && !credentials.tls && !NamesTls(credentials);
  Dialer dialer = probe ? Dialer::Unverified(target) : Dialer(target, credentials);
  grpc::Status status = AskHealth(dialer, question, limits, answer);
  if (probe && status.error_code() == grpc::UNAVAILABLE) {
    dialer = Dialer(target, {});
    status = AskHealth(dialer, question, limits, answer);
  }

  const std::string daemon = "the daemon at " + target;
  if (limits.stop.stop_requested()) throw Error(Code::kCancelled, "CANCELLED", "cancelled");
  if (status.error_code() == grpc::NOT_FOUND) {
    throw Error(Code::kNotFound, "UNKNOWN_DEVICE",
                absl::StrCat(daemon, " has no device named '", device, "'"));
  }
  if (!status.ok()) dialer.FailToReach(status, *options.timeout);
  if (answer.value() == kServing) return;
  throw Error(Code::kUnavailable, "NOT_SERVING",
              absl::StrCat(daemon, " is not serving: it is shutting down, or has lost ",
                           device.empty() ? "its devices" : device));
}

}  // namespace kiln::internal
