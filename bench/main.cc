// kiln-bench: the device time of each row, through a daemon and with every check on.
#include <CLI/CLI.hpp>
#include <algorithm>
#include <chrono>
#include <exception>
#include <format>
#include <iomanip>
#include <iostream>
#include <optional>
#include <string>
#include <vector>

#include "bench/latency.h"
#include "bench/rows.h"
#include "client/cli/local_daemon.h"
#include "kiln/kiln.h"

namespace kiln::bench {
namespace {

constexpr const char* kSource =
#include "bench/kernels.kiln.inc"
    ;

constexpr int kWarmUps = 10;
constexpr int kRuns = 31;

struct Flags {
  std::string server;
  std::string device;
  std::optional<int> log2_elements;
  bool json = false;
  bool cold = false;
  bool stopping = false;
  std::optional<int> statements;
};

struct Measurement {
  std::string_view entry;
  size_t elements = 0;
  size_t bytes = 0;
  double seconds = 0;
};

// NVIDIA's driver lowers an idle card's clocks, and raises them only under sustained Vulkan work,
// where CUDA holds them up for as long as it has a context.
void Wake(const Module& module) {
  const auto end = std::chrono::steady_clock::now() + std::chrono::seconds(1);
  while (std::chrono::steady_clock::now() < end) module.Run("wake");
}

Measurement Measure(const Client& client, const Module& module, const Row& row, size_t elements,
                    bool wake) {
  const Work work = row.prepare(client, elements);
  if (wake) Wake(module);
  for (int i = 0; i < kWarmUps; ++i) module.Run(row.entry, work.arguments);
  std::vector<double> seconds(kRuns);
  for (double& run : seconds) run = module.Run(row.entry, work.arguments).done.device_seconds;
  work.verify(kWarmUps + kRuns);
  std::ranges::sort(seconds);
  return {row.entry, elements, work.bytes, seconds[kRuns / 2]};
}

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

void PrintTable(const Device& device, const std::vector<Measurement>& rows) {
  std::cout << std::format("{}: {}, driver {}\nMedian device time of {} runs, results verified\n\n",
                           device.name, device.model, device.driver, kRuns);
  std::cout << std::format("{:<12}{:>12}{:>12}{:>10}\n", "entry", "elements", "µs", "GB/s");
  for (const Measurement& row : rows) {
    std::cout << std::format("{:<12}{:>12}{:>12.1f}{:>10.1f}\n", row.entry, row.elements,
                             row.seconds * 1e6, row.bytes / row.seconds / 1e9);
  }
}

void PrintJson(const Device& device, const std::vector<Measurement>& rows) {
  std::cout << R"({"model": )" << std::quoted(device.model) << R"(, "driver": )"
            << std::quoted(device.driver) << R"(, "rows": [)";
  for (const Measurement& row : rows) {
    std::cout << std::format(R"({}{{"entry": "{}", "elements": {}, "bytes": {}, "seconds": {}, )"
                             R"("warm_ups": {}, "runs": {}}})",
                             &row == rows.data() ? "" : ", ", row.entry, row.elements, row.bytes,
                             row.seconds, kWarmUps, kRuns);
  }
  std::cout << "]}\n";
}

void RunAll(const Flags& flags) {
  std::optional<cli::LocalDaemon> local;
  if (flags.server.empty()) local.emplace(std::stop_token());
  const Client client(local ? local->address() : flags.server, {.device = flags.device});
  const Device device = ChosenDevice(client, flags.device);
  if (flags.stopping) MeasureStopping(client, device.gpu ? 1 << 20 : 1 << 12);
  if (flags.statements) MeasureCompiling(client, *flags.statements);
  if (flags.stopping || flags.statements) return;
  const Module module = client.Compile(kSource, {.file_name = "kernels.kiln"});
  const size_t elements = size_t{1} << flags.log2_elements.value_or(device.gpu ? 28 : 22);
  std::vector<Measurement> rows;
  for (const Row& row : Rows())
    rows.push_back(Measure(client, module, row, elements, device.gpu && !flags.cold));
  (flags.json ? PrintJson : PrintTable)(device, rows);
}

}  // namespace
}  // namespace kiln::bench

int main(int argc, char** argv) try {
  kiln::bench::Flags flags;
  CLI::App app("Measures the device time of Kiln's kernels on resident arrays.");
  app.add_option("--server", flags.server, "A daemon to use, instead of starting a private one");
  app.add_option("--device", flags.device, "A device's name or UUID");
  app.add_option("--log2-elements", flags.log2_elements, "The size: 28 on a GPU, otherwise 22")
      ->check(CLI::Range(0, 32));
  app.add_flag("--cold", flags.cold, "Do not keep a GPU busy for a second before each row");
  app.add_flag("--stopping", flags.stopping, "Instead, time how soon a deadline stops a kernel");
  app.add_option("--compiling", flags.statements,
                 "Instead, time compiling a kernel of this many statements, and ten times that")
      ->check(CLI::Range(4, 10000));
  app.add_flag("--json", flags.json, "Print JSON instead of a table");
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
