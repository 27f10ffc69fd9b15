#include "client/cli/identity.h"

#include <fcntl.h>
#include <unistd.h>

#include <CLI/CLI.hpp>
#include <cerrno>
#include <memory>
#include <system_error>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "client/cli/console.h"
#include "common/credentials.h"

namespace kiln::cli {
namespace {

struct TokenRequest {
  std::string tenant;
  std::string out;
  bool admin = false;
};

// A file that is there already may hold the only copy of another token.
void SaveToken(const std::string& path, const std::string& line) {
  const int file = open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
  if (file < 0) throw std::system_error(errno, std::generic_category(), "cannot create " + path);
  const absl::Cleanup release = [&] { close(file); };
  if (write(file, line.data(), line.size()) == std::ssize(line) && fsync(file) == 0) return;
  const int cause = errno;
  unlink(path.c_str());
  throw std::system_error(cause, std::generic_category(), "cannot write " + path);
}

void MakeToken(const TokenRequest& request) {
  if (!FollowsNameRule(request.tenant)) {
    throw UsageError(absl::StrCat("a tenant's name is ", kNameRule));
  }
  const absl::StatusOr<std::string> token = NewToken();
  if (!token.ok()) throw std::runtime_error(std::string(token.status().message()));
  const char* const quote = absl::StrContains(request.tenant, '.') ? "\"" : "";
  const std::string lines =
      absl::StrCat("\n[tenants.", quote, request.tenant, quote, "]\ntokens = [\"",
                   FormatHash(HashToken(*token)), "\"]\n", request.admin ? "admin = true\n" : "");
  if (!request.out.empty()) {
    SaveToken(request.out, *token + "\n");
    Print(lines);
    return;
  }
  Print(*token + "\n");
  Note(
      absl::StrCat("the token is shown only this once. Add these lines to the daemon's config "
                   "file, or the hash to the tenant's list if it has one, and reload:\n",
                   lines));
}

}  // namespace

void AddCredentialOptions(CLI::App& command, Credentials& typed) {
  const auto add = [&](const char* name, std::string& value, const char* help) {
    return command.add_option(name, value, help)->type_name("FILE")->group("Credentials");
  };
  add("--token-file", typed.token_file, "Holds a token; by default $KILN_TOKEN, $KILN_TOKEN_FILE");
  add("--ca", typed.ca_file, "The authority that signed the daemon's certificate ($KILN_CA)");
  add("--cert", typed.certificate_file, "This client's certificate ($KILN_CERT)");
  add("--key", typed.key_file, "The key of that certificate ($KILN_KEY)");
  add("--server-name", typed.server_name, "The name in the daemon's certificate, if not its host")
      ->type_name("NAME");
  command.add_flag_callback(
             "--tls", [&typed] { typed.tls = true; }, "Use TLS ($KILN_TLS=1)")
      ->group("Credentials");
  command
      .add_flag_callback(
          "--plaintext", [&typed] { typed.tls = false; }, "Use no TLS ($KILN_TLS=0)")
      ->group("Credentials");
  // The message for an unknown option would repeat the token.
  command
      .add_option_function<std::string>(
          "--token",
          [](const std::string& /*token*/) {
            throw UsageError(
                "other users can see a command's arguments; give the token in KILN_TOKEN, or with "
                "--token-file");
          })
      ->group("");
}

Credentials WithEnvironment(const Credentials& typed) {
  Credentials result = Credentials::FromEnvironment();
  if (!typed.token_file.empty() || !typed.certificate_file.empty()) {
    // The daemon prefers a token to a certificate, so one in the environment would decide.
    result.token.clear();
    result.token_file = typed.token_file;
  }
  if (!typed.certificate_file.empty()) result.key_file.clear();
  for (const auto field : {&Credentials::ca_file, &Credentials::certificate_file,
                           &Credentials::key_file, &Credentials::server_name}) {
    if ((typed.*field).empty()) continue;
    result.*field = typed.*field;
    result.tls = true;
  }
  if (typed.tls) result.tls = typed.tls;
  return result;
}

void DefineTokenCommand(CLI::App& app) {
  const auto request = std::make_shared<TokenRequest>();
  CLI::App& make = *app.add_subcommand("token", "Make tokens, with no daemon")
                        ->require_subcommand(1)
                        ->add_subcommand("new", "Make a token, and its lines for the config file");
  make.add_option("TENANT", request->tenant, "Whose it is")->required()->type_name("");
  make.add_flag("--admin", request->admin, "The tenant may use `kiln admin`");
  make.add_option("--out", request->out, "Put the token in a new, private file; print the lines")
      ->type_name("FILE");
  make.callback([request] { MakeToken(*request); });
}

}  // namespace kiln::cli
