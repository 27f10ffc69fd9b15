// What discovery makes of the machine.
#include <sched.h>

#include <cstdlib>
#include <fstream>
#include <map>
#include <thread>

#include "backends/diagnosis.h"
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

// A machine with an NVIDIA card and all that it needs.
class DiagnosisTest : public testing::Test {
 protected:
  void SetUp() override {
    for (const char* name : {"VK_DRIVER_FILES", "VK_ICD_FILENAMES", "NVIDIA_DRIVER_CAPABILITIES",
                             "__EGL_VENDOR_LIBRARY_FILENAMES", "__EGL_VENDOR_LIBRARY_DIRS"}) {
      const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe)
      saved_[name] = value == nullptr ? "" : value;
      Set(name, "");
    }
  }

  void TearDown() override {
    for (const auto& [name, value] : saved_) Set(name, value);
  }

  // NOLINTBEGIN(concurrency-mt-unsafe): no device is open.
  static void Set(const std::string& name, const std::string& value) {
    value.empty() ? unsetenv(name.c_str()) : setenv(name.c_str(), value.c_str(), 1);
  }
  // NOLINTEND(concurrency-mt-unsafe)

  Machine Make() {
    const fs::path root = MakeRoot(files_);
    if (!driver_.empty()) fs::create_symlink(driver_, root / "sys/bus/pci/devices/0/driver");
    return {root, [this](const char* name) { return errors_[name]; },
            [this](const fs::path& node) { return node.filename() != closed_; },
            [] { return false; }};
  }

  std::string Nvidia() { return DiagnoseNvidia(Make()).value_or(Diagnosis{"none"}).Summary(); }

  Files files_ = {{"sys/bus/pci/devices/0/vendor", "0x10de\n"},
                  {"sys/bus/pci/devices/0/class", "0x030200\n"},
                  {"sys/module/nvidia/version", "580.1\n"},
                  {"dev/nvidiactl", ""},
                  {"dev/nvidia3", ""},
                  {"etc/vulkan/icd.d/nvidia_icd.json", ""},
                  {"usr/share/glvnd/egl_vendor.d/10_nvidia.json", ""}};
  Files errors_;
  Files saved_;
  std::string closed_;
  std::string driver_;
};

// Each step breaks something that comes before all that is broken already.
TEST_F(DiagnosisTest, NamesTheFirstThingThatAnNvidiaCardLacks) {
  EXPECT_EQ(Nvidia(), "an NVIDIA card is present but unusable");
  files_.erase("usr/share/glvnd/egl_vendor.d/10_nvidia.json");
  EXPECT_THAT(Nvidia(), HasSubstr("no *nvidia*.json in /usr/share/glvnd/egl_vendor.d"));
  files_.erase("etc/vulkan/icd.d/nvidia_icd.json");
  EXPECT_THAT(Nvidia(), HasSubstr("no *nvidia*.json in /usr/share/vulkan/icd.d"));
  files_["usr/local/nvidia/share/vulkan/icd.d/nvidia_icd.json"];
  EXPECT_THAT(Nvidia(), HasSubstr("VK_DRIVER_FILES=/usr/local/nvidia/share/vulkan/icd.d/nvidia_"));
  Set("VK_DRIVER_FILES", "/absent/nvidia_icd.json");
  EXPECT_THAT(Nvidia(), HasSubstr("VK_DRIVER_FILES is /absent/nvidia_icd.json, which leads to no"));
  errors_["libEGL.so.1"] = "libEGL.so.1: cannot open";
  EXPECT_THAT(Nvidia(), HasSubstr("install libegl1"));
  errors_["libnvidia-glcore.so.580.1"] = "libnvidia-glcore.so.580.1: cannot open";
  EXPECT_THAT(Nvidia(), HasSubstr("the kernel runs driver 580.1"));
  errors_["libGLX_nvidia.so.0"] = "libXext.so.6: cannot open";
  EXPECT_THAT(Nvidia(), HasSubstr("libXext.so.6"));
  errors_["libGLX_nvidia.so.0"] = "libGLX_nvidia.so.0: cannot open";
  EXPECT_THAT(Nvidia(), HasSubstr("install NVIDIA's graphics libraries"));
  Set("NVIDIA_DRIVER_CAPABILITIES", "compute,utility");
  EXPECT_THAT(Nvidia(), HasSubstr("NVIDIA_DRIVER_CAPABILITIES, which is compute,utility"));
  files_["proc/driver/nvidia/capabilities/gpu0/mig/gi1/access"];
  EXPECT_THAT(Nvidia(), HasSubstr("MIG"));
  closed_ = "nvidia3";
  EXPECT_THAT(Nvidia(), HasSubstr("may not open /dev/nvidia3"));
  files_.erase("dev/nvidiactl");
  EXPECT_THAT(Nvidia(), HasSubstr("/dev/nvidiactl is missing: load NVIDIA's kernel driver"));
  driver_ = "../drivers/nouveau";
  EXPECT_THAT(Nvidia(), HasSubstr("with nouveau"));
  EXPECT_THAT(LibraryError("libkiln-absent.so.0"), testing::StartsWith("libkiln-absent.so.0"));
}

