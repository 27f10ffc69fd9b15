// The passes that only WGSL needs, in the order in which compiler/codegen.cc runs them. After them
// a device computes with nothing but bool, i32, u32 and f32.
#pragma once

#include <cstdint>

#include "compiler/ir/ir.h"
#include "compiler/passes/passes.h"

namespace kiln::codegen {

// A bit of a kShared's immediate: the whole group makes each load together, and the load waits as a
// barrier does, both before and after.
inline constexpr uint64_t kBroadcast = 2;
// The immediate of a kStore whose values are a mask, and the bits to put under it.
inline constexpr uint64_t kMasked = 1;
// Added to a kBuiltin's immediate, for its upper 32 bits.
inline constexpr uint64_t kHighWord = 1 << 8;

// Makes each thread a subgroup of its own, as WebGPU cannot fix the size of a device's subgroups.
ir::Kernel LowerSubgroups(const ir::Kernel& kernel, const Context& context);

// Vectorizes only where a thread could then store whole words of an array with smaller elements.
ir::Kernel VectorizeToWords(const ir::Kernel& kernel, const Context& context);

// For a host that is not Kiln, has the device compute what follows from the kernel's arguments.
ir::Kernel MovePrologueToDevice(const ir::Kernel& kernel, const Context& context);

// Shows WGSL's analysis that all threads reach each barrier. It trusts no load from memory that can
// be written, and does not see threads come together again after a `continue`.
ir::Kernel ShowUniformity(const ir::Kernel& kernel, const Context& context);

// Makes every array one of 32-bit words. Smaller elements share a word, and larger ones take two.
ir::Kernel AddressWords(const ir::Kernel& kernel, const Context& context);

// Keeps 8- and 16-bit integers in 32 bits, and f16 as its bits.
ir::Kernel WidenNarrowTypes(const ir::Kernel& kernel, const Context& context);

// Keeps 64-bit integers as two words. So are then the operands of a kFault and a kPrint.
ir::Kernel SplitWideIntegers(const ir::Kernel& kernel, const Context& context);

// Lets the driver see one float operation at a time. WGSL allows it to reassociate them and to
// assume that there is no NaN, infinity or negative zero, and has no constant for the first two.
ir::Kernel IsolateFloats(const ir::Kernel& kernel, const Context& context);

}  // namespace kiln::codegen
