// Each of the DSL's functions reaches the built-in of its name.

#include <cmath>
#include <numeric>

#include "tests/unit/dsl/fixture.h"

namespace kiln::dsl {
namespace {

// Pairs each traced value with the answer that is expected of it.
template <typename T>
class Answers {
 public:
  void Expect(const Mut<T, 1>& y, std::initializer_list<std::pair<Value<T>, T>> pairs) {
    for (const auto& [value, answer] : pairs) {
      y[expected.size()] = value;
      expected.push_back(answer);
    }
  }

  std::vector<T> expected;
};

TEST_F(DslTest, FloatFunctions) {
  Answers<float> answers;
  const Kernel kernel("floats", [&](Value<float> x, Out<float, 1> y) {
    const float v = 0.6F;
    // clang-format off
    Parallel(1, [&](Index /*i*/) {
      answers.Expect(y, {
          {Abs(-x), v}, {Min(x, 0.5), 0.5F}, {Max(1, x), 1}, {Clamp(x, 0.7, 1), 0.7F},
          {Sign(-x), -1}, {Floor(-x), -1}, {Ceil(x / 2), 1}, {Round(x), 1}, {Trunc(-1 - x), -1},
          {Sqrt(x), std::sqrt(v)}, {Rsqrt(x), 1 / std::sqrt(v)}, {Cbrt(x), std::cbrt(v)},
          {Exp(x), std::exp(v)}, {Exp2(x), std::exp2(v)}, {Expm1(x), std::expm1(v)},
          {Log(x), std::log(v)}, {Log2(x), std::log2(v)}, {Log10(x), std::log10(v)},
          {Log1p(x), std::log1p(v)}, {Erf(x), std::erf(v)}, {Erfc(x), std::erfc(v)},
          {Sin(x), std::sin(v)}, {Cos(x), std::cos(v)}, {Tan(x), std::tan(v)},
          {Asin(x), std::asin(v)}, {Acos(x), std::acos(v)}, {Atan(x), std::atan(v)},
          {Sinh(x), std::sinh(v)}, {Cosh(x), std::cosh(v)}, {Tanh(x), std::tanh(v)},
          {Asinh(x), std::asinh(v)}, {Acosh(x + 1), std::acosh(v + 1)}, {Atanh(x), std::atanh(v)},
          {Fmin(x, NAN), v}, {Fmax(x, 2), 2}, {Fmod(x, 0.25), 0.1F}, {CopySign(2, -x), -2},
          {Pow(2, x), std::pow(2.0F, v)}, {Hypot(x, 0.8), 1}, {Atan2(x, -1), std::atan2(v, -1.0F)},
          {Fma(x, 2, 3), 4.2F}, {Mix(10, 20, x), 16}, {Cast<float>(IsInf(1 / (x - x))), 1},
          {Cast<float>(IsFinite(x)), 1}, {Cast<float>(IsNan(x)), 0}});
      Var<Vec<float, 3>> p = MakeVec<float>(x, 0, 0);
      p[1] = 0.8;
      p *= 5;
      const Value<Vec<float, 3>> up = MakeVec<float>(0, 0, 1);
      answers.Expect(y, {
          {Dot(p, p), 25}, {Length(p), 5}, {Distance(p, 12 * up), 13}, {Normalize(p).y(), 0.8F},
          {Cross(p, up).x(), 4}, {(x + Sqrt(p)).z(), v}, {Select(p > 3.5, p, -1)[0], -1},
          {Cast<float>(Any(p > 3.5)), 1}, {Cast<float>(All(p > 3.5)), 0}});
    });
    // clang-format on
    y.HasShape(answers.expected.size());
  });
  EXPECT_THAT(First<float>(kernel, {0.6F}),
              ::testing::Pointwise(::testing::FloatNear(1e-5F), answers.expected));
}

TEST_F(DslTest, IntegerFunctionsAndAtomics) {
  Answers<int> answers;
  const Kernel kernel("integers", [&](Value<int> x, Out<int, 1> y) {
    const Local<int, 0> cell;
    // clang-format off
    Parallel(1, [&](Index /*i*/) {
      answers.Expect(y, {
          {Popcount(x), 2}, {Clz(x), 28}, {Ctz(x), 2}, {ReverseBits(x), 3 << 28},
          {FloorDiv(-x, 5), -3}, {FloorMod(-x, 5), 3}, {CeilDiv(x, 5), 3}, {MulHi(x, 1 << 30), 3},
          {AddSat(x, INT32_MAX), INT32_MAX}, {SubSat(INT32_MIN, x), INT32_MIN},
          {AtomicAdd(cell(), x), 0}, {AtomicMin(cell(), 7), 12}, {AtomicMax(cell(), 14), 7},
          {AtomicAnd(cell(), 7), 14}, {AtomicOr(cell(), 3), 6}, {AtomicXor(cell(), 9), 7},
          {AtomicExchange(cell(), 1), 14}, {AtomicCompareExchange(cell(), 0, 5), 1},
          {AtomicCompareExchange(cell(), 1, 6), 1}, {AtomicAdd(cell(), 0), 6},
          {Cast<int>(HasType<float>() && HasAtomic<int>()), 1},
          {Cast<int>(IsCpu()), gpu.Devices().default_device == "cpu" ? 1 : 0}});
    });
    // clang-format on
    y.HasShape(answers.expected.size());
  });
  EXPECT_EQ(First<int>(kernel, {12}), answers.expected);
}

TEST_F(DslTest, UpdatesFromManyIterationsAreSafe) {
  const Kernel kernel("updates", [](In<int, 1> x, Out<int, 1> bins, Out<int, 1> ends) {
    bins.HasShape(4);
    ends.HasShape(2);
    ends[0] = INT32_MAX;
    Parallel(x.len(), [&](Index i) {
      bins[x[i] % 4] += 1;
      UpdateMin(ends[0], x[i]);
      UpdateMax(ends[1], x[i]);
    });
  });
  std::vector<int> x(1001);
  std::iota(x.begin(), x.end(), 5);
  const Result result = Both(kernel, {Host(x)});
  EXPECT_THAT(result["arg2"].ToVector<int>(), ElementsAre(250, 251, 250, 250));
  EXPECT_THAT(result["arg3"].ToVector<int>(), ElementsAre(5, 1005));
}

TEST_F(DslTest, RandomNumbers) {
  const Kernel kernel("draw", [](Out<uint32_t, 1> bits, Out<float, 1> moments) {
    bits.HasShape(4);
    moments.HasShape(3);
    Parallel(4, [&](Index i) { bits[i] = RandomBits(~uint64_t{0}, -1L, ~uint64_t{0})[i]; });
    Parallel(10'000, [&](Index i) {
      const Value<float> normal = RandomNormal(7, i, 1);
      moments[0] += RandomUniform(7, i) / 1e4;
      moments[1] += normal / 1e4;
      moments[2] += normal * normal / 1e4;
    });
  });
  const Result result = Both(kernel);
  // The published answer of Philox 4x32-10 for a key and a counter of all ones.
  EXPECT_THAT(result["arg1"].ToVector<uint32_t>(),
              ElementsAre(0x408f276d, 0x41c83b0e, 0xa20bc7c6, 0x6d5451fd));
  EXPECT_THAT(result["arg2"].ToVector<float>(),
              ::testing::Pointwise(::testing::FloatNear(0.05F), {0.5F, 0.0F, 1.0F}));
}

TEST_F(DslTest, AWorkgroupKernelWithSharedMemory) {
  const Kernel kernel("turn", [](In<int, 2> a, Out<int, 2> b, Out<int64_t, 1> facts) {
    const Index m = a.shape(0);
    const Index n = a.shape(1);
    b.HasShape(n, m);
    b.Uninit();
    facts.HasShape(3);
    Grid({CeilDiv(n, 4), CeilDiv(m, 4)}, {4, 4});
    const Shared<int, 2> tile(4, 5);
    const Index r = GroupId().y() * GroupSize().y();
    const Index c = GroupId().x() * 4;
    const auto t = ThreadId();
    If(GlobalId().y() < m && c + t.x() < n, [&] { tile(t.y(), t.x()) = a(r + t.y(), c + t.x()); });
    Barrier();
    If(c + t.y() >= n || r + t.x() >= m, [] { Return(); });
    b(c + t.y(), r + t.x()) = tile(t.x(), t.y());
    If(All(GlobalId() == 0), [&] { facts.Store(GroupCount(), 0); });
  });
  std::vector<int> a(5 * 9);
  std::iota(a.begin(), a.end(), 0);
  const Result result = Both(kernel, {HostArray(a, {5, 9})});
  ASSERT_EQ(result["arg2"].shape(), Shape(9, 5));
  for (const int k : a) EXPECT_EQ(result["arg2"].values<int>()[k % 9 * 5 + k / 9], k);
  EXPECT_THAT(result["arg3"].ToVector<int64_t>(), ElementsAre(3, 2, 1));
}

TEST_F(DslTest, Subgroups) {
  // Lanes 0 to 3 hold 3, 5, 7 and 9, and the answers are those of lane 2.
  Answers<int> answers;
  const Kernel kernel("lanes", [&](Out<int, 2> all) {
    Grid(1, SubgroupSize());
    const Mut<int, 1> y = all[LaneId()];
    const Value<int> x = Cast<int>(2 * LaneId() + 3 + SubgroupId());
    const auto rest = [&](int other) { return Select(LaneId() < 4, x, other); };
    // clang-format off
    answers.Expect(y, {
        {SubgroupAdd(rest(0)), 24}, {SubgroupMul(rest(1)), 945}, {SubgroupMin(x), 3},
        {SubgroupMax(rest(0)), 9}, {SubgroupAnd(x), 1}, {SubgroupOr(rest(0)), 15},
        {SubgroupXor(rest(0)), 8}, {SubgroupInclusiveAdd(x), 15}, {SubgroupInclusiveMul(x), 105},
        {SubgroupInclusiveMin(-x), -7}, {SubgroupInclusiveMax(x), 7},
        {SubgroupInclusiveAnd(~x), ~7}, {SubgroupInclusiveOr(x + 1), 14},
        {SubgroupInclusiveXor(x), 1}, {SubgroupExclusiveAdd(x), 8}, {SubgroupExclusiveMul(x), 15},
        {SubgroupExclusiveMin(-x), -5}, {SubgroupExclusiveMax(x), 5}, {SubgroupExclusiveAnd(x), 1},
        {SubgroupExclusiveOr(x), 7}, {SubgroupExclusiveXor(x), 6}, {SubgroupBroadcast(x, 1), 5},
        {SubgroupShuffle(x, 3 - LaneId()), 5}, {SubgroupShuffleXor(x, 2), 3},
        {SubgroupShuffleUp(x, 1), 5}, {SubgroupShuffleDown(x, 1), 9},
        {Cast<int>(SubgroupAny(x == 3)), 1}, {Cast<int>(SubgroupAll(x == 7)), 0},
        {Cast<int>(SubgroupBallot(x < 8)), 7}});
    // clang-format on
    const Value<bool> vote = SubgroupAny(x == 3);
    answers.Expect(y, {{Cast<int>(x == 7 && vote), 1}});
    SubgroupAdd(x);
    all.HasShape(128, answers.expected.size());
  });
  const std::vector<int> all = First<int>(kernel);
  const size_t count = answers.expected.size();
  EXPECT_THAT(std::span(all).subspan(2 * count, count), ElementsAreArray(answers.expected));
}

TEST_F(DslTest, Tiles) {
  // The first shape is that of tensor cores, and the second is lavapipe's.
  const Kernel kernel("product", [](In<Float16, 2> a, In<Float16, 2> b, Out<float, 2> c) {
    Grid(1, SubgroupSize());
    const auto multiply = [&] {
      Var<TileC<float, 16, 16>> sum = 1;
      sum = TileMulAdd(a.Load<TileA<Float16, 16, 16>>(0, 0), b.Load<TileB<Float16, 16, 16>>(0, 0),
                       sum);
      c.Store(2 * sum, 0, 0);
    };
    If(HasTile<Float16, float, 16, 16, 16>() || HasTile<Float16, float, 8, 8, 8>(), multiply)
        .Else([] { Assert(false, "no tiles"); });
  });
  std::vector<float> a(256);
  std::iota(a.begin(), a.end(), 0);
  std::vector<float> expected(256, 2);
  for (int k = 0; k < 16 * 256; ++k)
    expected[k / 16] += 2 * a[k / 256 * 16 + k % 16] * a[k % 16 * 16 + k / 16 % 16];
  const HostArray halves = HostArray(a, {16, 16}).ConvertTo(Dtype::kF16);
  EXPECT_EQ(First<float>(kernel, {halves, halves}), expected);
}

}  // namespace
}  // namespace kiln::dsl
