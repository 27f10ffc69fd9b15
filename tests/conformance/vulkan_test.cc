// Failures of the driver, staged by wrapping its functions at link time. The device itself never
// fails.
#include <vulkan/vulkan_core.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <span>
#include <thread>

#include "absl/cleanup/cleanup.h"
#include "tests/conformance/fixture.h"

namespace {

enum class Mishap : uint8_t {
  kNone,
  kNoMemory,
  kNoMemoryUntilFree,
  kNoBarriers,
  kNoInt8,
  kNoMappedDeviceMemory,
  kLostOnSubmit,
  kLostOnWait
};

std::atomic<Mishap> mishap = Mishap::kNone;
std::atomic<size_t> cached_bytes = 0;
std::atomic<int> polls = 0;
std::atomic<int> waits = 0;

auto Stage(Mishap staged) {
  mishap = staged;
  return absl::Cleanup([] { mishap = Mishap::kNone; });
}

}  // namespace

// NOLINTBEGIN(bugprone-reserved-identifier): the linker's names.
extern "C" {

decltype(vkAllocateMemory) __real_vkAllocateMemory;
decltype(vkCmdPipelineBarrier2) __real_vkCmdPipelineBarrier2;
decltype(vkCreatePipelineCache) __real_vkCreatePipelineCache;
decltype(vkFreeMemory) __real_vkFreeMemory;
decltype(vkGetPhysicalDeviceFeatures2) __real_vkGetPhysicalDeviceFeatures2;
decltype(vkGetPhysicalDeviceMemoryProperties) __real_vkGetPhysicalDeviceMemoryProperties;
decltype(vkGetSemaphoreCounterValue) __real_vkGetSemaphoreCounterValue;
decltype(vkQueueSubmit2) __real_vkQueueSubmit2;
decltype(vkWaitSemaphores) __real_vkWaitSemaphores;

VkResult __wrap_vkAllocateMemory(VkDevice device, const VkMemoryAllocateInfo* info,
                                 const VkAllocationCallbacks* callbacks, VkDeviceMemory* memory) {
  if (mishap == Mishap::kNoMemory || mishap == Mishap::kNoMemoryUntilFree) {
    return VK_ERROR_OUT_OF_DEVICE_MEMORY;
  }
  return __real_vkAllocateMemory(device, info, callbacks, memory);
}

void __wrap_vkCmdPipelineBarrier2(VkCommandBuffer commands, const VkDependencyInfo* dependency) {
  if (mishap != Mishap::kNoBarriers) __real_vkCmdPipelineBarrier2(commands, dependency);
}

VkResult __wrap_vkCreatePipelineCache(VkDevice device, const VkPipelineCacheCreateInfo* info,
                                      const VkAllocationCallbacks* callbacks,
                                      VkPipelineCache* cache) {
  cached_bytes = info->initialDataSize;
  return __real_vkCreatePipelineCache(device, info, callbacks, cache);
}

void __wrap_vkFreeMemory(VkDevice device, VkDeviceMemory memory,
                         const VkAllocationCallbacks* callbacks) {
  if (mishap == Mishap::kNoMemoryUntilFree) mishap = Mishap::kNone;
  __real_vkFreeMemory(device, memory, callbacks);
}

void __wrap_vkGetPhysicalDeviceFeatures2(VkPhysicalDevice device,
                                         VkPhysicalDeviceFeatures2* features) {
  __real_vkGetPhysicalDeviceFeatures2(device, features);
  for (auto* next = static_cast<VkBaseOutStructure*>(features->pNext); next; next = next->pNext) {
    if (mishap == Mishap::kNoInt8 &&
        next->sType == VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES) {
      reinterpret_cast<VkPhysicalDeviceVulkan12Features*>(next)->shaderInt8 = VK_FALSE;
    }
  }
}

void __wrap_vkGetPhysicalDeviceMemoryProperties(VkPhysicalDevice device,
                                                VkPhysicalDeviceMemoryProperties* memory) {
  __real_vkGetPhysicalDeviceMemoryProperties(device, memory);
  const std::span types(memory->memoryTypes, memory->memoryTypeCount);
  const auto is_local = [](const VkMemoryType& type) {
    return (type.propertyFlags & VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT) != 0;
  };
  if (mishap != Mishap::kNoMappedDeviceMemory || std::ranges::all_of(types, is_local)) return;
  for (VkMemoryType& type : types) {
    if (is_local(type)) type.propertyFlags = VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT;
  }
}

VkResult __wrap_vkGetSemaphoreCounterValue(VkDevice device, VkSemaphore semaphore,
                                           uint64_t* value) {
  ++polls;
  return __real_vkGetSemaphoreCounterValue(device, semaphore, value);
}

VkResult __wrap_vkQueueSubmit2(VkQueue queue, uint32_t count, const VkSubmitInfo2* submits,
                               VkFence fence) {
  if (mishap == Mishap::kLostOnSubmit) return VK_ERROR_DEVICE_LOST;
  return __real_vkQueueSubmit2(queue, count, submits, fence);
}

VkResult __wrap_vkWaitSemaphores(VkDevice device, const VkSemaphoreWaitInfo* info,
                                 uint64_t timeout) {
  ++waits;
  const VkResult result = __real_vkWaitSemaphores(device, info, timeout);
  return mishap == Mishap::kLostOnWait ? VK_ERROR_DEVICE_LOST : result;
}
}
// NOLINTEND(bugprone-reserved-identifier)

