// What a run gives back.
#pragma once

#include <cstddef>
#include <cstdint>
#include <iterator>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "kiln/export.h"
#include "kiln/host_array.h"

namespace kiln {

namespace internal {
class RunState;
}  // namespace internal

// What one `emit` sent. A scalar is an array of rank 0.
struct Snapshot {
  std::string name;
  // Counts the snapshots of this name in the run, from 0.
  uint64_t sequence = 0;
  HostArray array;
};

struct RunProgress {
  // What the device has finished so far.
  uint64_t launches = 0;
  double device_seconds = 0;
  // Of the outermost loop that the run is in. Both are zero unless that is a `for`.
  uint64_t turns_done = 0;
  uint64_t turns = 0;
};

// The daemon's account of a finished run.
struct Done {
  struct Kernel {
    std::string name;
    uint64_t launches = 0;
    double device_seconds = 0;
  };
  // The constants that a kernel or graph with lists of candidates ran with.
  struct Tuning {
    enum class Basis : uint8_t { kTimed = 1, kRemembered, kDefault };
    struct Candidate {
      std::string constants;
      // For one call; zero if it was not timed.
      double device_seconds = 0;
      // Why it was left out, if it was.
      std::string skipped;
    };
    std::string name;
    // `TILE = 8, UNROLL = 4`
    std::string constants;
    Basis basis = Basis::kDefault;
    // Empty for kRemembered.
    std::vector<Candidate> candidates;
  };
  std::string device;
  uint64_t launches = 0;
  uint64_t batches = 0;
  std::vector<Kernel> kernels;
  double queue_seconds = 0;
  double compile_seconds = 0;
  double transfer_seconds = 0;
  double device_seconds = 0;
  std::vector<Tuning> tunings;
  double tune_seconds = 0;
};

struct KILN_API Result {
  struct Output {
    std::string name;
    HostArray array;
  };

  // Throws kNotFound unless `arrays` has one of that name.
  const HostArray& operator[](std::string_view name) const;

  // The `mut` and `out` arrays that are not resident, and a graph's named results.
  std::vector<Output> arrays;
  // Those that nobody took from the stream: for `Module::Run`, all of them.
  std::vector<Snapshot> snapshots;
  // The lines from `print`, unless `RunOptions::on_print` took them.
  std::vector<std::string> prints;
  Done done;
};

// A run in progress, as a range of its snapshots. If the run fails, reading on throws. Dropping
// the stream cancels the run. One thread at a time may read it.
class KILN_API Stream {
 public:
  class Iterator {
   public:
    using value_type = Snapshot;
    using difference_type = std::ptrdiff_t;

    explicit Iterator(Stream& stream) : stream_(&stream), current_(stream.Next()) {}

    const Snapshot& operator*() const { return *current_; }
    const Snapshot* operator->() const { return &*current_; }
    Iterator& operator++() {
      current_ = stream_->Next();
      return *this;
    }
    void operator++(int) { ++*this; }
    bool operator==(std::default_sentinel_t /*end*/) const { return !current_.has_value(); }

   private:
    Stream* stream_;
    std::optional<Snapshot> current_;
  };

  explicit Stream(std::unique_ptr<internal::RunState> state);
  Stream(Stream&&) noexcept;
  Stream& operator=(Stream&&) noexcept;
  ~Stream();

  Iterator begin() { return Iterator(*this); }
  static std::default_sentinel_t end() { return {}; }

  // Waits for the next snapshot. There is none once the run has ended.
  std::optional<Snapshot> Next();
  // Waits for the run to end.
  Result Finish();
  // May be called from any thread. The reader then gets kCancelled, unless the run had ended.
  void Cancel();

 private:
  std::unique_ptr<internal::RunState> state_;
};

}  // namespace kiln
