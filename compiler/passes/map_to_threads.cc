#include <algorithm>
#include <optional>
#include <vector>

#include "compiler/analysis/ranges.h"
#include "compiler/analysis/values.h"
#include "compiler/passes/lowered.h"
#include "compiler/passes/passes.h"

namespace kiln::codegen {

using ir::DType;
using ir::Instruction;
using ir::Op;
using ir::Value;

namespace {

constexpr int64_t kLargestGrid = int64_t{1} << 62;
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
        facts_(facts),
        ranges_(kernel),
        rewriter_(kernel),
        builder_(rewriter_.builder()) {}

  ir::Kernel Run() {
    ir::Kernel result = rewriter_.Run([&](const Instruction& instruction) {
      if (instruction.op == Op::kParallel) {
        MapParallel(instruction);
      } else if (instruction.op == Op::kWorkgroup) {
        MapWorkgroup(instruction);
      } else if (instruction.op == Op::kBuiltin &&
                 static_cast<Builtin>(instruction.immediate) == Builtin::kGroupCount) {
        Declare(builder_, Op::kPhase, (Index(1) < *groups_).As(DType::kIndex), 1);
        rewriter_.Replace(instruction, *groups_);
      } else {
        return false;
      }
      return true;
    });
    result.threads = {threads_, 1, 1};
    return result;
  }

 private:
  Expr Index(int64_t value) { return {builder_, builder_.Index(value)}; }

  // The product of extents that the caller has seen to be at most `most` together. A negative
  // extent, which may be one that wrapped, and an overflow fail the launch.
  Expr Count(const std::vector<Expr>& extents, analysis::Wide most, int64_t per_unit) {
    Expr total = Index(1).As(DType::kU64);
    Expr valid(builder_, builder_.Bool(true));
    Expr fits = valid;
    for (const Expr extent : extents) {
      valid = valid & (Index(0) <= extent);
      fits = fits & (total.Apply(Op::kMulHi, extent.As(DType::kU64)) == 0);
      total = total * extent.As(DType::kU64);
    }
    fits = fits & (total <= kLargestGrid / per_unit);
    for (const Expr extent : extents) fits = fits | (extent == 0);
    Expr count = total.As(DType::kIndex);
    if (!builder_.IsKnownAtLaunch(count)) {
      const uint64_t site =
          builder_.AddSite({.owner = kernel_.name,
                            .position = builder_.position(),
                            .text = {"the grid has a negative size, or more than 2^62 threads"},
                            .bad_shape = true});
      const Expr ok(builder_, builder_.Emit(Op::kAssert, {DType::kBool}, {valid & fits}, site));
      count = ok.Select(count, Index(0));
    } else {
      Assume(builder_, valid & fits, Assumption::kValidGrid);
      if (most > kSmall && facts_.small && facts_.optimistic) {
        Assume(builder_, count <= kSmall);
        most = kSmall;
      }
    }
    return count.Within(Index(0),
                        Index(static_cast<int64_t>(std::min<analysis::Wide>(most, kLargestGrid))));
  }

  // Splits `number` into digits with these extents, the first fastest. `total` is their product.
  std::vector<Expr> Digits(Expr number, const std::vector<Expr>& extents, Expr total) {
    std::vector<Expr> digits;
    for (size_t i = 0; i < extents.size(); ++i) {
      const auto is_one = [&](Expr extent) {
        return builder_.AsConstant(extent) == ir::Scalar::Index(1);
      };
      const bool last = std::all_of(extents.begin() + i + 1, extents.end(), is_one);
      // The product is the tighter bound, which may save a division in 64 bits.
      const Expr bounded =
          builder_.AsConstant(extents[i]) ? extents[i] : extents[i].Apply(Op::kMin, total);
      const Expr extent = bounded.Apply(Op::kMax, 1);
      const Expr rest = last ? Index(0) : number / extent;
      digits.push_back((number - rest * extent).Within(Index(0), extent - 1));
      number = rest;
    }
    return digits;
  }

