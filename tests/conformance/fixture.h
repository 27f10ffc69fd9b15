// What the tests of backends/device.h share.
#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdint>
#include <cstring>
#include <filesystem>
#include <future>
#include <memory>
#include <string>
#include <vector>

#include "backends/device.h"
#include "backends/discover.h"

namespace kiln::backend {

using BufferPtr = std::shared_ptr<Buffer>;
using Words = std::vector<uint32_t>;

enum class Shader : uint8_t {
  kAffine,
  kAtomics,
  kEssentials,
  kFloats,
  kReport,
  kSpin,
  kTiles,
  kWide,
};

// From shaders/.
codegen::Program ProgramOf(Shader shader);

// With validation, unless KILN_TEST_VALIDATE is 0.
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

// Runs each test on every device, whose position is the parameter, and checks that the test leaves
// no memory in use.
class DeviceTest : public testing::TestWithParam<int> {
 protected:
  void SetUp() override;
  void TearDown() override;

  // Puts a device that is this test's alone in the place of the shared one.
  void Reopen(const DiscoverOptions& options = TestOptions());
  void Close();
  Device& device() { return *device_; }
  const DeviceInfo& info() { return device_->info(); }

  BufferPtr Allocate(int64_t bytes) { return ValueOf(device_->Allocate(bytes)); }
  std::shared_ptr<Pipeline> Load(Shader shader) {
    return ValueOf(device_->Load(ProgramOf(shader), nullptr));
  }
  Pending Start(std::vector<Command> batch);
  // Expects the batch to succeed.
  Outcome Execute(std::vector<Command> batch);
  BufferPtr Put(const Words& words);
  Words Get(const BufferPtr& buffer);

  // One group, which may write all of its buffers.
  static Dispatch Call(std::shared_ptr<Pipeline> pipeline, const std::vector<BufferPtr>& buffers,
                       const Words& scalars = {});
  // to = scale * from + addend, for all of `to`.
  Dispatch Affine(const BufferPtr& from, const BufferPtr& to, uint32_t scale, int addend);

  // Holds the device until it is stopped, and then stores kStopped in `result`. A GPU may drive a
  // display or serve others, so there it gives up within a second and stores kGaveUp.
  Dispatch Spin(const BufferPtr& result);
  static constexpr uint32_t kStopped = 1;
  static constexpr uint32_t kGaveUp = 2;

 private:
  Device* device_ = nullptr;
  std::unique_ptr<Device> own_;
  std::shared_ptr<Pipeline> affine_;
};

}  // namespace kiln::backend
