// The `kiln` command.

#include <CLI/CLI.hpp>
#include <atomic>
#include <chrono>
#include <csignal>
#include <cstdlib>
#include <thread>

#include "absl/log/globals.h"
#include "client/cli/admin.h"
#include "client/cli/commands.h"
#include "client/cli/console.h"
#include "client/cli/generate.h"
#include "client/cli/identity.h"
#include "kiln/client.h"
#include "kiln/error.h"

namespace kiln::cli {
namespace {

// Turns Ctrl-C, SIGTERM and SIGHUP into a stop request, so that calls are cancelled and handles
// free what they hold on the daemon. It must be made before any other thread starts.
class Interruption {
 public:
  Interruption() {
    std::signal(SIGPIPE, SIG_IGN);
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGINT);
    sigaddset(&signals, SIGTERM);
    // A terminal that closes; but not under nohup.
    if (std::signal(SIGHUP, SIG_IGN) != SIG_IGN) {
      std::signal(SIGHUP, SIG_DFL);
      sigaddset(&signals, SIGHUP);
    }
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

// Also makes `body` the command's, since the workspace's default depends on other options.
void AddWorkspaceOption(CLI::App& command, Options& options, void (*body)(const Options&)) {
  const CLI::Option* const option =
      command.add_option("-w,--workspace", options.workspace, "By default $KILN_WORKSPACE")
          ->type_name("NAME");
  command.callback([&options, option, body] {
    const char* const variable = std::getenv("KILN_WORKSPACE");  // NOLINT(concurrency-mt-unsafe)
    if (option->empty() && !options.local && variable != nullptr) options.workspace = variable;
    body(options);
  });
}

void AddLeaseOption(CLI::App& command, Options& options) {
  command
      .add_option("--lease", options.lease,
                  "How long the workspace lives with no call; at first an hour")
      ->type_name("TIME");
}

void DefineRun(CLI::App& app, Options& options) {
  CLI::App& run = *app.add_subcommand("run", "Run a kernel or graph");
  run.add_option("FILE", options.file, "A .kiln file, or std.NAME from the standard library")
      ->required()
      ->type_name("");
  run.add_option("ARGUMENTS", options.words,
                 "The entry, unless there is only one, then NAME=VALUE for each parameter. A value "
                 "is a number, true or false, a JSON list, a .npy, PNG or JPEG file, FILE:TENSOR "
                 "for a .npz or .safetensors file, or @name for an array of the workspace")
      ->type_name("");
  run.add_option("--out", options.out, "Write each array that comes back to DIR/NAME.npy")
      ->type_name("DIR");
  run.add_option("--save", options.saves,
                 "Write one array to a .npy, .safetensors, .png or .jpg file")
      ->type_name("NAME=FILE")
      ->allow_extra_args(false);
  run.add_flag("--profile", options.profile, "Show where the time went, and for each kernel");
  AddWorkspaceOption(run, options, Run);
  AddLeaseOption(run, options);
  AddEntryOptions(run, options);
}

void DefineWorkspaceCommands(CLI::App& app, Options& options) {
  const auto define = [&](const char* name, const char* help, void (*body)(const Options&)) {
    CLI::App* const command = app.add_subcommand(name, help);
    AddWorkspaceOption(*command, options, body);
    AddDaemonOptions(*command, options);
    return command;
  };
  CLI::App& put = *define("put", "Put arrays in a workspace", Put);
  put.add_option("ARRAYS", options.words,
                 "FILE, FILE:TENSOR, NAME=FILE, NAME=FILE:TENSOR or NAME=[1,2,3]. An archive by "
                 "itself stands for all its tensors, and a * in TENSOR stacks numbered ones")
      ->required()
      ->type_name("");
  put.add_flag("--stack", options.stack, "Stack an archive's h.0.w, h.1.w and on as h.w");
  put.add_option("--dtype", options.dtype, "Convert floats, or integers, to this")
      ->type_name("TYPE");
  put.add_option("--device", options.device, "For a new workspace")->type_name("NAME");
  AddLeaseOption(put, options);

  CLI::App& get = *define("get", "Print or save arrays of a workspace", Get);
  get.add_option("ARRAYS", options.words, "NAME, a pattern such as 'h.*', or NAME=FILE")
      ->type_name("");
  CLI::Option* const out =
      get.add_option("--out", options.out, "Write each to DIR/NAME.npy")->type_name("DIR");
  get.add_option("-o,--output", options.output,
                 "Write all to a .safetensors file, or one to a .npy, .png or .jpg file")
      ->type_name("FILE")
      ->excludes(out);
  get.add_flag("--accept-incomplete", options.accept_incomplete,
               "Take as it is what a failed run or upload left");

  define("ls", "List the arrays of a workspace, or with none the workspaces", List)
      ->add_option("ARRAYS", options.words, "Names, or patterns such as 'h.*'")
      ->type_name("");

  CLI::App& rm = *define("rm", "Remove arrays from a workspace", Remove);
  rm.add_option("ARRAYS", options.words, "Names, or patterns such as 'h.*'")->type_name("");
  rm.add_flag("--all", options.all, "Close the workspace, which frees all that it has");
}

void DefineGenerate(CLI::App& app) {
  const auto options = std::make_shared<GenerateOptions>();
  CLI::App& generate = *app.add_subcommand("generate", "Write the C++ header for a module");
  generate.add_option("FILE", options->file, "A .kiln file")->required()->type_name("");
  generate.add_option("-o,--output", options->output, "Write to a file")->type_name("FILE");
  generate.add_option("--namespace", options->cpp_namespace, "By default the file's name")
      ->type_name("NAME");
  generate.callback([options] { Generate(*options); });
}

void DefineCommands(CLI::App& app, Options& options) {
  DefineRun(app, options);
  DefineWorkspaceCommands(app, options);

  CLI::App& top = *app.add_subcommand("top", "Watch the devices, and your workspaces and runs");
  top.add_option("--interval", options.interval, "Between frames; 1s by default")
      ->type_name("TIME");
  top.add_flag("--once", options.once, "Print one snapshot, as is done for a pipe or a file");
  AddDaemonOptions(top, options);
  top.callback([&] { Top(options); });

  CLI::App& check = *app.add_subcommand("check", "Check source files, with no daemon");
  check.add_option("FILE", options.files, ".kiln files")->required()->type_name("");
  check.add_flag("--library", options.library, "They are files of the standard library");
  check.callback([&] { Check(options); });

  CLI::App& compile = *app.add_subcommand("compile", "Show the code of a kernel or graph");
  compile.add_option("FILE", options.file, "A .kiln file, or std.NAME from the standard library")
      ->required()
      ->type_name("");
  compile.add_option("ENTRY", options.entry, "Not needed if there is only one")->type_name("");
  compile.add_option("--emit", options.emit, "ir, glsl, spirv, wgsl or llvm")
      ->required()
      ->type_name("FORM");
  compile.add_option("-o,--output", options.output, "Write to a file")->type_name("FILE");
  AddEntryOptions(compile, options);
  compile.callback([&] { Compile(options); });

  DefineGenerate(app);

  CLI::App& devices = *app.add_subcommand("devices", "List the daemon's devices");
  AddDaemonOptions(devices, options);
  devices.callback([&] { Devices(options); });

  CLI::App& health = *app.add_subcommand("health", "Exit with 0 if the daemon serves, or with 1");
  health.add_option("--device", options.device, "Ask about one, by its name")->type_name("NAME");
  AddDaemonOptions(health, options);
  health.get_option("--local")->group("");
  health.callback([&] { Health(options); });
}

void Dispatch(int argc, char** argv, std::stop_token stop) {
  Options options{.stop = std::move(stop)};
  CLI::App app("Runs Kiln programs on a daemon's GPU.", "kiln");
  app.set_version_flag("--version", "kiln " KILN_VERSION);
  app.require_subcommand(0, 1);
  // These may come before the command too.
  AddDaemonOptions(app, options);
  DefineCommands(app, options);
  CLI::App& admin = *app.add_subcommand("admin", "See and stop the work of all tenants");
  AddDaemonOptions(admin, options);
  DefineAdminCommands(admin, options);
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
    std::string names;
    for (const CLI::App* command : app.get_subcommands(nullptr)) names += " " + command->get_name();
    throw UsageError("name a command:" + names + "; see --help");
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
    std::string message = error.what();
    if (error.reason() == "WORKSPACE_LOST") {
      message += " (`kiln put` and `kiln run` do that, and `kiln rm --all` closes it)";
    }
    // Diagnostics begin with their place, for editors to jump to.
    (error.reason() == "COMPILE_ERROR" ? Say : Complain)(message);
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
