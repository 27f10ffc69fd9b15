// What discovery makes of the machine.
#include <sched.h>

#include <fstream>
#include <map>
#include <thread>

#include "backends/host.h"
#include "backends/probe.h"
#include "tests/conformance/fixture.h"

namespace kiln::backend {
namespace {

namespace fs = std::filesystem;
using testing::HasSubstr;
using Files = std::map<std::string, std::string>;

fs::path MakeRoot(const Files& files) {
  const fs::path root = ScratchDirectory();
  for (const auto& [name, text] : files) {
    fs::create_directories((root / name).parent_path());
    std::ofstream(root / name) << text;
  }
  return root;
}

TEST(DiscoverTest, PutsGpusFirstOrSaysWhyThereIsNone) {
  const Discovery found = ValueOf(Discover({}));
  EXPECT_TRUE(std::ranges::is_partitioned(found.devices,
                                          [](const auto& device) { return device->info().gpu; }));
  EXPECT_EQ(found.note.empty(), found.devices[0]->info().gpu);
}

TEST(HostTest, MemoryIsTheTightestLimit) {
  const int64_t ram = HostMemoryBytes(MakeRoot({}));
  EXPECT_GT(ram, 1 << 28);
  EXPECT_EQ(HostMemoryBytes(
                MakeRoot({{"proc/self/cgroup", "0::/\n"}, {"sys/fs/cgroup/memory.max", "max\n"}})),
            ram);
  EXPECT_EQ(HostMemoryBytes(MakeRoot({{"proc/self/cgroup", "0::/a/b/c\n"},
                                      {"sys/fs/cgroup/a/b/c/memory.max", "max\n"},
                                      {"sys/fs/cgroup/a/b/memory.max", "5000\n"},
                                      {"sys/fs/cgroup/a/memory.max", "4000\n"}})),
            4000);
  EXPECT_EQ(HostMemoryBytes(MakeRoot({{"proc/self/cgroup", "5:cpu:/x\n4:memory:/docker/1\n0::/\n"},
                                      {"sys/fs/cgroup/memory/memory.limit_in_bytes", "3000\n"}})),
            3000);
}

TEST(HostTest, ProcessorsKeepToAffinityAndToTheTightestQuota) {
  const int all = HostProcessors(MakeRoot({}));
  const auto under = [](const std::string& inner, const std::string& outer) {
    return HostProcessors(MakeRoot({{"proc/self/cgroup", "0::/a/b\n"},
                                    {"sys/fs/cgroup/a/b/cpu.max", inner},
                                    {"sys/fs/cgroup/a/cpu.max", outer}}));
  };
  EXPECT_EQ(under("max 100000\n", "max 100000\n"), all);
  EXPECT_EQ(under("max 100000\n", "50000 100000\n"), 1);
  EXPECT_EQ(under("150000 100000\n", "800000 100000\n"), std::min(all, 2));
  const auto in_version_1 = [](const std::string& quota) {
    return HostProcessors(MakeRoot({{"proc/self/cgroup", "3:cpu,cpuacct:/\n"},
                                    {"sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", quota},
                                    {"sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "1000\n"}}));
  };
  EXPECT_EQ(in_version_1("-1\n"), all);
  EXPECT_EQ(in_version_1("1000\n"), 1);

  std::jthread([] {
    cpu_set_t one = {};
    CPU_SET(sched_getcpu(), &one);
    ASSERT_EQ(sched_setaffinity(0, sizeof(one), &one), 0);
    EXPECT_EQ(HostProcessors(), 1);
  }).join();
}

TEST(HostTest, NamesWhyAnNvidiaCardIsUnusable) {
  const auto diagnose = [](const Files& files, Files errors = {}) {
    return DiagnoseNvidia(MakeRoot(files), [&](const char* name) { return errors[name]; });
  };
  const auto card = [](const std::string& vendor, const std::string& kind) -> Files {
    return {{"sys/bus/pci/devices/0/vendor", vendor}, {"sys/bus/pci/devices/0/class", kind}};
  };
  const Files driver = {{"dev/nvidiactl", ""}};
  EXPECT_EQ(diagnose(card("0x8086\n", "0x030000\n")), "");
  EXPECT_EQ(diagnose(card("0x10de\n", "0x060400\n")), "");
  EXPECT_THAT(diagnose(card("0x10de\n", "0x030200\n")), HasSubstr("kernel driver"));
  EXPECT_THAT(diagnose({{"dev/nvidiactl", ""},
                        {"proc/driver/nvidia/capabilities/gpu0/mig/gi1/access", ""}}),
              HasSubstr("MIG"));
  EXPECT_THAT(diagnose(driver, {{"libGLX_nvidia.so.0", "libGLX_nvidia.so.0: cannot open"}}),
              HasSubstr("add `graphics` to NVIDIA_DRIVER_CAPABILITIES"));
  EXPECT_THAT(diagnose(driver, {{"libGLX_nvidia.so.0", "libXext.so.6: cannot open"}}),
              HasSubstr("libXext.so.6"));
  EXPECT_THAT(diagnose(driver, {{"libEGL.so.1", "libEGL.so.1: cannot open"}}),
              HasSubstr("install libegl1"));
  EXPECT_THAT(diagnose(driver), HasSubstr("VK_DRIVER_FILES"));
  EXPECT_THAT(LibraryError("libkiln-absent.so.0"), testing::StartsWith("libkiln-absent.so.0"));
}

// A real device whose kernels get 65,535 as their one scalar, and which ignores a stop.
class FaultyDevice : public Device {
 public:
  explicit FaultyDevice(Device& real) : real_(real) {}
  const DeviceInfo& info() const override { return real_.info(); }
  int64_t memory_in_use() const override { return real_.memory_in_use(); }
  int64_t memory_pooled() const override { return real_.memory_pooled(); }
  absl::StatusOr<BufferPtr> Allocate(int64_t bytes) override { return real_.Allocate(bytes); }
  absl::StatusOr<std::shared_ptr<Pipeline>> Load(const codegen::Program& program,
                                                 std::string* compiled) override {
    return real_.Load(program, compiled);
  }
  Ticket Submit(std::vector<Command> batch, Done done) override {
    std::get<Dispatch>(batch[1]).scalars = {std::byte{255}, std::byte{255}, {}, {}};
    return real_.Submit(std::move(batch), std::move(done));
  }
  void Stop(Ticket /*ticket*/) override {}

 private:
  Device& real_;
};

TEST_P(VulkanTest, IsRefusedIfItCutsLoopsShort) {
  EXPECT_EQ(CheckLongLoops(device()), absl::OkStatus());
  FaultyDevice faulty(device());
  EXPECT_THAT(CheckLongLoops(faulty).message(), HasSubstr("65535 of 100000"));
}

TEST_P(VulkanTest, TheProbeTellsWhetherAStopArrives) {
  EXPECT_TRUE(ValueOf(StopsRunningKernels(device(), info().gpu ? 400'000 : 2'000'000'000)));
  FaultyDevice faulty(device());
  EXPECT_FALSE(ValueOf(StopsRunningKernels(faulty, 65'535)));
}

}  // namespace
}  // namespace kiln::backend
