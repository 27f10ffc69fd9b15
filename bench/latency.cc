#include "bench/latency.h"

#include <algorithm>
#include <chrono>
#include <format>
#include <iostream>
#include <numeric>
#include <stdexcept>
#include <string>
#include <vector>

namespace kiln::bench {
namespace {

using Seconds = std::chrono::duration<double>;

constexpr const char* kStoppingSource =
#include "bench/stopping.kiln.inc"
    ;

// How long the work would take if nothing stopped it, and when it is stopped.
constexpr Seconds kWhole(0.8);
constexpr Seconds kDeadline(0.15);
constexpr int kStops = 5;

template <typename Work>
Seconds Time(const Work& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::steady_clock::now() - start;
}

// Indexing, a branch and a loop, each depending on what came before.
std::string LargeKernel(int statements) {
  std::string source = "kernel large(x: [n]f32, y: mut [n]f32) { parallel i in 0..n { var v = 0.0;";
  for (int i = 0; i < statements; i += 4) {
    source += std::format(
        "v = v * 0.5 + x[(i + {0}) % n];\n"
        "if v > {0}.0 {{ v -= x[index(v)]; }}\n"
        "for k in 0..i % 3 {{ v += f32(k + {0}); }}\n"
        "y[i] += v;\n",
        i);
  }
  return source + "} }";
}

}  // namespace

void MeasureStopping(const Client& client, size_t threads) {
  const Module module = client.Compile(kStoppingSource, {.file_name = "stopping.kiln"});
  std::vector<uint32_t> values(threads);
  std::iota(values.begin(), values.end(), 0);
  module.Run("probe", {{"y", client.Upload(values)}});
  std::cout << std::format("{:<14}{:>12}{:>12}\n", "entry", "median ms", "worst ms");
  for (const char* entry : {"long_while", "nested_loops", "barriers", "huge_grid"}) {
    const auto run = [&](int64_t k, Timeout timeout = std::nullopt) {
      const Array<uint32_t> y = client.Upload(values);
      return module.Run(entry, {{"k", k}, {"y", y}}, {.timeout = timeout}).done.device_seconds;
    };
    int64_t k = 16;
    // A driver may compile on first use, and count that as device time.
    run(k);
    double seconds = 0;
    while ((seconds = run(k)) < kWhole.count() / 20) k *= 4;
    k = static_cast<int64_t>(static_cast<double>(k) * kWhole.count() / seconds);
    // So that compiling is not counted, should that size need another program.
    run(k);

    std::vector<double> delays(kStops);
    for (double& delay : delays) {
      const Array<uint32_t> y = client.Upload(values);
      const Seconds taken = Time([&] {
        try {
          module.Run(entry, {{"k", k}, {"y", y}}, {.timeout = kDeadline});
          throw std::runtime_error(std::string(entry) + " ended before its deadline");
        } catch (const Error& error) {
          if (error.code() != Code::kDeadlineExceeded) throw;
        }
        // It shares the array, so it cannot start until the stopped run has let go of it.
        module.Run("probe", {{"y", y}});
      });
      delay = (taken - kDeadline).count() * 1e3;
    }
    std::ranges::sort(delays);
    std::cout << std::format("{:<14}{:>12.1f}{:>12.1f}\n", entry, delays[kStops / 2],
                             delays.back());
  }
}

void MeasureCompiling(const Client& client, int statements) {
  std::cout << std::format("{:>12}{:>12}{:>18}\n", "statements", "seconds", "ms a statement");
  for (const int size : {statements, 10 * statements}) {
    const std::string source = LargeKernel(size);
    const double seconds =
        Time([&] { client.Compile(source).Emit("", CodeFormat::kSpirv); }).count();
    std::cout << std::format("{:>12}{:>12.2f}{:>18.2f}\n", size, seconds, seconds * 1e3 / size);
  }
}

}  // namespace kiln::bench
