// What repeated calls cost. tests/e2e/test_reuse.py has what they compute.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <string>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "tests/unit/check/harness.h"

namespace kiln::check {
namespace {

// A graph of so many lines, in which `#` is the line's number.
std::string GraphOf(std::string_view parameters, std::string_view line, int count) {
  std::string text = absl::StrCat("graph g(", parameters, ") {\n");
  for (int i = 0; i < count; ++i) {
    absl::StrAppend(&text, absl::StrReplaceAll(line, {{"#", absl::StrCat(i)}}), "\n");
  }
  return text + "}";
}

size_t KernelsWhenTuned(const std::string& source) {
  Checked checked(source);
  Instance instance = checked.Typical("g");
  instance.tuning = true;
  const absl::StatusOr<ir::Plan> plan = checked.Plan(instance);
  EXPECT_TRUE(plan.ok()) << plan.status();
  return plan.ok() ? plan->kernels.size() : 0;
}

TEST(Reuse, AHundredProductsHaveTheKernelsOfOne) {
  const auto products = [](int count) {
    return KernelsWhenTuned(GraphOf("a: [m, k]f32, b: [k, n]f32, c: mut [m, n]f32",
                                    "std.matmul(a[#..], b, c[#..]);", count));
  };
  EXPECT_EQ(products(100), products(1));
}

TEST(Reuse, SoHasEveryOtherEntryOfTheLibrary) {
  constexpr std::string_view kParameters =
      "x: [m, n]f32, w: [n]f32, at: [m]index, all: [m, n]index, image: [p, q, r, s]f32, "
      "y: mut [m, n]f32, z: mut [m]f32, one: mut []f32, places: mut [m, n]index, "
      "row: mut [m]index, place: mut []index, t: mut [n, m]f32, dots: mut [p, p, 1, 1]f32";
  constexpr std::string_view kCalls = R"(
      std.argmax(x, place); std.argmax_along(x, row); std.argmin(x, place);
      std.argmin_along(x, row); std.argsort(x, places); std.cast(x, places);
      std.conv2d(image, image, dots); std.cumsum(x, y); std.gather(x, at, y);
      std.gather_along(x, all, y); std.histogram(x, m, 0, 1, row); std.layer_norm(x, w, w, y);
      std.matvec(x, w, z); std.max(x, one); std.max_along(x, z); std.mean(x, one);
      std.mean_along(x, z); std.min(x, one); std.min_along(x, z); std.normal(1, y);
      std.scatter_add(x, at, y); std.scatter_add_along(x, all, y); std.softmax(x, y);
      std.sort(x, y); std.sum(x, one); std.sum_along(x, z); std.top_k(x, n, y, places);
      std.transpose(x, t); std.uniform(1, y);)";
  for (const v1::Signature& entry : LibrarySignatures()) {
    if (entry.name() == "std.matmul") continue;
    EXPECT_THAT(kCalls, testing::HasSubstr(entry.name() + "("));
  }
  EXPECT_EQ(KernelsWhenTuned(GraphOf(kParameters, kCalls, 10)),
            KernelsWhenTuned(GraphOf(kParameters, kCalls, 1)));
}

TEST(Reuse, TheUsersKernelsCountOnceForEachWayOfCallingThem) {
  const std::string kernels = R"(
      kernel group(x: mut [n]f32, k: index) groups(1) threads(1) {
        unroll for i in 0..1000 { x[i] = x[k]; }
      }
      kernel loop(x: mut [n]f32, k: index) {
        parallel j in 0..1 { unroll for i in 0..1000 { x[i] = x[k]; } }
      }
  )";
  constexpr std::string_view kParameters = "x: mut [n]f32, k: index";
  EXPECT_EQ(KernelsWhenTuned(kernels +
                             GraphOf(kParameters, "group(x, k + # + 1); loop(x, k + # + 1);", 200)),
            2);
}

TEST(Reuse, AnAssertionRulesOutACandidateThoughABranchHadItFirst) {
  const absl::StatusOr<ir::Plan> plan = Checked(R"(
      kernel k<const N = 1>(y: mut []i32) groups(1) threads(1) { assert(N > 1); y[] = N; }
      graph tuned<const N in [1, 2]>(y: mut []i32) { k<N>(y); }
      graph g(maybe: bool, y: out []i32) { if maybe { k<1>(y); } tuned(y); })")
                                            .Plan("g");
  ASSERT_TRUE(plan.ok()) << plan.status();
  EXPECT_THAT(plan->tunings.at(0).candidates, testing::ElementsAre("N = 2"));
}

TEST(Reuse, ACandidateThatFailsLeavesItsWarningsToTheNext) {
  Checked checked(R"(
      kernel say() { parallel i in 0..1 { print("%d", i); } }
      graph tuned<const N in [0, 1]>() { say(); var t: [N - 1]f32; })");
  checked.diagnostics.clear();
  ASSERT_TRUE(checked.Plan("tuned").ok());
  EXPECT_THAT(checked.Rendered(), testing::HasSubstr("warning"));
}

}  // namespace
}  // namespace kiln::check
