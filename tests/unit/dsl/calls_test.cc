// Calling a traced kernel: types, outputs, shapes and text.

#include <thread>

#include "tests/unit/dsl/fixture.h"

namespace kiln::dsl {
namespace {

// Traced during static initialisation.
// NOLINTBEGIN(bugprone-throwing-static-initialization)
// clang-format off
const kiln::Kernel relu("relu", [](In<float, 1> x, Out<float, 1> y) {
  Parallel(x.len(), [&](Index i) {
    Var<float> v = x[i];
    If(v < 0.0f, [&] { v = 0.0f; });  // NOLINT(readability-uppercase-literal-suffix)
    y[i] = v;
  });
});
// clang-format on

const Kernel saxpy("saxpy", {"a", "x", "y"},
                   [](const Value<float>& a, const In<float, 1>& x, const Mut<float, 1>& y) {
                     y.HasShapeOf(x);
                     Parallel(x.len(), [&](Index i) { y[i] += a * x[i]; });
                   });
// NOLINTEND(bugprone-throwing-static-initialization)

using Floats = Array<float, 1>;
template <typename... A>
concept Saxpy = std::invocable<decltype(saxpy), Client, float, A...>;
static_assert(Saxpy<const Floats&, Floats&> && Saxpy<Array<float>, Floats>);
static_assert(!Saxpy<Floats, const Floats&> && !Saxpy<Floats> && !Saxpy<Floats, std::nullopt_t>);
static_assert(!Saxpy<Array<double, 1>, Floats> && !Saxpy<Array<float, 2>, Floats>);
static_assert(!std::invocable<decltype(relu), Client, Floats, const Floats&>);
static_assert(std::invocable<decltype(relu), Mut<float, 1>, Out<float, 1>>);
static_assert(!std::invocable<decltype(relu), In<float, 1>, In<float, 1>>);
static_assert(!std::invocable<decltype(relu), In<float, 2>, Mut<float, 1>>);

TEST_F(DslTest, PrintsAsText) {
  EXPECT_EQ(relu.text(), R"(kernel relu(arg1: [n]f32, arg2: out [n]f32) {
  parallel i in 0..n {
    var cell: f32 = arg1[i];
    if cell < 0.0 {
      cell = 0.0;
    }
    arg2[i] = cell;
  }
}
)");
  EXPECT_THAT(First<float>(relu, {Host<float>({-1, 2})}), ElementsAre(0, 2));
}

TEST_F(DslTest, OutputsAreGivenOrOmitted) {
  const Floats x = gpu.Upload(std::vector<float>{-1, 2});
  Floats y = relu(gpu, x);
  saxpy(gpu, -2, x, y);
  EXPECT_THAT(y.Download(), ElementsAre(2, -2));
  EXPECT_EQ(relu(gpu, x, y).name(), y.name());
  EXPECT_THAT(y.Download(), ElementsAre(0, 2));
  EXPECT_EQ(relu.Launch(gpu, x, {.timeout = std::chrono::minutes(1)}).Get().done.launches, 1);

  const Kernel differences("differences",
                           [](Out<float, 0> sum, In<float, 1> v, Index lag, Out<float, 1> steps) {
                             steps.HasShape(v.len() - lag);
                             Parallel(steps.len(), [&](Index i) {
                               steps[i] = v[i + lag] - v[i];
                               sum() += v[i];
                             });
                           });
  const Floats v = gpu.Upload(std::vector<float>{1, 4, 9, 16});
  const auto [sum, steps] = differences(gpu, v, 1);
  EXPECT_THAT(sum.Download(), ElementsAre(14));
  EXPECT_THAT(steps.Download(), ElementsAre(3, 5, 7));
  EXPECT_THAT(std::get<0>(differences(gpu, std::nullopt, v, 2, y)).Download(), ElementsAre(5));
  EXPECT_THAT(y.Download(), ElementsAre(8, 12));
}

TEST_F(DslTest, ShapesAreChecked) {
  const Floats two = gpu.Zeros<float>({2});
  Floats three = gpu.Zeros<float>({3});
  EXPECT_THAT(Failure([&] { saxpy.Launch(gpu, 1, two, three).Wait(); }),
              HasSubstr("saxpy: y has shape [3], but n is 2 from x"));
  EXPECT_THAT(Failure([&] { relu(gpu, two, three).Download(); }), HasSubstr("has shape [3]"));

  const Kernel lengths("lengths", {"x", "y"}, [](In<float, 1> x, Out<float, 1> y) {
    y.HasShape(kAnyExtent);
    Fill(y, Cast<float>(10 * x.len() + y.len()));
  });
  EXPECT_THAT(Failure([&] { lengths(gpu, two).Download(); }), HasSubstr("y must be given"));
  EXPECT_THAT(lengths(gpu, two, gpu.Zeros<float>({3})).Download(), ElementsAre(23, 23, 23));

  const Kernel ramp("ramp", [](Index n, Value<Float16> step, Out<float, 2> y) {
    y.HasShape(n, 2);
    Parallel({n, y.shape(1)},
             [&](Index r, Index c) { y[r][c] = Cast<float>(step) * Cast<float>(r); });
  });
  EXPECT_THAT(ramp(gpu, 2, 0.5).Download(), ElementsAre(0, 0, 0.5, 0.5));

  const Kernel pairs("pairs", [](In<float, 1> x, Out<float, 1> y) { x.HasShape(2 * y.len()); });
  EXPECT_THAT(pairs.text(), HasSubstr("(arg1: [2 * n]f32, arg2: out [n]f32)"));
  EXPECT_THAT(pairs(gpu, two, gpu.Zeros<float>({1})).Download(), ElementsAre(0));
}

TEST_F(DslTest, AGraphStreams) {
  const Graph count("count", [](Index limit) {
    For(limit, [](Index k) { Emit("k", k); });
    Return({{"twice", 2 * limit}});
  });
  Stream stream = count.Stream(gpu, 3);
  std::vector<int64_t> seen;
  for (const Snapshot& s : stream) seen.push_back(s.array.values<int64_t>()[0]);
  EXPECT_THAT(seen, ElementsAre(0, 1, 2));
  EXPECT_THAT(stream.Finish()["twice"].ToVector<int64_t>(), ElementsAre(6));
}

TEST_F(DslTest, ThreadsTraceAtOnce) {
  const auto trace = [](int count) {
    return Graph("repeat", [=](Mut<float, 1> x, In<float, 1> y) {
      for (int k = 0; k < count; ++k) {
        saxpy(k, y, x);
        std::this_thread::yield();
      }
    });
  };
  std::vector<std::string> texts(4);
  {
    std::vector<std::jthread> threads;
    threads.reserve(4);
    for (int t = 0; t < 4; ++t) threads.emplace_back([&, t] { texts[t] = trace(200 + t).text(); });
  }
  for (int t = 0; t < 4; ++t) EXPECT_EQ(texts[t], trace(200 + t).text());
  EXPECT_THAT(First<float>(trace(5), {Host<float>({1}), Host<float>({2})}), ElementsAre(21));
}

}  // namespace
}  // namespace kiln::dsl
