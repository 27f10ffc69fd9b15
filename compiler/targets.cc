#include "compiler/targets.h"

namespace kiln::codegen {

ir::Target CpuTarget(int lanes) {
  return {.name = "cpu",
          .language = ir::Language::kLlvm,
          .tiles = {},
          .subgroup_size = lanes,
          .shared_bytes = 256 << 10};
}

ir::Target GenericTarget(ir::Language language) {
  if (language == ir::Language::kLlvm) return CpuTarget(8);
  return {.language = language};
}

}  // namespace kiln::codegen
