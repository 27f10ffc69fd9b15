#pragma once

#include <cstddef>
#include <vector>

#include "compiler/ir/ir.h"
#include "compiler/ir/validate.h"

namespace kiln::codegen {

// What crosses from the host's part of a lowered kernel to the device's, in the order of abi.h.
struct Arguments {
  // The kSlot and kScratch instructions.
  std::vector<const ir::Instruction*> slots;
  // Values that are known at launch and that the device uses. Those of eight bytes come first; the
  // rest take four each.
  std::vector<ir::Value> scalars;
  size_t scalar_bytes = 0;
};

constexpr size_t PassedBytes(ir::DType dtype) { return ir::Bytes(dtype) == 8 ? 8 : 4; }

// It tells the host something and does nothing on the device.
constexpr bool IsForHost(ir::Op op) { return op >= ir::Op::kAssume && op <= ir::Op::kSlot; }

// The kernel must outlive the result.
Arguments FindArguments(const ir::ValidKernel& kernel);

// The host's part: straight-line code that ends by yielding `arguments.scalars`.
ir::Kernel ExtractPrologue(const ir::ValidKernel& kernel, const Arguments& arguments);

}  // namespace kiln::codegen
