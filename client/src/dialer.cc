#include "client/src/dialer.h"

#include <grpcpp/grpcpp.h>

#include <algorithm>
#include <cstdlib>
#include <format>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "common/credentials.h"
#include "common/pem.h"
#include "kiln/client.h"
#include "kiln/error.h"

namespace kiln {
namespace internal {
namespace {

Error BadCredentials(std::string_view message) {
  return {Code::kInvalidArgument, "BAD_CREDENTIALS", std::string(message)};
}

template <typename T>
T Usable(std::string_view what, absl::StatusOr<T> read) {
  if (!read.ok()) throw BadCredentials(absl::StrCat(what, ": ", read.status().message()));
  return *std::move(read);
}

std::string Variable(const char* name) {
  return std::string(absl::NullSafeStringView(std::getenv(name)));  // NOLINT(concurrency-mt-unsafe)
}

// Empty if there is none.
std::string ReadToken(const Credentials& credentials) {
  const bool from_file = credentials.token.empty();
  if (from_file && credentials.token_file.empty()) return "";
  std::string token =
      from_file ? Usable("the token", ReadTextFile(credentials.token_file)) : credentials.token;
  absl::StripAsciiWhitespace(&token);
  const std::string source = from_file ? "the token in " + credentials.token_file : "the token";
  if (token.empty()) throw BadCredentials(source + " is empty");
  if (token.size() > 1024 || !std::ranges::all_of(token, absl::ascii_isgraph)) {
    throw BadCredentials(source + " must be one word of ASCII, as `kiln token new` gives it");
  }
  if (ParseHash(token)) {
    throw BadCredentials(source + " is a hash, which is for the daemon; give the token itself");
  }
  return token;
}

// gRPC's own credentials for tokens refuse a channel without TLS, even a Unix socket.
class Bearer : public grpc::MetadataCredentialsPlugin {
 public:
  explicit Bearer(const std::string& token) : header_("Bearer " + token) {}

  bool IsBlocking() const override { return false; }
  grpc::Status GetMetadata(grpc::string_ref /*service*/, grpc::string_ref /*method*/,
                           const grpc::AuthContext& /*peer*/,
                           std::multimap<std::string, std::string>* metadata) override {
    metadata->emplace("authorization", header_);
    return grpc::Status::OK;
  }

