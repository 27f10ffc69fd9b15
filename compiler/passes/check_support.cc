#include <algorithm>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "compiler/analysis/values.h"
#include "compiler/passes/lowered.h"
#include "compiler/passes/passes.h"
#include "compiler/plan/survey.h"

namespace kiln::codegen {

using ir::DType;
using ir::Instruction;
using ir::Op;
using ir::Value;

namespace {

bool OffersTile(const ir::Target& target, ir::Type type) {
  return std::ranges::any_of(target.tiles, [&](const ir::TileShape& shape) {
    return type.tile == shape.TileFor(type.tile.use) &&
           type.dtype == (type.tile.use == ir::Tile::Use::kC ? shape.sum : shape.input);
  });
}

// What the instruction needs that the target lacks, or nothing.
std::string Lacking(const ir::Kernel& kernel, const Instruction& instruction,
                    const ir::Target& target) {
  for (const Value result : instruction.results) {
    const ir::Type type = kernel.types[result];
    if (type.dtype == DType::kF16 && !target.f16) return "f16";
    if (type.dtype == DType::kF64 && !target.f64) return "f64";
    if (type.kind == ir::Type::Kind::kTile && !OffersTile(target, type)) {
      return absl::StrCat("a ", type.tile.rows, " x ", type.tile.columns, " tile of ",
                          ir::Name(type.dtype));
    }
  }
  // SplitTiles found no shape of the device's to build them all from.
  if (instruction.op == Op::kTilePart) return "this mix of tile shapes";
  if ((instruction.op == Op::kAtomic || instruction.op == Op::kCompareExchange) &&
      ir::Bytes(kernel.types[instruction.results[0]].dtype) == 8 && !target.atomic_i64) {
    return "an atomic operation on 64 bits";
  }
  return "";
}

// The library's kernels have no line in the user's text.
std::string Where(const ir::Kernel& kernel, ir::Position position) {
  const std::string name = plan::IsZeroing(kernel) ? "the zeroing of an array" : kernel.name;
  return position.line == 0 ? name : absl::StrCat(name, ": line ", position.line);
}

}  // namespace

absl::Status CheckLimit(const ir::Kernel& kernel, ir::Position position, const ir::Target& target,
                        int64_t wanted, int64_t most, std::string_view what) {
  if (wanted <= most) return absl::OkStatus();
  return absl::ResourceExhaustedError(absl::StrCat(Where(kernel, position), " needs ", wanted, " ",
                                                   what, ", but ", target.name, " has ", most));
}

absl::Status CheckSupport(const ir::Kernel& kernel, const ir::Target& target) {
  return CheckSupportAsItIs(SplitTiles(kernel, {Specialization(), target}), target);
}

absl::Status CheckSupportAsItIs(const ir::Kernel& kernel, const ir::Target& target) {
  absl::Status status;
  ir::Walk(kernel.body, [&](const Instruction& instruction) {
    const std::string lacking = Lacking(kernel, instruction, target);
    if (lacking.empty()) return;
    status.Update(absl::UnimplementedError(absl::StrCat(Where(kernel, instruction.position),
                                                        " uses ", lacking, ", which ", target.name,
                                                        " does not support")));
  });
  const auto limit = [&](int64_t wanted, int64_t most, std::string_view what) {
    status.Update(CheckLimit(kernel, kernel.position, target, wanted, most, what));
  };
  const int threads = kernel.ThreadsInGroup();
  limit(threads, target.max_threads, "threads in a group");
  const auto uses_tiles = [](const ir::Type& type) { return type.kind == ir::Type::Kind::kTile; };
  if (std::ranges::any_of(kernel.types, uses_tiles) && threads % target.subgroup_size != 0) {
    status.Update(absl::UnimplementedError(absl::StrCat(
        Where(kernel, kernel.position), " uses tiles in groups of ", threads, " threads, but ",
        target.name, " needs whole subgroups of ", target.subgroup_size)));
  }
  limit(analysis::SharedBytes(kernel), target.shared_bytes, "bytes of shared memory");
  return status;
}

}  // namespace kiln::codegen
