#include "compiler/targets.h"

namespace kiln::codegen {

ir::Target CpuTarget(int lanes) {
  return {.name = "cpu",
          .language = ir::Language::kLlvm,
          .subgroup_size = lanes,
          .shared_bytes = 256 << 10};
}

ir::Target WgslTarget() {
  return {.name = "WebGPU",
          .language = ir::Language::kWgsl,
          .f64 = false,
          .atomic_i64 = false,
          .atomic_add_f32 = false,
          .tiles = {},
          // WebGPU cannot fix the size of its own subgroups, so each thread is one.
          .subgroup_size = 1,
          .max_threads = 256,
          .shared_bytes = 16 << 10};
}

ir::Target GenericTarget(ir::Language language) {
  if (language == ir::Language::kWgsl) {
    // A host can ask for more than the default limits.
    ir::Target target = WgslTarget();
    target.max_threads = 1024;
    target.shared_bytes = 32 << 10;
    target.max_bindings = 80;
    return target;
  }
  if (language == ir::Language::kLlvm) return CpuTarget(8);
  return {.language = language};
}

}  // namespace kiln::codegen
