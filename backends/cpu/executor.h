#pragma once

#include <oneapi/tbb/partitioner.h>
#include <oneapi/tbb/task_arena.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/functional/function_ref.h"
#include "backends/cpu/memory.h"
#include "backends/cpu/pipeline.h"
#include "backends/device.h"
#include "compiler/emit/abi.h"

namespace kiln::backend::cpu {

// Carries out a batch's commands one after another, on the calling thread and on as many of
// oneTBB's as each is worth. For one thread at a time, but for Stop.
class Executor {
 public:
  explicit Executor(int threads) : team_(threads), arenas_(threads) {}

  // Comes before each Run, and undoes any Stop.
  void Reset();
  Outcome Run(std::span<const Command> batch);
  void Stop();

  // Frees the memory that kernels have worked in.
  void Shed();

 private:
  // An abi::Header, and the arguments after it.
  using Parameters = absl::InlinedVector<uint64_t, 32>;

  // One thread's memory for its group's arrays.
  struct Arena {
    std::byte* data = nullptr;
    // The pipeline whose leavings it holds.
    uint64_t serial = 0;
  };

  absl::Status Launch(const Dispatch& dispatch, uint32_t tag);
  absl::Status ReserveArenas(int64_t bytes);
  // Both run groups `first` up to `end`. Spread gives the time of all the cores together.
  void RunGroups(const NativePipeline& pipeline, Parameters& parameters, int64_t first, int64_t end,
                 Arena& arena);
  double Spread(const NativePipeline& pipeline, const Parameters& parameters, int64_t first,
                int64_t end, double seconds_per_group);
  // Calls `part` for offsets and lengths that make up `bytes`.
  void InParts(int64_t bytes, absl::FunctionRef<void(int64_t, int64_t)> part);
  bool stopped() const;

  const std::unique_ptr<abi::Status> status_ = std::make_unique<abi::Status>();
  tbb::task_arena team_;
  // It gives each core the part of a grid that it had in the last launch, and so has in its cache.
  tbb::affinity_partitioner affinity_;
  // By the threads' places in the team. The caller's is the first.
  std::vector<Arena> arenas_;
  std::unique_ptr<Memory> arena_memory_;
  int64_t arena_bytes_ = 0;
};

}  // namespace kiln::backend::cpu
