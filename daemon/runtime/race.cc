#include "daemon/runtime/race.h"

#include <algorithm>
#include <limits>
#include <utility>

namespace kiln::daemon {
namespace {

// A call so short gets no warm-up.
constexpr double kTinySeconds = 20e-6;
// Long beside the gap between two trials.
constexpr double kTrialSeconds = 2e-3;
constexpr double kMaxCalls = 32;
// No lap begins after this long.
constexpr double kBudgetSeconds = 1.5;
constexpr size_t kFewestLaps = 3;
// A lap so much shorter than the one before shows that the clock is still rising.
constexpr double kStillRising = 0.95;
// A candidate is retired if even its best trial took so many times as long as the fastest: after
// one lap, which is more than a change of clock explains, and after more.
constexpr double kHopeless = 8;
constexpr double kBeaten = 2;
// A smaller gain may be noise, and the choice should be the same from one day to the next.
constexpr double kTie = 1.01;
// Less than any timestamp can show.
constexpr double kLeastSeconds = 1e-9;

}  // namespace

const Race::Rules Race::kOnGpu = {.warm_up = 0.3, .slow = 0.5};
// Lavapipe makes its machine code during a program's first launch, which may take a second.
const Race::Rules Race::kOnCpu = {.warm_up = 0, .slow = 3};

Race::Race(const std::vector<size_t>& candidates, const Rules& rules) : rules_(rules) {
  for (const size_t candidate : candidates) entrants_.push_back({candidate});
  for (size_t i = entrants_.size(); i-- > 0;) pending_.push_back(i);
}

std::optional<Race::Trial> Race::Next() {
  if (pending_.empty()) {
    RetireTheSlow();
    if (Settled()) return std::nullopt;
    ++round_;
    for (size_t i = 0; i < entrants_.size(); ++i) {
      if (entrants_[i].running) pending_.push_back(i);
    }
    for (size_t i = pending_.size(); i-- > 0;) pending_.push_back(pending_[i]);
  }
  const Entrant& entrant = entrants_[pending_.back()];
  return Trial{entrant.candidate, CallsFor(entrant)};
}

int Race::CallsFor(const Entrant& entrant) const {
  if (round_ == 0) return 1;
  return static_cast<int>(std::clamp(kTrialSeconds / entrant.rounds[round_ - 1], 1.0, kMaxCalls));
}

void Race::Record(double seconds, double elapsed) {
  Entrant& entrant = entrants_[pending_.back()];
  pending_.pop_back();
  const double call = std::max(seconds / CallsFor(entrant), kLeastSeconds);
  entrant.best = std::min(entrant.best, call);
  entrant.rounds.resize(round_ + 1);
  entrant.rounds.back() += round_ == 0 ? call : call / 2;
  // The first round waits for compiles.
  if (round_ > 0) elapsed_ += elapsed;
}

void Race::Drop() {
  const size_t dropped = pending_.back();
  std::erase(pending_, dropped);
  entrants_[dropped].running = false;
  entrants_[dropped].rounds.clear();
}

double Race::Fastest(size_t round) const {
  double fastest = std::numeric_limits<double>::infinity();
  for (const Entrant& entrant : entrants_) {
    if (entrant.running) fastest = std::min(fastest, entrant.rounds[round]);
  }
  return fastest;
}

double Race::Total(size_t round) const {
  double total = 0;
  for (const Entrant& entrant : entrants_) total += entrant.running ? entrant.rounds[round] : 0;
  return total;
}

void Race::RetireTheSlow() {
  if (round_ == 0) return;
  // The clock may have risen during this lap, but all have had a trial since the one before.
  const double limit = round_ == 1 ? kHopeless * Fastest(1)
                                   : kBeaten * std::max(Fastest(round_), Fastest(round_ - 1));
  for (Entrant& entrant : entrants_) entrant.running = entrant.running && entrant.best <= limit;
}

bool Race::Settled() const {
  if (std::ranges::count_if(entrants_, &Entrant::running) <= 1) return true;
  if (round_ == 0) return Fastest(0) >= rules_.slow;
  if (elapsed_ >= kBudgetSeconds) return true;
  if (round_ < kFewestLaps) return false;
  return Fastest(round_) < kTinySeconds ||
         (elapsed_ >= rules_.warm_up && Total(round_) >= kStillRising * Total(round_ - 1));
}

template <typename Measure>
double Race::Typical(const Entrant& entrant, const Measure& measure) {
  const size_t laps = entrant.rounds.size() - 1;
  if (laps == 0) return measure(0);
  std::vector<double> values;
  const size_t counted = std::min(laps, std::max(laps / 2, kFewestLaps));
  for (size_t lap = laps; lap > laps - counted; --lap) values.push_back(measure(lap));
  std::ranges::sort(values);
  return values[(values.size() - 1) / 2];
}

std::optional<size_t> Race::Winner() const {
  std::vector<std::pair<double, size_t>> ratios;
  for (const Entrant& entrant : entrants_) {
    if (!entrant.running) continue;
    const auto ratio = [&](size_t round) { return entrant.rounds[round] / Fastest(round); };
    ratios.emplace_back(Typical(entrant, ratio), entrant.candidate);
  }
  if (ratios.empty()) return std::nullopt;
  const double least = std::ranges::min(ratios).first;
  return std::ranges::find_if(ratios, [&](const auto& one) { return one.first <= kTie * least; })
      ->second;
}

double Race::Seconds(size_t candidate) const {
  const auto entrant = std::ranges::find(entrants_, candidate, &Entrant::candidate);
  if (entrant == entrants_.end() || entrant->rounds.empty()) return 0;
  return Typical(*entrant, [&](size_t round) { return entrant->rounds[round]; });
}

}  // namespace kiln::daemon
