// What is particular to the webgpu devices, above all that no failure of wgpu's ends the process.
#include <wgpu.h>

#include <atomic>
#include <csignal>
#include <cstdlib>

#include "absl/strings/str_cat.h"
#include "backends/buffer_pool.h"
#include "backends/webgpu/panic.h"
#include "tests/conformance/fixture.h"

namespace {

std::atomic<WGPUDevice> last_opened = nullptr;
std::string last_shader;
std::atomic<bool> refuse_buffers = false;
std::atomic<bool> panic_over_shader = false;
std::atomic<bool> destroy_before_submit = false;

}  // namespace

// NOLINTBEGIN(bugprone-reserved-identifier): the linker's names.
extern "C" {
WGPUQueue __real_wgpuDeviceGetQueue(WGPUDevice device);
WGPUQueue __wrap_wgpuDeviceGetQueue(WGPUDevice device) {
  last_opened = device;
  return __real_wgpuDeviceGetQueue(device);
}

WGPUBuffer __real_wgpuDeviceCreateBuffer(WGPUDevice device, const WGPUBufferDescriptor* descriptor);
WGPUBuffer __wrap_wgpuDeviceCreateBuffer(WGPUDevice device,
                                         const WGPUBufferDescriptor* descriptor) {
  WGPUBufferDescriptor changed = *descriptor;
  if (refuse_buffers) changed.size = uint64_t{1} << 62;
  return __real_wgpuDeviceCreateBuffer(device, &changed);
}

WGPUShaderModule __real_wgpuDeviceCreateShaderModule(WGPUDevice device,
                                                     const WGPUShaderModuleDescriptor* descriptor);
WGPUShaderModule __wrap_wgpuDeviceCreateShaderModule(WGPUDevice device,
                                                     const WGPUShaderModuleDescriptor* descriptor) {
  const WGPUStringView text =
      reinterpret_cast<const WGPUShaderSourceWGSL*>(descriptor->nextInChain)->code;
  last_shader.assign(text.data, text.length);
  return __real_wgpuDeviceCreateShaderModule(
      device, panic_over_shader.exchange(false) ? nullptr : descriptor);
}

void __real_wgpuQueueSubmit(WGPUQueue queue, size_t count, const WGPUCommandBuffer* commands);
void __wrap_wgpuQueueSubmit(WGPUQueue queue, size_t count, const WGPUCommandBuffer* commands) {
  if (destroy_before_submit.exchange(false)) wgpuDeviceDestroy(last_opened);
  __real_wgpuQueueSubmit(queue, count, commands);
}
}
// NOLINTEND(bugprone-reserved-identifier)

