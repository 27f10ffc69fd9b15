// Turns a batch's commands into WebGPU's.
#pragma once

#include <cstdint>
#include <span>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/container/inlined_vector.h"
#include "backends/device.h"
#include "backends/webgpu/api.h"
#include "backends/webgpu/pipeline.h"
#include "compiler/emit/abi.h"

namespace kiln::backend::webgpu {

inline constexpr int kMaxCommands = 2048;
inline constexpr int64_t kMaxTransferBytes = 4 << 20;
// With the whole words around each transfer.
inline constexpr int64_t kStagedBytes = kMaxTransferBytes + 8 * kMaxCommands;
inline constexpr int kTimestamps = kMaxCommands + 1;
// The most that WebGPU may ask of a uniform buffer's offset.
inline constexpr int64_t kArgumentAlignment = 256;

// What the host reads back after a batch.
struct Results {
  abi::Status status;
  // One before the first command, and one after each.
  uint64_t ticks[kTimestamps];   // NOLINT(modernize-avoid-c-arrays): the buffer's layout.
  char downloads[kStagedBytes];  // NOLINT(modernize-avoid-c-arrays): likewise.
};

// What is the same for all of a device's batches.
struct Fixtures {
  WGPUDevice device = nullptr;
  // Of merge.wgsl.
  const ComputePipeline* merge = nullptr;
  // As in abi::WgslHeader.
  uint32_t thread_budget = 0;
  uint32_t batch_budget = 0;
};

// The memory that one batch has to itself.
struct Stage {
  // What the host writes: kStagedBytes of uploads, and then the arguments.
  BufferHandle input;
  char* mapped_input = nullptr;
  BufferHandle arguments;
  // An abi::WgslStatus.
  BufferHandle status;
  QuerySetHandle timestamps;
  BufferHandle ticks;
  BufferHandle results;
};

// At most this much of Stage::arguments goes to the command.
int64_t ArgumentBytes(const Command& command);

// A transfer's place among the staged bytes, which ends at `end` and lies within its words as the
// transfer does in its buffer.
struct StagedRange {
  StagedRange Next(int64_t offset, int64_t bytes) const;

  int64_t start = 0;
  int64_t end = 0;
};

// Serves one batch. Its calls report errors through Context::Check.
class Encoder {
 public:
  Encoder(const Fixtures& fixtures, const Stage& stage) : fixtures_(fixtures), stage_(stage) {}

  // With `dispatches` off, those are left out. `argument_bytes` is the sum of ArgumentBytes over
  // the rest.
  EncoderHandle Encode(std::span<const Command> batch, bool dispatches, int64_t argument_bytes) &&;

 private:
  struct Place {
    WGPUBuffer buffer = nullptr;
    int64_t offset = 0;
  };

  void Add(const Dispatch& dispatch, uint32_t tag);
  void Add(const Upload& upload);
  void Add(const Download& download);
  void CopyWords(Place from, Place to, int64_t bytes);
  // Both offsets must be the same distance from a multiple of four.
  void CopyBytes(Place from, Place to, int64_t bytes);
  // Bytes `first` up to `last` of one word.
  void Merge(Place from, Place to, int first, int last);
  // Binds the next `bytes` of the arguments, which the caller has written.
  void Run(const ComputePipeline& pipeline, std::span<const WGPUBuffer> arrays, int64_t bytes,
           uint32_t groups);
  WGPUBindGroup BindGroup(const ComputePipeline& pipeline, std::span<const WGPUBuffer> arrays,
                          int64_t argument_bytes);
  void Stamp(uint32_t index);
  // Ends the pass, if one is open.
  WGPUCommandEncoder OutsidePass();
  char* next_arguments() const { return stage_.mapped_input + kStagedBytes + arguments_used_; }

  const Fixtures& fixtures_;
  const Stage& stage_;
  EncoderHandle encoder_{wgpuDeviceCreateCommandEncoder(fixtures_.device, nullptr)};
  // Consecutive dispatches share one.
  PassHandle pass_;
  // By pipeline and arrays. A loop's launches come round again.
  absl::flat_hash_map<std::pair<const ComputePipeline*, absl::InlinedVector<WGPUBuffer, 6>>,
                      BindGroupHandle>
      bind_groups_;
  int64_t arguments_used_ = 0;
  StagedRange upload_;
  StagedRange download_;
};

}  // namespace kiln::backend::webgpu
