// A traced kernel means what its C++ seems to mean.

#include <cmath>
#include <limits>

#include "tests/unit/dsl/fixture.h"

namespace kiln::dsl {
namespace {

static_assert(!std::is_constructible_v<bool, Value<bool>>);
static_assert(!std::is_constructible_v<bool, Var<bool>&>);
static_assert(!std::is_assignable_v<Value<int>&, Value<int>>);
static_assert(!std::is_assignable_v<Value<int>&, int>);
static_assert(std::is_assignable_v<Ref<int>, int> && !std::is_assignable_v<Ref<int>&, int>);
static_assert(!std::is_assignable_v<const Var<int>&, int>);
static_assert(!std::is_assignable_v<decltype(std::declval<In<int, 1>>()[0]), int>);

template <typename A, typename B>
concept Adds = requires(A a, B b) { a + b; };
template <typename A, typename B>
concept Updates = requires(A a, B b) { a += b; };
static_assert(Adds<Value<float>, int> && Adds<double, Var<float>> && Adds<Index, size_t>);
static_assert(!Adds<Value<int>, float> && !Adds<Value<int>, Index> && !Adds<Value<int>, bool>);
static_assert(Updates<Var<int>, int> && !Updates<Value<int>, int> && !Updates<Ref<int>, int>);
static_assert(!std::invocable<decltype(Sqrt), Value<int>>);
static_assert(!std::invocable<In<int, 2>, int, int, int> && !std::invocable<In<int, 1>, float>);

TEST_F(DslTest, AValueIsComputedWhereItWasMade) {
  const Kernel kernel("order", [](Mut<int, 2> x) {
    Parallel(x.shape(0), [&](Index i) {
      const auto old = x(i, 0);
      x(i, 0) = x(i, 1);
      x[i][1] = old;
      Var v = 1;
      const Value<int> before = v + 10;
      Var<int> copy = v;
      v = 5;
      std::swap(v, copy);
      x(i, 2) = before * 100 + v * 10 + copy;
      const Value<int> outside = v;
      For(3, [&](Index /*k*/) { v += outside; });
      x(i, 3) = v;
      x(i, 4) = AtomicAdd(x(i, 4), 7) + 1;
    });
  });
  EXPECT_THAT(First<int>(kernel, {HostArray(std::vector{1, 2, 0, 0, 9}, {1, 5})}),
              ElementsAre(2, 1, 1115, 4, 10));
}

TEST_F(DslTest, AndOrAndElseIfShortCircuit) {
  const Kernel kernel("gates", [](In<int, 1> x, Out<int, 2> y) {
    y.HasShape(4, 4);
    const auto square = [](const Value<int>& v) { return v * v; };
    Parallel(4, [&](Index i) {
      y(i, 0) = Cast<int>(i < x.len() && x[i] > 1);
      y(i, 1) = Cast<int>(i >= x.len() || square(x[i]) > 1);
      Var<int> calls;
      const auto counted = [&](const Value<bool>& answer) {
        ++calls;
        return answer;
      };
      (i > 0 && counted(i > 2)) || counted(true);
      y(i, 2) = calls;
      If(i >= x.len(), [&] { y(i, 3) = -1; })
          .ElseIf(square(x[i]) == 1, [&] { y(i, 3) = 10; })
          .ElseIf(x[i] == 5, [&] { y(i, 3) = 20; })
          .Else([&] { y(i, 3) = 30; });
    });
  });
  EXPECT_THAT(First<int>(kernel, {Host<int>({1, 2})}),
              ElementsAre(0, 0, 1, 10, 1, 1, 2, 30, 0, 1, 2, -1, 0, 1, 1, -1));
}

TEST_F(DslTest, LoopsAndJumps) {
  const Kernel kernel("loops", [](In<uint64_t, 1> start, Out<int, 2> y) {
    y.HasShape(start.len(), 3);
    Parallel(start.len(), [&](Index i) {
      If(start[i] == 0, [] { Continue(); });
      Var<uint64_t> x = start[i];
      While([&] { return x > 1; },
            [&] {
              x = Select(x % 2 == 0, x / 2, 3 * x + 1);
              y(i, 0) += 1;
            });
      For(Range(20, 0).Step(-3), [&](Index k) {
        If(k == 17, [] { Continue(); });
        If(k < 8, [] { Break(); });
        y(i, 1) += Cast<int>(k);
      });
      Var<int> k;
      const auto next = [&] {
        k++;
        return k < 6;
      };
      While(next, [&] {
        If(k == 2, [] { Continue(); });
        y(i, 2) += k;
      });
    });
    If(start.len() > 1, [] { Return(); });
    Fill(y, 0);
  });
  EXPECT_THAT(First<int>(kernel, {Host<uint64_t>({27, 0})}), ElementsAre(111, 53, 13, 0, 0, 0));
}

// The same code on C++'s numbers and on traced ones.
template <typename Cell, typename V>
std::vector<V> Operate(const V& a, const V& b) {
  Cell c = a;
  c += b, c *= 7, c -= 3, c /= 2, c %= 1000, c <<= 3, c |= 5, c ^= b, c &= 0xFFF, c >>= 1;
  ++c, c++, --c;
  return {a + b, a - b * 2, (a - b) * 2, a / b, a % b,  a & b,  a | b,
          a ^ b, a >> 1,    1 << b,      -(-a), ~a + 1, 5 - -a, c};
}

TEST_F(DslTest, OperatorsMatchThoseOfCpp) {
  const Kernel kernel("operate", [](Value<int> a, Value<int> b, Out<int, 1> y, Out<bool, 1> tests) {
    y.HasShape(14);
    tests.HasShape(7);
    Parallel(1, [&](Index /*i*/) {
      int at = 0;
      for (const Value<int>& v : Operate<Var<int>>(a, b)) y[at++] = v;
      at = 0;
      for (const Value<bool>&v : {a == b, a != b, a<b, a <= b, a> b, a >= b, !(b < 7) ^ true}) {
        tests[at++] = v;
      }
    });
  });
  const Result result = Both(kernel, {-45, 7});
  EXPECT_EQ(result["arg3"].ToVector<int>(), Operate<int>(-45, 7));
  EXPECT_THAT(result["arg4"].ToVector<bool>(),
              ElementsAre(false, true, true, true, false, false, false));
}

TEST_F(DslTest, LiteralsKeepTheirValueAndTakeTheOtherType) {
  using Limits = std::numeric_limits<int64_t>;
  const Kernel kernel("literals", [](Value<uint8_t> byte, Out<double, 1> y, Out<int64_t, 1> z) {
    y.HasShape(8);
    z.HasShape(6);
    Parallel(1, [&](Index i) {
      y[0] = Cast<double>(Value<float>(0.1));
      y[1] = Value<double>(1) / 3;
      y[2] = 1 / Value<double>(-0.0);
      y[3] = -std::numeric_limits<double>::infinity();
      y[4] = Cast<double>(IsNan(Cast<float>(i) + NAN));
      y[5] = Select(i == 0, 0.1, 2);
      y[6] = Cast<double>(Cast<Float16>(byte) + 0.3);
      y[7] = Cast<double>(Cast<float>(i) + 7.038531e-26F);
      z[0] = Limits::min();
      z[1] = Cast<int64_t>(byte + 100);
      z[2] = Index(1) << (i + 40);
      z[3] = Cast<int64_t>(Cast<uint64_t>(i) + ~uint64_t{0});
      z[4] = z.len() * 1'000'000'000;
      z[5] = Cast<int64_t>(BitCast<uint32_t>(1.0F));
    });
  });
  const Result result = Both(kernel, {200});
  EXPECT_THAT(result["arg2"].ToVector<double>(),
              ElementsAre(0.1F, 1.0 / 3, -INFINITY, -INFINITY, 1, 0.1, 200.25, 7.038531e-26F));
  EXPECT_THAT(result["arg3"].ToVector<int64_t>(),
              ElementsAre(Limits::min(), 44, int64_t{1} << 40, -1, 6'000'000'000, 0x3F800000));
}

TEST_F(DslTest, ACppLoopMayBuildADeepExpression) {
  const Kernel kernel("deep", [](Value<int> a, Out<int, 0> y) {
    std::vector<Value<int>> sums = {a};
    for (int k = 1; k <= 1000; ++k) sums.push_back(sums.back() + k);
    y() = sums.back();
  });
  EXPECT_THAT(First<int>(kernel, {1}), ElementsAre(500'501));
}

TEST_F(DslTest, ViewsLocalsAndTables) {
  const Kernel kernel("views", [](In<int, 2> x, Out<int, 2> y) {
    y.HasShape(7, 3);
    Copy(x[1], y[0]);
    Copy(x(1, Range().Step(-1)), y[1]);
    Copy(x.Reshape(x.len())[Range(0, 6).Step(2)], y[2]);
    Copy(x.Transpose()[2], y(3, Range(1, 3)));
    const In<int, 1> weights = Table(std::array{1, -10, 100});
    Parallel(3, [&](Index i) {
      const Local<int, 2> near(2, 3);
      Copy(x, near);
      const Mut<int, 1> column = near(Range(), i);
      column[0] *= weights[i];
      y(4, i) = column[0] + near.Transpose(1, 0)(i, 1);
      y(5, i) = x.Load<3>(0, 0)[i] + Cast<int>(column.len() * near.shape(1));
    });
    Parallel({1, 1}, [&](Index /*i*/, Index /*j*/) {
      y.Store(Cast<int>(MakeVec<int64_t>(x.stride(0), x.buffer_len(), weights.len())), 6, 0);
    });
  });
  EXPECT_THAT(First<int>(kernel, {HostArray(std::vector{1, 2, 3, 4, 5, 6}, {2, 3})}),
              ElementsAre(4, 5, 6, 6, 5, 4, 1, 3, 5, 0, 3, 6, 5, -15, 306, 7, 8, 9, 3, 6, 3));
}

TEST_F(DslTest, AGraphCallsKernelsGraphsAndTheLibrary) {
  const auto make_add = [](int amount) {
    return Kernel("add", [=](In<int, 1> x, Out<int, 1> y) {
      Parallel(x.len(), [&](Index i) { y[i] = x[i] + amount; });
    });
  };
  const Graph step("step", [&](Mut<int, 1> x, Value<int> times) {
    const Local<int, 1> t(x.len());
    For(times, [&](Index /*k*/) {
      make_add(1)(x, t);
      make_add(10)(t, x);
    });
  });
  const Graph graph("whole", [&](In<int, 1> x) {
    const Local<int, 1> a(x.len());
    const Local<int, 1> b(x.len());
    const Local<int64_t, 0> total;
    Copy(x, a);
    While([&] { return a[0] < 40; },
          [&] {
            step(a, 2);
            Emit("a", a);
          });
    Std("sort", {{"DESCENDING", true}})(a, b);
    const Mut<int, 1> earlier = a[Range(0, 1)];
    Swap(a, b);
    Std("sum")(a, total);
    Print("total \"%\\\n", total(), 0.1F, earlier[0], MakeVec<int>(1, 2));
    Return({{"top", a[Range(0, 2)]}, {"mean", total() / x.len()}});
  });
  const Result result = Both(graph, {Host<int>({1, 5, 3})});
  ASSERT_EQ(result.snapshots.size(), 2);
  EXPECT_THAT(result.snapshots[0].array.ToVector<int>(), ElementsAre(23, 27, 25));
  EXPECT_THAT(result["top"].ToVector<int>(), ElementsAre(49, 47));
  EXPECT_THAT(result["mean"].ToVector<int64_t>(), ElementsAre(47));
  EXPECT_THAT(result.prints, ElementsAre("total \"%\\\n 141 0.1 45 (1, 2)"));
}

TEST_F(DslTest, NamesHideNothing) {
  const Kernel kernel("copy", {"emit", "thread_id", "for", "f32", "n", "out", "shared"},
                      [](Mut<float, 1> a, Value<float> b, Value<float> c, Value<float> d,
                         Value<float> e, Out<float, 1> f, Out<float, 1> g) {
                        Grid({1}, {2});
                        const Index t = ThreadId().x();
                        a[t] = BitCast<float>(BitCast<int>(b + c + d + e)) + Cast<float>(t);
                        Copy(a[Range(t, t + 1)], f[Range(t, t + 1)]);
                        g[t] = f[t];
                      });
  EXPECT_EQ(kernel.name(), "copy2");
  EXPECT_THAT(Both(kernel, {Host<float>({0, 0}), 1, 2, 3, 4})["shared"].ToVector<float>(),
              ElementsAre(10, 11));
}

}  // namespace
}  // namespace kiln::dsl