namespace kiln::backend {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

// Runs `statement` on the words of its first buffer. The second is bound for reading.
codegen::Program WgslProgram(std::string_view statement) {
  return {.source = absl::StrCat("@group(0) @binding(2) var<storage, read_write> words: array<u32>;"
                                 "@compute @workgroup_size(1) fn main() {",
                                 statement, "}"),
          .bindings = {{.slot = 0, .written = true}, {.slot = 1}}};
}

TEST_P(WebGpuTest, OutlivesAShaderThatItCannotLoad) {
  const absl::Status refused = device().Load(WgslProgram("words[0] = nonsense;"), nullptr).status();
  EXPECT_EQ(refused.code(), absl::StatusCode::kInternal);
  EXPECT_THAT(refused.message(), HasSubstr("nonsense"));
  for (int i = 0; i < 2; ++i) {
    panic_over_shader = true;
    const absl::Status panicked = device().Load(WgslProgram(""), nullptr).status();
    EXPECT_EQ(panicked.code(), absl::StatusCode::kInternal);
    EXPECT_THAT(panicked.message(), HasSubstr("panicked"));
  }
  const BufferPtr words = Put({1});
  Execute({Call(WgslProgram("words[0] += 6u;"), {words, Allocate(4)})});
  EXPECT_THAT(Get(words), ElementsAre(7));
}

TEST_P(WebGpuTest, GivesTheDriverAnotherShaderIfOnlyTheNoteDiffers) {
  const auto before_note = [&](std::string_view note) {
    codegen::Program program = WgslProgram("");
    absl::StrAppend(&program.source, "// ", note);
    EXPECT_TRUE(device().Load(program, nullptr).ok());
    return last_shader.substr(0, last_shader.find("//"));
  };
  EXPECT_EQ(before_note("ann"), before_note("ann"));
  EXPECT_NE(before_note("ann"), before_note("bob"));
}

TEST_P(WebGpuTest, StillFillsWhenItRefusesADispatch) {
  const BufferPtr words = Put({1});
  const BufferPtr secret = Put({42});
  const Outcome outcome =
      Start({Call(WgslProgram("words[0] = 2u;"), {words, words}), Zero{secret}}).outcome.get();
  EXPECT_EQ(outcome.status.code(), absl::StatusCode::kInternal);
  EXPECT_THAT(Get(words), ElementsAre(1));
  EXPECT_THAT(Get(secret), ElementsAre(0));
}

TEST_P(WebGpuTest, MakesRoomForLongArguments) {
  const BufferPtr words = Put({0});
  const Dispatch increment =
      Call(WgslProgram("words[0] += 1u;"), {words, Allocate(4)}, Words(4000));
  for (const int count : {200, 1}) Execute(std::vector<Command>(count, increment));
  Execute({increment});
  EXPECT_THAT(Get(words), ElementsAre(202));
}

TEST_P(WebGpuTest, OutlivesAFailedAllocation) {
  refuse_buffers = true;
  const absl::Status status = device().Allocate(7 << 20).status();
  refuse_buffers = false;
  EXPECT_EQ(status.code(), absl::StatusCode::kResourceExhausted);
  EXPECT_THAT(Get(Put({5})), ElementsAre(5));
}

TEST_P(WebGpuTest, FailsAllWorkOnceLostAndOpensAgain) {
  DiscoverOptions options = TestOptions();
  options.devices = {GetParam()};
  for (const bool under_a_submit : {true, false}) {
    Reopen();
    {
      const BufferPtr words = Put({1});
      if (under_a_submit) {
        destroy_before_submit = true;
      } else {
        wgpuDeviceDestroy(last_opened);
      }
      std::array pending = {Start({Zero{words}}), Start({Download{words, 0, 4}})};
      for (Pending& batch : pending) {
        const Outcome outcome = batch.outcome.get();
        EXPECT_EQ(outcome.status.code(), absl::StatusCode::kUnavailable);
        EXPECT_THAT(outcome.status.message(), HasSubstr(GetParam() + " is lost"));
        EXPECT_THAT(outcome.seconds, ElementsAre(0));
      }
    }
    EXPECT_TRUE(absl::IsUnavailable(device().Allocate(4).status()));
    EXPECT_TRUE(absl::IsUnavailable(device().Load(WgslProgram(""), nullptr).status()));
  }
  const std::unique_ptr<Device> again = ValueOf(ValueOf(Discover(options)).reopen(info()));
  EXPECT_EQ(again->info().name, info().name);
  EXPECT_EQ(again->info().uuid, info().uuid);
  EXPECT_EQ(again->info().memory_bytes, info().memory_bytes);
}

TEST(WebGpuDeathTest, AnAbortThatIsNoPanicStillEndsTheProcess) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_EXIT(webgpu::SurvivePanic([] { std::abort(); }), testing::KilledBySignal(SIGABRT), "");
}

TEST(SharedCardTest, ItsDevicesHaveOneBudget) {
  const DeviceInfo first = {.name = "vulkan:0",
                            .uuid = "card",
                            .gpu = true,
                            .memory_bytes = 4096,
                            .max_buffer_bytes = 4096};
  DeviceInfo second = first;
  second.uuid = "another";
  Housekeeper housekeeper([] { return false; });
  const auto supply = [](int64_t bytes) { return std::make_unique<Block>(bytes); };
  BufferPool vulkan(first, housekeeper, supply);
  BufferPool twin(second, housekeeper, supply, "card");
  BufferPool elsewhere(second, housekeeper, supply);

  BufferPtr most = ValueOf(vulkan.Allocate(3072));
  EXPECT_THAT(twin.Allocate(2048).status().message(),
              HasSubstr("1024 of 4096 are free for all the devices on its card"));
  EXPECT_TRUE(elsewhere.Allocate(2048).ok());
  most.reset();
  EXPECT_EQ(vulkan.pooled(), 3072);
  EXPECT_TRUE(twin.Allocate(2048).ok());
  EXPECT_EQ(vulkan.pooled(), 0);
}

}  // namespace
}  // namespace kiln::backend
