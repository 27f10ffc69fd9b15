#include "tests/conformance/fixture.h"

#include <unistd.h>

#include <cstdlib>
#include <numeric>
#include <span>
#include <string_view>
#include <utility>

#include "absl/strings/str_cat.h"

namespace kiln::backend {
namespace {

// Having no device throws, which ends the program.
std::vector<std::unique_ptr<Device>>& SharedDevices() {
  static auto* const devices = new std::vector(ValueOf(Discover(TestOptions())).devices);
  return *devices;
}

std::filesystem::path ScratchRoot() {
  return absl::StrCat(testing::TempDir(), "kiln-device-test-", getpid());
}

// Validation reports the objects that leaked only when their device closes.
class Cleaner : public testing::Environment {
  void TearDown() override {
    SharedDevices().clear();
    std::filesystem::remove_all(ScratchRoot());
  }
};

// NOLINTNEXTLINE(bugprone-throwing-static-initialization): gtest_main leaves no other place.
const testing::Environment* const kCleaner = testing::AddGlobalTestEnvironment(new Cleaner);

}  // namespace

INSTANTIATE_TEST_SUITE_P(Every, DeviceTest, testing::Range<int>(0, SharedDevices().size()));

codegen::Program ProgramOf(Shader shader) {
  codegen::Program program;
  switch (shader) {
    case Shader::kAffine:
      program.spirv = {
#include "tests/conformance/shaders/affine.comp.inc"
      };
      break;
    case Shader::kAtomics:
      program.spirv = {
#include "tests/conformance/shaders/atomics.comp.inc"
      };
      break;
    case Shader::kEssentials:
      program.spirv = {
#include "tests/conformance/shaders/essentials.comp.inc"
      };
      break;
    case Shader::kFloats:
      program.spirv = {
#include "tests/conformance/shaders/floats.comp.inc"
      };
      break;
    case Shader::kReport:
      program.spirv = {
#include "tests/conformance/shaders/report.comp.inc"
      };
      break;
    case Shader::kSpin:
      program.spirv = {
#include "tests/conformance/shaders/spin.comp.inc"
      };
      break;
    case Shader::kTiles:
      program.spirv = {
#include "tests/conformance/shaders/tiles.comp.inc"
      };
      break;
    case Shader::kWide:
      program.spirv = {
#include "tests/conformance/shaders/wide.comp.inc"
      };
      break;
  }
  return program;
}

DiscoverOptions TestOptions() {
  const char* validate = std::getenv("KILN_TEST_VALIDATE");  // NOLINT(concurrency-mt-unsafe)
  return {.validate = validate == nullptr || std::string_view(validate) != "0"};
}

std::string BytesOf(const Words& words) {
  return {reinterpret_cast<const char*>(words.data()), words.size() * sizeof(uint32_t)};
}

Words WordsOf(const std::string& bytes) {
  Words words(bytes.size() / sizeof(uint32_t));
  std::memcpy(words.data(), bytes.data(), words.size() * sizeof(uint32_t));
  return words;
}

Words Iota(int count) {
  Words words(count);
  std::iota(words.begin(), words.end(), 0);
  return words;
}

std::filesystem::path ScratchDirectory() {
  const auto path = ScratchRoot() / testing::UnitTest::GetInstance()->current_test_info()->name();
  std::filesystem::remove_all(path);
  std::filesystem::create_directories(path);
  return path;
}

void DeviceTest::SetUp() { device_ = SharedDevices()[GetParam()].get(); }

void DeviceTest::TearDown() {
  if (device_ != nullptr) {
    EXPECT_EQ(device_->memory_in_use(), 0);
  }
  Close();
}

void DeviceTest::Reopen(const DiscoverOptions& options) {
  Close();
  own_ = std::move(ValueOf(Discover(options)).devices.at(GetParam()));
  device_ = own_.get();
}

void DeviceTest::Close() {
  affine_.reset();
  own_.reset();
  device_ = nullptr;
}

Pending DeviceTest::Start(std::vector<Command> batch) {
  std::promise<Outcome> promise;
  Pending pending{.outcome = promise.get_future()};
  pending.ticket =
      device_->Submit(std::move(batch), [promise = std::move(promise)](Outcome outcome) mutable {
        promise.set_value(std::move(outcome));
      });
  return pending;
}

Outcome DeviceTest::Execute(std::vector<Command> batch) {
  const size_t commands = batch.size();
  Outcome outcome = Start(std::move(batch)).outcome.get();
  EXPECT_EQ(outcome.status, absl::OkStatus());
  EXPECT_EQ(outcome.seconds.size(), commands);
  return outcome;
}

BufferPtr DeviceTest::Put(const Words& words) {
  BufferPtr buffer = Allocate(words.size() * sizeof(uint32_t));
  Execute({Upload{buffer, 0, absl::Cord(BytesOf(words))}});
  return buffer;
}

Words DeviceTest::Get(const BufferPtr& buffer) {
  return WordsOf(Execute({Download{buffer, 0, buffer->bytes()}}).downloads.at(0));
}

Dispatch DeviceTest::Call(std::shared_ptr<Pipeline> pipeline, const std::vector<BufferPtr>& buffers,
                          const Words& scalars) {
  Dispatch dispatch{.pipeline = std::move(pipeline), .groups = 1};
  for (const BufferPtr& buffer : buffers) dispatch.slots.push_back({buffer, 0, true});
  const auto bytes = std::as_bytes(std::span(scalars));
  dispatch.scalars.assign(bytes.begin(), bytes.end());
  return dispatch;
}

Dispatch DeviceTest::Affine(const BufferPtr& from, const BufferPtr& to, uint32_t scale,
                            int addend) {
  if (!affine_) affine_ = Load(Shader::kAffine);
  const uint32_t count = to->bytes() / sizeof(uint32_t);
  Dispatch dispatch = Call(affine_, {from, to}, {count, scale});
  dispatch.slots[0].written = false;
  dispatch.phase = addend;
  dispatch.groups = (count + 63) / 64;
  return dispatch;
}

Dispatch DeviceTest::Spin(const BufferPtr& result) {
  return Call(Load(Shader::kSpin), {result}, {info().gpu ? 400'000U : 0U});
}

}  // namespace kiln::backend
