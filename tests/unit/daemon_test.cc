// The parts of the daemon whose cases are too many, or too hard to arrange, for tests/e2e.

#include <bit>
#include <cmath>
#include <future>
#include <random>
#include <set>
#include <vector>

#include "daemon/errors.h"
#include "daemon/runtime/cache.h"
#include "daemon/runtime/values.h"
#include "daemon/runtime/views.h"
#include "daemon/runtime/workspace.h"
#include "gtest/gtest.h"

namespace kiln::daemon {
namespace {

std::vector<int64_t> ElementsOf(const ir::Layout& view) {
  std::vector<int64_t> elements = {view.offset};
  for (size_t axis = 0; axis < view.shape.size(); ++axis) {
    for (const int64_t start : std::exchange(elements, {})) {
      for (int i = 0; i < view.shape[axis]; ++i) elements.push_back(start + i * view.strides[axis]);
    }
  }
  return elements;
}

TEST(Views, AgreeWithListingTheElements) {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): failures must repeat.
  const auto pick = [&](int low, int high) {
    return std::uniform_int_distribution(low, high)(random);
  };
  const auto any_view = [&] {
    ir::Layout view = {.offset = pick(190, 210)};
    for (int axes = pick(0, 3); axes > 0; --axes) {
      view.shape.push_back(pick(0, 5));
      view.strides.push_back(pick(-15, 15));
    }
    return view;
  };
  for (int trial = 0; trial < 20'000; ++trial) {
    const ir::Layout a = any_view();
    const ir::Layout b = any_view();
    const std::vector<int64_t> listed = ElementsOf(a);
    const std::set<int64_t> distinct(listed.begin(), listed.end());
    const bool meet =
        std::ranges::any_of(ElementsOf(b), [&](int64_t e) { return distinct.contains(e); });
    ASSERT_EQ(FindOverlap(a, b), meet ? Overlap::kYes : Overlap::kNo) << trial;
    ASSERT_EQ(FindSelfOverlap(a), distinct.size() < listed.size() ? Overlap::kYes : Overlap::kNo)
        << trial;
    ASSERT_EQ(LiesWithin(a, 220), distinct.empty() || *distinct.rbegin() < 220) << trial;
  }
}

TEST(Views, LargeSlicesAreDecided) {
  constexpr int64_t kRows = 1'000'000'000;
  EXPECT_EQ(FindOverlap({0, {kRows}, {7}}, {1, {kRows}, {7}}), Overlap::kNo);
  EXPECT_EQ(FindOverlap({0, {kRows / 2, 2}, {14, 1}}, {2, {kRows, 3}, {7, 1}}), Overlap::kNo);
  EXPECT_EQ(FindOverlap({0, {kRows, 3}, {7, 1}}, {2, {3, kRows}, {1, 7}}), Overlap::kYes);
}

TEST(Views, TheSearchGivesUp) {
  // Both strides are multiples of 5, so the views are apart, but only trying every row shows it.
  constexpr int64_t kRows = 1'000'000;
  EXPECT_EQ(FindOverlap({0, {kRows, 2}, {10, 1}}, {2, {kRows, 2}, {15, 1}}), Overlap::kUnknown);
}

TEST(Array, MarksAgreeWithAFlagForEachByte) {
  std::mt19937 random(2);  // NOLINT(bugprone-random-generator-seed): failures must repeat.
  Array array({.dtype = ir::DType::kU8, .elements = 16}, {16});
  uint32_t flags = 0;
  for (int step = 0; step < 5000; ++step) {
    const uint32_t begin = random() % 17;
    const uint32_t end = begin + random() % (17 - begin);
    const uint32_t range = (1U << end) - (1U << begin);
    if (random() % 4 == 0) {
      array.Mark(begin, end, "why");
      flags |= range;
    } else {
      array.Unmark(begin, end);
      flags &= ~range;
    }
    ASSERT_EQ(array.Incomplete(),
              flags == 0 ? "" : absl::StrCat("from byte ", std::countr_zero(flags), ", why"));
  }
}

TEST(Values, FloatsReadBack) {
  // The shortest digits of 7.038531e-26 give its neighbour when they are read as a double first.
  std::vector<uint32_t> patterns = {0x15ae43fd, 0x15ae43fe, 0x80000000, 1, 0x7f7fffff};
  for (uint32_t bits = 0; bits < 0x7f800000; bits += 100'003) patterns.push_back(bits);
  for (const uint32_t bits : patterns) {
    const ir::Scalar value = ir::Scalar::FromBits(ir::DType::kF32, bits);
    v1::ArrayChunk chunk;
    chunk.set_dtype(v1::DTYPE_F32);
    SetElements(chunk, ToBytes(value), /*raw=*/false);
    ASSERT_EQ(DecodeScalar(chunk.values(0), ir::DType::kF32).value_or(ir::Scalar()), value) << bits;
  }
}

TEST(Abridge, GivesValidText) {
  EXPECT_EQ(Abridge("aéb", 4), "aéb");
  EXPECT_EQ(Abridge("aéb", 2), "a...");
  EXPECT_EQ(Abridge("a\xff\xc3", 9), "a??");
}

struct Sized {
  size_t bytes = 0;
};

class CacheTest : public testing::Test {
 protected:
  static Detached Await(Task<Cache<Sized>::Result> task, std::promise<absl::Status> status) {
    const Cache<Sized>::Result result = co_await task;
    status.set_value(result.status());
  }

  absl::Status Get(const std::string& key, const Cache<Sized>::Result& made,
                   const std::string& tenant = "") {
    const auto job = std::make_shared<Job>(pool_, tenants_.Get(tenant), "");
    std::promise<absl::Status> status;
    std::future<absl::Status> future = status.get_future();
    Await(cache_.Get(*job, key, [made] { return made; }), std::move(status));
    return future.get();
  }

  Metrics metrics_;
  Tenants tenants_{0};
  Cache<Sized> cache_{"test", 100, compiles_, metrics_};
  ThreadPool pool_{1};
  CompilePool compiles_;
};

TEST_F(CacheTest, DropsTheLeastRecentlyUsed) {
  const auto forty = std::make_shared<const Sized>(40);
  for (const char* key : {"a", "b", "a", "c"}) ASSERT_TRUE(Get(key, forty).ok());
  EXPECT_NE(cache_.Find("a"), nullptr);
  EXPECT_EQ(cache_.Find("b"), nullptr);
  EXPECT_NE(cache_.Find("c"), nullptr);
}

TEST_F(CacheTest, MakesRoomAtTheCostOfTheTenantThatHasMost) {
  const auto twenty = std::make_shared<const Sized>(20);
  ASSERT_TRUE(Get("quiet", twenty, "one").ok());
  for (int i = 0; i < 20; ++i) ASSERT_TRUE(Get(std::to_string(i), twenty, "other").ok());
  EXPECT_NE(cache_.Find("quiet"), nullptr);
  EXPECT_EQ(cache_.Find("15"), nullptr);
  EXPECT_NE(cache_.Find("16"), nullptr);
}

TEST_F(CacheTest, AHugeValueTakesNothingFromOtherTenants) {
  const auto ten = std::make_shared<const Sized>(10);
  ASSERT_TRUE(Get("quiet", ten, "one").ok());
  ASSERT_TRUE(Get("huge", std::make_shared<const Sized>(1000), "other").ok());
  EXPECT_NE(cache_.Find("quiet"), nullptr);
  EXPECT_NE(cache_.Find("huge"), nullptr);
  ASSERT_TRUE(Get("next", ten, "one").ok());
  EXPECT_NE(cache_.Find("quiet"), nullptr);
  EXPECT_EQ(cache_.Find("huge"), nullptr);
}

TEST_F(CacheTest, AValueThatIsDroppedInUseCountsAsHostMemory) {
  const Allowance& memory = tenants_.Get("one").quota(Quota::kHostMemory);
  ASSERT_TRUE(Get("used", std::make_shared<const Sized>(80), "one").ok());
  const Cache<Sized>::Pointer used = cache_.Find("used");
  EXPECT_EQ(memory.used(), 0);
  ASSERT_TRUE(Get("new", std::make_shared<const Sized>(30), "other").ok());
  EXPECT_EQ(cache_.Find("used"), nullptr);
  EXPECT_EQ(memory.used(), 80);
}

TEST_F(CacheTest, KeepsNoFailure) {
  EXPECT_FALSE(Get("a", absl::UnavailableError("for now")).ok());
  EXPECT_TRUE(Get("a", std::make_shared<const Sized>(1)).ok());
}

}  // namespace
}  // namespace kiln::daemon
