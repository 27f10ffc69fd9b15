// Vulkan's features are turned on as the device claims. These shaders owe nothing to the compiler.
#include <algorithm>
#include <bit>
#include <limits>

#include "tests/conformance/fixture.h"

namespace kiln::backend {
namespace {

using testing::ElementsAre;

TEST_P(VulkanTest, HasNarrowIntegersSubgroupsAndNans) {
  codegen::Program program;
  program.spirv = {
#include "tests/conformance/shaders/essentials.comp.inc"
  };
  program.threads = 128;
  program.full_subgroups = true;
  const auto nan = std::bit_cast<uint32_t>(std::numeric_limits<float>::quiet_NaN());
  const BufferPtr data = Put({nan, 0x04030201, 0, 0, 0, 0});
  Execute({Call(program, {data})});
  const uint32_t lanes = info().target.subgroup_size;
  EXPECT_THAT(Get(data), ElementsAre(nan, 0x05030901, lanes, lanes, lanes, 1));
}

TEST_P(VulkanTest, HasTheAtomicsThatItClaims) {
  if (!info().target.atomic_i64 || !info().target.atomic_add_f32) GTEST_SKIP();
  const BufferPtr data = Put({0, 0, 0});
  codegen::Program program;
  program.spirv = {
#include "tests/conformance/shaders/atomics.comp.inc"
  };
  Execute({Call(program, {data})});
  EXPECT_THAT(Get(data), ElementsAre(0, 64 * 64, std::bit_cast<uint32_t>(64 * 32.0F)));
}

TEST_P(VulkanTest, HasTheFloatsThatItClaims) {
  if (!info().target.f16 || !info().target.f64) GTEST_SKIP();
  const BufferPtr data = Put({1000, 1 << 30});
  codegen::Program program;
  program.spirv = {
#include "tests/conformance/shaders/floats.comp.inc"
  };
  Execute({Call(program, {data})});
  EXPECT_THAT(Get(data), ElementsAre(1, 1));
}

TEST_P(VulkanTest, HasTheTilesThatItClaims) {
  const auto tile = std::ranges::find_if(info().target.tiles, [](const ir::TileShape& shape) {
    return shape.m == shape.n && shape.m == shape.k && shape.input == ir::DType::kF16 &&
           shape.sum == ir::DType::kF32;
  });
  if (tile == info().target.tiles.end()) GTEST_SKIP();
  codegen::Program program;
  program.spirv = {
#include "tests/conformance/shaders/tiles.comp.inc"
  };
  program.threads = info().target.subgroup_size;
  program.full_subgroups = true;
  std::ranges::replace(program.spirv, 1001, program.threads);
  std::ranges::replace(program.spirv, 1002, tile->m);
  const BufferPtr product = Allocate(4 * tile->m * tile->n);
  Execute({Call(program, {product})});
  EXPECT_THAT(Get(product), testing::Each(std::bit_cast<uint32_t>(6.0F * tile->k)));
}

}  // namespace
}  // namespace kiln::backend
