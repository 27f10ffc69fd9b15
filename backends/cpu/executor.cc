#include "backends/cpu/executor.h"

#include <oneapi/tbb/blocked_range.h>
#include <oneapi/tbb/parallel_for.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstring>
#include <variant>

#include "backends/reports.h"
#include "common/status.h"

namespace kiln::backend::cpu {
namespace {

using Clock = std::chrono::steady_clock;
using Range = tbb::blocked_range<int64_t>;

// Less work than this is over before another core could join in.
constexpr double kInlineSeconds = 10e-6;
// The least that is worth handing to another core.
constexpr double kShareSeconds = 4e-6;
constexpr int64_t kShareBytes = 1 << 20;
// How many groups run between two looks at the stop flag.
constexpr int64_t kGroupsPerCall = 64;

constexpr size_t kHeaderWords = sizeof(abi::Header) / sizeof(uint64_t);
constexpr size_t kBaseGroupWord = offsetof(abi::Header, base_group) / sizeof(uint64_t);

double SecondsSince(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

}  // namespace

void Executor::Reset() { std::memset(status_.get(), 0, offsetof(abi::Status, prints)); }

void Executor::Stop() { std::atomic_ref(status_->stop).store(1, std::memory_order_relaxed); }

bool Executor::stopped() const {
  return std::atomic_ref(status_->stop).load(std::memory_order_relaxed) != 0;
}

Outcome Executor::Run(std::span<const Command> batch) {
  Outcome outcome;
  outcome.seconds.reserve(batch.size());
  Clock::time_point start = Clock::now();
  for (const Command& command : batch) {
    if (const auto* dispatch = std::get_if<Dispatch>(&command)) {
      if (outcome.status.ok() && !stopped()) {
        outcome.status = Launch(*dispatch, outcome.seconds.size());
      }
    } else if (const auto* upload = std::get_if<Upload>(&command)) {
      char* to = reinterpret_cast<char*>(Memory::Of(*upload->buffer) + upload->offset);
      for (const std::string_view piece : upload->data.Chunks()) to += piece.copy(to, piece.size());
    } else if (const auto* download = std::get_if<Download>(&command)) {
      const std::byte* from = Memory::Of(*download->buffer) + download->offset;
      outcome.downloads.emplace_back(reinterpret_cast<const char*>(from), download->bytes);
    } else if (const auto* copy = std::get_if<Copy>(&command)) {
      const std::byte* from = Memory::Of(*copy->from) + copy->offset;
      std::byte* to = Memory::Of(*copy->to) + copy->offset;
      InParts(copy->bytes,
              [&](int64_t at, int64_t bytes) { std::memcpy(to + at, from + at, bytes); });
    } else {
      const Buffer& buffer = *std::get<Zero>(command).buffer;
      InParts(PaddedBytes(buffer.bytes()),
              [&](int64_t at, int64_t bytes) { std::memset(Memory::Of(buffer) + at, 0, bytes); });
    }
    const Clock::time_point end = Clock::now();
    outcome.seconds.push_back(std::chrono::duration<double>(end - start).count());
    start = end;
  }
  ReadReports(status_.get(), batch, outcome);
  return outcome;
}

void Executor::InParts(int64_t bytes, absl::FunctionRef<void(int64_t, int64_t)> part) {
  if (bytes <= kShareBytes) {
    part(0, bytes);
    return;
  }
  team_.execute([&] {
    tbb::parallel_for(Range(0, bytes, kShareBytes),
                      [&](const Range& range) { part(range.begin(), range.size()); });
  });
}

absl::Status Executor::Launch(const Dispatch& dispatch, uint32_t tag) {
  auto& pipeline = static_cast<NativePipeline&>(*dispatch.pipeline);
  if (pipeline.arena_bytes() > arena_bytes_) {
    KILN_RETURN_IF_ERROR(ReserveArenas(pipeline.arena_bytes()));
  }
  Parameters parameters(kHeaderWords + dispatch.slots.size() + ((dispatch.scalars.size() + 7) / 8));
  const abi::Header header = {.status = reinterpret_cast<uint64_t>(status_.get()),
                              .tag = tag,
                              .phase = static_cast<uint32_t>(dispatch.phase)};
  std::memcpy(parameters.data(), &header, sizeof(header));
  uint64_t* word = parameters.data() + kHeaderWords;
  for (const Dispatch::Slot& slot : dispatch.slots) {
    *word++ = reinterpret_cast<uint64_t>(Memory::Of(*slot.buffer)) + slot.byte_offset;
  }
  std::ranges::copy(dispatch.scalars, reinterpret_cast<std::byte*>(word));

  int64_t first = dispatch.base_group;
  const int64_t end = first + dispatch.groups;
  double& pace = pipeline.seconds_per_group(dispatch.phase);
  // With these arguments, or further on, a group may take far longer than the last one did.
  for (int64_t count = 1; end - first > 1 && pace * (end - first) < kInlineSeconds; count *= 2) {
    const int64_t next = std::min(first + count, end);
    const Clock::time_point start = Clock::now();
    RunGroups(pipeline, parameters, first, next, arenas_[0]);
    pace = SecondsSince(start) / (next - first);
    first = next;
  }
  if (end - first <= 1 || arenas_.size() == 1) {
    RunGroups(pipeline, parameters, first, end, arenas_[0]);
  } else {
    pace = Spread(pipeline, parameters, first, end, pace) / (end - first);
  }
  return absl::OkStatus();
}

double Executor::Spread(const NativePipeline& pipeline, const Parameters& parameters, int64_t first,
                        int64_t end, double seconds_per_group) {
  // The cap keeps a pace that is out of date from leaving cores idle.
  const double most = static_cast<double>(end - first) / (2 * arenas_.size());
  const auto grain = static_cast<size_t>(std::min(most, kShareSeconds / seconds_per_group)) + 1;
  std::atomic<Clock::rep> busy = 0;
  const auto run = [&](const Range& range) {
    const Clock::time_point start = Clock::now();
    Parameters own = parameters;
    RunGroups(pipeline, own, range.begin(), range.end(),
              arenas_[tbb::this_task_arena::current_thread_index()]);
    busy.fetch_add((Clock::now() - start).count(), std::memory_order_relaxed);
  };
  team_.execute([&] { tbb::parallel_for(Range(first, end, grain), run, affinity_); });
  return std::chrono::duration<double>(Clock::duration(busy)).count();
}

void Executor::RunGroups(const NativePipeline& pipeline, Parameters& parameters, int64_t first,
                         int64_t end, Arena& arena) {
  // A pipeline is one tenant's, so this keeps each from what others' kernels have left.
  if (pipeline.arena_bytes() > 0 && arena.serial != pipeline.serial()) {
    std::memset(arena.data, 0, pipeline.arena_bytes());
    arena.serial = pipeline.serial();
  }
  for (; first < end && !stopped(); first += kGroupsPerCall) {
    parameters[kBaseGroupWord] = first;
    pipeline.entry()(reinterpret_cast<const abi::Header*>(parameters.data()),
                     std::min(end - first, kGroupsPerCall), arena.data);
  }
}

absl::Status Executor::ReserveArenas(int64_t bytes) {
  Shed();
  // Whole pages, as a core's prefetcher would take the lines of its neighbour.
  const int64_t stride = RoundUp(bytes, 4096);
  KILN_ASSIGN_OR_RETURN(arena_memory_, Memory::Create(stride * std::ssize(arenas_)));
  arena_bytes_ = stride;
  for (size_t i = 0; i < arenas_.size(); ++i) arenas_[i] = {arena_memory_->data() + (i * stride)};
  return absl::OkStatus();
}

void Executor::Shed() {
  arena_memory_.reset();
  arena_bytes_ = 0;
}

}  // namespace kiln::backend::cpu
