#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "compiler/ir/ir.h"
#include "compiler/ir/layout.h"

namespace kiln::codegen {

struct ArrayArgument {
  // Equal for views of the same buffer. Buffers start on a multiple of 16 bytes.
  const void* buffer = nullptr;
  ir::Layout layout;
};

// The operands of one kLaunch.
struct LaunchArguments {
  std::span<const ir::Scalar> scalars;
  std::span<const ArrayArgument> arrays;
};

// The facts about a launch that its program is compiled for. They are coarse, so that new sizes
// and values seldom need a new program.
struct Specialization {
  struct Array {
    // The first array that is the identical view; they share a slot.
    int same_as = 0;
    // If this buffer holds an array that is written, the first array in it, unless that is this
    // one. WebGPU cannot bind such a buffer twice.
    int bound_with = -1;
    // Row-major with no gaps.
    bool contiguous = true;
    // The last axis has stride 1, and each pack's axes merge into one.
    bool unit_stride = true;
    bool packs_merge = true;
    // The first element starts on a multiple of 16 bytes.
    bool aligned = true;
    // A power of two up to 16 that divides every stride that is not a constant.
    int stride_multiple = 1;
    // It is updated, and small enough for each group to keep partial results of its own.
    bool few_elements = false;
  };
  std::vector<Array> arrays;
  // Every `index` argument and every array's span is under 2^30.
  bool small = true;
  // The program may rest on assumptions that the host tests before each launch.
  bool optimistic = true;

  // Equal for equal specialisations of one kernel.
  std::string Key() const;
};

Specialization Specialize(const ir::Kernel& kernel, const LaunchArguments& arguments);
// For small, contiguous, aligned and distinct arrays.
Specialization TypicalSpecialization(const ir::Kernel& kernel);

}  // namespace kiln::codegen
