#include "compiler/passes/grid_mapper.h"

#include <algorithm>

#include "compiler/passes/lowered.h"

namespace kiln::codegen {

using ir::DType;
using ir::Instruction;
using ir::Op;

namespace {

constexpr int64_t kLargestGrid = int64_t{1} << 62;

analysis::Wide Times(analysis::Wide most, analysis::Wide extent) {
  return std::min<analysis::Wide>(most * std::max<analysis::Wide>(extent, 0), kLargestGrid);
}

}  // namespace

// The product of extents that the caller has seen to be at most `most` together. A negative
// extent, which may be one that wrapped, and an overflow fail the launch.
Expr GridMapper::Count(const std::vector<Expr>& extents, analysis::Wide most, int64_t per_unit) {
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

GridMapper::Space GridMapper::Measure(const Instruction& grid) {
  const auto bound = [&](size_t i) { return Expr(builder_, rewriter_[grid.operands[i]]); };
  std::vector<Expr> extents;
  analysis::Wide most = 1;
  if (grid.op == Op::kWorkgroup) {
    for (size_t i = 0; i < 3; ++i) {
      extents.push_back(bound(i));
      most = Times(most, ranges_[grid.operands[i]].high);
    }
    return {extents, Count(extents, most, kernel_.ThreadsInGroup())};
  }
  for (size_t i = grid.operands.size() / 2; i-- > 0;) {
    extents.push_back(
        (bound(2 * i) < bound(2 * i + 1)).Select(bound(2 * i + 1) - bound(2 * i), Index(0)));
    most = Times(most, MostTrips(grid, i));
  }
  return {extents, Count(extents, most, 1)};
}

analysis::Wide GridMapper::MostTrips(const Instruction& loop, size_t axis) const {
  return ranges_[loop.operands[2 * axis + 1]].high - ranges_[loop.operands[2 * axis]].low;
}

std::vector<Expr> GridMapper::Digits(Expr number, const std::vector<Expr>& extents, Expr total) {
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

Expr GridMapper::Launch(Expr groups) {
  groups_ = groups;
  Declare(builder_, Op::kPhase, groups, 0);
  return ReadBuiltin(builder_, Builtin::kGroup, groups);
}

void GridMapper::WriteIteration(const Instruction& loop, const std::vector<Expr>& digits) {
  const ir::Block& body = loop.blocks[0];
  const auto bound = [&](size_t i) { return Expr(builder_, rewriter_[loop.operands[i]]); };
  for (size_t i = 0; i < digits.size(); ++i) {
    const Expr counter = bound(2 * i) + digits[digits.size() - 1 - i];
    rewriter_.Map(body.arguments[1 + i], counter.Within(bound(2 * i), bound(2 * i + 1)));
  }
  rewriter_.InlineTrip(body);
}

bool GridMapper::ReplaceGroupCount(const Instruction& instruction) {
  if (instruction.op != Op::kBuiltin ||
      static_cast<Builtin>(instruction.immediate) != Builtin::kGroupCount) {
    return false;
  }
  Declare(builder_, Op::kPhase, (Index(1) < *groups_).As(DType::kIndex), 1);
  return rewriter_.Replace(instruction, *groups_);
}

}  // namespace kiln::codegen
