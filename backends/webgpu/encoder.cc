#include "backends/webgpu/encoder.h"

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <string_view>
#include <variant>
#include <vector>

#include "backends/webgpu/memory.h"

namespace kiln::backend::webgpu {
namespace {

constexpr int kWord = 4;

// As in merge.wgsl.
struct MergeArguments {
  abi::WgslHeader header;
  uint64_t offset;
  uint32_t value;
  uint32_t mask;
};

int64_t UniformBytes(const Dispatch& dispatch) {
  return PaddedBytes(sizeof(abi::WgslHeader) + sizeof(uint64_t) * dispatch.slots.size() +
                     dispatch.scalars.size());
}

template <typename T>
char* Put(char* to, const T& value) {
  std::memcpy(to, &value, sizeof value);
  return to + sizeof value;
}

}  // namespace

int64_t ArgumentBytes(const Command& command) {
  if (const auto* dispatch = std::get_if<Dispatch>(&command)) {
    return RoundUp(UniformBytes(*dispatch), kArgumentAlignment);
  }
  // A Merge at either end.
  const bool copies =
      std::holds_alternative<Upload>(command) || std::holds_alternative<Copy>(command);
  return copies ? 2 * kArgumentAlignment : 0;
}

StagedRange StagedRange::Next(int64_t offset, int64_t bytes) const {
  const int64_t next = RoundUp(end, kWord) + offset % kWord;
  return {next, next + bytes};
}

EncoderHandle Encoder::Encode(std::span<const Command> batch, bool dispatches,
                              int64_t argument_bytes) && {
  CopyWords({stage_.input.get(), kStagedBytes}, {stage_.arguments.get()}, argument_bytes);
  wgpuCommandEncoderClearBuffer(OutsidePass(), stage_.status.get(), 0, sizeof(abi::WgslStatus));
  Stamp(0);
  for (uint32_t i = 0; i < batch.size(); ++i) {
    if (const auto* dispatch = std::get_if<Dispatch>(&batch[i])) {
      if (dispatches) Add(*dispatch, i);
    } else if (const auto* upload = std::get_if<Upload>(&batch[i])) {
      Add(*upload);
    } else if (const auto* download = std::get_if<Download>(&batch[i])) {
      Add(*download);
    } else if (const auto* copy = std::get_if<Copy>(&batch[i])) {
      CopyBytes({ArrayBlock::HandleOf(*copy->from), copy->offset},
                {ArrayBlock::HandleOf(*copy->to), copy->offset}, copy->bytes);
    } else {
      const Buffer& buffer = *std::get<Zero>(batch[i]).buffer;
      wgpuCommandEncoderClearBuffer(OutsidePass(), ArrayBlock::HandleOf(buffer), 0,
                                    PaddedBytes(buffer.bytes()));
    }
    Stamp(i + 1);
  }

  const uint32_t stamps = batch.size() + 1;
  wgpuCommandEncoderResolveQuerySet(OutsidePass(), stage_.timestamps.get(), 0, stamps,
                                    stage_.ticks.get(), 0);
  CopyWords({stage_.ticks.get()}, {stage_.results.get(), offsetof(Results, ticks)},
            stamps * sizeof(uint64_t));
  CopyWords({stage_.status.get(), offsetof(abi::WgslStatus, status)},
            {stage_.results.get(), offsetof(Results, status)}, sizeof(abi::Status));
  return std::move(encoder_);
}

void Encoder::Add(const Dispatch& dispatch, uint32_t tag) {
  const auto groups = static_cast<uint32_t>(dispatch.groups);
  char* to = Put(next_arguments(),
                 abi::WgslHeader{.base_group = static_cast<uint64_t>(dispatch.base_group),
                                 .groups = groups,
                                 .tag = tag,
                                 .phase = static_cast<uint32_t>(dispatch.phase),
                                 .thread_budget = fixtures_.thread_budget,
                                 .batch_budget = fixtures_.batch_budget});
  for (const Dispatch::Slot& slot : dispatch.slots) to = Put(to, slot.byte_offset);
  std::ranges::copy(dispatch.scalars, reinterpret_cast<std::byte*>(to));

  const auto& pipeline = static_cast<const ComputePipeline&>(*dispatch.pipeline);
  absl::InlinedVector<WGPUBuffer, 6> arrays;
  for (const codegen::Program::Binding& binding : pipeline.bindings()) {
    arrays.push_back(ArrayBlock::HandleOf(*dispatch.slots[binding.slot].buffer));
  }
  Run(pipeline, arrays, UniformBytes(dispatch), groups);
}

void Encoder::Add(const Upload& upload) {
  upload_ = upload_.Next(upload.offset, upload.data.size());
  char* to = stage_.mapped_input + upload_.start;
  for (const std::string_view piece : upload.data.Chunks()) to = std::ranges::copy(piece, to).out;
  CopyBytes({stage_.input.get(), upload_.start},
            {ArrayBlock::HandleOf(*upload.buffer), upload.offset}, upload.data.size());
}

void Encoder::Add(const Download& download) {
  download_ = download_.Next(download.offset, download.bytes);
  const int64_t before = download.offset % kWord;
  constexpr int64_t kStart = offsetof(Results, downloads);
  CopyWords({ArrayBlock::HandleOf(*download.buffer), download.offset - before},
            {stage_.results.get(), kStart + download_.start - before},
            RoundUp(before + download.bytes, kWord));
}

void Encoder::CopyWords(Place from, Place to, int64_t bytes) {
  if (bytes == 0) return;
  wgpuCommandEncoderCopyBufferToBuffer(OutsidePass(), from.buffer, from.offset, to.buffer,
                                       to.offset, bytes);
}

void Encoder::CopyBytes(Place from, Place to, int64_t bytes) {
  while (bytes > 0) {
    const int first = to.offset % kWord;
    int64_t step = bytes - bytes % kWord;
    if (first == 0 && step > 0) {
      CopyWords(from, to, step);
    } else {
      step = std::min<int64_t>(bytes, kWord - first);
      Merge({from.buffer, from.offset - first}, {to.buffer, to.offset - first}, first,
            first + step);
    }
    from.offset += step;
    to.offset += step;
    bytes -= step;
  }
}

void Encoder::Merge(Place from, Place to, int first, int last) {
  const uint64_t mask = (uint64_t{1} << (8 * last)) - (uint64_t{1} << (8 * first));
  Put(next_arguments(), MergeArguments{.offset = static_cast<uint64_t>(to.offset),
                                       .mask = static_cast<uint32_t>(mask)});
  constexpr int64_t kValue = offsetof(MergeArguments, value);
  CopyWords(from, {stage_.arguments.get(), arguments_used_ + kValue}, kWord);
  Run(*fixtures_.merge, {&to.buffer, 1}, sizeof(MergeArguments), 1);
}

void Encoder::Run(const ComputePipeline& pipeline, std::span<const WGPUBuffer> arrays,
                  int64_t bytes, uint32_t groups) {
  if (!pass_) pass_.reset(wgpuCommandEncoderBeginComputePass(encoder_.get(), nullptr));
  const auto offset = static_cast<uint32_t>(arguments_used_);
  arguments_used_ += RoundUp(bytes, kArgumentAlignment);
  wgpuComputePassEncoderSetPipeline(pass_.get(), pipeline.handle());
  wgpuComputePassEncoderSetBindGroup(pass_.get(), 0, BindGroup(pipeline, arrays, bytes), 1,
                                     &offset);
  wgpuComputePassEncoderDispatchWorkgroups(pass_.get(), groups, 1, 1);
}

WGPUBindGroup Encoder::BindGroup(const ComputePipeline& pipeline,
                                 std::span<const WGPUBuffer> arrays, int64_t argument_bytes) {
  BindGroupHandle& group = bind_groups_[{&pipeline, {arrays.begin(), arrays.end()}}];
  if (group) return group.get();
  std::vector<WGPUBindGroupEntry> entries = {
      {.binding = abi::kArgumentsBinding,
       .buffer = stage_.arguments.get(),
       .size = static_cast<uint64_t>(argument_bytes)},
      {.binding = abi::kStatusBinding, .buffer = stage_.status.get(), .size = WGPU_WHOLE_SIZE}};
  uint32_t next = abi::kFirstArrayBinding;
  for (WGPUBuffer array : arrays) {
    entries.push_back({.binding = next++, .buffer = array, .size = WGPU_WHOLE_SIZE});
  }
  const WGPUBindGroupDescriptor descriptor = {
      .layout = pipeline.layout(), .entryCount = entries.size(), .entries = entries.data()};
  group.reset(wgpuDeviceCreateBindGroup(fixtures_.device, &descriptor));
  return group.get();
}

void Encoder::Stamp(uint32_t index) {
  if (pass_) {
    wgpuComputePassEncoderWriteTimestamp(pass_.get(), stage_.timestamps.get(), index);
  } else {
    wgpuCommandEncoderWriteTimestamp(encoder_.get(), stage_.timestamps.get(), index);
  }
}

WGPUCommandEncoder Encoder::OutsidePass() {
  if (pass_) wgpuComputePassEncoderEnd(pass_.get());
  pass_.reset();
  return encoder_.get();
}

}  // namespace kiln::backend::webgpu
