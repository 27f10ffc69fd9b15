#include "bench/transfers.h"

#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <chrono>
#include <cstdint>
#include <format>
#include <fstream>
#include <functional>
#include <iostream>
#include <span>
#include <stdexcept>
#include <string>
#include <system_error>
#include <thread>
#include <vector>

#include "absl/cleanup/cleanup.h"

namespace kiln::bench {
namespace {

constexpr int kTransferRounds = 3;
constexpr size_t kSocketCallBytes = size_t{1} << 20;

// About a millisecond a launch on an H100.
constexpr const char* kChurnSource = R"(
kernel churn(x: mut [n]f32) {
  parallel i in 0..n { var v = x[i]; for k in 0..4096 { v = 0.5 * v + 1.0; } x[i] = v; }
}
graph busy(x: mut [n]f32) { for pass in 0..100 { churn(x); } })";

template <typename T>
T Checked(T result, const char* what) {
  if (result < 0) throw std::system_error(errno, std::generic_category(), what);
  return result;
}

double Rate(size_t bytes, const std::function<void()>& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
  return static_cast<double>(bytes) / taken.count() / 1e9;
}

void CopyThroughSocket(std::span<const std::byte> from, std::span<std::byte> to) {
  const int listener = Checked(socket(AF_INET, SOCK_STREAM, 0), "socket");
  const absl::Cleanup close_listener = [&] { close(listener); };
  sockaddr_in name = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  auto* address = reinterpret_cast<sockaddr*>(&name);
  socklen_t length = sizeof name;
  Checked(bind(listener, address, length), "bind");
  Checked(listen(listener, 1), "listen");
  Checked(getsockname(listener, address, &length), "getsockname");
  const int out = Checked(socket(AF_INET, SOCK_STREAM, 0), "socket");
  const absl::Cleanup close_out = [&] { close(out); };
  Checked(connect(out, address, length), "connect");
  const int in = Checked(accept(listener, nullptr, nullptr), "accept");
  const std::jthread sender([&] {
    for (ssize_t sent = 0; !from.empty(); from = from.subspan(sent)) {
      sent = send(out, from.data(), std::min(from.size(), kSocketCallBytes), MSG_NOSIGNAL);
      if (sent < 0) break;
    }
    shutdown(out, SHUT_WR);
  });
  const absl::Cleanup close_in = [&] { close(in); };
  while (!to.empty()) {
    const ssize_t got = Checked(read(in, to.data(), std::min(to.size(), kSocketCallBytes)), "read");
    if (got == 0) throw std::runtime_error("the socket closed early");
    to = to.subspan(got);
  }
}

// Samples a process's resident memory. Not every kernel can reset its own record of the peak.
class GrowthWatch {
 public:
  explicit GrowthWatch(pid_t pid)
      : path_(std::format("/proc/{}/statm", pid)), sampler_([this](const std::stop_token& stop) {
          while (!stop.stop_requested()) {
            peak_ = std::max(peak_.load(), Resident());
            std::this_thread::sleep_for(std::chrono::milliseconds(10));
          }
        }) {}

  // In MiB.
  int64_t growth(int64_t excused = 0) const {
    return std::max<int64_t>(peak_ - start_ - excused, 0) >> 20;
  }

 private:
  int64_t Resident() const {
    int64_t mapped = 0;
    int64_t pages = 0;
    std::ifstream(path_) >> mapped >> pages;
    return pages * sysconf(_SC_PAGESIZE);
  }

  const std::string path_;
  const int64_t start_ = Resident();
  std::atomic<int64_t> peak_ = start_;
  std::jthread sampler_;
};

// SplitMix64, which keeps up with memory.
void FillAtRandom(std::span<uint64_t> words) {
  uint64_t state = std::chrono::steady_clock::now().time_since_epoch().count();
  for (uint64_t& word : words) {
    word = state += 0x9e3779b97f4a7c15;
    word = (word ^ (word >> 30U)) * 0xbf58476d1ce4e5b9;
    word = (word ^ (word >> 27U)) * 0x94d049bb133111eb;
    word ^= word >> 31U;
  }
}

}  // namespace

void MeasureTransfers(const Client& client, const Device& device, std::optional<pid_t> daemon,
                      size_t bytes, int connections) {
  std::vector<uint64_t> sent(bytes / sizeof(uint64_t));
  std::vector<uint64_t> received(sent.size());
  FillAtRandom(sent);
  const Module churn = client.Compile(kChurnSource);
  const AnyArray x = client.Zeros<float>({device.gpu ? 1 << 22 : 1 << 6});
  churn.Run("busy", {{"x", x}});

  const GrowthWatch own(getpid());
  std::optional<GrowthWatch> daemons;
  if (daemon) daemons.emplace(*daemon);
  std::vector<double> socket;
  std::vector<double> up;
  std::vector<double> down;
  const auto go_and_return = [&] {
    std::ranges::fill(received, 0);
    std::optional<Array<uint64_t>> array;
    up.push_back(Rate(
        bytes, [&] { array = client.Upload(sent, {sent.size()}, {.connections = connections}); }));
    down.push_back(Rate(bytes, [&] { array->DownloadTo(received, {.connections = connections}); }));
    if (received != sent) throw std::runtime_error("the download differs from the upload");
  };
  for (int round = 0; round < kTransferRounds; ++round) {
    socket.push_back(Rate(bytes, [&] {
      CopyThroughSocket(std::as_bytes(std::span(sent)),
                        std::as_writable_bytes(std::span(received)));
    }));
    go_and_return();
  }
  const auto row = [&](std::string_view name, std::vector<double>& rates) {
    std::ranges::sort(rates);
    const double median = rates[rates.size() / 2];
    std::cout << std::format("{:<28}{:>8.2f}{:>8.2f}{:>8.2f}{:>11.2f}\n", name, median,
                             rates.front(), rates.back(), median / socket[socket.size() / 2]);
  };
  std::cout << std::format("{:<28}{:>8}{:>8}{:>8}{:>11}\n", std::format("{} MiB", bytes >> 20),
                           "GB/s", "least", "most", "of socket");
  row("one TCP socket", socket);
  row("upload", up);
  row("download", down);

  up.clear();
  down.clear();
  {
    const std::jthread load([&](const std::stop_token& stop) {
      try {
        while (!stop.stop_requested()) churn.Run("busy", {{"x", x}});
      } catch (const Error& error) {
        std::cerr << "the kernels stopped: " << error.what() << '\n';
      }
    });
    go_and_return();
  }
  row("upload beside kernels", up);
  row("download beside kernels", down);
  std::cout << "extra memory at the peak: client " << own.growth() << " MiB";
  // A CPU's arrays lie in the daemon's own memory.
  if (daemons) std::cout << ", daemon " << daemons->growth(device.gpu ? 0 : bytes) << " MiB";
  std::cout << '\n';
}

}  // namespace kiln::bench
