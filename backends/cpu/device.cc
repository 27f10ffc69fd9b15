#include "backends/cpu/device.h"

#include <oneapi/tbb/global_control.h>

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "backends/buffer_pool.h"
#include "backends/cpu/jit/jit.h"
#include "backends/cpu/memory.h"
#include "backends/cpu/pipeline.h"
#include "backends/cpu/processor.h"
#include "backends/cpu/queue.h"
#include "backends/host.h"
#include "backends/housekeeper.h"
#include "backends/uuid.h"
#include "common/status.h"
#include "compiler/targets.h"
#include "kiln/llvm_version.h"

namespace kiln::backend::cpu {
namespace {

class CpuDevice final : public Device {
 public:
  explicit CpuDevice(DeviceInfo info) : info_(std::move(info)) {}
  ~CpuDevice() override { housekeeper_.Stop(); }

  absl::Status Open() { return queue_.Open(info_.processors); }

  const DeviceInfo& info() const override { return info_; }
  int64_t memory_in_use() const override { return pool_.in_use(); }
  int64_t memory_pooled() const override { return pool_.pooled(); }

  absl::StatusOr<std::shared_ptr<Buffer>> Allocate(int64_t bytes) override {
    return pool_.Allocate(bytes);
  }

  absl::StatusOr<std::shared_ptr<Pipeline>> Load(const codegen::Program& program,
                                                 std::string* compiled) override {
    return NativePipeline::Create(program, compiled);
  }

  Ticket Submit(std::vector<Command> batch, Done done) override {
    const Ticket ticket = queue_.Submit(std::move(batch), std::move(done));
    housekeeper_.Notify();
    return ticket;
  }

  void Stop(Ticket ticket) override { queue_.Stop(ticket); }

 private:
  // Whether anything is still kept.
  bool Tidy() {
    const auto before = BufferPool::Clock::now() - kKeepTime;
    pool_.Trim(before);
    return queue_.Trim(before) || pool_.pooled() > 0;
  }

  const DeviceInfo info_;
  const tbb::global_control stacks_{tbb::global_control::thread_stack_size, kStackBytes};
  const tbb::global_control workers_{tbb::global_control::max_allowed_parallelism,
                                     static_cast<size_t>(info_.processors)};
  Housekeeper housekeeper_{[this] { return Tidy(); }};
  BufferPool pool_{info_, housekeeper_, Memory::Create};
  // Last, as the batches in flight use all the rest.
  Queue queue_;
};

}  // namespace

DeviceInfo Describe(const DiscoverOptions& options) {
  const Processor processor = InspectProcessor();
  DeviceInfo info = {
      .name = "cpu",
      .model = processor.model,
      .cache_identity = absl::StrCat(KILN_LLVM_VERSION " ", processor.features),
      .stops_running_kernels = true,
      .target = codegen::CpuTarget(options.cpu_lanes > 0 ? options.cpu_lanes : processor.lanes),
      .processors = HostProcessors(),
      .memory_bytes = HostMemoryBytes() / 2,
      .max_groups = int64_t{1} << 40,
      .max_commands = 2048,
      .max_transfer_bytes = 4 << 20};
  info.uuid = UuidFrom(absl::StrCat(info.name, " ", info.model));
  info.driver = absl::StrCat("LLVM " KILN_LLVM_VERSION ", ", info.processors,
                             info.processors == 1 ? " thread" : " threads");
  if (options.memory_limit_bytes > 0) {
    info.memory_bytes = std::min(info.memory_bytes, options.memory_limit_bytes);
  }
  info.max_buffer_bytes = info.memory_bytes / kBufferPadding * kBufferPadding;
  return info;
}

absl::StatusOr<std::unique_ptr<Device>> OpenDevice(const DeviceInfo& info) {
  if (BundledFile(jit::kLibrary).empty()) {
    return absl::FailedPreconditionError(absl::StrCat("Kiln's lib/kiln has no ", jit::kLibrary));
  }
  auto device = std::make_unique<CpuDevice>(info);
  KILN_RETURN_IF_ERROR(device->Open());
  return device;
}

}  // namespace kiln::backend::cpu