namespace kiln::backend {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

TEST(DiscoverTest, NamesWhatADeviceLacks) {
  const auto staged = Stage(Mishap::kNoInt8);
  EXPECT_THAT(Discover({.devices = {"vulkan:0"}}).status().message(),
              HasSubstr("was skipped: it lacks shaderInt8"));
}

TEST_P(VulkanTest, GoesOnAfterTheDriverRunsOutOfMemory) {
  Reopen();
  const BufferPtr buffer = Put(Words(60));
  const Dispatch wide = Wide(buffer, 0, Iota(60));
  {
    const auto staged = Stage(Mishap::kNoMemory);
    EXPECT_EQ(device().Allocate(64 << 20).status().code(), absl::StatusCode::kResourceExhausted);
    EXPECT_EQ(Start({wide}).outcome.get().status.code(), absl::StatusCode::kResourceExhausted);
  }
  EXPECT_EQ(device().memory_in_use(), 240);
  Execute({wide});
  EXPECT_EQ(Get(buffer), Iota(60));
}

TEST_P(VulkanTest, EmptiesThePoolWhenTheDriverRunsOutOfMemory) {
  Reopen();
  Allocate(64 << 20);
  ASSERT_GE(device().memory_pooled(), 64 << 20);
  const auto staged = Stage(Mishap::kNoMemoryUntilFree);
  EXPECT_TRUE(device().Allocate(32 << 20).ok());
  EXPECT_EQ(device().memory_pooled(), 32 << 20);
}

TEST_P(VulkanTest, ReportsATransferForWhichThereIsNoPinnedMemory) {
  Reopen();
  const BufferPtr buffer = Put({7});
  const BufferPtr large = Allocate(1 << 20);
  const auto staged = Stage(Mishap::kNoMemory);
  const Outcome outcome = Start({Zero{buffer}, Download{large, 0, 1 << 20}}).outcome.get();
  EXPECT_EQ(outcome.status.code(), absl::StatusCode::kResourceExhausted);
  EXPECT_THAT(Get(buffer), ElementsAre(0));
}

TEST_P(VulkanTest, PollsAGpuBrieflyAndThenSleeps) {
  const Dispatch spin = Spin(Allocate(4));
  polls = 0;
  waits = 0;
  Pending pending = Start({spin});
  while (waits == 0) std::this_thread::yield();
  EXPECT_EQ(polls > 0, info().gpu);
  EXPECT_EQ(pending.outcome.wait_for(std::chrono::seconds(0)), std::future_status::timeout);
  device().Stop(pending.ticket);
  pending.outcome.wait();
}

TEST_P(VulkanTest, TellsEveryWaiterThatItIsLost) {
  for (const Mishap loss : {Mishap::kLostOnSubmit, Mishap::kLostOnWait}) {
    Reopen();
    const BufferPtr buffer = Allocate(4);
    const Dispatch spin = Spin(buffer);
    const Pending first = Start({spin});
    const auto staged = Stage(loss);
    std::vector<Pending> waiting;
    for (int i = 0; i < 6; ++i) {
      waiting.push_back(Start({Download{buffer, 0, 4}}));
      waiting.push_back(Start({spin}));
    }
    device().Stop(first.ticket);
    for (Pending& pending : waiting) {
      EXPECT_EQ(pending.outcome.get().status.code(), absl::StatusCode::kUnavailable);
    }
    first.outcome.wait();
    EXPECT_EQ(Start({}).outcome.get().status.code(), absl::StatusCode::kUnavailable);
    EXPECT_THAT(device().Allocate(4).status().message(), HasSubstr("is lost"));
  }
}

// An NVIDIA card caches host memory, so that a running kernel misses the host's own write.
TEST_P(VulkanTest, StopsARunningKernelWithItsFlagInHostMemory) {
  const auto staged = Stage(Mishap::kNoMappedDeviceMemory);
  Reopen();
  EXPECT_TRUE(info().stops_running_kernels);
}

TEST_P(VulkanTest, HandsTheDriverItsOwnCodeAfterARestart) {
  std::string compiled;
  ForgetPrograms(&compiled);
  Report(0, false);
  EXPECT_EQ(cached_bytes, 0);
  ASSERT_FALSE(compiled.empty());
  Reopen();
  ForgetPrograms(&compiled);
  Report(0, false);
  EXPECT_EQ(cached_bytes, compiled.size());
}

// Both abort while the batch is recorded, so the device never sees the mistake.
TEST_P(VulkanTest, ValidationAbortsOnAMistake) {
  if (!TestOptions().validate) GTEST_SKIP() << "KILN_TEST_VALIDATE is 0";
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const BufferPtr buffer = Allocate(16);
  const auto without_barriers = [&] {
    const auto staged = Stage(Mishap::kNoBarriers);
    Execute({Zero{buffer}, Download{buffer, 0, 4}});
  };
  EXPECT_DEATH(without_barriers(), "Vulkan validation failed: SYNC-HAZARD-READ-AFTER-WRITE");
  EXPECT_DEATH(Execute({Download{buffer, 0, 0}}), "Vulkan validation failed: VUID-VkBufferCopy");
}

TEST(DiscoverTest, ValidationWithoutItsLayerIsAnError) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto discover = [] {
    setenv("VK_LAYER_PATH", "/nonexistent", 1);  // NOLINT(concurrency-mt-unsafe)
    std::cerr << Discover({.validate = true}).status();
    std::_Exit(0);
  };
  EXPECT_EXIT(discover(), testing::ExitedWithCode(0), "validation needs VK_LAYER_KHRONOS");
}

}  // namespace
}  // namespace kiln::backend
