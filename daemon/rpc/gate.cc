#include "daemon/rpc/gate.h"

#include <grpc/credentials.h>
#include <grpc/grpc_security.h>
#include <grpcpp/grpcpp.h>
#include <grpcpp/security/tls_certificate_provider.h>

#include <span>
#include <utility>

#include "absl/log/log.h"
#include "daemon/errors.h"

namespace kiln::daemon {
namespace {

constexpr const char* kAuthorization = "authorization";

std::string_view TextOf(const grpc_slice& slice) {
  return {reinterpret_cast<const char*>(GRPC_SLICE_START_PTR(slice)), GRPC_SLICE_LENGTH(slice)};
}

std::vector<std::string> NamesOfPeer(const grpc_auth_context* peer) {
  std::vector<std::string> names;
  for (const char* const kind : {GRPC_X509_CN_PROPERTY_NAME, GRPC_X509_SAN_PROPERTY_NAME}) {
    grpc_auth_property_iterator each = grpc_auth_context_find_properties_by_name(peer, kind);
    while (const grpc_auth_property* const name = grpc_auth_property_iterator_next(&each)) {
      if (name->value_length > 0) names.emplace_back(name->value, name->value_length);
    }
  }
  return names;
}

void Screen(void* gate, grpc_auth_context* peer, const grpc_metadata* headers, size_t count,
            grpc_process_auth_metadata_done_cb done, void* call) {
  Evidence evidence = {.names = NamesOfPeer(peer)};
  std::string_view method;
  for (const grpc_metadata& header : std::span(headers, count)) {
    if (TextOf(header.key) == kAuthorization) evidence.AddHeader(TextOf(header.value));
    if (TextOf(header.key) == ":path") method = TextOf(header.value);
  }
  const absl::Status status = static_cast<const Gate*>(gate)->Admit(method, evidence);
  done(call, nullptr, 0, nullptr, 0, static_cast<grpc_status_code>(status.code()),
       std::string(status.message()).c_str());
}

// gRPC's C++ classes take a processor of metadata only with TLS; its core takes one always.
class ScreenedCredentials : public grpc::ServerCredentials {
 public:
  ScreenedCredentials(grpc_server_credentials* core, Gate& gate) : ServerCredentials(core) {
    grpc_server_credentials_set_auth_metadata_processor(core, {Screen, nullptr, &gate});
  }
};

}  // namespace

Gate::Pass::Pass(Gate& gate, grpc::ServerContextBase& context) : gate_(gate) {
  grpc_auth_context* const peer = grpc_call_auth_context(context.c_call());
  evidence_.names = NamesOfPeer(peer);
  grpc_auth_context_release(peer);
  for (const auto& [key, value] : context.client_metadata()) {
    if (key == kAuthorization) evidence_.AddHeader({value.data(), value.size()});
  }
  // The settings may have changed since the headers came.
  std::shared_ptr<const Access> access = gate.access();
  if (absl::StatusOr<Caller> caller = access->Identify(evidence_); caller.ok()) {
    caller_ = *std::move(caller);
    checked_ = std::move(access);
  }
}

Gate::Pass::~Pass() {
  const std::scoped_lock lock(gate_.mutex_);
  gate_.passes_.erase(this);
}

void Gate::Pass::Guard(std::shared_ptr<Job> job) {
  const std::scoped_lock lock(gate_.mutex_);
  job_ = std::move(job);
  gate_.passes_.insert(this);
  if (checked_ != gate_.access_) Recheck();
}

void Gate::Pass::Recheck() const {
  const absl::StatusOr<Caller> now = gate_.access_->Identify(evidence_);
  if (now.ok() && now->tenant == caller_.tenant) return;
  job_->Cancel(Error(absl::StatusCode::kUnauthenticated, "CREDENTIALS_REVOKED",
                     "the credentials of this call have been revoked"));
}

Gate::Gate(Access access, Metrics& metrics)
    : metrics_(metrics), access_(std::make_shared<const Access>(std::move(access))) {}

absl::StatusOr<std::shared_ptr<grpc::ServerCredentials>> Gate::MakeCredentials() {
  const grpc::internal::GrpcLibrary initialized;
  const std::shared_ptr<const Access> access = this->access();
  if (!access->tls) {
    return std::make_shared<ScreenedCredentials>(grpc_insecure_server_credentials_create(), *this);
  }
  KILN_RETURN_IF_ERROR(InstallCertificates(*access));
  KILN_ASSIGN_OR_RETURN(auto options,
                        grpc::experimental::TlsServerCredentialsOptions::Create(certificates_));
  if (!access->client_authorities.empty()) {
    options.set_root_certificate_provider(certificates_);
    // Not required, since health checks and the holders of tokens have none.
    options.set_cert_request_type(GRPC_SSL_REQUEST_CLIENT_CERTIFICATE_AND_VERIFY);
  }
  grpc_server_credentials* const core =
      grpc_tls_server_credentials_create(options.c_credentials_options());
  if (core == nullptr) return absl::InternalError("gRPC refuses the settings for TLS");
  return std::make_shared<ScreenedCredentials>(core, *this);
}

absl::Status Gate::InstallCertificates(const Access& access) {
  if (!certificates_) {
    certificates_ = std::make_shared<grpc::experimental::InMemoryCertificateProvider>();
  }
  if (!access.client_authorities.empty()) {
    KILN_RETURN_IF_ERROR(certificates_->UpdateRoot(access.client_authorities));
  }
  return certificates_->UpdateIdentityKeyCertPair(
      std::vector<grpc::experimental::IdentityKeyOrSignerCertPair>{
          {access.tls->key, access.tls->certificates}});
}

absl::Status Gate::Configure(Access access) {
  if (access.tls) KILN_RETURN_IF_ERROR(InstallCertificates(access));
  const std::scoped_lock lock(mutex_);
  access_ = std::make_shared<const Access>(std::move(access));
  for (const Pass* const pass : passes_) pass->Recheck();
  return absl::OkStatus();
}

std::shared_ptr<const Access> Gate::access() const {
  const std::scoped_lock lock(mutex_);
  return access_;
}

absl::Status Gate::Admit(std::string_view method, const Evidence& evidence) const {
  if (method.starts_with("/grpc.health.v1.Health/")) return absl::OkStatus();
  absl::Status status = access()->Identify(evidence).status();
  if (status.ok()) return status;
  metrics_.CountUnauthenticated(ReasonOf(status));
  LOG_EVERY_N_SEC(WARNING, 1) << "refused a call: " << status.message();
  return status;
}

}  // namespace kiln::daemon
