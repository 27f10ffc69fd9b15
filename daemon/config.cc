#include "daemon/config.h"

#include <CLI/CLI.hpp>
#include <cstdlib>
#include <iostream>
#include <string_view>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "backends/discover.h"
#include "common/credentials.h"
#include "daemon/config_file.h"
#include "daemon/errors.h"
#include "daemon/units.h"
#include "kiln/version.h"

namespace kiln::daemon {
namespace {

constexpr int kWrongCall = 2;

Address ParseAddress(const char* flag, const std::string& text) {
  const size_t colon = text.rfind(':');
  Address address = {.host = text.substr(0, colon)};
  if (colon == std::string::npos || colon == 0 || address.host == "unix" ||
      !absl::SimpleAtoi(text.substr(colon + 1), &address.port) || address.port < 0 ||
      address.port > 65535) {
    throw CLI::ValidationError(flag, absl::StrCat("expected HOST:PORT, not \"", text, "\""));
  }
  // The name stands for two addresses, and gRPC is content if it gets either.
  if (address.host == "localhost") address.host = "127.0.0.1";
  return address;
}

int64_t ParseSize(const char* flag, const std::string& text) {
  const std::optional<int64_t> bytes = ReadSize(text);
  if (bytes > 0) return *bytes;
  throw CLI::ValidationError(flag, absl::StrCat("expected a size such as 512MiB, not ", text));
}

std::chrono::milliseconds ToDuration(const char* flag, const std::string& text) {
  const std::optional<std::chrono::nanoseconds> duration = ReadDuration(text);
  if (duration) return std::chrono::ceil<std::chrono::milliseconds>(*duration);
  throw CLI::ValidationError(
      flag, absl::StrCat("expected a time such as 2.5, 500ms or 1m, up to 1000000s, not ", text));
}

std::vector<std::string> ParseDevices(const std::string& text) {
  return absl::StrSplit(text, absl::ByAnyChar(", "), absl::SkipEmpty());
}

int ParseLanes(const std::string& text) {
  if (text == "auto") return 0;
  if (text == "4" || text == "8" || text == "16") return std::stoi(text);
  throw CLI::ValidationError("--cpu-lanes", absl::StrCat("expected 4, 8, 16 or auto, not ", text));
}

int64_t ParseLoopBudget(const std::string& text) {
  double count = 0;
  if (absl::SimpleAtod(text, &count) && count >= 1 && count <= 1e15)
    return static_cast<int64_t>(count);
  throw CLI::ValidationError(
      "--webgpu-loop-budget",
      absl::StrCat("expected a number of instructions from 1 to 1e15, as in 2e10, not ", text));
}

// `secret` is what callers there must show, if `guarded`.
void CheckExposure(const char* flag, const Address& address, std::string_view secret, bool guarded,
                   bool encrypted, bool insecure, Config& config) {
  if (address.host.starts_with("unix:") || IsLoopback(address.host)) return;
  const std::string exposed = address.Text() + " is not a loopback address";
  if (!guarded && !insecure) {
    throw CLI::ValidationError(
        flag, absl::StrCat(exposed, ", and --config gives no ", secret,
                           "; add some, or pass --insecure to serve anyone who can reach it"));
  }
  if (guarded && encrypted) return;
  config.warnings.push_back(
      guarded ? absl::StrCat(exposed, " and has no TLS, so its ", secret, " travel in the clear")
              : absl::StrCat(exposed, ", and serves anyone who can reach it"));
}

// Gives the places of the flags that the file has decided.
std::map<std::string, std::string> TakeFile(CLI::App& app, Config& config) {
  absl::StatusOr<ConfigFile> file = ReadConfigFile(config.file);
  if (!file.ok()) throw CLI::ValidationError(std::string(file.status().message()));
  std::map<std::string, std::string> places;
  for (const auto& [name, flag] : file->flags) {
    const std::string key = Quote(absl::StrReplaceAll(name.substr(2), {{"-", "_"}}));
    CLI::Option* const option = app.get_option_no_throw(name);
    if (option == nullptr || option->get_envname().empty() || name == "--config") {
      throw CLI::ValidationError(
          flag.place, absl::StrCat("unknown key ", key, "; outside a table, the keys are ",
                                   "metrics_tokens and the flags in kilnd --help"));
    }
    if (option->count() > 0) continue;
    try {
      option->add_result(flag.value)->run_callback();
    } catch (const CLI::ParseError&) {
      throw CLI::ValidationError(flag.place, absl::StrCat(key, " cannot be ", Quote(flag.value)));
    }
    places.emplace(name, flag.place);
  }
  config.access = std::move(file->access);
  config.tenants = std::move(file->tenants);
  config.caps = file->caps;
  if (config.access.tls && !config.access.tls->validity.ok()) {
    config.warnings.emplace_back(config.access.tls->validity.message());
  }
  if (!config.access.required && config.tenants.size() > config.tenants.count(Caller().tenant)) {
    config.warnings.emplace_back("no tenant has credentials, so every caller is \"default\"");
  }
  return places;
}

std::string DefaultCacheDirectory() {
  // NOLINTBEGIN(concurrency-mt-unsafe): nothing changes the environment.
  const char* cache = std::getenv("XDG_CACHE_HOME");
  const char* home = std::getenv("HOME");
  // NOLINTEND(concurrency-mt-unsafe)
  if (cache != nullptr && *cache == '/') return absl::StrCat(cache, "/kiln");
  return home != nullptr && *home == '/' ? absl::StrCat(home, "/.cache/kiln") : "";
}

// CANCELLED means that it has printed the help or the version.
absl::StatusOr<Config> ParseConfig(const std::vector<std::string>& arguments) {
  Config config = {.cache_directory = DefaultCacheDirectory(), .arguments = arguments};
  std::string listen = "127.0.0.1:7450";
  std::string metrics_listen = "127.0.0.1:9450";
  std::string devices;
  std::string cpu_lanes = "auto";
  std::string loop_budget = absl::StrCat(backend::kDefaultLoopBudget);
  std::string memory_limit;
  std::string cache_size = "1GiB";
  std::string hold_clocks = "60s";
  std::string stall_timeout = "60s";
  std::string shutdown_grace = "3s";
  std::string log_format = "text";
  bool insecure = false;

  CLI::App app("Runs Kiln programs on this machine's GPUs.", "kilnd");
  app.option_defaults()->always_capture_default();
  app.add_option("--config", config.file, "A TOML file of tenants, credentials and these flags");
  app.add_option("--listen", listen, "HOST:PORT or unix:PATH; port 0 picks a free one");
  app.add_option("--metrics-listen", metrics_listen, "HOST:PORT for /metrics, or off");
  app.add_flag("--insecure", insecure, "Allow addresses other than loopback with no credentials");
  app.add_option("--devices", devices,
                 "Offer only these, as in cpu,vulkan:0; the first is default");
  app.add_option("--cpu-lanes", cpu_lanes, "The subgroup size of the device cpu: 4, 8, 16 or auto");
  app.add_flag("--webgpu", config.webgpu, "Offer each Vulkan device through WebGPU too");
  app.add_option("--webgpu-loop-budget", loop_budget,
                 "How many instructions a thread may run there");
  app.add_flag("--require-gpu", config.require_gpu, "Fail to start if there is no usable GPU");
  app.add_flag("--require-gpu-if-present", config.require_gpu_if_present,
               "Fail to start if the machine has a GPU that cannot be used");
  app.add_option("--memory-limit", memory_limit, "Lower each device's budget, as in 8GiB");
  app.add_option("--cache-dir", config.cache_directory,
                 "Where programs and tuning results are kept");
  app.add_option("--cache-size", cache_size, "The most that is kept there");
  app.add_option("--hold-clocks", hold_clocks, "How long an NVIDIA card stays fast after work");
  app.add_option("--stall-timeout", stall_timeout, "How long a client may leave a stream idle");
  app.add_option("--shutdown-grace", shutdown_grace, "How long calls get to finish on SIGTERM");
  app.add_option("--log-format", log_format, "text or json");
  app.add_flag("--exit-with-stdin", config.exit_with_stdin, "End when standard input closes");
  app.add_flag("--validate", config.validate, "Check Kiln's own use of Vulkan and its IR (slow)");
  for (CLI::Option* option : app.get_options()) {
    if (option == app.get_help_ptr()) continue;
    option->envname("KILN_" + absl::StrReplaceAll(absl::AsciiStrToUpper(option->get_single_name()),
                                                  {{"-", "_"}}));
  }
  app.add_flag("--check-config", config.only_check, "Check the settings and their files, and end");
  app.add_flag("--doctor", config.doctor, "Say why a GPU is not used, try each device, and end");
  app.set_version_flag("--version", "kilnd " KILN_VERSION);

  std::map<std::string, std::string> places;
  // Values are checked here because CLI11 ignores a variable that fails an option's own check.
  try {
    app.parse(std::vector(arguments.rbegin(), arguments.rend()));
    if (!config.file.empty()) places = TakeFile(app, config);
    const Access& access = config.access;
    config.listen =
        listen.starts_with("unix:") ? Address{.host = listen} : ParseAddress("--listen", listen);
    // The doctor listens nowhere, and must run in a container that has no credentials yet.
    insecure = insecure || config.doctor;
    CheckExposure("--listen", config.listen, "credentials", access.required, access.tls.has_value(),
                  insecure, config);
    if (metrics_listen != "off") {
      config.metrics_listen = ParseAddress("--metrics-listen", metrics_listen);
      CheckExposure("--metrics-listen", *config.metrics_listen, "metrics_tokens",
                    access.metrics_tokens.has_value(), /*encrypted=*/false, insecure, config);
    }
    if (log_format != "text" && log_format != "json") {
      throw CLI::ValidationError("--log-format", "expected text or json");
    }
    config.log_format = log_format == "json" ? LogFormat::kJson : LogFormat::kText;
    config.devices = ParseDevices(devices);
    config.cpu_lanes = ParseLanes(cpu_lanes);
    config.loop_budget = ParseLoopBudget(loop_budget);
    if (!memory_limit.empty())
      config.memory_limit_bytes = ParseSize("--memory-limit", memory_limit);
    config.cache_bytes = ParseSize("--cache-size", cache_size);
    config.hold_clocks = ToDuration("--hold-clocks", hold_clocks);
    config.stall_timeout = ToDuration("--stall-timeout", stall_timeout);
    config.shutdown_grace = ToDuration("--shutdown-grace", shutdown_grace);
  } catch (const CLI::Success& help) {
    app.exit(help);
    return absl::CancelledError();
  } catch (const CLI::ParseError& error) {
    // A message about a flag begins with its name.
    const std::string_view message = error.what();
    const auto place = places.find(std::string(message.substr(0, message.find(':'))));
    return absl::InvalidArgumentError(
        place == places.end() ? std::string(message) : absl::StrCat(place->second, ": ", message));
  }
  for (const CLI::Option* option : app.get_options()) {
    config.flags[option->get_name()] =
        option->count() > 0 ? option->results().back() : option->get_default_str();
  }
  return config;
}

}  // namespace

std::string Address::Text(int chosen_port) const {
  return host.starts_with("unix:") ? host : absl::StrCat(host, ":", chosen_port);
}

std::variant<Config, int> ReadConfig(int argc, char** argv) {
  absl::StatusOr<Config> config = ParseConfig({argv + 1, argv + argc});
  if (absl::IsCancelled(config.status())) return 0;
  if (!config.ok()) {
    std::cerr << "kilnd: error: " << config.status().message() << '\n';
    return kWrongCall;
  }
  if (!config->only_check) return *std::move(config);
  for (const std::string& warning : config->warnings) {
    std::cerr << "kilnd: warning: " << warning << '\n';
  }
  std::cout << "the settings are valid\n";
  return 0;
}

absl::StatusOr<Config> ReadConfigAgain(const Config& earlier) {
  return ParseConfig(earlier.arguments);
}

}  // namespace kiln::daemon
