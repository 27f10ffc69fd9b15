// What a kernel is given, and what it can report.
#include "compiler/emit/abi.h"
#include "tests/conformance/fixture.h"

namespace kiln::backend {
namespace {

using testing::ElementsAre;

TEST_P(DeviceTest, SplitsAGridByItsBaseGroup) {
  const int count = (64 * 5) + 1;
  const BufferPtr buffer = Put(Iota(count));
  Dispatch head = Affine(buffer, buffer, 2, 1);
  Dispatch tail = head;
  head.groups = 2;
  tail.base_group = 2;
  tail.groups = 4;
  Execute({tail, head});
  Words expected = Iota(count);
  for (uint32_t& word : expected) word = (2 * word) + 1;
  EXPECT_EQ(Get(buffer), expected);
}

TEST_P(DeviceTest, PassesArgumentsThatOutgrowPushConstants) {
  // The later batches outgrow the room that the earlier ones made.
  for (const int calls : {1, 2, 3, 4, 5, 40}) {
    const Words all = Iota(60 * calls);
    const BufferPtr buffer = Allocate(4 * all.size());
    std::vector<Command> batch;
    for (int i = 0; i < calls; ++i) {
      const auto first = all.begin() + (60 * i);
      batch.emplace_back(Wide(buffer, 60 * i, Words(first, first + 60)));
    }
    Execute(std::move(batch));
    EXPECT_EQ(Get(buffer), all);
  }
}

TEST_P(DeviceTest, ReportsAFaultToItsOwnBatchAlone) {
  const Outcome outcome = Execute({Report(0, false), Report(1, true)});
  ASSERT_TRUE(outcome.fault);
  EXPECT_THAT(*outcome.fault, testing::FieldsAre(1, testing::_, -5, 4));
  const auto head = testing::ResultOf([](uint64_t word) { return word >> 32; }, 1);
  for (int i = 0; i < 10; ++i) {
    const Outcome later = Execute({Zero{Allocate(4)}, Report(2, false)});
    EXPECT_FALSE(later.fault);
    EXPECT_THAT(later.prints, ElementsAre(head, 0, 7, head, 1, 7));
    EXPECT_FALSE(later.prints_dropped);
  }
}

TEST_P(DeviceTest, DropsWholePrintsThatDoNotFit) {
  const Outcome outcome = Execute({Report(3000, false)});
  const size_t records = abi::kPrintWords / 3;
  EXPECT_TRUE(outcome.prints_dropped);
  ASSERT_EQ(outcome.prints.size(), 3 * records);
  EXPECT_EQ(outcome.prints[(3 * records) - 2], records - 1);
}

TEST_P(DeviceTest, RunsWhatItCompiledBeforeARestart) {
  std::string compiled;
  for (uint32_t start = 0; start < 2; ++start) {
    Reopen();
    ForgetPrograms(&compiled);
    const BufferPtr buffer = Put({start});
    Execute({Affine(buffer, buffer, 2, 40)});
    EXPECT_THAT(Get(buffer), ElementsAre((2 * start) + 40));
  }
}

}  // namespace
}  // namespace kiln::backend
