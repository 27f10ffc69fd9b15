#pragma once

#include <memory>
#include <mutex>
#include <string>
#include <string_view>

#include "absl/container/flat_hash_set.h"
#include "daemon/access.h"
#include "daemon/metrics.h"
#include "daemon/runtime/job.h"

namespace grpc {
class ServerContextBase;
class ServerCredentials;
namespace experimental {
class InMemoryCertificateProvider;
}
}  // namespace grpc

namespace kiln::daemon {

// Stands before every service but health. It refuses a call by its headers, before gRPC reads its
// body, and ends the calls whose credentials are revoked. Safe from any thread.
class Gate {
 public:
  // Says whose a call is, for as long as the call lasts.
  class Pass {
   public:
    Pass(Gate& gate, grpc::ServerContextBase& context);
    Pass(const Pass&) = delete;
    ~Pass();

    const Caller& caller() const { return caller_; }
    // Has `job` cancelled, now or later, if the call's credentials no longer make it that caller.
    void Guard(std::shared_ptr<Job> job);

   private:
    friend Gate;
    // Needs the gate's mutex.
    void Recheck() const;

    Gate& gate_;
    Evidence evidence_;
    // What `caller_` was found in; null if it was not.
    std::shared_ptr<const Access> checked_;
    Caller caller_;
    std::shared_ptr<Job> job_;
  };

  Gate(Access access, Metrics& metrics);

  // For a listener, which must not outlive the gate.
  absl::StatusOr<std::shared_ptr<grpc::ServerCredentials>> MakeCredentials();

  // One at a time, and only what `Access::CheckChangeTo` allows.
  absl::Status Configure(Access access);
  std::shared_ptr<const Access> access() const;

  // Counts and logs a refusal.
  absl::Status Admit(std::string_view method, const Evidence& evidence) const;

 private:
  absl::Status InstallCertificates(const Access& access);

  Metrics& metrics_;
  std::shared_ptr<grpc::experimental::InMemoryCertificateProvider> certificates_;

  mutable std::mutex mutex_;
  std::shared_ptr<const Access> access_;
  absl::flat_hash_set<const Pass*> passes_;
};

}  // namespace kiln::daemon
