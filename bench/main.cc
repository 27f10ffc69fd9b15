// kiln-bench: the measurements that need the C++ client.
#include <CLI/CLI.hpp>
#include <exception>
#include <iostream>
#include <optional>
#include <stdexcept>
#include <string>

#include "bench/latency.h"
#include "bench/pipelining.h"
#include "bench/transfers.h"
#include "client/cli/local_daemon.h"
#include "kiln/kiln.h"

namespace kiln::bench {
namespace {

struct Flags {
  std::string server;
  std::string device;
  bool stopping = false;
  std::optional<int> statements;
  std::optional<int> launches;
  std::optional<size_t> mebibytes;
  int connections = kDefaultConnections;
};

Device ChosenDevice(const Client& client, const std::string& wanted) {
  const DeviceList list = client.Devices();
  const std::string& name = wanted.empty() ? list.default_device : wanted;
  for (const Device& device : list.devices) {
    if (device.name != name && device.uuid != name) continue;
    if (!device.gpu && !list.note.empty()) std::cerr << "note: " << list.note << '\n';
    return device;
  }
  throw std::runtime_error("there is no device " + name);
}

void RunAll(const Flags& flags) {
  std::optional<EchoServer> echo;
  // Transfers are compared with TCP, so they go by it too.
  const bool tcp = flags.mebibytes.has_value();
  if (flags.launches) echo.emplace(flags.server.empty() ? !tcp : flags.server.starts_with("unix:"));
  std::optional<cli::LocalDaemon> local;
  if (flags.server.empty()) local.emplace(std::stop_token(), tcp);
  const Client client(local ? local->address() : flags.server, {.device = flags.device});
  const Device device = ChosenDevice(client, flags.device);
  if (flags.stopping) MeasureStopping(client, device.gpu ? 1 << 20 : 1 << 12);
  if (flags.statements) MeasureCompiling(client, *flags.statements);
  if (flags.launches) MeasurePipelining(client, *echo, *flags.launches);
  if (flags.mebibytes) {
    MeasureTransfers(client, device, local ? std::optional(local->pid()) : std::nullopt,
                     *flags.mebibytes << 20U, flags.connections);
  }
}

}  // namespace
}  // namespace kiln::bench

int main(int argc, char** argv) try {
  kiln::bench::Flags flags;
  CLI::App app("Times what a client sees. bench/table.py measures the speed of kernels.");
  app.add_option("--server", flags.server, "A daemon to use, instead of starting a private one");
  app.add_option("--device", flags.device, "A device's name or UUID");
  CLI::App* figures = app.add_option_group("Figures")->require_option();
  figures->add_flag("--stopping", flags.stopping, "Time how soon a deadline stops a kernel");
  figures
      ->add_option("--compiling", flags.statements,
                   "Time compiling a kernel of this many statements, and ten times that")
      ->check(CLI::Range(4, 10000));
  figures
      ->add_option(
          "--pipelining", flags.launches,
          "Time this many tiny launches in a row, and a launch with the read of its result")
      ->check(CLI::Range(1, 10'000'000));
  figures
      ->add_option("--transfers", flags.mebibytes,
                   "Time the upload and download of this many MiB, beside one TCP socket")
      ->check(CLI::Range(1, 1 << 20));
  app.add_option("--connections", flags.connections, "How many a transfer uses");
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  }
  kiln::bench::RunAll(flags);
  return 0;
} catch (const std::exception& error) {
  std::cerr << "kiln-bench: " << error.what() << '\n';
  return 1;
}
