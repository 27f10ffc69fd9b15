#include "backends/vulkan/device.h"

#include <algorithm>
#include <chrono>
#include <utility>

#include "absl/log/log.h"
#include "absl/strings/str_cat.h"
#include "backends/clock_keeper.h"
#include "backends/housekeeper.h"
#include "backends/probe.h"
#include "backends/vulkan/context.h"
#include "backends/vulkan/heap.h"
#include "backends/vulkan/pipeline.h"
#include "backends/vulkan/queues.h"
#include "common/status.h"

namespace kiln::backend::vulkan {
namespace {

// About 15 ms on an H100.
constexpr uint32_t kProbeLooks = 100'000;

class VulkanDevice final : public Device {
 public:
  VulkanDevice(std::shared_ptr<Instance> instance, Capabilities capabilities)
      : context_(std::move(instance), std::move(capabilities)) {}
  ~VulkanDevice() override { housekeeper_.Stop(); }

  absl::Status Open(std::unique_ptr<ClockKeeper> clocks) {
    clocks_ = std::move(clocks);
    KILN_RETURN_IF_ERROR(context_.Open());
    KILN_RETURN_IF_ERROR(queues_.Open());
    DeviceInfo& info = context_.capabilities.info;
    // A CPU's kernels are threads of this process, which see what it writes.
    info.stops_running_kernels = true;
    if (info.gpu) {
      KILN_ASSIGN_OR_RETURN(info.stops_running_kernels, StopsRunningKernels(*this, kProbeLooks));
    }
    LOG_IF(WARNING, !info.stops_running_kernels)
        << info.target.name << " cannot stop a kernel that has begun: cancelling and time limits "
        << "wait for it to end, and one that never ends holds the device";
    KILN_RETURN_IF_ERROR(CheckLongLoops(*this));
    probed_ = true;
    return absl::OkStatus();
  }

  const DeviceInfo& info() const override { return context_.capabilities.info; }
  int64_t memory_in_use() const override { return heap_.in_use(); }
  int64_t memory_pooled() const override { return heap_.pooled(); }

  absl::StatusOr<std::shared_ptr<Buffer>> Allocate(int64_t bytes) override {
    KILN_RETURN_IF_ERROR(queues_.health());
    return heap_.Allocate(bytes);
  }

  absl::StatusOr<std::shared_ptr<Pipeline>> Load(const codegen::Program& program,
                                                 std::string* compiled) override {
    KILN_RETURN_IF_ERROR(queues_.health());
    const auto create = [&] { return ComputePipeline::Create(context_, program, compiled); };
    auto pipeline = create();
    if (!absl::IsResourceExhausted(pipeline.status())) return pipeline;
    heap_.Trim(Heap::Clock::time_point::max());
    return create();
  }

  Ticket Submit(std::vector<Command> batch, Done done) override {
    const Ticket ticket = queues_.Submit(std::move(batch), std::move(done));
    // Not for the probes: the driver is slow while a context is made, which the first request would
    // then wait for.
    if (clocks_ && probed_) clocks_->NoteWork();
    housekeeper_.Notify();
    return ticket;
  }

  void Stop(Ticket ticket) override { queues_.Stop(ticket); }

 private:
  // Whether anything is still kept.
  bool Tidy() {
    const auto now = Heap::Clock::now();
    heap_.Trim(now - kKeepTime);
    const bool frames = queues_.Trim(now - kKeepTime);
    const bool clocks = clocks_ && clocks_->Tidy(now);
    return heap_.pooled() > 0 || frames || clocks;
  }

  Context context_;
  std::unique_ptr<ClockKeeper> clocks_;
  bool probed_ = false;
  Housekeeper housekeeper_{[this] { return Tidy(); }};
  Heap heap_{context_, housekeeper_};
  // Last, as the batches in flight use all the rest.
  Queues queues_{context_, heap_};
};

}  // namespace

absl::StatusOr<std::unique_ptr<Device>> OpenDevice(std::shared_ptr<Instance> instance,
                                                   Capabilities capabilities,
                                                   const std::string& name,
                                                   const DiscoverOptions& options) {
  DeviceInfo& info = capabilities.info;
  info.name = name;
  info.target.name = absl::StrCat(name, " (", info.model, ")");
  if (options.memory_limit_bytes > 0) {
    info.memory_bytes = std::min(info.memory_bytes, options.memory_limit_bytes);
  }
  // NVIDIA's driver states a limit of 4 GiB but serves more. Validation holds us to what it states.
  if (capabilities.vendor_id != kNvidiaVendorId || options.validate) {
    info.max_buffer_bytes = capabilities.max_allocation_bytes;
  }
  info.max_buffer_bytes =
      std::min(info.max_buffer_bytes, info.memory_bytes) / kBufferPadding * kBufferPadding;
  info.max_commands = kMaxCommands;
  info.max_transfer_bytes = kMaxTransferBytes;
  auto clocks = capabilities.vendor_id == kNvidiaVendorId ? KeeperOf(info.uuid, options) : nullptr;
  auto device = std::make_unique<VulkanDevice>(std::move(instance), std::move(capabilities));
  KILN_RETURN_IF_ERROR(device->Open(std::move(clocks)));
  return device;
}

}  // namespace kiln::backend::vulkan
