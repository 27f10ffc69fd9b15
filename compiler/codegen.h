// From a kernel's core IR to a program that a device can load, and from a launch's operands to
// that program's arguments. All of it is safe to call from any thread.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/status/statusor.h"
#include "compiler/ir/ir.h"
#include "compiler/ir/target.h"
#include "compiler/specialize.h"

namespace kiln::codegen {

struct Program {
  // The code, in the target's language. Its entry point is `main`, and emit/abi.h describes the
  // arguments. Where it is SPIR-V, `source` is the GLSL, if that was asked for.
  std::vector<uint32_t> spirv;
  std::string source;
  // For LLVM: the memory that a call needs for one group's arrays and saved values.
  int64_t arena_bytes = 0;
  // For WGSL: the storage buffers from abi::kFirstArrayBinding on. Each is the whole buffer of that
  // slot of the launch, and serves any other slot that must share a binding with it.
  struct Binding {
    int slot = 0;
    bool written = false;
  };
  std::vector<Binding> bindings;
  int threads = 1;
  // It uses subgroup operations, and `threads` is a multiple of the subgroup's size.
  bool full_subgroups = false;
  // What it may do with its batch's abi::Status: report a fault, and watch for a stop, as it does
  // if it has a loop that may run long.
  bool may_fault = false;
  bool may_run_long = false;
  // What faults and prints refer to.
  std::vector<ir::Site> sites;
  // The part of the kernel that runs on the host, in `Prepare`.
  ir::Kernel prologue;
  // The lowered core IR, if asked for.
  std::string ir;
};

struct Options {
  bool keep_text = false;
  // Validate the IR after every pass, not only the last, and the SPIR-V too.
  bool revalidate = false;
};

// Fails with kUnimplemented for what the target lacks and kResourceExhausted for what exceeds its
// limits, naming the line. Any other failure is kInternal.
absl::StatusOr<Program> Compile(const ir::Kernel& kernel, const Specialization& specialization,
                                const ir::Target& target, const Options& options = {});

// One launch, ready to dispatch.
struct Launch {
  static constexpr int kScratch = -1;
  struct Slot {
    // A position in LaunchArguments::arrays, or kScratch.
    int array = 0;
    // From the start of that array's buffer.
    int64_t byte_offset = 0;
    bool written = false;
  };
  absl::InlinedVector<Slot, 6> slots;
  absl::InlinedVector<std::byte, 64> scalars;
  // The groups of each phase, in order. A phase may be split into any number of dispatches, and
  // one with no groups is skipped.
  absl::InlinedVector<int64_t, 2> phases;
  // Memory for this launch alone, with any contents.
  int64_t scratch_bytes = 0;
};

// Gives nothing if an assumption of an optimistic program does not hold for these arguments; the
// program compiled with `optimistic` off takes any. Fails with kInvalidArgument for a grid that
// is negative or overflows.
absl::StatusOr<std::optional<Launch>> Prepare(const Program& program,
                                              const LaunchArguments& arguments);

}  // namespace kiln::codegen
