#include "tests/conformance/fixture.h"

#include <unistd.h>

#include <cstdlib>
#include <numeric>
#include <span>
#include <string_view>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/substitute.h"
#include "compiler/check/check.h"
#include "compiler/lang/parser.h"
#include "kiln/options.h"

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

auto DevicesCalled(std::string_view prefix) {
  std::vector<std::string> names;
  for (const auto& device : SharedDevices()) {
    if (device->info().name.starts_with(prefix)) names.push_back(device->info().name);
  }
  return testing::ValuesIn(names);
}

std::string TestName(const testing::TestParamInfo<std::string>& device) {
  return absl::StrReplaceAll(device.param, {{":", "_"}});
}

ir::Kernel KernelOf(const std::string& source, const ir::Target& target) {
  lang::Diagnostics diagnostics;
  const v1::Module module = lang::Parse(source, "test.kiln", diagnostics);
  const std::vector<v1::Signature> signatures = check::CheckModule(module, diagnostics);
  if (lang::HasErrors(diagnostics)) throw std::runtime_error(diagnostics.front().message);
  const check::Instance instance = check::TypicalInstance(module, signatures.at(0));
  return ValueOf(check::Instantiate(module, instance, target, diagnostics)).kernels.at(0);
}

}  // namespace

INSTANTIATE_TEST_SUITE_P(Every, DeviceTest, DevicesCalled(""), TestName);
INSTANTIATE_TEST_SUITE_P(Every, VulkanTest, DevicesCalled("vulkan:"), TestName);
INSTANTIATE_TEST_SUITE_P(Every, CpuTest, DevicesCalled("cpu"), TestName);
INSTANTIATE_TEST_SUITE_P(Every, WebGpuTest, DevicesCalled("webgpu:"), TestName);
GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(VulkanTest);
GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(CpuTest);
GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(WebGpuTest);

DiscoverOptions TestOptions() {
  // NOLINTBEGIN(concurrency-mt-unsafe): nothing sets them.
  const char* devices = std::getenv("KILN_TEST_DEVICES");
  const char* validate = std::getenv("KILN_TEST_VALIDATE");
  // NOLINTEND(concurrency-mt-unsafe)
  return {.devices = absl::StrSplit(devices ? devices : "", ',', absl::SkipEmpty()),
          .webgpu = KILN_WEBGPU != 0,
          .validate = validate == nullptr || std::string_view(validate) != "0"};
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

void DeviceTest::SetUp() {
  for (const auto& device : SharedDevices()) {
    if (device->info().name == GetParam()) device_ = device.get();
  }
}

void DeviceTest::TearDown() {
  if (device_ != nullptr) {
    EXPECT_EQ(device_->memory_in_use(), 0);
  }
  Close();
}

void DeviceTest::Reopen(DiscoverOptions options) {
  Close();
  options.devices = {GetParam()};
  own_ = std::move(ValueOf(Discover(options)).devices.at(0));
  device_ = own_.get();
}

void DeviceTest::Close() {
  ForgetPrograms();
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

Dispatch DeviceTest::Call(const codegen::Program& program, const std::vector<BufferPtr>& buffers,
                          const Words& scalars) {
  Dispatch dispatch{.pipeline = ValueOf(device_->Load(program, nullptr)), .groups = 1};
  for (const BufferPtr& buffer : buffers) dispatch.slots.push_back({buffer, 0, true});
  const auto bytes = std::as_bytes(std::span(scalars));
  dispatch.scalars.assign(bytes.begin(), bytes.end());
  return dispatch;
}

Dispatch DeviceTest::Launch(const std::string& source, const std::vector<Array>& arrays,
                            const Words& scalars) {
  const ir::Kernel kernel = KernelOf(source, info().target);
  std::vector<BufferPtr> buffers;
  std::vector<codegen::ArrayArgument> views;
  for (const ir::ArrayParameter& parameter : kernel.arrays) {
    const Array& array = *std::ranges::find(arrays, parameter.name, &Array::name);
    buffers.push_back(array.buffer);
    views.push_back({array.buffer.get(), {array.first, {array.count}, {1}}});
  }
  std::vector<ir::Scalar> values;
  for (const uint32_t word : scalars) values.push_back(ir::Scalar::FromBits(ir::DType::kU32, word));
  codegen::Specialization facts = codegen::Specialize(kernel, {values, views});
  facts.optimistic = false;

  auto& [program, pipeline] = programs_[source + facts.Key()];
  if (pipeline == nullptr) {
    program = ValueOf(codegen::Compile(kernel, facts, info().target));
    pipeline = ValueOf(device_->Load(program, std::exchange(compiled_, nullptr)));
  }
  const codegen::Launch launch = ValueOf(codegen::Prepare(program, {values, views})).value();
  Dispatch dispatch{.pipeline = pipeline, .scalars = launch.scalars, .groups = launch.phases.at(0)};
  for (const codegen::Launch::Slot& slot : launch.slots) {
    dispatch.slots.push_back({buffers.at(slot.array), slot.byte_offset, slot.written});
  }
  return dispatch;
}

void DeviceTest::ForgetPrograms(std::string* compiled) {
  programs_.clear();
  compiled_ = compiled;
}

Dispatch DeviceTest::Affine(const BufferPtr& from, const BufferPtr& to, uint32_t scale,
                            uint32_t addend, int64_t first_from) {
  constexpr std::string_view kSource = R"(
    kernel affine(scale: u32, addend: u32, from: [$0]u32, to: mut [$0]u32)
        groups(ceil_div($0, 64)) threads(64) {
      let i = global_id.x;
      if i < $0 { to[i] = scale * from[i] + addend; }
    })";
  const int64_t count = to->bytes() / 4;
  return Launch(absl::Substitute(kSource, count), {{"from", from, first_from, count}, {"to", to}},
                {scale, addend});
}

Dispatch DeviceTest::Wide(const BufferPtr& to, int64_t first, const Words& scalars) {
  std::string parameters;
  std::string body;
  for (int i = 0; i < 60; ++i) {
    absl::StrAppend(&parameters, ", s", i, ": u32");
    absl::StrAppend(&body, "to[", i, "] = s", i, ";\n");
  }
  return Launch(absl::Substitute("kernel wide(to: mut [60]u32$0) groups(1) threads(1) { $1 }",
                                 parameters, body),
                {{"to", to, first, 60}}, scalars);
}

Dispatch DeviceTest::Report(uint32_t records, bool fault) {
  constexpr const char* kSource = R"(
    kernel report(records: u32, at: u32) groups(1) threads(1) {
      for i in 0..records { print(u32(i), u32(7)); }
      var few: [4]u32;
      few[i32(at)] = 1;
    })";
  return Launch(kSource, {}, {records, fault ? -5U : 0U});
}

Dispatch DeviceTest::Spin(const BufferPtr& result) {
  // A stop may end the loop and go on after it. `noise` keeps the trips from being worked out.
  constexpr const char* kSource = R"(
    kernel spin(limit: u32, result: mut [1]u32) groups(1) threads(1) {
      result[0] = 1;
      var noise = limit;
      var trips: u32 = 0;
      while limit == 0 || trips < limit {
        noise = (noise * 1664525 + 1) ^ (noise >> 7);
        trips += 1;
      }
      if limit != 0 && trips == limit && noise != 0 { result[0] = 2; }
    })";
  const bool endless = !info().gpu && info().stops_running_kernels;
  return Launch(kSource, {{"result", result, 0, 1}}, {endless ? 0U : 30'000'000U});
}

}  // namespace kiln::backend
