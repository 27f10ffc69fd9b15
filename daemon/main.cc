#include "daemon/main.h"

#include <malloc.h>
#include <poll.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <future>
#include <iostream>
#include <string_view>
#include <thread>
#include <utility>

#include "absl/log/globals.h"
#include "absl/log/log.h"
#include "absl/strings/str_cat.h"
#include "backends/clock_keeper.h"
#include "backends/discover.h"
#include "common/status.h"
#include "daemon/config.h"
#include "daemon/doctor.h"
#include "daemon/log.h"
#include "daemon/metrics.h"
#include "daemon/reload.h"
#include "daemon/rpc/server.h"
#include "daemon/runtime/runtime.h"
#include "daemon/service_manager.h"

namespace kiln::daemon {
namespace {

// `kilnd hold-clocks-of UUID` is the process that the daemon starts for --hold-clocks.
constexpr std::string_view kClockHolderWord = "hold-clocks-of";
// After the grace period, for cancelled calls to end and devices to close.
constexpr auto kWindingUp = std::chrono::seconds(5);

// A descriptor that becomes readable on SIGTERM, SIGINT or SIGHUP. Threads inherit the mask, so
// this must come before the first of them.
int WatchSignals() {
  std::signal(SIGPIPE, SIG_IGN);
  // A write past the limit on a file's size then merely fails.
  std::signal(SIGXFSZ, SIG_IGN);
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGTERM);
  sigaddset(&signals, SIGINT);
  sigaddset(&signals, SIGHUP);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  return signalfd(-1, &signals, SFD_CLOEXEC);
}

void WaitForEnd(int signals, bool watch_stdin, Reloader& reloader, Runtime& runtime,
                const ServiceManager& manager) {
  std::array<pollfd, 2> watched = {{{signals, POLLIN, 0}, {STDIN_FILENO, POLLIN, 0}}};
  while (true) {
    const int pause = manager.pulse_milliseconds();
    if (pause > 0) runtime.TakePulse([&manager] { manager.Alive(); });
    if (poll(watched.data(), watch_stdin ? 2 : 1, pause) <= 0) continue;
    if (watched[0].revents != 0) {
      signalfd_siginfo received = {};
      if (read(signals, &received, sizeof received) < 0 || received.ssi_signo != SIGHUP) return;
      reloader.Reload().IgnoreError();
      continue;
    }
    std::array<char, 4096> ignored{};
    if (read(STDIN_FILENO, ignored.data(), ignored.size()) <= 0) return;
  }
}

int Report(const absl::Status& status) {
  if (!status.ok()) std::cerr << "kilnd: error: " << status.message() << '\n';
  return status.ok() ? 0 : 1;
}

// A compile cannot be interrupted, and nor can a kernel on some devices.
void ExitAtTheLatest(Clock::duration time, const absl::Status& status) {
  std::thread([time, status] {
    std::this_thread::sleep_for(time);
    LOG(WARNING) << "exiting without waiting for work that cannot be stopped";
    std::_Exit(Report(status));
  }).detach();
}

// Each thread's arena would otherwise keep megabytes at its end, out of reach of malloc_trim.
// Having fewer arenas does as much, but makes compiles that run side by side three times slower.
void LimitIdleMemory() {
  // NOLINTBEGIN(concurrency-mt-unsafe): no other thread has started.
  mallopt(M_TRIM_THRESHOLD, 1 << 20);
  // Setting the other stops this one from rising by itself, and it must pass a batch's transfers.
  mallopt(M_MMAP_THRESHOLD, 8 << 20);
  // NOLINTEND(concurrency-mt-unsafe)
}

// The usual soft limit, 1,024, is below the cap on connections.
void AllowManyFiles() {
  rlimit files = {};
  getrlimit(RLIMIT_NOFILE, &files);
  files.rlim_cur = files.rlim_max;
  setrlimit(RLIMIT_NOFILE, &files);
}

// They know nothing of tenants, so one could tell by a compile's time what another has run.
void DisableDriversCaches() {
  // NOLINTBEGIN(concurrency-mt-unsafe): no other thread has started.
  setenv("__GL_SHADER_DISK_CACHE", "0", 1);
  setenv("MESA_SHADER_CACHE_DISABLE", "true", 1);
  // NOLINTEND(concurrency-mt-unsafe)
}

backend::DiscoverOptions WhatToOpen(const Config& config) {
  return {.devices = config.devices,
          .cpu_lanes = config.cpu_lanes,
          .webgpu = config.webgpu,
          .loop_budget = config.loop_budget,
          .validate = config.validate,
          .memory_limit_bytes = config.memory_limit_bytes,
          .hold_clocks = config.hold_clocks,
          .clock_holder = {"/proc/self/exe", std::string(kClockHolderWord)}};
}

absl::Status RequireGpu(const Config& config, const backend::Discovery& discovery) {
  if (config.require_gpu && !discovery.devices.front()->info().gpu) {
    return absl::FailedPreconditionError("--require-gpu: " + discovery.note);
  }
  if (config.require_gpu_if_present && !discovery.unusable.empty()) {
    return absl::FailedPreconditionError(absl::StrCat(
        "--require-gpu-if-present: ", discovery.unusable.front().Summary(),
        ". `kilnd --doctor` says more. To serve without it, set require_gpu_if_present to false"));
  }
  return absl::OkStatus();
}

absl::StatusOr<backend::Discovery> OpenDevices(const Config& config, DiscoverFunction discover) {
  KILN_ASSIGN_OR_RETURN(backend::Discovery discovery, discover(WhatToOpen(config)));
  KILN_RETURN_IF_ERROR(RequireGpu(config, discovery));
  const backend::DeviceInfo& first = discovery.devices.front()->info();
  for (const auto& device : discovery.devices) {
    const backend::DeviceInfo& info = device->info();
    LOG(INFO) << info.name << ": " << info.model << ", " << info.driver << ", "
              << (info.memory_bytes >> 20) << " MiB";
  }
  if (first.gpu) {
    LOG(INFO) << "the default device is " << first.name;
  } else {
    LOG(WARNING) << "the default device is " << first.name << ", not a GPU: " << discovery.note;
  }
  return discovery;
}

int RunClockHolder(const std::string& uuid) {
  const absl::Status status = backend::HoldClocks(uuid);
  if (status.ok()) return 0;
  std::cerr << "kilnd: warning: cannot hold the card's clocks, so launches with pauses between "
               "them may be slow: "
            << status.message() << '\n';
  return 1;
}

absl::Status RunDoctor(const Config& config, DiscoverFunction discover) {
  StartLog(config.log_format);
  absl::SetMinLogLevel(absl::LogSeverityAtLeast::kWarning);
  backend::DiscoverOptions options = WhatToOpen(config);
  options.hold_clocks = {};
  backend::PrepareToDiscover(options);
  ExitAtTheLatest(std::chrono::minutes(1),
                  absl::DeadlineExceededError("a driver or device did not answer within a minute"));
  KILN_ASSIGN_OR_RETURN(backend::Discovery discovery, discover(options));
  absl::Status required = RequireGpu(config, discovery);
  KILN_RETURN_IF_ERROR(Examine(std::move(discovery), config.validate, std::cout));
  return required;
}

absl::Status Serve(const Config& config, DiscoverFunction discover) {
  LimitIdleMemory();
  AllowManyFiles();
  if (!config.tenants.empty()) DisableDriversCaches();
  StartLog(config.log_format);
  for (const std::string& warning : config.warnings) LOG(WARNING) << warning;
  const int signals = WatchSignals();
  if (signals < 0) return absl::ErrnoToStatus(errno, "cannot watch for signals");
  backend::PrepareToDiscover(WhatToOpen(config));
  std::future<absl::Status> warm = std::async(std::launch::async, WarmUpCompiler);
  KILN_ASSIGN_OR_RETURN(backend::Discovery discovery, OpenDevices(config, discover));
  KILN_RETURN_IF_ERROR(warm.get());
  DiskCache disk(config.cache_directory, config.cache_bytes);
  Metrics metrics;
  const ServiceManager manager(/*service=*/!config.exit_with_stdin);
  Runtime runtime(std::move(discovery), metrics, disk, config.validate);
  runtime.tenants().Configure(config.tenants);
  runtime.caps().Configure(config.caps);
  Gate gate(config.access, metrics);
  Reloader reloader(config, gate, runtime, manager);
  std::unique_ptr<MetricsServer> exposer;
  if (config.metrics_listen) {
    MetricsServer::Check check;
    if (config.access.metrics_tokens) {
      check = [&](const std::string& token) { return gate.access()->MayScrape(token); };
    }
    KILN_ASSIGN_OR_RETURN(exposer, MetricsServer::Start(
                                       config.metrics_listen->Text(), metrics,
                                       [&] { runtime.SampleMetrics(); }, check));
  }
  const auto reload = [&] { return reloader.Reload(); };
  KILN_ASSIGN_OR_RETURN(
      const std::unique_ptr<Server> server,
      Server::Start(runtime, gate, reload, config.listen.Text(), config.stall_timeout));
  Recovery& recovery = runtime.recovery();
  const auto show_health = [&] {
    server->ShowHealth();
    manager.ShowDevices(runtime.devices());
  };
  recovery.Start({.changed = show_health, .gave_up = [] { kill(getpid(), SIGTERM); }});
  std::cout << "kilnd ready listen=" << config.listen.Text(server->port())
            << " metrics=" << (exposer ? config.metrics_listen->Text(exposer->port()) : "off")
            << '\n'
            << std::flush;
  manager.Ready(runtime.devices());

  WaitForEnd(signals, config.exit_with_stdin, reloader, runtime, manager);
  manager.Stopping();
  LOG(INFO) << "shutting down";
  const absl::Status failure = recovery.failure();
  ExitAtTheLatest(config.shutdown_grace + kWindingUp, failure);
  server->Shutdown(config.shutdown_grace);
  recovery.Stop();
  return failure;
}

}  // namespace

int Main(int argc, char** argv, DiscoverFunction discover) {
  absl::Status status;
  try {
    if (argc == 3 && argv[1] == kClockHolderWord) {
      return RunClockHolder(argv[2]);
    }
    const auto config = ReadConfig(argc, argv);
    if (const int* exit_status = std::get_if<int>(&config)) return *exit_status;
    const auto& given = std::get<Config>(config);
    status = given.doctor ? RunDoctor(given, discover) : Serve(given, discover);
  } catch (...) {
    status = CurrentException();
  }
  return Report(status);
}

}  // namespace kiln::daemon
