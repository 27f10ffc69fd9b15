// Prepare, from codegen.h: runs a program's prologue for one launch.

#include <algorithm>
#include <array>
#include <bit>

#include "absl/strings/str_cat.h"
#include "compiler/codegen.h"
#include "compiler/emit/arguments.h"
#include "compiler/ir/evaluate.h"
#include "compiler/passes/lowered.h"

namespace kiln::codegen {
namespace {

using Registers = absl::InlinedVector<ir::Scalar, 128>;

// In the order in which FlattenArrays adds parameters.
Registers Parameters(const LaunchArguments& arguments) {
  Registers registers(arguments.scalars.begin(), arguments.scalars.end());
  for (const ArrayArgument& array : arguments.arrays) {
    registers.push_back(ir::Scalar::Index(array.layout.offset));
    for (size_t axis = 0; axis < array.layout.shape.size(); ++axis) {
      registers.push_back(ir::Scalar::Index(array.layout.shape[axis]));
      registers.push_back(ir::Scalar::Index(array.layout.strides[axis]));
    }
  }
  return registers;
}

}  // namespace

absl::StatusOr<std::optional<Launch>> Prepare(const Program& program,
                                              const LaunchArguments& arguments) {
  const ir::Kernel& prologue = program.prologue;
  Registers registers = Parameters(arguments);
  registers.resize(prologue.types.size());
  Launch launch;
  bool as_assumed = true;
  for (const ir::Instruction& instruction : prologue.body.instructions) {
    const auto first = [&] { return registers[instruction.operands[0]].AsInt(); };
    switch (instruction.op) {
      case ir::Op::kAssume:
        if (first() != 0) break;
        if (static_cast<Assumption>(instruction.immediate) == Assumption::kValidGrid) {
          return absl::InvalidArgumentError(absl::StrCat(
              prologue.name, ": the grid",
              instruction.position.line == 0 ? ""
                                             : absl::StrCat(" at line ", instruction.position.line),
              " has a negative size, or more than 2^62 threads"));
        }
        as_assumed = false;
        break;
      case ir::Op::kPhase:
        launch.phases.push_back(first());
        break;
      case ir::Op::kSlot:
        launch.slots.push_back({static_cast<int>(instruction.immediate), first(),
                                prologue.arrays[instruction.immediate].written});
        break;
      case ir::Op::kScratch:
        launch.slots.push_back({Launch::kScratch, launch.scratch_bytes, true});
        launch.scratch_bytes += first();
        break;
      case ir::Op::kYield:
        for (const ir::Value value : instruction.operands) {
          const auto bytes = std::bit_cast<std::array<std::byte, 8>>(registers[value].bits());
          launch.scalars.insert(launch.scalars.end(), bytes.begin(),
                                bytes.begin() + PassedBytes(registers[value].dtype()));
        }
        break;
      default: {
        std::array<ir::Scalar, 3> in;
        const size_t count = instruction.operands.size();
        for (size_t i = 0; i < count; ++i) in[i] = registers[instruction.operands[i]];
        const ir::DType dtype = prologue.types[instruction.results[0]].dtype;
        registers[instruction.results[0]] =
            instruction.op == ir::Op::kConstant
                ? ir::Scalar::FromBits(dtype, instruction.immediate)
                : ir::Evaluate(instruction.op, dtype, std::span(in).first(count));
      }
    }
  }
  // What is assumed of an empty grid does not matter.
  if (!as_assumed && launch.phases[0] != 0) return std::nullopt;
  return launch;
}

}  // namespace kiln::codegen
