// What a kernel is given, what it can report, and the features that a device claims.
#include <algorithm>
#include <bit>
#include <limits>

#include "compiler/emit/abi.h"
#include "tests/conformance/fixture.h"

namespace kiln::backend {
namespace {

using testing::ElementsAre;

codegen::Program ReportProgram() {
  codegen::Program program = ProgramOf(Shader::kReport);
  program.sites = {{}, {.dtypes = {ir::DType::kU32, ir::DType::kU32}}};
  return program;
}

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
  ASSERT_FALSE(abi::FitsPushConstants(2, 400, info().target.push_constant_bytes));
  const auto wide = Load(Shader::kWide);
  // The later batches outgrow the room that the earlier ones made.
  for (const int calls : {1, 2, 3, 4, 5, 40}) {
    const Words all = Iota(100 * calls);
    const BufferPtr buffer = Allocate(4 * all.size());
    std::vector<Command> batch;
    for (int i = 0; i < calls; ++i) {
      const auto first = all.begin() + (100 * i);
      Dispatch dispatch = Call(wide, {buffer, buffer}, Words(first, first + 100));
      dispatch.slots[1].byte_offset = 400 * i;
      batch.emplace_back(std::move(dispatch));
    }
    Execute(std::move(batch));
    EXPECT_EQ(Get(buffer), all);
  }
}

TEST_P(DeviceTest, ReportsAFaultToItsOwnBatchAlone) {
  const auto report = ValueOf(device().Load(ReportProgram(), nullptr));
  const Outcome outcome = Execute({Call(report, {}, {0, 0}), Call(report, {}, {1, 1})});
  ASSERT_TRUE(outcome.fault);
  EXPECT_THAT(*outcome.fault, testing::FieldsAre(1, 0, -5, int64_t{1} << 40));
  for (int i = 0; i < 10; ++i) {
    const Outcome later = Execute({Zero{Allocate(4)}, Call(report, {}, {2, 0})});
    const uint64_t head = (uint64_t{1} << 32) | 2;
    EXPECT_FALSE(later.fault);
    EXPECT_THAT(later.prints, ElementsAre(head, 0, 0, head, 1, 0));
    EXPECT_FALSE(later.prints_dropped);
  }
}

TEST_P(DeviceTest, DropsWholePrintsThatDoNotFit) {
  const auto report = ValueOf(device().Load(ReportProgram(), nullptr));
  const Outcome outcome = Execute({Call(report, {}, {3000, 0})});
  const size_t records = abi::kPrintWords / 3;
  EXPECT_TRUE(outcome.prints_dropped);
  ASSERT_EQ(outcome.prints.size(), 3 * records);
  EXPECT_EQ(outcome.prints[(3 * records) - 2], records - 1);
}

TEST_P(DeviceTest, HasNarrowIntegersSubgroupsAndNans) {
  codegen::Program program = ProgramOf(Shader::kEssentials);
  program.threads = 128;
  program.full_subgroups = true;
  const auto nan = std::bit_cast<uint32_t>(std::numeric_limits<float>::quiet_NaN());
  const BufferPtr data = Put({nan, 0x04030201, 0, 0, 0, 0});
  Execute({Call(ValueOf(device().Load(program, nullptr)), {data})});
  const uint32_t lanes = info().target.subgroup_size;
  EXPECT_THAT(Get(data), ElementsAre(nan, 0x05030901, lanes, lanes, lanes, 1));
}

TEST_P(DeviceTest, HasTheAtomicsThatItClaims) {
  if (!info().target.atomic_i64 || !info().target.atomic_add_f32) GTEST_SKIP();
  const BufferPtr data = Put({0, 0, 0});
  Execute({Call(Load(Shader::kAtomics), {data})});
  EXPECT_THAT(Get(data), ElementsAre(0, 64 * 64, std::bit_cast<uint32_t>(64 * 32.0F)));
}

TEST_P(DeviceTest, HasTheFloatsThatItClaims) {
  if (!info().target.f16 || !info().target.f64) GTEST_SKIP();
  const BufferPtr data = Put({1000, 1 << 30});
  Execute({Call(Load(Shader::kFloats), {data})});
  EXPECT_THAT(Get(data), ElementsAre(1, 1));
}

TEST_P(DeviceTest, HasTheTilesThatItClaims) {
  const auto tile = std::ranges::find_if(info().target.tiles, [](const ir::TileShape& shape) {
    return shape.m == shape.n && shape.m == shape.k && shape.input == ir::DType::kF16 &&
           shape.sum == ir::DType::kF32;
  });
  if (tile == info().target.tiles.end()) GTEST_SKIP();
  codegen::Program program = ProgramOf(Shader::kTiles);
  program.threads = info().target.subgroup_size;
  program.full_subgroups = true;
  std::ranges::replace(program.spirv, 1001, program.threads);
  std::ranges::replace(program.spirv, 1002, tile->m);
  const BufferPtr product = Allocate(4 * tile->m * tile->n);
  Execute({Call(ValueOf(device().Load(program, nullptr)), {product})});
  EXPECT_THAT(Get(product), testing::Each(std::bit_cast<uint32_t>(6.0F * tile->k)));
}

}  // namespace
}  // namespace kiln::backend
