// What the tests of backends/device.h share.
#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdint>
#include <cstring>
#include <filesystem>
#include <future>
#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "backends/device.h"
#include "backends/discover.h"

namespace kiln::backend {

using BufferPtr = std::shared_ptr<Buffer>;
using Words = std::vector<uint32_t>;

// With validation, unless KILN_TEST_VALIDATE is 0; and for all devices, or those that
// KILN_TEST_DEVICES names.
DiscoverOptions TestOptions();

template <typename T>
T ValueOf(absl::StatusOr<T> result) {
  if (!result.ok()) throw std::runtime_error(result.status().ToString());
  return *std::move(result);
}

std::string BytesOf(const Words& words);
Words WordsOf(const std::string& bytes);
// 0, 1, 2, ...
Words Iota(int count);

// A new, empty folder for the running test.
std::filesystem::path ScratchDirectory();

struct Pending {
  Device::Ticket ticket;
  std::future<Outcome> outcome;
};

// Words of a buffer, as the array of that name in a kernel.
struct Array {
  std::string name;
  BufferPtr buffer;
  int64_t first = 0;
  int64_t count = buffer->bytes() / 4;
};

// Runs each test on every device, whose name is the parameter, and checks that the test leaves
// no memory in use.
class DeviceTest : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override;
  void TearDown() override;

  // Puts a device that is this test's alone in the place of the shared one.
  void Reopen(DiscoverOptions options = TestOptions());
  void Close();
  Device& device() { return *device_; }
  const DeviceInfo& info() { return device_->info(); }

  BufferPtr Allocate(int64_t bytes) { return ValueOf(device_->Allocate(bytes)); }
  Pending Start(std::vector<Command> batch);
  // Expects the batch to succeed.
  Outcome Execute(std::vector<Command> batch);
  BufferPtr Put(const Words& words);
  Words Get(const BufferPtr& buffer);

  // One group of a program that was made by hand. It may write all of its buffers.
  Dispatch Call(const codegen::Program& program, const std::vector<BufferPtr>& buffers,
                const Words& scalars = {});
  // Compiles a workgroup kernel for the device. Its arrays are of u32 and have constant sizes, and
  // its scalars are u32 values, in the order of their first use.
  Dispatch Launch(const std::string& source, const std::vector<Array>& arrays,
                  const Words& scalars);
  // The next Launch loads its program anew, as Device::Load does with `compiled`.
  void ForgetPrograms(std::string* compiled = nullptr);

  // to = scale * from + addend, for all of `to`, in groups of 64.
  Dispatch Affine(const BufferPtr& from, const BufferPtr& to, uint32_t scale, uint32_t addend,
                  int64_t first_from = 0);
  // Stores 60 scalars, which is more than push constants hold, from word `first` on.
  Dispatch Wide(const BufferPtr& to, int64_t first, const Words& scalars);
  // Prints `i` and 7 for each `i` below `records`. It then faults if asked to, at index -5 of 4.
  Dispatch Report(uint32_t records, bool fault);
  // Stores kStopped in `result`, and holds the device until it is stopped. A GPU may drive a
  // display or serve others, and some devices cannot stop it, so there it gives up within a second
  // and stores kGaveUp.
  Dispatch Spin(const BufferPtr& result);
  static constexpr uint32_t kStopped = 1;
  static constexpr uint32_t kGaveUp = 2;

 private:
  Device* device_ = nullptr;
  std::unique_ptr<Device> own_;
  // By source and specialisation.
  std::map<std::string, std::pair<codegen::Program, std::shared_ptr<Pipeline>>> programs_;
  std::string* compiled_ = nullptr;
};

// The same, for one kind of device.
class VulkanTest : public DeviceTest {};
class CpuTest : public DeviceTest {};
class WebGpuTest : public DeviceTest {};

}  // namespace kiln::backend
