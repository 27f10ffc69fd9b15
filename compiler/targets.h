#pragma once

#include "compiler/ir/target.h"

namespace kiln::codegen {

// A processor whose widest vectors hold `lanes` f32 values: 4, 8 or 16.
ir::Target CpuTarget(int lanes);

// What every WebGPU device offers, with no feature and no limit raised.
ir::Target WgslTarget();

// A typical device that takes this language, for showing code with no such device at hand.
ir::Target GenericTarget(ir::Language language);

}  // namespace kiln::codegen
