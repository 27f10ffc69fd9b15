#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "compiler/ir/dtype.h"
#include "compiler/ir/ir.h"

namespace kiln::ir {

// `a * b + c` on tensor cores, for an m x k `a` and a k x n `b`.
struct TileShape {
  int m = 0;
  int n = 0;
  int k = 0;
  DType input = DType::kF16;
  DType sum = DType::kF32;

  Tile TileFor(Tile::Use use) const {
    return {use, static_cast<uint16_t>(use == Tile::Use::kB ? k : m),
            static_cast<uint16_t>(use == Tile::Use::kA ? k : n)};
  }
};

// The form in which a device takes its programs.
enum class Language : uint8_t { kSpirv, kLlvm, kWgsl };

// What the compiler knows of a device. Every device has 8- and 16-bit integers. The defaults
// describe a common GPU, for checking and compiling with no device at hand.
struct Target {
  // For messages.
  std::string name = "a generic device";
  Language language = Language::kSpirv;
  bool f16 = true;
  bool f64 = true;
  // 64-bit integer atomics, in arrays and in shared memory.
  bool atomic_i64 = true;
  // f32 atomic addition, likewise.
  bool atomic_add_f32 = true;
  std::vector<TileShape> tiles = {{.m = 16, .n = 16, .k = 16},
                                  {.m = 16, .n = 16, .k = 16, .input = DType::kBF16}};

  // Every program runs with subgroups of exactly this size.
  int subgroup_size = 32;
  int max_threads = 1024;
  int64_t shared_bytes = 32768;
  int push_constant_bytes = 128;
  // For WGSL: how many storage buffers one kernel may bind.
  int max_bindings = 8;
  // About how many instructions a thread's loops run between two looks at the stop flag.
  int poll_interval = 1 << 18;
  // These drivers have faults that are too dear to work around on every device.
  bool lavapipe = false;
  bool nvidia = false;
};

}  // namespace kiln::ir
