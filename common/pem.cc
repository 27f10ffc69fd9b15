#include "common/pem.h"

#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/ssl.h>

#include <array>
#include <ctime>
#include <memory>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "common/credentials.h"
#include "common/status.h"

namespace kiln {
namespace {

template <typename T, auto Free>
using Owned = std::unique_ptr<T, std::integral_constant<decltype(Free), Free>>;
using Certificate = Owned<X509, X509_free>;

Owned<BIO, BIO_free> Stream(const std::string& text) {
  StartOpenSsl();
  return Owned<BIO, BIO_free>(BIO_new_mem_buf(text.data(), static_cast<int>(text.size())));
}

// OpenSSL would otherwise ask at the terminal.
int NoPassword(char* /*buffer*/, int /*size*/, int /*writing*/, void* /*data*/) { return -1; }

// Errors that stay in the thread's queue would be taken for those of a later handshake.
unsigned long TakeError() {  // NOLINT(google-runtime-int)
  const auto error = ERR_peek_last_error();
  ERR_clear_error();
  return error;
}

absl::Status Unusable(const std::string& path) {
  const char* const reason = ERR_reason_error_string(TakeError());
  return absl::InvalidArgumentError(
      absl::StrCat(path, " cannot be used for TLS: ", absl::NullSafeStringView(reason)));
}

absl::StatusOr<std::vector<Certificate>> ParseCertificates(const std::string& path,
                                                           const std::string& text) {
  std::vector<Certificate> found;
  const auto stream = Stream(text);
  while (X509* const next = PEM_read_bio_X509_AUX(stream.get(), nullptr, NoPassword, nullptr)) {
    found.emplace_back(next);
  }
  if (ERR_GET_REASON(TakeError()) != PEM_R_NO_START_LINE) {
    return absl::InvalidArgumentError(path + " has a certificate that is damaged or cut short");
  }
  if (found.empty()) return absl::InvalidArgumentError(path + " has no certificate in PEM form");
  return found;
}

std::string DateOf(const ASN1_TIME* time) {
  std::tm parts = {};
  ASN1_TIME_to_tm(time, &parts);
  std::array<char, 32> text{};
  return {text.data(), std::strftime(text.data(), text.size(), "%F %R UTC", &parts)};
}

absl::Status CheckDates(const std::string& path, const X509& certificate) {
  const ASN1_TIME* const start = X509_get0_notBefore(&certificate);
  const ASN1_TIME* const end = X509_get0_notAfter(&certificate);
  if (X509_cmp_current_time(end) < 0) {
    return absl::InvalidArgumentError(absl::StrCat(path, " expired on ", DateOf(end)));
  }
  if (X509_cmp_current_time(start) > 0) {
    return absl::InvalidArgumentError(absl::StrCat(path, " is not valid before ", DateOf(start)));
  }
  return absl::OkStatus();
}

}  // namespace

void StartOpenSsl() { OPENSSL_init_crypto(OPENSSL_INIT_NO_ATEXIT, nullptr); }

absl::StatusOr<std::string> ReadAuthorities(const std::string& path) {
  KILN_ASSIGN_OR_RETURN(std::string text, ReadTextFile(path));
  KILN_RETURN_IF_ERROR(ParseCertificates(path, text).status());
  return text;
}

absl::StatusOr<KeyPair> ReadKeyPair(const std::string& certificate_path,
                                    const std::string& key_path) {
  KeyPair pair;
  KILN_ASSIGN_OR_RETURN(pair.certificates, ReadTextFile(certificate_path));
  KILN_ASSIGN_OR_RETURN(pair.key, ReadTextFile(key_path));
  KILN_ASSIGN_OR_RETURN(const std::vector<Certificate> chain,
                        ParseCertificates(certificate_path, pair.certificates));
  const Owned<EVP_PKEY, EVP_PKEY_free> key(
      PEM_read_bio_PrivateKey(Stream(pair.key).get(), nullptr, NoPassword, nullptr));
  const bool matches = key && X509_check_private_key(chain.front().get(), key.get()) == 1;
  TakeError();
  if (!key) {
    return absl::InvalidArgumentError(
        key_path + (absl::StrContains(pair.key, "ENCRYPTED")
                        ? " is encrypted; write it out with no password, by `openssl pkey`"
                        : " has no private key in PEM form"));
  }
  if (!matches) {
    return absl::InvalidArgumentError(
        absl::StrCat(key_path, " is not the key of the first certificate in ", certificate_path));
  }
  // This refuses what is too weak.
  const Owned<SSL_CTX, SSL_CTX_free> context(SSL_CTX_new(TLS_method()));
  if (!context || SSL_CTX_use_certificate(context.get(), chain.front().get()) != 1) {
    return Unusable(certificate_path);
  }
  for (size_t i = 1; i < chain.size(); ++i) {
    if (SSL_CTX_add1_chain_cert(context.get(), chain[i].get()) != 1) {
      return Unusable(certificate_path);
    }
  }
  pair.validity = CheckDates(certificate_path, *chain.front());
  return pair;
}

}  // namespace kiln
