// The `kiln` command.

#include <CLI/CLI.hpp>
#include <atomic>
#include <chrono>
#include <csignal>
#include <thread>

#include "absl/log/globals.h"
#include "client/cli/commands.h"
#include "client/cli/console.h"
#include "client/cli/identity.h"
#include "kiln/client.h"
#include "kiln/error.h"

namespace kiln::cli {
namespace {

// Turns Ctrl-C and SIGTERM into a stop request, so that calls are cancelled and handles free what
// they hold on the daemon. It must be made before any other thread starts.
class Interruption {
 public:
  Interruption() {
    std::signal(SIGPIPE, SIG_IGN);
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGINT);
    sigaddset(&signals, SIGTERM);
    pthread_sigmask(SIG_BLOCK, &signals, nullptr);
    std::thread([signals, stop = stop_] {
      int number = 0;
      sigwait(&signals, &number);
      received_ = number;
      stop.request_stop();
      // What a stop request cannot end, such as a read from a pipe, ends here.
      const timespec grace{.tv_sec = 5};
      sigtimedwait(&signals, nullptr, &grace);
      PassOn();
    }).detach();
  }

  std::stop_token token() const { return stop_.get_token(); }

  // Ends the process by the signal, if there was one, so that a shell's loop ends too.
  static void PassOn() {
    if (received_ == 0) return;
    sigset_t none;
    sigemptyset(&none);
    std::signal(received_, SIG_DFL);
    pthread_sigmask(SIG_SETMASK, &none, nullptr);
    std::raise(received_);
  }

 private:
  static inline std::atomic<int> received_ = 0;
  std::stop_source stop_;
};

void AddDaemonOptions(CLI::App& command, Options& options) {
  command
      .add_option("--server", options.server,
                  "The daemon; by default $KILN_SERVER, or " + std::string(kDefaultAddress))
      ->type_name("ADDRESS");
  command.add_flag("--local", options.local, "Start a private kilnd for this one command");
  command.add_option("--timeout", options.timeout, "A deadline, such as 2s, 500ms or 1m30s")
      ->type_name("TIME");
  AddCredentialOptions(command, options.credentials);
}

void AddEntryOptions(CLI::App& command, Options& options) {
  command.add_option("-g,--generic", options.generics, "Set a type or constant: T=f32, TILE=32")
      ->type_name("NAME=VALUE")
      ->allow_extra_args(false);
  command.add_option("--device", options.device, "A name from `kiln devices`, or a UUID")
      ->type_name("NAME");
  AddDaemonOptions(command, options);
}

void DefineRun(CLI::App& app, Options& options) {
  CLI::App& run = *app.add_subcommand("run", "Run a kernel or graph");
  run.add_option("FILE", options.file, "A .kiln file, or std.NAME from the standard library")
      ->required()
      ->type_name("");
  run.add_option("ARGUMENTS", options.words,
                 "The entry, unless there is only one, then NAME=VALUE for each parameter. A value "
                 "is a number, true or false, a JSON list, a .npy, PNG or JPEG file, or @name for "
                 "an array of the workspace")
      ->type_name("");
  run.add_option("--out", options.out, "Write each array that comes back to DIR/NAME.npy")
      ->type_name("DIR");
  run.add_option("--save", options.saves, "Write one array to a .npy, .png or .jpg file")
      ->type_name("NAME=FILE")
      ->allow_extra_args(false);
  run.add_option("--workspace", options.workspace, "The workspace that holds the @name arrays")
      ->type_name("NAME");
  run.add_flag("--timings", options.timings, "Show where the time went, and for each kernel");
  AddEntryOptions(run, options);
  run.callback([&] { Run(options); });
}

void DefineCommands(CLI::App& app, Options& options) {
  DefineRun(app, options);

  CLI::App& check = *app.add_subcommand("check", "Check source files, with no daemon");
  check.add_option("FILE", options.files, ".kiln files")->required()->type_name("");
  check.add_flag("--library", options.library, "They are files of the standard library");
  check.callback([&] { Check(options); });

  CLI::App& compile = *app.add_subcommand("compile", "Show the code of a kernel or graph");
  compile.add_option("FILE", options.file, "A .kiln file, or std.NAME from the standard library")
      ->required()
      ->type_name("");
  compile.add_option("ENTRY", options.entry, "Not needed if there is only one")->type_name("");
  compile.add_option("--emit", options.emit, "ir, glsl or spirv")->required()->type_name("FORM");
  compile.add_option("-o,--output", options.output, "Write to a file")->type_name("FILE");
  AddEntryOptions(compile, options);
  compile.callback([&] { Compile(options); });

  CLI::App& devices = *app.add_subcommand("devices", "List the daemon's devices");
  AddDaemonOptions(devices, options);
  devices.callback([&] { Devices(options); });
}

void Dispatch(int argc, char** argv, std::stop_token stop) {
  Options options{.stop = std::move(stop)};
  CLI::App app("Runs Kiln programs on a daemon's GPU.", "kiln");
  app.set_version_flag("--version", "kiln " KILN_VERSION);
  app.require_subcommand(0, 1);
  // These may come before the command too.
  AddDaemonOptions(app, options);
  DefineCommands(app, options);
  DefineTokenCommand(app);
  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& help) {
    app.exit(help);
    return;
  } catch (const CLI::ParseError& error) {
    throw UsageError(std::string(error.what()) + "; see --help");
  }
  if (app.get_subcommands().empty()) {
    throw UsageError("name a command: run, check, compile or devices; see --help");
  }
}

int ExitStatus(int argc, char** argv, const std::stop_token& stop) {
  try {
    Dispatch(argc, argv, stop);
    return 0;
  } catch (const UsageError& error) {
    Complain(error.what());
    return kWrongCall;
  } catch (const QuietFailure&) {
    return kFailedJob;
  } catch (const Error& error) {
    // Diagnostics begin with their place, for editors to jump to.
    (error.reason() == "COMPILE_ERROR" ? Say : Complain)(error.what());
  } catch (const std::bad_alloc&) {
    Complain("this machine is out of memory");
  } catch (const std::exception& error) {
    Complain(error.what());
  }
  return kFailedJob;
}

}  // namespace
}  // namespace kiln::cli

int main(int argc, char** argv) {
  const kiln::cli::Interruption interruption;
  // gRPC logs each failed handshake, which the error then explains. GRPC_VERBOSITY overrides this.
  absl::SetMinLogLevel(absl::LogSeverityAtLeast::kError);
  const int status = kiln::cli::ExitStatus(argc, argv, interruption.token());
  kiln::cli::Interruption::PassOn();
  return status;
}
