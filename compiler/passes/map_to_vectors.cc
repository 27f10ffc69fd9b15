#include <vector>

#include "compiler/analysis/values.h"
#include "compiler/passes/grid_mapper.h"
#include "compiler/passes/lowered.h"
#include "compiler/passes/passes.h"

namespace kiln::codegen {

using ir::Instruction;
using ir::Op;
using ir::Value;

namespace {

// For a loop whose size only the device knows.
constexpr int kGroupsForAnySize = 256;
// Under kFewGroups, groups grow by a factor in these bounds while there are still enough of them.
// A sum grows less than a histogram, as it loses accuracy, and costs less to hand in.
constexpr int kEnoughGroups = 32;
constexpr int kLeastGrowth = 4;
constexpr int kMostGrowthOfSums = 16;
constexpr int kMostGrowthOfCopies = 128;

// The iterations are cut into rows, and the rows into vectors. A group is a run of those vectors.
class VectorMapper {
 public:
  VectorMapper(const ir::Kernel& kernel, const Specialization& facts)
      : kernel_(kernel),
        lanes_(kernel.threads[0]),
        grids_(kernel, facts),
        builder_(grids_.rewriter().builder()) {}

  ir::Kernel Run() {
    return grids_.rewriter().Run([&](const Instruction& instruction) {
      if (instruction.op == Op::kParallel) {
        MapLoop(instruction);
        return true;
      }
      if (instruction.op == Op::kBuiltin &&
          static_cast<Builtin>(instruction.immediate) == Builtin::kThread) {
        return grids_.rewriter().Replace(instruction, LaneId(builder_, lanes_));
      }
      return instruction.op == Op::kBarrier || grids_.ReplaceGroupCount(instruction);
    });
  }

 private:
  Expr Index(int64_t value) { return {builder_, builder_.Index(value)}; }

  Expr VectorsInGroup(const Instruction& loop, Expr vectors) {
    if (!builder_.IsKnownAtLaunch(vectors)) return vectors.Apply(Op::kCeilDiv, kGroupsForAnySize);
    const int usual = kernel_.threads[1];
    if (loop.immediate != kFewGroups) return Index(usual);
    const int most = analysis::SharedBytes(kernel_) > 0 ? kMostGrowthOfCopies : kMostGrowthOfSums;
    const Expr growth =
        (vectors / (usual * kEnoughGroups)).Apply(Op::kMax, kLeastGrowth).Apply(Op::kMin, most);
    return (growth * usual).Apply(Op::kMax, vectors.Apply(Op::kCeilDiv, kMostFewGroups));
  }

  void MapLoop(const Instruction& loop) {
    const GridMapper::Space space = grids_.Measure(loop);
    const size_t rank = space.extents.size();
    // Rows that cannot fill a vector are joined into one, and each lane then finds its own place.
    const bool by_rows = rank > 1 && grids_.MostTrips(loop, rank - 1) >= lanes_;
    const Expr length =
        by_rows ? space.extents[0].Apply(Op::kMin, space.total).Within(Index(0), space.total)
                : space.total;
    const Expr rows = by_rows ? space.total / length : Index(1);
    const Expr in_row = length.Apply(Op::kCeilDiv, lanes_);
    const Expr vectors = (rows * in_row).Within(Index(0), space.total);

    const Expr in_group = VectorsInGroup(loop, vectors);
    const bool known = builder_.IsKnownAtLaunch(vectors);
    const Expr group =
        grids_.Launch(known ? vectors.Apply(Op::kCeilDiv, in_group) : Index(kGroupsForAnySize));
    const Expr first = (group * in_group).Apply(Op::kMin, vectors).Within(Index(0), vectors);
    const Expr last = (first + in_group).Apply(Op::kMin, vectors);
    // Any other size of group grows with the loop.
    const uint64_t brevity = known && loop.immediate != kFewGroups ? kNeverCutShort : 0;

    const auto walk = [&](Expr from, Expr to, absl::FunctionRef<std::vector<Expr>(Expr)> digits) {
      const Expr end = (to * lanes_).Apply(Op::kMin, length).Within(Index(0), length);
      builder_.For(
          from * lanes_ + LaneId(builder_, lanes_), end, Index(lanes_),
          [&](Value /*label*/, Value at) { grids_.WriteIteration(loop, digits({builder_, at})); },
          brevity);
    };
    if (!by_rows) {
      walk(first, last, [&](Expr at) { return grids_.Digits(at, space.extents, space.total); });
      return;
    }
    const auto walk_row = [&](Value /*label*/, Value number) {
      const Expr row(builder_, number);
      const std::vector<Expr> outer =
          grids_.Digits(row, {space.extents.begin() + 1, space.extents.end()}, rows);
      const Expr from = (first - row * in_row).Apply(Op::kMax, 0).Within(Index(0), in_row);
      walk(from, (last - row * in_row).Apply(Op::kMin, in_row), [&](Expr at) {
        std::vector<Expr> digits = outer;
        digits.insert(digits.begin(), at);
        return digits;
      });
    };
    builder_.For(first / in_row, last.Apply(Op::kCeilDiv, in_row), Index(1), walk_row, brevity);
  }

  const ir::Kernel& kernel_;
  int lanes_;
  GridMapper grids_;
  ir::Builder& builder_;
};

}  // namespace

ir::Kernel MapToVectors(const ir::Kernel& kernel, const Context& context) {
  if (analysis::Grid(kernel).op == Op::kWorkgroup) {
    return SplitAtBarriers(MapToThreads(kernel, context), context);
  }
  return VectorMapper(kernel, context.specialization).Run();
}

}  // namespace kiln::codegen