 private:
  std::string header_;
};

std::shared_ptr<grpc::ChannelCredentials> TlsCredentials(const Credentials& credentials) {
  StartOpenSsl();
  grpc::SslCredentialsOptions options;
  if (!credentials.ca_file.empty()) {
    options.pem_root_certs = Usable("the CA", ReadAuthorities(credentials.ca_file));
  }
  const std::string& certificate = credentials.certificate_file;
  const std::string& key = credentials.key_file;
  if (!certificate.empty()) {
    KeyPair pair = Usable("the client's certificate",
                          ReadKeyPair(certificate, key.empty() ? certificate : key));
    if (!pair.validity.ok()) throw BadCredentials(pair.validity.message());
    options.pem_cert_chain = std::move(pair.certificates);
    options.pem_private_key = std::move(pair.key);
  } else if (!key.empty()) {
    throw BadCredentials("the client's key is given, but not its certificate");
  }
  return grpc::SslCredentials(options);
}

bool IsSocket(std::string_view address) {
  return address.starts_with("unix:") || address.starts_with("unix-abstract:");
}

}  // namespace

std::string FullAddress(std::string_view address) {
  if (address.empty() || address.starts_with("http://") || address.starts_with("https://")) {
    throw Error(Code::kInvalidArgument, "BAD_ADDRESS",
                absl::StrCat("'", address, "' is not an address: write HOST:PORT or unix:PATH"));
  }
  if (absl::StrContains(address, ':') && !address.ends_with(']')) return std::string(address);
  return absl::StrCat(address, kDefaultAddress.substr(kDefaultAddress.find(':')));
}

bool IsLocal(const std::string& address) {
  return IsSocket(address) || IsLoopback(address.substr(0, address.rfind(':')));
}

bool NamesTls(const Credentials& credentials) {
  return !credentials.ca_file.empty() || !credentials.certificate_file.empty() ||
         !credentials.key_file.empty() || !credentials.server_name.empty();
}

std::string_view InnermostCause(std::string_view message) {
  if (absl::StrContains(message, "resolv")) return "the host name cannot be resolved";
  const size_t colon = message.rfind(": ");
  return colon == std::string_view::npos ? message : message.substr(colon + 2);
}

Dialer::Dialer(std::string address, const Credentials& credentials)
    : address_(std::move(address)),
      server_name_(credentials.server_name),
      authorities_(credentials.ca_file.empty() ? "the system's list" : credentials.ca_file),
      has_certificate_(!credentials.certificate_file.empty()) {
  const std::string token = ReadToken(credentials);
  tls_ = credentials.tls.value_or(NamesTls(credentials) || (!token.empty() && !IsLocal(address_)));
  if (IsSocket(address_) && server_name_.empty()) server_name_ = "localhost";
  credentials_ = tls_ ? TlsCredentials(credentials) : grpc::InsecureChannelCredentials();
  if (token.empty()) return;
  credentials_ = grpc::CompositeChannelCredentials(
      credentials_, grpc::experimental::MetadataCredentialsFromPlugin(
                        std::make_unique<Bearer>(token), GRPC_SECURITY_NONE));
}

Dialer Dialer::Unverified(std::string address) {
  Dialer dialer(std::move(address), {});
  StartOpenSsl();
  grpc::experimental::TlsChannelCredentialsOptions options;
  options.set_verify_server_certs(false);
  options.set_check_call_host(false);
  options.set_certificate_verifier(std::make_shared<grpc::experimental::NoOpCertificateVerifier>());
  dialer.tls_ = true;
  // An address is not sent in the handshake. A name would be, and be logged if it were wrong.
  dialer.server_name_ = "127.0.0.1";
  dialer.credentials_ = grpc::experimental::TlsCredentials(options);
  return dialer;
}

std::shared_ptr<grpc::Channel> Dialer::Open() const {
  grpc::ChannelArguments arguments;
  // Diagnostics and generated code come in one message.
  arguments.SetMaxReceiveMessageSize(-1);
  // `http_proxy` is set for the web, and would catch even loopback addresses.
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  // A new client tries at once, whatever back-off an earlier one had reached.
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  if (tls_ && !server_name_.empty()) arguments.SetSslTargetNameOverride(server_name_);
  // So that a call ends if the daemon's machine has gone, and routers keep a silent one's path.
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, 20'000);
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, 20'000);
  arguments.SetInt("grpc.http2.ping_timeout_ms", 20'000);
  arguments.SetInt(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  return grpc::CreateCustomChannel(address_, credentials_, arguments);
}

void Dialer::FailToReach(const grpc::Status& status, std::chrono::duration<double> timeout) const {
  Diagnose(status);
  std::string cause(InnermostCause(status.error_message()));
  if (status.error_code() == grpc::DEADLINE_EXCEEDED) {
    cause = std::format("no answer in {:.2g} s", timeout.count());
  } else if (status.error_code() == grpc::UNIMPLEMENTED) {
    cause = "another service answers there";
  }
  throw Error(Code::kUnavailable, "NO_DAEMON",
              absl::StrCat("no Kiln daemon at ", address_, " (", cause,
                           "); start kilnd there, or check the address"));
}

void Dialer::Diagnose(const grpc::Status& status) const {
  const std::string& said = status.error_message();
  const std::string daemon = "the daemon at " + address_;
  // BoringSSL writes its reasons as names, and OpenSSL as words.
  const std::string words = absl::StrReplaceAll(said, {{"_", " "}});
  const auto says = [&](std::string_view text) { return absl::StrContainsIgnoreCase(words, text); };
  const auto fail = [](const auto&... pieces) {
    throw Error(Code::kUnavailable, "TLS_FAILED", absl::StrCat(pieces...));
  };
  if (says("is not in peer certificate") || says("Hostname Verification")) {
    fail("the certificate of ", daemon, " is not for ",
         server_name_.empty() ? "that host" : server_name_,
         "; use a name that it has, in the address or as the server name");
  }
  if (status.error_code() == grpc::UNAUTHENTICATED) {
    throw Error(Code::kUnauthenticated, "UNAUTHENTICATED",
                absl::StrCat(daemon, " refuses this client: ", said));
  }
  if (status.error_code() != grpc::UNAVAILABLE) return;
  if (says("certificate verify failed")) {
    if (says("expired")) fail("the certificate of ", daemon, " has expired");
    if (says("not yet valid")) fail("the certificate of ", daemon, " is not yet valid");
    if (says("issuer") || says("self-signed") || says("signature")) {
      fail("the certificate of ", daemon, " is not signed by an authority in ", authorities_,
           "; give the CA that signed it");
    }
    fail("the certificate of ", daemon, " cannot be trusted: ", said.substr(said.rfind(':') + 1));
  }
  if (says("wrong version number") || says("packet length too long")) {
    fail(daemon, " does not use TLS; turn it off here, if the way there is private");
  }
  // A daemon that dislikes the client's side of a handshake only hangs up.
  if (!says("Socket closed") && !says("reset by peer") && !says("Broken pipe") && !says("alert")) {
    return;
  }
  if (!tls_) fail(daemon, " hung up at once; if it uses TLS, give its CA or turn TLS on");
  if (has_certificate_) {
    fail(daemon, " hung up at once; its client_ca may not have signed this client's certificate");
  }
}

}  // namespace internal

Credentials Credentials::FromEnvironment() {
  using internal::Variable;
  Credentials credentials = {.token = Variable("KILN_TOKEN"),
                             .token_file = Variable("KILN_TOKEN_FILE"),
                             .ca_file = Variable("KILN_CA"),
                             .certificate_file = Variable("KILN_CERT"),
                             .key_file = Variable("KILN_KEY"),
                             .server_name = Variable("KILN_SERVER_NAME")};
  const std::string tls = Variable("KILN_TLS");
  if (!tls.empty() && !absl::SimpleAtob(tls, &credentials.tls.emplace())) {
    throw internal::BadCredentials("KILN_TLS must be 1 or 0");
  }
  return credentials;
}

}  // namespace kiln
