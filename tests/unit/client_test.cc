// libkiln, as a user's program sees it, against a real kilnd.

#include <array>
#include <cmath>
#include <numeric>
#include <thread>

#include "tests/unit/client_fixture.h"

namespace kiln {
namespace {

using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::IsEmpty;

static_assert(std::ranges::input_range<Stream>);

constexpr std::string_view kSource = R"(
kernel saxpy(a: f32, x: [n]f32, y: mut [n]f32) { parallel i in 0..n { y[i] += a * x[i]; } }
kernel scale<T, const K = 2>(x: [n]T, y: out [n]T) { parallel i in 0..n { y[i] = x[i] * T(K); } }
kernel pick(x: [n]f32, at: index, y: out [1]f32) { parallel i in 0..1 { y[i] = x[at]; } }
graph count(limit: index) {
  for k in 0..limit { emit k; }
  print("counted to", limit);
  return twice = 2 * limit;
}
graph spin() { var k = 0; while k >= 0 { k = (k + 1) % 7; } }
)";

class ClientTest : public DaemonTest {
 protected:
  Client gpu{daemon->address()};
  Module module = gpu.Compile(kSource, {.file_name = "test.kiln"});
};

TEST_F(ClientTest, StreamsAGraphOverAResidentArray) {
  const int h = 12;
  const size_t w = 16;
  std::vector<float> grid(h * w);
  std::fill_n(grid.begin(), w, 1.0F);

  const Module relax = gpu.Compile(TextOf("examples/relax.kiln"));
  const Array<float> u = gpu.Upload(std::span(grid), {h, w});
  std::vector<float> last;
  uint64_t sequence = 0;
  for (const Snapshot& s : relax.Stream("relax", {{"u", u}, {"tolerance", 1e-4F}})) {
    EXPECT_EQ(s.name, "u");
    EXPECT_EQ(s.sequence, sequence++);
    EXPECT_EQ(s.array.shape(), Shape(h, w));
    last = s.array.ToVector<float>();
  }
  const std::vector<float> result = u.Download();
  EXPECT_GT(sequence, 1);
  EXPECT_EQ(result, last);
  const size_t at = 3 * w + 8;
  EXPECT_GT(result[at], 0.1);
  EXPECT_NEAR(result[at], (result[at - 1] + result[at + 1] + result[at - w] + result[at + w]) / 4,
              1e-3);
}

TEST_F(ClientTest, SendsHostArraysOfAnySizeAndGetsThemBack) {
  for (const size_t n : {0, 3, 400'000, 1'000'001}) {
    std::vector<float> x(n);
    std::iota(x.begin(), x.end(), 0.0F);
    const HostArray host(x, {n});
    const Result result = module.Run("saxpy", {{"a", 2}, {"x", host}, {"y", host}});
    EXPECT_EQ(host.ToVector<float>(), x);
    for (float& value : x) value *= 3;
    EXPECT_EQ(result["y"].ToVector<float>(), x);
    EXPECT_EQ(result.arrays.size(), 1);
  }
}

TEST_F(ClientTest, RunsTheStandardLibraryFromAnyModule) {
  const HostArray x(std::vector<float>{1, 2, 4}, {3});
  const Module library = gpu.Library();
  EXPECT_THAT(library.signatures(), Not(IsEmpty()));
  EXPECT_THAT(library.Run("std.sum", {{"x", x}})["y"].ToVector<float>(), ElementsAre(7));
  EXPECT_THAT(module.Run("std.sum", {{"x", x}})["y"].ToVector<float>(), ElementsAre(7));
  EXPECT_THAT([&] { module.Run("std.summ"); }, Fails(Code::kInvalidArgument, "mean std.sum?"));
}

TEST_F(ClientTest, UploadsAndDownloadsEveryShape) {
  for (const Shape& shape : {Shape(), Shape(0), Shape(3, 0), Shape(1 << 19), Shape(3, 1'000'003)}) {
    std::vector<uint16_t> values(shape.elements());
    std::iota(values.begin(), values.end(), 7);
    const Array<uint16_t> array = gpu.Upload(std::span(values), shape);
    EXPECT_EQ(array.Download(), values);
    EXPECT_EQ(array.ToHost().shape(), shape);
  }
  EXPECT_THAT(gpu.Zeros<bool>({2}).Download(), ElementsAre(false, false));
}

TEST_F(ClientTest, RefusesDataOfTheWrongLengthOrType) {
  std::vector<float> five(5);
  EXPECT_THAT([&] { gpu.Upload(std::span(five), {2, 3}); },
              Fails(Code::kInvalidArgument, "6 elements"));
  EXPECT_THAT([&] { gpu.Upload(std::span(five), {-5}); },
              Fails(Code::kInvalidArgument, "negative"));
  EXPECT_THAT([&] { gpu.Zeros<float>({4}).DownloadTo(five); },
              Fails(Code::kInvalidArgument, "4 elements"));
  EXPECT_THAT([&] { return Array<int>(gpu.Zeros<float>({4})); },
              Fails(Code::kInvalidArgument, "holds f32, not i32"));
  gpu.Zeros<float>({1 << 20, 1 << 20});
  EXPECT_THAT([&] { gpu.Wait(); }, Fails(Code::kResourceExhausted, ""));
}

TEST_F(ClientTest, BindsAnOutputToAResidentArrayAndSetsGenerics) {
  const Array<int> y = gpu.Zeros<int>({3});
  const Result result = module.Run("scale", {{"x", Literal{{3}, {1, 2, 3}}}, {"y", y}},
                                   {.generics = {{"T", Dtype::kI32}, {"K", 5}}});
  EXPECT_THAT(result.arrays, IsEmpty());
  EXPECT_THAT(y.Download(), ElementsAre(5, 10, 15));
  EXPECT_EQ(result.done.device, gpu.Devices().default_device);
  ASSERT_EQ(result.done.kernels.size(), 1);
  EXPECT_EQ(result.done.kernels[0].name, "scale");
  EXPECT_EQ(result.done.launches, 1);
}

TEST_F(ClientTest, GivesSnapshotsPrintsAndNamedResults) {
  const Result result = module.Run("count", {{"limit", 3}});
  ASSERT_EQ(result.snapshots.size(), 3);
  EXPECT_THAT(result.snapshots[2].array.values<int64_t>(), ElementsAre(2));
  EXPECT_THAT(result.prints, ElementsAre("counted to 3"));
  EXPECT_THAT(result["twice"].values<int64_t>(), ElementsAre(6));
  EXPECT_THAT([&] { result["thrice"]; }, Fails(Code::kNotFound, "thrice"));
}

TEST_F(ClientTest, ThrowsEveryDiagnostic) {
  const auto compile = [&](std::string_view source) {
    return [=, this] { gpu.Compile(source, {.file_name = "bad.kiln"}); };
  };
  const auto two = compile("kernel a() { let x = nope; }\nkernel b() { let y = nada; }");
  EXPECT_THAT(two, Fails(Code::kInvalidArgument, "bad.kiln:1:22: error"));
  EXPECT_THAT(two, Fails(Code::kInvalidArgument, "bad.kiln:2:22: error"));
  EXPECT_THAT(compile("\n// caf\xe9"), Fails(Code::kInvalidArgument, "bad.kiln:2: error"));
}

TEST_F(ClientTest, CarriesTheDaemonsReason) {
  Stream stream = module.Stream("pick", {{"x", gpu.Zeros<float>({4})}, {"at", 9}});
  EXPECT_THAT([&] { stream.Next(); }, Fails(Code::kOutOfRange, "index 9"));
  EXPECT_THAT([&] { stream.Finish(); },
              ::testing::Throws<Error>(Property(&Error::reason, "INDEX_OUT_OF_RANGE")));
}

TEST_F(ClientTest, RefusesWrongArguments) {
  const auto run = [&](const Arguments& arguments) {
    return [=, this] { module.Run("pick", arguments); };
  };
  EXPECT_THAT(run({{"z", 1}}), Fails(Code::kInvalidArgument, "no parameter 'z'"));
  EXPECT_THAT(run({{"at", 1}, {"at", 2}}), Fails(Code::kInvalidArgument, "twice"));
  EXPECT_THAT(run({{"at", 0}, {"x", Client(daemon->address()).Zeros<float>({1})}}),
              Fails(Code::kInvalidArgument, "another client"));
  EXPECT_THAT(run({{"at", 0}, {"x", ArrayName{"absent"}}}), Fails(Code::kNotFound, "absent"));
  EXPECT_THAT([&] { module.Run(""); }, Fails(Code::kInvalidArgument, "saxpy, scale"));
}

TEST_F(ClientTest, EndsRunsEarly) {
  EXPECT_THAT([&] { module.Run("spin", {}, {.timeout = std::chrono::milliseconds(50)}); },
              Fails(Code::kDeadlineExceeded, "deadline"));

  const std::stop_source stop;
  Stream stopped = module.Stream("spin", {}, {.stop = stop.get_token()});
  stop.request_stop();
  EXPECT_THAT([&] { stopped.Finish(); }, Fails(Code::kCancelled, "cancelled"));

  Stream cancelled = module.Stream("spin");
  const std::jthread other([&] { cancelled.Cancel(); });
  EXPECT_THAT([&] { cancelled.Finish(); }, Fails(Code::kCancelled, "cancelled"));
}

TEST_F(ClientTest, DroppingAStreamCancelsItsRun) {
  const Module holder =
      gpu.Compile("graph hold(x: mut [n]f32) { while true { fill(x, 1.0); emit x; } }");
  const Array<float> x = gpu.Zeros<float>({2});
  for (const Snapshot& snapshot : holder.Stream("", {{"x", x}})) {
    if (snapshot.sequence == 2) break;
  }
  // This waits for the run that holds x, and finds the mark that a stopped run leaves.
  EXPECT_THAT([&] { x.Download({.timeout = std::chrono::seconds(30)}); },
              Fails(Code::kFailedPrecondition, x.name()));
}

TEST_F(ClientTest, FreesWhatHandlesHeld) {
  std::optional<Client> own(std::in_place, daemon->address());
  std::optional<AnyArray> first = own->Zeros<float>({4});
  own->Zeros<float>({4}, {.name = "named"});
  const Client watcher(daemon->address(), {.workspace = own->workspace()});
  const std::string dropped = own->Zeros<float>({4}).name();
  own->Wait();
  EXPECT_THAT([&] { watcher.Find(dropped); }, Fails(Code::kNotFound, dropped));

  own.reset();
  EXPECT_THAT(Array<float>(*first).Download(), Each(0));
  EXPECT_EQ(watcher.Find("named").shape(), Shape(4));
  first.reset();
  EXPECT_THAT([&] { watcher.Find("named"); }, Fails(Code::kNotFound, watcher.workspace()));
}

TEST_F(ClientTest, KeepsANamedWorkspace) {
  const std::array values = {1, 2, 3};
  Client(daemon->address(), {.workspace = "kept"}).Upload(std::span(values), {3}, {.name = "v"});
  const Client later(daemon->address(), {.workspace = "kept"});
  const Array<int> v(later.Find("v"));
  EXPECT_THAT(v.Download(), ElementsAre(1, 2, 3));

  later.Zeros<float>({3}, {.name = "v"});
  EXPECT_THAT([&] { v.Download(); }, Fails(Code::kFailedPrecondition, "replaced by [3]f32"));
  EXPECT_THAT([&] { return Client(daemon->address(), {.workspace = "a\nb"}); },
              Fails(Code::kInvalidArgument, "cannot name a workspace"));
}

TEST_F(ClientTest, ServesManyThreads) {
  std::vector<std::jthread> threads;
  threads.reserve(6);
  for (int t = 0; t < 6; ++t) {
    threads.emplace_back([this, t] {
      const std::vector<float> ones(100, 1);
      const Array<float> x = gpu.Upload(ones);
      const Array<float> y = gpu.Zeros<float>({100});
      for (int i = 0; i < 5; ++i) module.Run("saxpy", {{"a", t}, {"x", x}, {"y", y}});
      EXPECT_THAT(y.Download(), Each(5 * t));
    });
  }
}

TEST(ClientRestartTest, SendsAForgottenModuleAgain) {
  const Folder folder;
  std::optional<Daemon> daemon(std::in_place, folder);
  const std::string address = daemon->address();
  const Module module = Client(address).Compile(kSource);
  daemon.reset();
  EXPECT_THAT([&] { return Client(address); }, Fails(Code::kUnavailable, address));
  daemon.emplace(folder);
  EXPECT_THAT(module.Run("count", {{"limit", 4}})["twice"].values<int64_t>(), ElementsAre(8));
}

TEST(HostArrayTest, ConvertsEveryShortFloatBothWays) {
  std::vector<uint16_t> bits(1 << 16);
  std::iota(bits.begin(), bits.end(), 0);
  for (const Dtype dtype : {Dtype::kF16, Dtype::kBF16}) {
    HostArray all(dtype, {bits.size()});
    std::ranges::copy(std::as_bytes(std::span(bits)), all.mutable_bytes().begin());
    const HostArray wide = all.ConvertTo(Dtype::kF32);
    const HostArray back = wide.ConvertTo(dtype);
    for (const size_t i : bits) {
      const float value = wide.values<float>()[i];
      ASSERT_EQ(std::isnan(value), std::isnan(std::get<double>(back.at(i))));
      if (std::isnan(value)) continue;
      ASSERT_TRUE(
          std::ranges::equal(back.bytes().subspan(2 * i, 2), all.bytes().subspan(2 * i, 2)));
      ASSERT_TRUE(dtype == Dtype::kF16 || std::bit_cast<uint32_t>(value) == i << 16);
    }
  }
}

TEST(HostArrayTest, RoundsToHalfOnceAndToEven) {
  const std::array values = {1 + 0x1p-11, 1 + 0x1p-11 + 0x1p-40, 1 + 0x3p-11, 0x1p-25, 65519.0};
  EXPECT_THAT(HostArray(std::span(values), {5})
                  .ConvertTo(Dtype::kF16)
                  .ConvertTo(Dtype::kF64)
                  .ToVector<double>(),
              ElementsAre(1, 1 + 0x1p-10, 1 + 0x1p-9, 0, 65504));
  const std::array large = {65520.0};
  EXPECT_THAT([&] { HostArray(std::span(large), {1}).ConvertTo(Dtype::kF16); },
              Fails(Code::kInvalidArgument, "65520"));
}

TEST(FilesTest, KeepsWhatNoKernelHereCanMake) {
  const Folder folder;
  const std::array values = {1.5, -2.0, 1024.0};
  const HostArray doubles(values, {3});
  for (const Dtype dtype : {Dtype::kF16, Dtype::kBF16, Dtype::kF64}) {
    WriteArray(folder / "a.npy", doubles.ConvertTo(dtype));
    const HostArray read = ReadArray(folder / "a.npy");
    EXPECT_EQ(read.dtype(), dtype == Dtype::kBF16 ? Dtype::kF32 : dtype);
    EXPECT_THAT(read.ConvertTo(Dtype::kF64).ToVector<double>(), ElementsAre(1.5, -2, 1024));
  }
}

}  // namespace
}  // namespace kiln