  Expr Launch(Expr groups) {
    groups_ = groups;
    Declare(builder_, Op::kPhase, groups, 0);
    return ReadBuiltin(builder_, Builtin::kGroup, groups);
  }

  static analysis::Wide Times(analysis::Wide most, analysis::Wide extent) {
    return std::min<analysis::Wide>(most * std::max<analysis::Wide>(extent, 0), kLargestGrid);
  }

  void MapParallel(const Instruction& grid) {
    const ir::Block& body = grid.blocks[0];
    const size_t rank = grid.operands.size() / 2;
    const auto bound = [&](size_t i) { return Expr(builder_, rewriter_[grid.operands[i]]); };
    std::vector<Expr> extents;
    analysis::Wide most = 1;
    for (size_t i = rank; i-- > 0;) {
      const Expr extent =
          (bound(2 * i) < bound(2 * i + 1)).Select(bound(2 * i + 1) - bound(2 * i), Index(0));
      extents.push_back(extent);
      most =
          Times(most, ranges_[grid.operands[2 * i + 1]].high - ranges_[grid.operands[2 * i]].low);
    }
    const Expr total = Count(extents, most, 1);
    const auto iterate = [&](Expr iteration) {
      const std::vector<Expr> digits = Digits(iteration, extents, total);
      for (size_t i = 0; i < rank; ++i) {
        const Expr counter = bound(2 * i) + digits[rank - 1 - i];
        rewriter_.Map(body.arguments[1 + i], counter.Within(bound(2 * i), bound(2 * i + 1)));
      }
      rewriter_.InlineTrip(body);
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
        Launch(groups) * threads_ + ReadBuiltin(builder_, Builtin::kThread, Index(threads_));
    if (loops) {
      builder_.For(first, total, groups.Apply(Op::kMax, 1) * threads_,
                   [&](Value /*label*/, Value iteration) { iterate({builder_, iteration}); });
    } else {
      builder_.If(first < total, [&] { iterate(first); });
    }
  }

  void MapWorkgroup(const Instruction& grid) {
    const ir::Block& body = grid.blocks[0];
    std::vector<Expr> counts;
    std::vector<Expr> sizes;
    analysis::Wide most = 1;
    for (size_t i = 0; i < 3; ++i) {
      counts.emplace_back(builder_, rewriter_[grid.operands[i]]);
      sizes.push_back(Index(kernel_.threads[i]));
      threads_ *= kernel_.threads[i];
      most = Times(most, ranges_[grid.operands[i]].high);
    }
    const Expr total = Count(counts, most, threads_);
    const std::vector<Expr> thread =
        Digits(ReadBuiltin(builder_, Builtin::kThread, Index(threads_)), sizes, Index(threads_));
    const auto run = [&](Expr number) {
      const std::vector<Expr> group = Digits(number, counts, total);
      for (size_t i = 0; i < 3; ++i) {
        rewriter_.Map(body.arguments[1 + i], group[i]);
        rewriter_.Map(body.arguments[4 + i], thread[i]);
      }
      rewriter_.InlineTrip(body);
    };
    if (builder_.IsKnownAtLaunch(total)) {
      run(Launch(total));
      return;
    }
    const Expr first = Launch(Index(kResidentGroups));
    builder_.For(first, total, *groups_, [&](Value /*label*/, Value number) {
      run({builder_, number});
      // The next trip uses the same shared memory.
      builder_.Do(Op::kBarrier, {});
    });
  }

  const ir::Kernel& kernel_;
  const Specialization& facts_;
  analysis::Ranges ranges_;
  Rewriter rewriter_;
  ir::Builder& builder_;
  std::optional<Expr> groups_;
  int threads_ = 1;
};

}  // namespace

ir::Kernel MapToThreads(const ir::Kernel& kernel, const Context& context) {
  return ThreadMapper(kernel, context.specialization).Run();
}

}  // namespace kiln::codegen
