#include "daemon/config.h"

#include <arpa/inet.h>

#include <CLI/CLI.hpp>
#include <cmath>
#include <cstdlib>
#include <string_view>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "kiln/version.h"

namespace kiln::daemon {
namespace {

constexpr int kWrongCall = 2;

bool IsLoopback(const std::string& host) {
  in_addr address = {};
  if (inet_pton(AF_INET, host.c_str(), &address) != 1) return host == "[::1]";
  return ntohl(address.s_addr) >> 24U == IN_LOOPBACKNET;
}

Address ParseAddress(const char* flag, const std::string& text, bool insecure) {
  const size_t colon = text.rfind(':');
  Address address = {.host = text.substr(0, colon)};
  if (colon == std::string::npos || colon == 0 || address.host == "unix" ||
      !absl::SimpleAtoi(text.substr(colon + 1), &address.port) || address.port < 0 ||
      address.port > 65535) {
    throw CLI::ValidationError(flag, absl::StrCat("expected HOST:PORT, not \"", text, "\""));
  }
  // The name stands for two addresses, and gRPC is content if it gets either.
  if (address.host == "localhost") address.host = "127.0.0.1";
  if (!insecure && !IsLoopback(address.host)) {
    throw CLI::ValidationError(
        flag, absl::StrCat(text, " is not a loopback address, and kilnd does not authenticate its ",
                           "clients; pass --insecure to serve anyone who can reach it"));
  }
  return address;
}

int64_t ParseSize(const char* flag, const std::string& text) {
  std::string digits = text;
  int64_t bytes = 0;
  try {
    CLI::AsSizeValue(/*kb_is_1000=*/true)(digits);
  } catch (const CLI::ValidationError&) {
    digits.clear();
  }
  if (!absl::SimpleAtoi(digits, &bytes) || bytes <= 0) {
    throw CLI::ValidationError(flag, absl::StrCat("expected a size such as 512MiB, not ", text));
  }
  return bytes;
}

std::chrono::milliseconds ToDuration(const char* flag, double seconds) {
  if (std::isnan(seconds) || seconds < 0 || seconds > 1e6) {
    throw CLI::ValidationError(flag, "expected from 0 to 1000000 seconds");
  }
  return std::chrono::milliseconds(static_cast<int64_t>(seconds * 1000));
}

std::string DefaultCacheDirectory() {
  // NOLINTBEGIN(concurrency-mt-unsafe): no other thread has started.
  const char* cache = std::getenv("XDG_CACHE_HOME");
  const char* home = std::getenv("HOME");
  // NOLINTEND(concurrency-mt-unsafe)
  if (cache != nullptr && *cache == '/') return absl::StrCat(cache, "/kiln");
  return home != nullptr && *home == '/' ? absl::StrCat(home, "/.cache/kiln") : "";
}

}  // namespace

std::string Address::Text(int chosen_port) const {
  return host.starts_with("unix:") ? host : absl::StrCat(host, ":", chosen_port);
}

std::variant<Config, int> ReadConfig(int argc, char** argv) {
  Config config = {.cache_directory = DefaultCacheDirectory()};
  std::string listen = "127.0.0.1:7450";
  std::string metrics_listen = "127.0.0.1:9450";
  std::string memory_limit;
  std::string cache_size = "1GiB";
  double hold_clocks = 60;
  double stall_timeout = 60;
  double shutdown_grace = 3;
  bool insecure = false;

  CLI::App app("Runs Kiln programs on this machine's GPUs.", "kilnd");
  app.option_defaults()->always_capture_default();
  app.add_option("--listen", listen, "HOST:PORT or unix:PATH; port 0 picks a free one");
  app.add_option("--metrics-listen", metrics_listen, "HOST:PORT for /metrics, or off");
  app.add_flag("--insecure", insecure, "Allow addresses other than loopback");
  app.add_flag("--require-gpu", config.require_gpu, "Fail to start if there is no usable GPU");
  app.add_option("--memory-limit", memory_limit, "Lower each device's budget, as in 8GiB");
  app.add_option("--cache-dir", config.cache_directory,
                 "Where programs and tuning results are kept");
  app.add_option("--cache-size", cache_size, "The most that is kept there");
  app.add_option("--hold-clocks", hold_clocks, "Seconds an NVIDIA card stays fast after work");
  app.add_option("--stall-timeout", stall_timeout, "Seconds a client may leave a stream idle");
  app.add_option("--shutdown-grace", shutdown_grace, "Seconds calls get to finish on SIGTERM");
  app.add_flag("--exit-with-stdin", config.exit_with_stdin, "End when standard input closes");
  app.add_flag("--validate", config.validate, "Check Kiln's own use of Vulkan and its IR (slow)");
  for (CLI::Option* option : app.get_options()) {
    if (option == app.get_help_ptr()) continue;
    option->envname("KILN_" + absl::StrReplaceAll(absl::AsciiStrToUpper(option->get_single_name()),
                                                  {{"-", "_"}}));
  }
  app.set_version_flag("--version", "kilnd " KILN_VERSION);

  // Values are checked here because CLI11 ignores a variable that fails an option's own check.
  try {
    app.parse(argc, argv);
    config.listen = listen.starts_with("unix:") ? Address{.host = listen}
                                                : ParseAddress("--listen", listen, insecure);
    if (metrics_listen != "off") {
      config.metrics_listen = ParseAddress("--metrics-listen", metrics_listen, insecure);
    }
    if (!memory_limit.empty())
      config.memory_limit_bytes = ParseSize("--memory-limit", memory_limit);
    config.cache_bytes = ParseSize("--cache-size", cache_size);
    config.hold_clocks = ToDuration("--hold-clocks", hold_clocks);
    config.stall_timeout = ToDuration("--stall-timeout", stall_timeout);
    config.shutdown_grace = ToDuration("--shutdown-grace", shutdown_grace);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kWrongCall;
  }
  return config;
}

}  // namespace kiln::daemon
