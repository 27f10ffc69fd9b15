// The choice among candidates, on a simulated card.
#include "daemon/runtime/race.h"

#include <algorithm>
#include <functional>
#include <numeric>
#include <random>
#include <vector>

#include "gtest/gtest.h"

namespace kiln::daemon {
namespace {

struct Raced {
  std::optional<size_t> winner;
  int trials = 0;
  double seconds = 0;
};

// `slowdown` tells how many times longer than its best the card takes, so long after the start.
// A candidate with no cost fails.
Raced RaceOf(const std::vector<double>& costs, const std::function<double(double)>& slowdown) {
  std::vector<size_t> candidates(costs.size());
  std::iota(candidates.begin(), candidates.end(), 0);
  Race race(candidates, Race::kOnGpu);
  Raced raced;
  while (const std::optional<Race::Trial> trial = race.Next()) {
    ++raced.trials;
    const double seconds = trial->calls * costs[trial->candidate] * slowdown(raced.seconds);
    raced.seconds += seconds;
    if (seconds > 0) {
      race.Record(seconds, seconds);
    } else {
      race.Drop();
    }
  }
  raced.winner = race.Winner();
  return raced;
}

double Steady(double /*now*/) { return 1; }

TEST(Race, IsNotMisledByARisingClock) {
  for (const double cost : {5e-5, 1e-3, 2e-2}) {
    for (const double until : {0.003, 0.02, 0.1, 0.25, 0.4, 0.9}) {
      for (size_t best = 0; best < 5; ++best) {
        std::vector<double> costs(5, 1.05 * cost);
        costs[best] = cost;
        const auto ramp = [&](double now) { return 5.7 / (1 + 4.7 * std::min(now / until, 1.0)); };
        const auto jump = [&](double now) { return now < until ? 5.7 : 1; };
        EXPECT_EQ(RaceOf(costs, ramp).winner, best) << cost << " " << until;
        EXPECT_EQ(RaceOf(costs, jump).winner, best) << cost << " " << until;
      }
    }
  }
}

TEST(Race, IsNotMisledByOtherRuns) {
  for (unsigned seed = 1; seed <= 100; ++seed) {
    std::mt19937 random(seed);
    const auto disturbed = [&](double /*now*/) { return random() % 50 == 0 ? 20.0 : 1.0; };
    EXPECT_EQ(RaceOf({1.1e-3, 1.05e-3, 1e-3, 1.5e-3}, disturbed).winner, 2) << seed;
  }
}

TEST(Race, BoundsItsCost) {
  const Raced slow = RaceOf({2, 1, 3}, Steady);
  EXPECT_EQ(slow.winner, 1);
  EXPECT_EQ(slow.trials, 3);
  const Raced tiny = RaceOf({6e-6, 5e-6, 7e-6}, Steady);
  EXPECT_EQ(tiny.winner, 1);
  EXPECT_LT(tiny.seconds, 0.005);
  const auto restless = [](double now) { return 1 / (1 + 9 * now); };
  EXPECT_LT(RaceOf({0.3, 0.31}, restless).seconds, 2.5);
  // The hopeless one has the first round and one lap.
  EXPECT_LT(RaceOf({1e-3, 1.1e-3, 5}, Steady).seconds, 15.1);
}

TEST(Race, PrefersTheEarlierOfEqualsAndNoneThatFails) {
  EXPECT_EQ(RaceOf({0, 1.005e-3, 1e-3, 0}, Steady).winner, 1);
  EXPECT_EQ(RaceOf({0, 0}, Steady).winner, std::nullopt);
}

}  // namespace
}  // namespace kiln::daemon
