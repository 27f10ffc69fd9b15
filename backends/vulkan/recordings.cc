#include "backends/vulkan/recordings.h"

#include <algorithm>
#include <array>
#include <cstddef>
#include <iterator>
#include <variant>

#include "compiler/emit/abi.h"

namespace kiln::backend::vulkan {
namespace {

// A run's batches grow through seven sizes, and its first and last differ from the rest.
constexpr size_t kRecordingsKept = 12;

constexpr std::array<VkPipelineStageFlags2, kQueueCount> kWorkStages = {
    VK_PIPELINE_STAGE_2_COMPUTE_SHADER_BIT | VK_PIPELINE_STAGE_2_ALL_TRANSFER_BIT,
    VK_PIPELINE_STAGE_2_ALL_TRANSFER_BIT};

void RecordWait(VkCommandBuffer commands, Barrier barrier, int queue) {
  if (barrier == Barrier::kKernels) {
    RecordBarrier(commands,
                  {VK_PIPELINE_STAGE_2_COMPUTE_SHADER_BIT, VK_ACCESS_2_SHADER_STORAGE_WRITE_BIT},
                  {VK_PIPELINE_STAGE_2_ALL_COMMANDS_BIT,
                   VK_ACCESS_2_SHADER_STORAGE_READ_BIT | VK_ACCESS_2_SHADER_STORAGE_WRITE_BIT});
  } else if (barrier == Barrier::kFull) {
    RecordBarrier(commands, {kWorkStages[queue], VK_ACCESS_2_MEMORY_WRITE_BIT},
                  {kWorkStages[queue], VK_ACCESS_2_MEMORY_READ_BIT | VK_ACCESS_2_MEMORY_WRITE_BIT});
  }
}

}  // namespace

absl::StatusOr<Recordings::Found> Recordings::FindOrRecord(const Script& script,
                                                           std::span<const Command> batch) {
  const auto same = std::ranges::find_if(recent_, [&](const Recording& recording) {
    return recording.script == script &&
           std::ranges::none_of(recording.pipelines, &std::weak_ptr<Pipeline>::expired);
  });
  if (same != recent_.end()) {
    recent_.splice(recent_.begin(), recent_, same);
    return Found{same->commands.handle(), true};
  }

  if (recent_.size() < kRecordingsKept) {
    recent_.emplace_front(context_.device, context_.capabilities.families[fixtures_.queue].index);
  } else {
    recent_.splice(recent_.begin(), recent_, std::prev(recent_.end()));
  }
  Recording& recording = recent_.front();
  absl::Status status =
      recording.commands.Record([&](VkCommandBuffer commands) { Record(script, commands); });
  if (!status.ok()) {
    recent_.pop_front();
    return status;
  }
  recording.script = script;
  recording.pipelines.clear();
  const Pipeline* latest = nullptr;
  for (const Command& command : batch) {
    const auto* dispatch = std::get_if<Dispatch>(&command);
    if (dispatch == nullptr || dispatch->pipeline.get() == latest) continue;
    latest = dispatch->pipeline.get();
    recording.pipelines.emplace_back(dispatch->pipeline);
  }
  return Found{recording.commands.handle(), false};
}

void Recordings::Record(const Script& script, VkCommandBuffer commands) const {
  using Kind = Script::Step::Kind;
  const int queue = fixtures_.queue;
  if (fixtures_.times != VK_NULL_HANDLE) {
    vkCmdResetQueryPool(commands, fixtures_.timestamps, 0, script.steps.size() + 1);
  }
  uint32_t timestamps = 0;
  // At the default stage it waits for all earlier work, that of other batches too.
  const auto timestamp = [&](VkPipelineStageFlags2 stage = VK_PIPELINE_STAGE_2_ALL_COMMANDS_BIT) {
    vkCmdWriteTimestamp2(commands, stage, fixtures_.timestamps, timestamps++);
  };
  const auto barrier_before = [&](size_t i) {
    return i < script.steps.size() ? script.steps[i].barrier : Barrier::kNone;
  };

  RecordWait(commands, barrier_before(0), queue);
  // The device then drops the dispatches of a batch that was stopped while it stood in the queue.
  const bool conditional = queue == kComputeQueue && context_.begin_conditional != nullptr;
  if (conditional) {
    const VkConditionalRenderingBeginInfoEXT unless_stopped{
        .sType = VK_STRUCTURE_TYPE_CONDITIONAL_RENDERING_BEGIN_INFO_EXT,
        .buffer = fixtures_.status,
        .offset = offsetof(abi::Status, stop),
        .flags = VK_CONDITIONAL_RENDERING_INVERTED_BIT_EXT};
    context_.begin_conditional(commands, &unless_stopped);
  }
  timestamp();
  VkPipeline bound = VK_NULL_HANDLE;
  const char* constants = script.constants.data();
  for (size_t i = 0; i < script.steps.size(); ++i) {
    const Script::Step& step = script.steps[i];
    if (step.kind == Kind::kDispatch) {
      if (step.pipeline != bound) {
        vkCmdBindPipeline(commands, VK_PIPELINE_BIND_POINT_COMPUTE, step.pipeline);
      }
      bound = step.pipeline;
      vkCmdPushConstants(commands, context_.layout, VK_SHADER_STAGE_COMPUTE_BIT, 0,
                         step.constant_bytes, constants);
      constants += step.constant_bytes;
      vkCmdDispatch(commands, step.amount, 1, 1);
    } else if (step.kind == Kind::kCopy) {
      const VkBufferCopy region{step.from.offset, step.to.offset, step.amount};
      vkCmdCopyBuffer(commands, step.from.buffer, step.to.buffer, 1, &region);
    } else if (step.kind == Kind::kFill) {
      vkCmdFillBuffer(commands, step.to.buffer, step.to.offset, step.amount, 0);
    }
    const Barrier barrier = barrier_before(i + 1);
    // Such a barrier holds the timestamp back too, which spares it a wait of its own.
    const bool follows = step.kind == Kind::kDispatch && barrier == Barrier::kKernels;
    if (step.timed && !follows) timestamp();
    RecordWait(commands, barrier, queue);
    if (follows) timestamp(VK_PIPELINE_STAGE_2_TOP_OF_PIPE_BIT);
  }
  if (conditional) context_.end_conditional(commands);
  if (fixtures_.times != VK_NULL_HANDLE) {
    vkCmdCopyQueryPoolResults(commands, fixtures_.timestamps, 0, timestamps, fixtures_.times, 0,
                              sizeof(uint64_t), VK_QUERY_RESULT_64_BIT | VK_QUERY_RESULT_WAIT_BIT);
  }
  RecordBarrier(
      commands, {kWorkStages[queue], VK_ACCESS_2_MEMORY_WRITE_BIT},
      {VK_PIPELINE_STAGE_2_HOST_BIT, VK_ACCESS_2_HOST_READ_BIT | VK_ACCESS_2_HOST_WRITE_BIT});
}

}  // namespace kiln::backend::vulkan
