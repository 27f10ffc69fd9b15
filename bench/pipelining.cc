#include "bench/pipelining.h"

#include <algorithm>
#include <chrono>
#include <format>
#include <functional>
#include <iostream>
#include <stdexcept>
#include <string>
#include <vector>

namespace kiln::bench {
namespace {

constexpr std::string_view kTinyKernels = R"(
kernel add(a: i32, y: mut [n]i32) { parallel i in 0..n { y[i] += a; } }
kernel next(x: [n]i32, y: out [n]i32) { parallel i in 0..n { y[i] = x[i] + 1; } }
kernel add_at(at: [1]i32, y: mut [n]i32) { parallel i in 0..n { y[i] += at[index(at[0]) - 1]; } }
kernel add_slowly(k: index, y: mut [n]i32) {
  parallel i in 0..n { var v = 0; for j in 0..k { v = 3 * v + 1; } y[i] += v; }
}
graph repeat(count: index, y: mut [n]i32) { for k in 0..count { add(1, y); } }
)";
constexpr int kTinyElements = 32;
constexpr int kRounds = 5;

// One way of doing the work, and the seconds that it took each time.
struct Way {
  void Time() {
    const auto start = std::chrono::steady_clock::now();
    work();
    seconds.push_back(
        std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  }
  double Percentile(size_t percent) {
    std::ranges::sort(seconds);
    return seconds[seconds.size() * percent / 100];
  }

  std::string name;
  std::function<void()> work;
  // Launches each time.
  int count = 1;
  std::vector<double> seconds;
};

// The ways take turns, so that a change in the machine's state falls on all alike. The first round
// is for compiling and for the card's clocks.
void Alternate(std::vector<Way>& ways, int times) {
  for (int round = 0; round <= kRounds; ++round) {
    for (Way& way : ways) {
      for (int i = 0; i < times; ++i) way.Time();
      if (round == 0) way.seconds.clear();
    }
  }
}

class Counter {
 public:
  explicit Counter(const Client& client) : y(client.Zeros<int>({kTinyElements})) {}

  // Reads the array, to which so much has been added since the last time.
  void Check(int added) {
    total_ += added;
    if (y.Download() != std::vector<int>(kTinyElements, total_)) {
      throw std::runtime_error("pipelined launches gave a wrong result");
    }
  }

  Array<int> y;

 private:
  int total_ = 0;
};

}  // namespace

void MeasurePipelining(const Client& client, const EchoServer& echo, int launches) {
  const Module module = client.Compile(kTinyKernels, {.file_name = "tiny.kiln"});
  const Array<int> one = client.Upload(std::vector{1});
  Counter counter(client);
  const auto way = [&](std::string name, int count, const std::function<void()>& launch) {
    const auto work = [&counter, count, launch] {
      for (int i = 0; i < count; ++i) launch();
      counter.Check(count);
    };
    return Way{std::move(name), work, count};
  };
  const auto in_place = [&] { module.Launch("add", {{"a", 1}, {"y", counter.y}}); };
  const auto anew = [&] { counter.y = Array<int>(module.Launch("next", {{"x", counter.y}})["y"]); };
  const auto checked = [&] { module.Launch("add_at", {{"at", one}, {"y", counter.y}}); };
  const auto looping = [&] { module.Launch("add_slowly", {{"k", 1}, {"y", counter.y}}); };
  const auto unpipelined = [&] { module.Run("add", {{"a", 1}, {"y", counter.y}}); };
  const auto in_the_daemon = [&] {
    module.Launch("repeat", {{"count", launches}, {"y", counter.y}});
    counter.Check(launches);
  };
  const auto share = [&](int divisor) { return std::max(launches / divisor, 1); };

  std::vector<Way> rates = {
      {"a loop in one graph (baseline)", in_the_daemon, launches},
      way("Launch, in place", launches, in_place),
      way("Launch, a new array each time", share(4), anew),
      way("Launch, with a check at run time", share(4), checked),
      way("Launch, with an unbounded loop", share(25), looping),
      way("Run, which waits for each", share(500), unpipelined),
  };
  Alternate(rates, 1);
  std::cout << std::format("{:<36}{:>12}{:>12}\n", "tiny launches a second", "median", "slowest");
  for (Way& each : rates) {
    std::cout << std::format("{:<36}{:>12.0f}{:>12.0f}\n", each.name,
                             each.count / each.Percentile(50), each.count / each.Percentile(99));
  }
  std::cout << "The target for a launch in place is 100000.\n\n";

  Pinger pinger(echo);
  std::vector<Way> trips = {
      {"empty ping (baseline)", [&] { pinger.Ping(); }},
      way("Launch in place, and Download", 1, in_place),
      way("Launch of a new array, and Download", 1, anew),
  };
  Alternate(trips, share(250));
  std::cout << std::format("{:<36}{:>12}{:>12}\n", "round trip, microseconds", "median", "p99");
  for (Way& each : trips) {
    std::cout << std::format("{:<36}{:>12.0f}{:>12.0f}\n", each.name, 1e6 * each.Percentile(50),
                             1e6 * each.Percentile(99));
  }
  std::cout << std::format("The target, 1.3 pings and 50 microseconds, is {:.0f}.\n",
                           1.3e6 * trips.front().Percentile(50) + 50);
}

}  // namespace kiln::bench
