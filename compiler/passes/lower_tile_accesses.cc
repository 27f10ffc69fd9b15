#include <algorithm>
#include <bit>
#include <map>
#include <tuple>
#include <vector>

#include "compiler/analysis/linear.h"
#include "compiler/passes/lowered.h"
#include "compiler/passes/passes.h"

namespace kiln::codegen {

using ir::DType;
using ir::Instruction;
using ir::Op;
using ir::Value;

namespace {

class TileLowerer {
 public:
  TileLowerer(const ir::Kernel& kernel, const ir::Target& target)
      : kernel_(kernel),
        lanes_(target.subgroup_size),
        forms_(kernel),
        rewriter_(kernel),
        builder_(rewriter_.builder()) {}

  ir::Kernel Run() {
    return rewriter_.Run([&](const Instruction& access) {
      if (access.op != Op::kTileLoad && access.op != Op::kTileStore) return false;
      const ir::Type tile =
          kernel_.types[access.op == Op::kTileLoad ? access.results[0] : access.operands[3]];
      const auto strides = std::span(access.operands).last(2);
      for (const int column_major : {0, 1}) {
        if (forms_[strides[1 - column_major]] == analysis::Linear{.constant = 1} &&
            Aligned(access.operands[2], tile) && Aligned(strides[column_major], tile)) {
          std::vector<Value> operands =
              rewriter_[std::span(access.operands).first(access.operands.size() - 2)];
          operands.push_back(rewriter_[strides[column_major]]);
          Write(access, tile, std::move(operands), column_major);
          return true;
        }
      }
      WriteStaged(access, tile);
      return true;
    });
  }

 private:
  Expr Index(int64_t value) { return {builder_, builder_.Index(value)}; }

  bool Aligned(Value elements, ir::Type tile) const {
    const unsigned multiple = kWideAccessBytes / ir::Bytes(tile.dtype);
    const analysis::Linear& form = forms_[elements];
    return form.constant % multiple == 0 &&
           forms_.ZeroBits(form.terms) >= std::countr_zero(multiple);
  }

  void Write(const Instruction& access, ir::Type tile, std::vector<Value> operands,
             uint64_t column_major) {
    if (access.op == Op::kTileLoad) {
      rewriter_.Replace(access, builder_.Emit(access.op, tile, std::move(operands), column_major));
    } else {
      builder_.Do(access.op, std::move(operands), column_major);
    }
  }

  // The subgroup moves the elements one by one, to or from a place of its own in shared memory.
  void WriteStaged(const Instruction& access, ir::Type tile) {
    const int size = tile.tile.rows * tile.tile.columns;
    const int subgroups = kernel_.ThreadsInGroup() / lanes_;
    const auto [stage, added] = stages_.try_emplace({tile.dtype, size});
    if (added) {
      stage->second = builder_.Outermost([&] {
        return builder_.Emit(Op::kShared, {tile.dtype, ir::Type::Kind::kShared},
                             {Index(subgroups * size)}, kUninitialized);
      });
    }
    const std::vector<Value> in = rewriter_[access.operands];
    const Value always = builder_.Bool(true);
    const Expr base = Expr(builder_, builder_.Emit(Op::kSubgroupId, {DType::kIndex}, {})) * size;
    const auto copy = [&] {
      builder_.For(builder_.Emit(Op::kLaneId, {DType::kIndex}, {}), Index(size), Index(lanes_),
                   [&](Value /*label*/, Value counter) {
                     const Expr element(builder_, counter);
                     const Expr offset =
                         Expr(builder_, in[2]) +
                         element / tile.tile.columns * Expr(builder_, in.end()[-2]) +
                         element % tile.tile.columns * Expr(builder_, in.back());
                     std::vector<Value> from = {in[0], in[1], offset};
                     std::vector<Value> to = {stage->second, always, base + element};
                     if (access.op == Op::kTileStore) std::swap(from, to);
                     to.push_back(builder_.Emit(Op::kLoad, {tile.dtype}, std::move(from)));
                     builder_.Do(Op::kStore, std::move(to));
                   });
    };
    std::vector<Value> operands = {stage->second, always, base, Index(tile.tile.columns)};
    if (access.op == Op::kTileStore) operands.insert(operands.begin() + 3, in[3]);

    if (access.op == Op::kTileLoad) copy();
    builder_.Do(Op::kBarrier, {}, kSubgroupOnly);
    Write(access, tile, std::move(operands), 0);
    builder_.Do(Op::kBarrier, {}, kSubgroupOnly);
    if (access.op == Op::kTileStore) copy();
  }

  const ir::Kernel& kernel_;
  int lanes_;
  analysis::LinearForms forms_;
  Rewriter rewriter_;
  ir::Builder& builder_;
  std::map<std::pair<DType, int>, Value> stages_;
};

}  // namespace

ir::Kernel LowerTileAccesses(const ir::Kernel& kernel, const Context& context) {
  return TileLowerer(kernel, context.target).Run();
}

}  // namespace kiln::codegen
