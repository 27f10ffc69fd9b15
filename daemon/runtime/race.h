#pragma once

#include <cstddef>
#include <limits>
#include <optional>
#include <vector>

namespace kiln::daemon {

// Decides which candidate to time next, and which is fastest. It knows nothing of devices.
//
// A first round runs each once. That settles slow work; otherwise it only bears the costs of a
// first launch. Then come laps, which take the candidates in order and back again, so that a clock
// that is rising favours none. Each is judged against the fastest of each later lap.
class Race {
 public:
  struct Trial {
    size_t candidate = 0;
    // Calls, one straight after another: only sustained work raises a card's clock.
    int calls = 1;
  };

  // In seconds.
  struct Rules {
    // Laps go on for so long, unless the work is too small for the choice to matter much.
    double warm_up = 0;
    // A call so long is timed once.
    double slow = 0;
  };
  static const Rules kOnGpu;
  static const Rules kOnCpu;

  Race(const std::vector<size_t>& candidates, const Rules& rules);

  // Nothing once the race is over. Each trial is answered with `Record` or `Drop`.
  std::optional<Trial> Next();
  // The device's time for all the trial's calls, and the time that the trial took.
  void Record(double seconds, double elapsed);
  void Drop();

  // Of those that are nearly as fast as any, the first. Nothing if all were dropped.
  std::optional<size_t> Winner() const;
  // For one call. Zero if it was dropped or never timed.
  double Seconds(size_t candidate) const;

 private:
  struct Entrant {
    size_t candidate = 0;
    bool running = true;
    // For one call: in the first round, and then in each lap.
    std::vector<double> rounds;
    // In any one trial.
    double best = std::numeric_limits<double>::infinity();
  };

  int CallsFor(const Entrant& entrant) const;
  // Of those that are running.
  double Fastest(size_t round) const;
  double Total(size_t round) const;
  void RetireTheSlow();
  bool Settled() const;
  // The median over the later rounds.
  template <typename Measure>
  static double Typical(const Entrant& entrant, const Measure& measure);

  std::vector<Entrant> entrants_;
  const Rules rules_;
  // The current round, which is also the number of laps begun, and its trials to come, last first.
  size_t round_ = 0;
  std::vector<size_t> pending_;
  double elapsed_ = 0;
};

}  // namespace kiln::daemon
