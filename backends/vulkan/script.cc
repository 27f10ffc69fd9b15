#include "backends/vulkan/script.h"

#include <algorithm>
#include <cstring>
#include <variant>

#include "backends/vulkan/api.h"
#include "backends/vulkan/heap.h"
#include "backends/vulkan/pipeline.h"
#include "compiler/emit/abi.h"

namespace kiln::backend::vulkan {
namespace {

using StepKind = Script::Step::Kind;

int64_t ArgumentBytes(const Dispatch& dispatch) {
  return (dispatch.slots.size() * sizeof(uint64_t)) + dispatch.scalars.size();
}

void WriteArguments(const Dispatch& dispatch, char* to) {
  for (const Dispatch::Slot& slot : dispatch.slots) {
    const uint64_t address = Heap::AllocationOf(*slot.buffer).address() + slot.byte_offset;
    std::memcpy(to, &address, sizeof(address));
    to += sizeof(address);
  }
  std::ranges::copy(dispatch.scalars, reinterpret_cast<std::byte*>(to));
}

Script::Place PlaceIn(const Allocation& allocation, uint64_t offset) {
  return {allocation.handle(), allocation.serial(), offset};
}

// `spill` is the place in Props::arguments, or -1 if the arguments fit in the push constants.
Script::Step DispatchStep(const Dispatch& dispatch, uint32_t tag, const Props& props, int64_t spill,
                          std::string& constants) {
  const abi::Header header{.status = props.status->address(),
                           .base_group = static_cast<uint64_t>(dispatch.base_group),
                           .tag = tag,
                           .phase = static_cast<uint32_t>(dispatch.phase)};
  const uint32_t bytes =
      sizeof(header) + (spill < 0 ? RoundUp(ArgumentBytes(dispatch), 4) : sizeof(uint64_t));
  constants.append(bytes, '\0');
  char* const start = constants.data() + constants.size() - bytes;
  std::memcpy(start, &header, sizeof(header));
  if (spill < 0) {
    WriteArguments(dispatch, start + sizeof(header));
  } else {
    WriteArguments(dispatch, props.arguments->mapped() + spill);
    const uint64_t address = props.arguments->address() + spill;
    std::memcpy(start + sizeof(header), &address, sizeof(address));
  }
  return {.kind = StepKind::kDispatch,
          .constant_bytes = bytes,
          .amount = static_cast<uint64_t>(dispatch.groups),
          .pipeline = static_cast<const ComputePipeline&>(*dispatch.pipeline).handle()};
}

Script::Step TransferStep(const Command& command, const Allocation& staging, int64_t staged) {
  if (const auto* up = std::get_if<Upload>(&command)) {
    char* to = staging.mapped() + staged;
    for (const std::string_view piece : up->data.Chunks()) to = std::ranges::copy(piece, to).out;
    return {.kind = StepKind::kCopy,
            .amount = up->data.size(),
            .from = PlaceIn(staging, staged),
            .to = PlaceIn(Heap::AllocationOf(*up->buffer), up->offset)};
  }
  const auto& down = std::get<Download>(command);
  return {.kind = StepKind::kCopy,
          .amount = static_cast<uint64_t>(down.bytes),
          .from = PlaceIn(Heap::AllocationOf(*down.buffer), down.offset),
          .to = PlaceIn(staging, staged)};
}

}  // namespace

int64_t StagedBytes(const Command& command) {
  if (const auto* up = std::get_if<Upload>(&command))
    return RoundUp(up->data.size(), kBufferPadding);
  if (const auto* down = std::get_if<Download>(&command))
    return RoundUp(down->bytes, kBufferPadding);
  return 0;
}

int64_t SpilledBytes(const Command& command, const ir::Target& target) {
  const auto* dispatch = std::get_if<Dispatch>(&command);
  if (dispatch == nullptr ||
      abi::FitsPushConstants(dispatch->slots.size(), dispatch->scalars.size(),
                             target.push_constant_bytes)) {
    return 0;
  }
  return RoundUp(ArgumentBytes(*dispatch), kBufferPadding);
}

void WriteScript(std::span<const Command> batch, std::span<const Barrier> barriers,
                 const Props& props, const ir::Target& target, Script& script) {
  script.steps.clear();
  script.constants.clear();
  int64_t staged = 0;
  int64_t spilled = 0;
  for (size_t i = 0; i < batch.size(); ++i) {
    const Command& command = batch[i];
    Script::Step step;
    if (const auto* dispatch = std::get_if<Dispatch>(&command)) {
      const int64_t bytes = SpilledBytes(command, target);
      if (props.status != nullptr) {
        step = DispatchStep(*dispatch, i, props, bytes > 0 ? spilled : -1, script.constants);
      }
      spilled += bytes;
    } else if (const auto* zero = std::get_if<Zero>(&command)) {
      step = {.kind = StepKind::kFill,
              .amount = static_cast<uint64_t>(PaddedBytes(zero->buffer->bytes())),
              .to = PlaceIn(Heap::AllocationOf(*zero->buffer), 0)};
    } else if (const auto* copy = std::get_if<Copy>(&command)) {
      step = {.kind = StepKind::kCopy,
              .amount = static_cast<uint64_t>(copy->bytes),
              .from = PlaceIn(Heap::AllocationOf(*copy->from), copy->offset),
              .to = PlaceIn(Heap::AllocationOf(*copy->to), copy->offset)};
    } else if (props.staging != nullptr) {
      step = TransferStep(command, *props.staging, staged);
      staged += StagedBytes(command);
    }
    step.barrier = barriers[i];
    if (i > 0 && step.barrier == Barrier::kNone && step.kind == StepKind::kDispatch &&
        script.steps.back().kind == StepKind::kDispatch) {
      script.steps.back().timed = false;
    }
    script.steps.push_back(step);
  }
}

std::vector<double> ShareTime(std::span<const Command> batch, const Script& script,
                              std::span<const double> intervals) {
  std::vector<double> seconds;
  seconds.reserve(batch.size());
  const auto weight = [&](size_t i) { return std::get<Dispatch>(batch[i]).weight; };
  for (const double interval : intervals) {
    const size_t first = seconds.size();
    if (script.steps[first].timed) {
      seconds.push_back(interval);
      continue;
    }
    size_t last = first;
    double total = weight(first);
    while (!script.steps[last].timed) total += weight(++last);
    for (size_t i = first; i <= last; ++i) seconds.push_back(interval * weight(i) / total);
  }
  return seconds;
}

}  // namespace kiln::backend::vulkan
