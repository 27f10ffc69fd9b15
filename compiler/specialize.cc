#include "compiler/specialize.h"

#include <algorithm>
#include <cstdlib>
#include <optional>

#include "compiler/encoding.h"
#include "compiler/passes/lowered.h"

namespace kiln::codegen {
namespace {

// Which subscripts of the array have a constant extent, as a bit for each.
unsigned ConstantAxes(const ir::Kernel& kernel, size_t array) {
  const std::vector<ir::Instruction>& body = kernel.body.instructions;
  const auto global = std::ranges::find_if(body, [&](const ir::Instruction& instruction) {
    return instruction.op == ir::Op::kGlobal && instruction.immediate == array;
  });
  unsigned axes = 0;
  for (size_t axis = 0; global != body.end() && axis < global->operands.size(); ++axis) {
    const std::vector<ir::Value>& parameters = kernel.body.arguments;
    if (std::ranges::find(parameters, global->operands[axis]) == parameters.end())
      axes |= 1U << axis;
  }
  return axes;
}

bool IsSmall(const ir::Layout& layout) {
  int64_t span = 0;
  int64_t elements = 1;
  for (size_t axis = 0; axis < layout.shape.size(); ++axis) {
    const int64_t extent = layout.shape[axis];
    if (extent >= kSmall || (extent > 1 && std::abs(layout.strides[axis]) >= kSmall)) return false;
    if (extent > 1) span += (extent - 1) * std::abs(layout.strides[axis]);
    elements *= std::max<int64_t>(extent, 1);
    if (span >= kSmall || elements >= kSmall) return false;
  }
  return true;
}

// Axes of one element may have any stride, and so may every axis of an empty array.
Specialization::Array Describe(const ir::Kernel& kernel, size_t array, const ir::Layout& layout) {
  const ir::ArrayParameter& parameter = kernel.arrays[array];
  const int per_access = kWideAccessBytes / ir::Bytes(parameter.dtype);
  const bool empty = std::ranges::find(layout.shape, 0) != layout.shape.end();
  Specialization::Array facts = {.same_as = static_cast<int>(array),
                                 .aligned = layout.offset % per_access == 0};

  // From the last subscript to the first, and within a pack likewise.
  const unsigned constant_axes = parameter.axes.size() > 1 ? ConstantAxes(kernel, array) : 0;
  uint64_t elements = 1;
  uint64_t dense_strides = 0;
  uint64_t actual_strides = 0;
  bool constant_so_far = true;
  size_t axis = layout.shape.size();
  for (size_t subscript = parameter.axes.size(); subscript-- > 0;) {
    const bool last = subscript + 1 == parameter.axes.size();
    if (!constant_so_far) dense_strides |= elements;
    constant_so_far = constant_so_far && (constant_axes >> subscript & 1) != 0;
    std::optional<int64_t> next_stride;
    for (int i = 0; i < parameter.axes[subscript]; ++i) {
      const int64_t extent = layout.shape[--axis];
      const int64_t stride = layout.strides[axis];
      if (extent > 1 && !empty) {
        facts.contiguous &= stride == elements;
        facts.packs_merge &= !next_stride || stride == *next_stride;
        facts.unit_stride &= !last || next_stride || stride == 1;
        if (!last) actual_strides |= stride;
        next_stride = stride * extent;
      }
      elements *= extent;
    }
  }
  facts.unit_stride &= facts.packs_merge;
  const uint64_t strides = facts.contiguous ? dense_strides : actual_strides;
  for (const int multiple : {std::min(per_access, 4), per_access}) {
    if (strides % multiple == 0 && facts.packs_merge) facts.stride_multiple = multiple;
  }
  facts.few_elements = parameter.scattered && elements <= kFewElements;
  return facts;
}

}  // namespace

std::string Specialization::Key() const { return Encode(*this); }

Specialization Specialize(const ir::Kernel& kernel, const LaunchArguments& arguments) {
  Specialization facts;
  facts.small = std::ranges::all_of(arguments.scalars, [](ir::Scalar scalar) {
    return scalar.dtype() != ir::DType::kIndex ||
           (scalar.AsInt() > -kSmall && scalar.AsInt() < kSmall);
  });
  facts.arrays.reserve(arguments.arrays.size());
  for (size_t i = 0; i < arguments.arrays.size(); ++i) {
    const ArrayArgument& array = arguments.arrays[i];
    facts.small = facts.small && IsSmall(array.layout);
    facts.arrays.push_back(Describe(kernel, i, array.layout));
    for (size_t j = i; j-- > 0;) {
      if (arguments.arrays[j].buffer == array.buffer &&
          arguments.arrays[j].layout == array.layout &&
          kernel.arrays[j].axes == kernel.arrays[i].axes &&
          kernel.arrays[j].dtype == kernel.arrays[i].dtype) {
        facts.arrays[i].same_as = static_cast<int>(j);
      }
    }
  }
  for (size_t i = 0; i < arguments.arrays.size(); ++i) {
    if (!kernel.arrays[i].written) continue;
    int first = -1;
    for (size_t j = 0; j < arguments.arrays.size(); ++j) {
      if (arguments.arrays[j].buffer != arguments.arrays[i].buffer) continue;
      facts.arrays[j].bound_with = first;
      if (first < 0) first = static_cast<int>(j);
    }
  }
  return facts;
}

Specialization TypicalSpecialization(const ir::Kernel& kernel) {
  Specialization facts;
  for (const ir::ArrayParameter& array : kernel.arrays) {
    facts.arrays.push_back({.same_as = static_cast<int>(facts.arrays.size()),
                            .stride_multiple = kWideAccessBytes / ir::Bytes(array.dtype),
                            .few_elements = array.scattered});
  }
  return facts;
}

}  // namespace kiln::codegen
