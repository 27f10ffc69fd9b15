#include "backends/vulkan/frame.h"

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <variant>
#include <vector>

#include "backends/reports.h"
#include "backends/vulkan/api.h"
#include "common/status.h"
#include "compiler/emit/abi.h"

namespace kiln::backend::vulkan {
namespace {

constexpr int kTimestamps = kMaxCommands + 1;
constexpr size_t kStatusHeaderBytes = offsetof(abi::Status, prints);
// Pinned memory is slow to get, so a frame's grows in few steps.
constexpr int64_t kReserveStepBytes = 1 << 18;

}  // namespace

absl::Status Frame::Open() {
  const VkQueryPoolCreateInfo queries{.sType = VK_STRUCTURE_TYPE_QUERY_POOL_CREATE_INFO,
                                      .queryType = VK_QUERY_TYPE_TIMESTAMP,
                                      .queryCount = kTimestamps};
  KILN_RETURN_IF_ERROR(Check(vkCreateQueryPool(context_.device, &queries, nullptr, &timestamps_),
                             "create a query pool"));
  if (!context_.capabilities.info.gpu) {
    KILN_ASSIGN_OR_RETURN(times_,
                          heap_.Create(Allocation::Kind::kStaging, kTimestamps * sizeof(uint64_t)));
  }
  KILN_ASSIGN_OR_RETURN(status_, heap_.Create(Allocation::Kind::kShared, sizeof(abi::Status)));
  std::memset(status_->mapped(), 0, sizeof(abi::Status));
  recordings_.emplace(context_, Recordings::Fixtures{queue_, timestamps_, status_->handle(),
                                                     times_ ? times_->handle() : VK_NULL_HANDLE});
  stop_ = std::make_unique<StopFlag>(context_, *status_);
  return stop_->Open();
}

Frame::~Frame() { vkDestroyQueryPool(context_.device, timestamps_, nullptr); }

absl::Status Frame::Reserve(std::unique_ptr<Allocation>& memory, Allocation::Kind kind,
                            int64_t bytes) {
  if (bytes <= (memory ? memory->bytes() : 0)) return absl::OkStatus();
  KILN_ASSIGN_OR_RETURN(memory, heap_.Create(kind, RoundUp(bytes, kReserveStepBytes)));
  return absl::OkStatus();
}

absl::StatusOr<VkCommandBuffer> Frame::Prepare(std::span<const Command> batch,
                                               std::span<const Barrier> barriers, bool stopped) {
  const ir::Target& target = context_.capabilities.info.target;
  int64_t staged = 0;
  int64_t spilled = 0;
  for (const Command& command : batch) {
    staged += StagedBytes(command);
    spilled += SpilledBytes(command, target);
  }
  shortage_ = Reserve(staging_, Allocation::Kind::kStaging, staged);
  shortage_.Update(Reserve(arguments_, Allocation::Kind::kShared, spilled));
  Props props;
  if (shortage_.ok()) props = {stopped ? nullptr : status_.get(), staging_.get(), arguments_.get()};
  WriteScript(batch, barriers, props, target, script_);

  if (times_ == nullptr) vkResetQueryPool(context_.device, timestamps_, 0, batch.size() + 1);
  KILN_ASSIGN_OR_RETURN(const Recordings::Found found, recordings_->FindOrRecord(script_, batch));
  replayed_ = found.replayed;
  return found.commands;
}

void Frame::Shed() {
  recordings_->Clear();
  staging_.reset();
  arguments_.reset();
  script_ = {};
}

absl::Status Frame::Collect(std::span<const Command> batch, Outcome& outcome) {
  outcome.status = shortage_;
  outcome.replayed = replayed_;
  int64_t staged = 0;
  for (const Command& command : batch) {
    const auto* download = std::get_if<Download>(&command);
    if (download != nullptr && shortage_.ok()) {
      outcome.downloads.emplace_back(staging_->mapped() + staged, download->bytes);
    }
    staged += StagedBytes(command);
  }
  KILN_RETURN_IF_ERROR(stop_->Settle());
  // Reading it is slow, and only a dispatch writes it.
  if (!script_.constants.empty()) {
    ReadReports(reinterpret_cast<abi::Status*>(status_->mapped()), batch, outcome);
  }
  std::memset(status_->mapped(), 0, kStatusHeaderBytes);
  return CollectTimes(batch, outcome);
}

absl::Status Frame::CollectTimes(std::span<const Command> batch, Outcome& outcome) {
  std::vector<uint64_t> ticks(1 + std::ranges::count(script_.steps, true, &Script::Step::timed));
  const size_t bytes = ticks.size() * sizeof(uint64_t);
  if (times_ != nullptr) {
    std::memcpy(ticks.data(), times_->mapped(), bytes);
  } else {
    KILN_RETURN_IF_ERROR(Check(
        vkGetQueryPoolResults(context_.device, timestamps_, 0, ticks.size(), bytes, ticks.data(),
                              sizeof(uint64_t), VK_QUERY_RESULT_64_BIT | VK_QUERY_RESULT_WAIT_BIT),
        "read timestamps"));
  }
  // Shifting the valid bits to the top makes a difference right when the counter wraps.
  const int unused = 64 - context_.capabilities.families[queue_].timestamp_bits;
  uint64_t latest = ticks[0];
  std::vector<double> intervals;
  intervals.reserve(ticks.size());
  for (const uint64_t tick : std::span(ticks).subspan(1)) {
    const int64_t elapsed =
        std::max<int64_t>(0, static_cast<int64_t>((tick - latest) << unused) >> unused);
    latest += elapsed;
    intervals.push_back(elapsed * context_.capabilities.seconds_per_tick);
  }
  outcome.seconds = ShareTime(batch, script_, intervals);
  return absl::OkStatus();
}

}  // namespace kiln::backend::vulkan
