#include <vector>

#include "compiler/passes/grid_mapper.h"
#include "compiler/passes/lowered.h"
#include "compiler/passes/passes.h"

namespace kiln::codegen {

using ir::Instruction;
using ir::Op;
using ir::Value;

namespace {

// Under kFewGroups, a thread takes at least this many iterations if there are enough.
constexpr int kLeastTrips = 8;
// Past this many there are more groups instead, as a launch can be split only between groups.
constexpr int kMostTrips = 64;
// For a grid whose size only the device knows. It about fills a large GPU.
constexpr int kResidentGroups = 1024;

class ThreadMapper {
 public:
  ThreadMapper(const ir::Kernel& kernel, const Specialization& facts)
      : kernel_(kernel),
        grids_(kernel, facts),
        rewriter_(grids_.rewriter()),
        builder_(rewriter_.builder()) {}

  ir::Kernel Run() {
    ir::Kernel result = rewriter_.Run([&](const Instruction& instruction) {
      if (instruction.op == Op::kParallel) {
        MapParallel(instruction);
      } else if (instruction.op == Op::kWorkgroup) {
        MapWorkgroup(instruction);
      } else {
        return grids_.ReplaceGroupCount(instruction);
      }
      return true;
    });
    result.threads = {threads_, 1, 1};
    return result;
  }

 private:
  Expr Index(int64_t value) { return {builder_, builder_.Index(value)}; }

  void MapParallel(const Instruction& grid) {
    const GridMapper::Space space = grids_.Measure(grid);
    const Expr total = space.total;
    const auto iterate = [&](Expr iteration) {
      grids_.WriteIteration(grid, grids_.Digits(iteration, space.extents, total));
    };

    threads_ = kParallelThreads;
    const bool known = builder_.IsKnownAtLaunch(total);
    const bool loops = !known || grid.immediate == kFewGroups;
    Expr groups = total.Apply(Op::kCeilDiv, loops ? threads_ * kLeastTrips : threads_);
    if (!known) {
      groups = Index(kResidentGroups);
    } else if (loops) {
      const Expr needed = total.Apply(Op::kCeilDiv, threads_ * kMostTrips);
      groups = groups.Apply(Op::kMin, kUsualFewGroups)
                   .Apply(Op::kMax, needed.Apply(Op::kMin, kMostFewGroups));
    }
    const Expr first =
        grids_.Launch(groups) * threads_ + ReadBuiltin(builder_, Builtin::kThread, Index(threads_));
    if (loops) {
      builder_.For(first, total, groups.Apply(Op::kMax, 1) * threads_,
                   [&](Value /*label*/, Value iteration) { iterate({builder_, iteration}); });
    } else {
      builder_.If(first < total, [&] { iterate(first); });
    }
  }

  void MapWorkgroup(const Instruction& grid) {
    const ir::Block& body = grid.blocks[0];
    const auto [x, y, z] = kernel_.threads;
    const std::vector<Expr> sizes = {Index(x), Index(y), Index(z)};
    threads_ = kernel_.ThreadsInGroup();
    const GridMapper::Space space = grids_.Measure(grid);
    const Expr total = space.total;
    const std::vector<Expr> thread = grids_.Digits(
        ReadBuiltin(builder_, Builtin::kThread, Index(threads_)), sizes, Index(threads_));
    const auto run = [&](Expr number) {
      const std::vector<Expr> group = grids_.Digits(number, space.extents, total);
      for (size_t i = 0; i < 3; ++i) {
        rewriter_.Map(body.arguments[1 + i], group[i]);
        rewriter_.Map(body.arguments[4 + i], thread[i]);
      }
      rewriter_.InlineTrip(body);
    };
    if (builder_.IsKnownAtLaunch(total)) {
      run(grids_.Launch(total));
      return;
    }
    const Expr first = grids_.Launch(Index(kResidentGroups));
    builder_.For(first, total, Index(kResidentGroups), [&](Value /*label*/, Value number) {
      run({builder_, number});
      // The next trip uses the same shared memory.
      builder_.Do(Op::kBarrier, {});
    });
  }

  const ir::Kernel& kernel_;
  GridMapper grids_;
  Rewriter& rewriter_;
  ir::Builder& builder_;
  int threads_ = 1;
};

}  // namespace

ir::Kernel MapToThreads(const ir::Kernel& kernel, const Context& context) {
  return ThreadMapper(kernel, context.specialization).Run();
}

}  // namespace kiln::codegen