TEST_F(DiagnosisTest, FollowsTheLoadersVariableToAFileOrAFolder) {
  files_["opt/nvidia_icd.json"];
  const fs::path folder = Make().root / "opt";
  files_.erase("etc/vulkan/icd.d/nvidia_icd.json");
  for (const fs::path& given : {folder, folder / "nvidia_icd.json"}) {
    Set("VK_ICD_FILENAMES", "/absent.json:" + given.string());
    EXPECT_EQ(Nvidia(), "an NVIDIA card is present but unusable");
  }
}

TEST_F(DiagnosisTest, TakesOnlyADisplayControllerOfThisMachinesForAGpu) {
  files_.erase("dev/nvidiactl");
  EXPECT_TRUE(DiagnoseNvidia(Make()));
  driver_ = "../drivers/vfio-pci";
  EXPECT_FALSE(DiagnoseNvidia(Make()));
  driver_ = "";
  files_["sys/bus/pci/devices/0/class"] = "0x060400\n";
  EXPECT_FALSE(DiagnoseNvidia(Make()));
  // A server's management chip.
  files_["sys/bus/pci/devices/0/class"] = "0x030000\n";
  files_["sys/bus/pci/devices/0/vendor"] = "0x1a03\n";
  EXPECT_FALSE(DiagnoseNvidia(Make()));
  EXPECT_THAT(DiagnoseMesa(Make()), testing::IsEmpty());
}

TEST_F(DiagnosisTest, NamesWhatMesasGpusLack) {
  const auto mesa = [&] { return DiagnoseMesa(Make()).at(0).Summary(); };
  files_["sys/bus/pci/devices/0/vendor"] = "0x1002\n";
  EXPECT_THAT(mesa(), HasSubstr("give the container /dev/dri"));
  files_["dev/dri/renderD128"];
  closed_ = "renderD128";
  EXPECT_THAT(mesa(), HasSubstr("may not open /dev/dri/renderD128"));
  closed_ = "";
  EXPECT_THAT(mesa(), HasSubstr("no *radeon_icd*.json"));
  files_["usr/share/vulkan/icd.d/radeon_icd.x86_64.json"];
  EXPECT_EQ(mesa(), "an AMD GPU is present but unusable");
  files_["sys/bus/pci/devices/0/vendor"] = "0x8086\n";
  errors_["libvulkan_intel.so"] = "libvulkan_intel.so: cannot open";
  EXPECT_THAT(mesa(), HasSubstr("Intel GPU is present but unusable, most likely because "
                                "libvulkan_intel.so is missing: install Mesa's"));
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
