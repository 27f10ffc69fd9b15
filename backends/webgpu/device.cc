#include "backends/webgpu/device.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "absl/strings/str_cat.h"
#include "backends/buffer_pool.h"
#include "backends/clock_keeper.h"
#include "backends/host.h"
#include "backends/housekeeper.h"
#include "backends/probe.h"
#include "backends/webgpu/context.h"
#include "backends/webgpu/memory.h"
#include "backends/webgpu/pipeline.h"
#include "backends/webgpu/queue.h"
#include "common/status.h"

namespace kiln::backend::webgpu {
namespace {

// A batch's loop budget is that of as many threads as can run at full speed together.
constexpr int64_t kGpuThreads = 32768;
constexpr int64_t kThreadsPerCore = 8;

// Groups add to their count by many units at once, and must not step over the budget and wrap.
uint32_t Saturate(int64_t value) {
  return std::min<int64_t>(value, std::numeric_limits<int32_t>::max());
}

class WebGpuDevice final : public Device {
 public:
  WebGpuDevice(DeviceInfo info, std::string card, std::unique_ptr<ClockKeeper> clocks)
      : context_(std::move(info)), card_(std::move(card)), clocks_(std::move(clocks)) {}
  ~WebGpuDevice() override { housekeeper_.Stop(); }

  absl::Status Open(WGPUAdapter adapter, const DiscoverOptions& options) {
    KILN_RETURN_IF_ERROR(context_.Open(adapter));
    codegen::Program merge = {.bindings = {{.slot = 0, .written = true}}};
    merge.source =
#include "backends/webgpu/merge.wgsl.inc"
        ;
    KILN_ASSIGN_OR_RETURN(merge_, ComputePipeline::Create(context_, merge));
    const uint32_t budget = Saturate((options.loop_budget - 1) / info().target.poll_interval + 1);
    const int64_t threads = info().gpu ? kGpuThreads : kThreadsPerCore * HostProcessors();
    fixtures_ = {.device = context_.device(),
                 .merge = merge_.get(),
                 .thread_budget = budget,
                 .batch_budget = Saturate(budget * threads)};
    KILN_RETURN_IF_ERROR(queue_.Open());
    KILN_RETURN_IF_ERROR(CheckLongLoops(*this));
    probed_ = true;
    return absl::OkStatus();
  }

  const DeviceInfo& info() const override { return context_.info(); }
  int64_t memory_in_use() const override { return pool_.in_use(); }
  int64_t memory_pooled() const override { return pool_.pooled(); }

  absl::StatusOr<std::shared_ptr<Buffer>> Allocate(int64_t bytes) override {
    KILN_RETURN_IF_ERROR(context_.health());
    return pool_.Allocate(bytes);
  }

  // wgpu-native has no way to hand over the driver's code.
  absl::StatusOr<std::shared_ptr<Pipeline>> Load(const codegen::Program& program,
                                                 std::string* /*compiled*/) override {
    return ComputePipeline::Create(context_, program);
  }

  Ticket Submit(std::vector<Command> batch, Done done) override {
    const Ticket ticket = queue_.Submit(std::move(batch), std::move(done));
    if (clocks_ && probed_) {
      clocks_->NoteWork();
      housekeeper_.Notify();
    }
    return ticket;
  }

  void Stop(Ticket ticket) override { queue_.Stop(ticket); }

 private:
  absl::StatusOr<std::unique_ptr<Block>> Supply(int64_t bytes) {
    KILN_ASSIGN_OR_RETURN(
        BufferHandle handle,
        context_.CreateBuffer(
            WGPUBufferUsage_Storage | WGPUBufferUsage_CopySrc | WGPUBufferUsage_CopyDst, bytes));
    return std::make_unique<ArrayBlock>(std::move(handle), bytes);
  }

  // Whether anything is still kept.
  bool Tidy() {
    const auto now = BufferPool::Clock::now();
    pool_.Trim(now - kKeepTime);
    return (clocks_ && clocks_->Tidy(now)) || pool_.pooled() > 0;
  }

  Context context_;
  // The UUID of the Vulkan device beneath.
  const std::string card_;
  const std::unique_ptr<ClockKeeper> clocks_;
  bool probed_ = false;
  std::shared_ptr<ComputePipeline> merge_;
  Fixtures fixtures_;
  Housekeeper housekeeper_{[this] { return Tidy(); }};
  BufferPool pool_{context_.info(), housekeeper_, [this](int64_t bytes) { return Supply(bytes); },
                   card_};
  // Last, as the batches in flight use all the rest.
  Queue queue_{context_, fixtures_};
};

}  // namespace

absl::StatusOr<std::unique_ptr<Device>> OpenDevice(const Adapter& adapter, const std::string& name,
                                                   const DiscoverOptions& options) {
  DeviceInfo info = adapter.info;
  info.name = name;
  info.target.name = absl::StrCat(name, " (", info.model, ")");
  if (options.memory_limit_bytes > 0) {
    info.memory_bytes = std::min(info.memory_bytes, options.memory_limit_bytes);
  }
  info.max_buffer_bytes =
      std::min(info.max_buffer_bytes, info.memory_bytes) / kBufferPadding * kBufferPadding;
  info.max_commands = kMaxCommands;
  info.max_transfer_bytes = kMaxTransferBytes;
  auto clocks = info.target.nvidia ? KeeperOf(adapter.vulkan_uuid, options) : nullptr;
  auto device =
      std::make_unique<WebGpuDevice>(std::move(info), adapter.vulkan_uuid, std::move(clocks));
  KILN_RETURN_IF_ERROR(device->Open(adapter.handle.get(), options));
  return device;
}

}  // namespace kiln::backend::webgpu
