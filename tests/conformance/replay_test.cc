// A batch that is replayed does all that it would if it were recorded anew.
#include "tests/conformance/fixture.h"

namespace kiln::backend {
namespace {

using testing::ElementsAre;

TEST_P(VulkanTest, ReplaysEqualBatchesAndNoOthers) {
  Reopen();
  const BufferPtr buffer = Allocate(4);
  const auto run = [&](uint32_t start, uint32_t scale) {
    const Outcome outcome = Execute({Upload{buffer, 0, absl::Cord(BytesOf({start}))},
                                     Affine(buffer, buffer, scale, 1), Download{buffer, 0, 4}});
    EXPECT_THAT(outcome.downloads, ElementsAre(BytesOf({(start * scale) + 1})));
    return outcome.replayed;
  };
  // The first has no barrier at its start.
  run(1, 2);
  run(2, 2);
  EXPECT_TRUE(run(3, 2));
  EXPECT_FALSE(run(3, 5));
  EXPECT_TRUE(run(4, 2));
  EXPECT_TRUE(run(4, 5));
}

TEST_P(VulkanTest, ReplaysWithNewArgumentsInABuffer) {
  Reopen();
  const BufferPtr buffer = Allocate(240);
  for (uint32_t i = 0; i < 4; ++i) {
    const Outcome outcome = Execute({Wide(buffer, 0, Words(60, i)), Download{buffer, 0, 240}});
    EXPECT_THAT(outcome.downloads, ElementsAre(BytesOf(Words(60, i))));
    EXPECT_EQ(outcome.replayed, i > 1);
  }
}

TEST_P(VulkanTest, ReportsAFaultOnEveryReplay) {
  Reopen();
  const Dispatch fault = Report(0, true);
  for (int i = 0; i < 3; ++i) {
    const Outcome outcome = Execute({fault});
    EXPECT_EQ(outcome.replayed, i > 0);
    EXPECT_TRUE(outcome.fault);
  }
}

// The driver is free to give a new object the handle of one that is gone.
TEST_P(VulkanTest, ReplaysNothingThatRefersToWhatIsGone) {
  DiscoverOptions options = TestOptions();
  options.memory_limit_bytes = 4096;
  Reopen(options);
  for (int i = 0; i < 4; ++i) {
    ForgetPrograms();
    EXPECT_FALSE(Execute({Report(0, false)}).replayed);
    EXPECT_FALSE(Execute({Zero{Allocate(3000)}}).replayed);
    // It drives the other out of the pool.
    Allocate(4096);
  }
}

TEST_P(VulkanTest, SharesAnIntervalBetweenDispatchesThatOverlap) {
  const BufferPtr a = Put(Iota(1024));
  const BufferPtr b = Put(Iota(1024));
  Dispatch heavy = Affine(b, b, 1, 1);
  heavy.weight = 3;
  const std::vector<double> seconds = Execute({Affine(a, a, 1, 1), heavy, heavy}).seconds;
  EXPECT_THAT(seconds, testing::Each(testing::Gt(0)));
  EXPECT_DOUBLE_EQ(seconds.at(1), 3 * seconds.at(0));
}

}  // namespace
}  // namespace kiln::backend
