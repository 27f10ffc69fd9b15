#include "backends/vulkan/frame.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstring>
#include <variant>

#include "backends/vulkan/api.h"
#include "backends/vulkan/pipeline.h"
#include "common/status.h"

namespace kiln::backend::vulkan {
namespace {

// One before the first command, and one after each.
constexpr int kTimestamps = kMaxCommands + 1;
constexpr int64_t kTimestampsOffset = kMaxTransferBytes + (kMaxCommands * kAlignment);
constexpr size_t kStatusHeaderBytes = offsetof(abi::Status, prints);
constexpr std::array<VkPipelineStageFlags2, kQueueCount> kWorkStages = {
    VK_PIPELINE_STAGE_2_COMPUTE_SHADER_BIT | VK_PIPELINE_STAGE_2_ALL_TRANSFER_BIT,
    VK_PIPELINE_STAGE_2_ALL_TRANSFER_BIT};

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

// The staging memory that a command takes.
int64_t StagedBytes(const Command& command) {
  if (const auto* up = std::get_if<Upload>(&command)) return RoundUp(up->data.size(), kAlignment);
  if (const auto* down = std::get_if<Download>(&command)) return RoundUp(down->bytes, kAlignment);
  return 0;
}

void RecordCopy(VkCommandBuffer commands, const Allocation& from, uint64_t from_offset,
                const Allocation& to, uint64_t to_offset, uint64_t bytes) {
  const VkBufferCopy region{from_offset, to_offset, bytes};
  vkCmdCopyBuffer(commands, from.handle(), to.handle(), 1, &region);
}

// How many of `words` are whole records. Where one did not fit, the rest is still zero.
size_t WholeRecords(std::span<const uint64_t> words, std::span<const Command> batch) {
  size_t end = 0;
  while (end < words.size()) {
    const uint32_t tag = words[end] >> 32;
    const uint32_t site = static_cast<uint32_t>(words[end]) - 1;
    const auto* dispatch = tag < batch.size() ? std::get_if<Dispatch>(&batch[tag]) : nullptr;
    if (dispatch == nullptr) break;
    const auto& lengths = static_cast<const ComputePipeline&>(*dispatch->pipeline).record_words();
    if (site >= lengths.size() || end + lengths[site] > words.size()) break;
    end += lengths[site];
  }
  return end;
}

}  // namespace

absl::Status Frame::Open() {
  VkDevice device = context_.device;
  const VkCommandPoolCreateInfo pool{
      .sType = VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO,
      .flags = VK_COMMAND_POOL_CREATE_TRANSIENT_BIT,
      .queueFamilyIndex = context_.capabilities.families[queue_].index};
  KILN_RETURN_IF_ERROR(
      Check(vkCreateCommandPool(device, &pool, nullptr, &pool_), "create a command pool"));
  const VkCommandBufferAllocateInfo buffer{.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO,
                                           .commandPool = pool_,
                                           .commandBufferCount = 1};
  KILN_RETURN_IF_ERROR(
      Check(vkAllocateCommandBuffers(device, &buffer, &commands_), "create a command buffer"));
  const VkQueryPoolCreateInfo queries{.sType = VK_STRUCTURE_TYPE_QUERY_POOL_CREATE_INFO,
                                      .queryType = VK_QUERY_TYPE_TIMESTAMP,
                                      .queryCount = kTimestamps};
  KILN_RETURN_IF_ERROR(
      Check(vkCreateQueryPool(device, &queries, nullptr, &timestamps_), "create a query pool"));
  KILN_ASSIGN_OR_RETURN(staging_,
                        heap_.Create(Allocation::Kind::kStaging,
                                     kTimestampsOffset + (kTimestamps * sizeof(uint64_t))));
  KILN_ASSIGN_OR_RETURN(status_, heap_.Create(Allocation::Kind::kShared, sizeof(abi::Status)));
  std::memset(status_->mapped(), 0, sizeof(abi::Status));
  stop_ = std::make_unique<StopFlag>(context_, *status_);
  return stop_->Open();
}

Frame::~Frame() {
  vkDestroyQueryPool(context_.device, timestamps_, nullptr);
  vkDestroyCommandPool(context_.device, pool_, nullptr);
}

bool Frame::FitsPushConstants(const Dispatch& dispatch) const {
  return abi::FitsPushConstants(dispatch.slots.size(), dispatch.scalars.size(),
                                context_.capabilities.info.target.push_constant_bytes);
}

absl::Status Frame::ReserveArguments(std::span<const Command> batch) {
  int64_t bytes = 0;
  for (const Command& command : batch) {
    const auto* dispatch = std::get_if<Dispatch>(&command);
    if (dispatch && !FitsPushConstants(*dispatch)) {
      bytes += RoundUp(ArgumentBytes(*dispatch), kAlignment);
    }
  }
  if (bytes > (arguments_ ? arguments_->bytes() : 0)) {
    KILN_ASSIGN_OR_RETURN(arguments_,
                          heap_.Create(Allocation::Kind::kShared, std::bit_ceil<uint64_t>(bytes)));
  }
  return absl::OkStatus();
}

absl::Status Frame::Record(std::span<const Command> batch, const std::vector<bool>& barriers,
                           bool dispatches) {
  KILN_RETURN_IF_ERROR(Check(vkResetCommandPool(context_.device, pool_, 0), "reset a batch"));
  const VkCommandBufferBeginInfo begin{.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO,
                                       .flags = VK_COMMAND_BUFFER_USAGE_ONE_TIME_SUBMIT_BIT};
  KILN_RETURN_IF_ERROR(Check(vkBeginCommandBuffer(commands_, &begin), "begin a batch"));
  bound_ = VK_NULL_HANDLE;
  argument_bytes_ = 0;
  const uint32_t timestamps = batch.size() + 1;
  if (queue_copies_times()) {
    vkCmdResetQueryPool(commands_, timestamps_, 0, timestamps);
  } else {
    vkResetQueryPool(context_.device, timestamps_, 0, timestamps);
  }
  const auto barrier_before = [&](size_t i) {
    if (i < barriers.size() && barriers[i]) {
      RecordBarrier(kWorkStages[queue_],
                    VK_ACCESS_2_MEMORY_READ_BIT | VK_ACCESS_2_MEMORY_WRITE_BIT);
    }
  };
  // A timestamp at this stage waits for all earlier work, that of other batches too.
  const auto timestamp = [&](uint32_t i) {
    vkCmdWriteTimestamp2(commands_, VK_PIPELINE_STAGE_2_ALL_COMMANDS_BIT, timestamps_, i);
  };

  barrier_before(0);
  // The device then drops the dispatches of a batch that was stopped while it stood in the queue.
  const bool conditional = queue_ == kComputeQueue && context_.begin_conditional != nullptr;
  if (conditional) {
    const VkConditionalRenderingBeginInfoEXT unless_stopped{
        .sType = VK_STRUCTURE_TYPE_CONDITIONAL_RENDERING_BEGIN_INFO_EXT,
        .buffer = status_->handle(),
        .offset = offsetof(abi::Status, stop),
        .flags = VK_CONDITIONAL_RENDERING_INVERTED_BIT_EXT};
    context_.begin_conditional(commands_, &unless_stopped);
  }
  timestamp(0);
  int64_t staged = 0;
  for (size_t i = 0; i < batch.size(); ++i) {
    const Command& command = batch[i];
    if (const auto* dispatch = std::get_if<Dispatch>(&command)) {
      if (dispatches) RecordDispatch(*dispatch, i);
    } else if (const auto* up = std::get_if<Upload>(&command)) {
      std::memcpy(staging_->mapped() + staged, up->data.data(), up->data.size());
      RecordCopy(commands_, *staging_, staged, Heap::AllocationOf(*up->buffer), up->offset,
                 up->data.size());
    } else if (const auto* down = std::get_if<Download>(&command)) {
      RecordCopy(commands_, Heap::AllocationOf(*down->buffer), down->offset, *staging_, staged,
                 down->bytes);
    } else if (const auto* copy = std::get_if<Copy>(&command)) {
      RecordCopy(commands_, Heap::AllocationOf(*copy->from), copy->offset,
                 Heap::AllocationOf(*copy->to), copy->offset, copy->bytes);
    } else {
      vkCmdFillBuffer(commands_, Heap::AllocationOf(*std::get<Zero>(command).buffer).handle(), 0,
                      VK_WHOLE_SIZE, 0);
    }
    staged += StagedBytes(command);
    timestamp(i + 1);
    barrier_before(i + 1);
  }
  if (conditional) context_.end_conditional(commands_);
  if (queue_copies_times()) {
    vkCmdCopyQueryPoolResults(commands_, timestamps_, 0, timestamps, staging_->handle(),
                              kTimestampsOffset, sizeof(uint64_t),
                              VK_QUERY_RESULT_64_BIT | VK_QUERY_RESULT_WAIT_BIT);
  }
  RecordBarrier(VK_PIPELINE_STAGE_2_HOST_BIT,
                VK_ACCESS_2_HOST_READ_BIT | VK_ACCESS_2_HOST_WRITE_BIT);
  return Check(vkEndCommandBuffer(commands_), "record a batch");
}

void Frame::RecordBarrier(VkPipelineStageFlags2 stages, VkAccessFlags2 accesses) {
  const VkMemoryBarrier2 barrier{.sType = VK_STRUCTURE_TYPE_MEMORY_BARRIER_2,
                                 .srcStageMask = kWorkStages[queue_],
                                 .srcAccessMask = VK_ACCESS_2_MEMORY_WRITE_BIT,
                                 .dstStageMask = stages,
                                 .dstAccessMask = accesses};
  const VkDependencyInfo dependency{.sType = VK_STRUCTURE_TYPE_DEPENDENCY_INFO,
                                    .memoryBarrierCount = 1,
                                    .pMemoryBarriers = &barrier};
  vkCmdPipelineBarrier2(commands_, &dependency);
}

void Frame::RecordDispatch(const Dispatch& dispatch, uint32_t tag) {
  VkPipeline pipeline = static_cast<const ComputePipeline&>(*dispatch.pipeline).handle();
  if (pipeline != bound_) vkCmdBindPipeline(commands_, VK_PIPELINE_BIND_POINT_COMPUTE, pipeline);
  bound_ = pipeline;

  const abi::Header header{.status = status_->address(),
                           .base_group = static_cast<uint64_t>(dispatch.base_group),
                           .tag = tag,
                           .phase = static_cast<uint32_t>(dispatch.phase)};
  std::array<char, kMaxPushConstantBytes> constants{};
  std::memcpy(constants.data(), &header, sizeof(header));
  char* const tail = constants.data() + sizeof(header);
  int64_t tail_bytes = ArgumentBytes(dispatch);
  if (FitsPushConstants(dispatch)) {
    WriteArguments(dispatch, tail);
  } else {
    WriteArguments(dispatch, arguments_->mapped() + argument_bytes_);
    const uint64_t address = arguments_->address() + argument_bytes_;
    argument_bytes_ += RoundUp(tail_bytes, kAlignment);
    std::memcpy(tail, &address, sizeof(address));
    tail_bytes = sizeof(address);
  }
  vkCmdPushConstants(commands_, context_.layout, VK_SHADER_STAGE_COMPUTE_BIT, 0,
                     sizeof(header) + RoundUp(tail_bytes, 4), constants.data());
  vkCmdDispatch(commands_, dispatch.groups, 1, 1);
}

absl::Status Frame::Collect(std::span<const Command> batch, Outcome& outcome) {
  int64_t staged = 0;
  for (const Command& command : batch) {
    if (const auto* download = std::get_if<Download>(&command)) {
      outcome.downloads.emplace_back(staging_->mapped() + staged, download->bytes);
    }
    staged += StagedBytes(command);
  }
  KILN_RETURN_IF_ERROR(stop_->Settle());
  if (bound_ != VK_NULL_HANDLE) CollectStatus(batch, outcome);
  std::memset(status_->mapped(), 0, kStatusHeaderBytes);
  return CollectTimes(batch.size(), outcome);
}

void Frame::CollectStatus(std::span<const Command> batch, Outcome& outcome) {
  abi::Status status;
  std::memcpy(&status, status_->mapped(), kStatusHeaderBytes);
  if (status.fault_site != 0) {
    outcome.fault = {.command = status.fault_tag,
                     .site = status.fault_site - 1,
                     .index = status.fault_index,
                     .extent = status.fault_extent};
  }
  if (status.print_words == 0) return;
  char* const prints = status_->mapped() + kStatusHeaderBytes;
  outcome.prints.resize(std::min(status.print_words, abi::kPrintWords));
  const size_t bytes = outcome.prints.size() * sizeof(uint64_t);
  std::memcpy(outcome.prints.data(), prints, bytes);
  std::memset(prints, 0, bytes);
  outcome.prints_dropped = status.print_words > abi::kPrintWords;
  if (outcome.prints_dropped) outcome.prints.resize(WholeRecords(outcome.prints, batch));
}

absl::Status Frame::CollectTimes(size_t commands, Outcome& outcome) {
  const std::span ticks(reinterpret_cast<uint64_t*>(staging_->mapped() + kTimestampsOffset),
                        commands + 1);
  if (!queue_copies_times()) {
    KILN_RETURN_IF_ERROR(
        Check(vkGetQueryPoolResults(context_.device, timestamps_, 0, ticks.size(),
                                    ticks.size_bytes(), ticks.data(), sizeof(uint64_t),
                                    VK_QUERY_RESULT_64_BIT | VK_QUERY_RESULT_WAIT_BIT),
              "read timestamps"));
  }
  // Shifting the valid bits to the top makes a difference right when the counter wraps.
  const int unused = 64 - context_.capabilities.families[queue_].timestamp_bits;
  uint64_t latest = ticks[0];
  outcome.seconds.reserve(commands);
  for (const uint64_t tick : ticks.subspan(1)) {
    const int64_t elapsed =
        std::max<int64_t>(0, static_cast<int64_t>((tick - latest) << unused) >> unused);
    latest += elapsed;
    outcome.seconds.push_back(elapsed * context_.capabilities.seconds_per_tick);
  }
  return absl::OkStatus();
}

}  // namespace kiln::backend::vulkan
