#include <algorithm>
#include <span>
#include <vector>

#include "compiler/passes/lowered.h"
#include "compiler/passes/passes.h"

namespace kiln::codegen {

using ir::Instruction;
using ir::Op;
using ir::Value;

namespace {

// A tile's elements, in row-major order, are cut into slices of one for each lane. Its rows are
// whole numbers of slices.
class TileSpreader {
 public:
  TileSpreader(const ir::Kernel& kernel, int lanes)
      : kernel_(kernel), lanes_(lanes), rewriter_(kernel), builder_(rewriter_.builder()) {}

  ir::Kernel Run() {
    return rewriter_.Run([&](const Instruction& instruction) {
      const std::vector<Value>& in = instruction.operands;
      if (instruction.op == Op::kTileStore) {
        ForEachSlice(in[3], [&](Expr slice) {
          const Value offset = OffsetInArray(instruction, in[3], slice);
          builder_.Do(Op::kStore, {rewriter_[in[0]], rewriter_[in[1]], offset, Part(in[3], slice)});
        });
      } else if (instruction.op == Op::kSet && HoldsTile(in[0])) {
        Fill(in[0], [&](Expr slice) { return Part(in[1], slice); });
      } else if (!instruction.results.empty() && HoldsTile(instruction.results[0])) {
        const Value tile = instruction.results[0];
        rewriter_.Map(tile, builder_.Emit(Op::kLocal, {DTypeOf(tile), ir::Type::Kind::kLocal},
                                          {Slices(tile)}, kUninitialized));
        Fill(tile, [&](Expr slice) { return Compute(instruction, slice); });
      } else {
        return false;
      }
      return true;
    });
  }

 private:
  bool HoldsTile(Value old) const { return kernel_.types[old].kind == ir::Type::Kind::kTile; }
  ir::DType DTypeOf(Value old) const { return kernel_.types[old].dtype; }
  Expr Index(int64_t value) { return {builder_, builder_.Index(value)}; }
  Expr New(Value old) { return {builder_, rewriter_[old]}; }
  int SlicesInRow(Value tile) const { return kernel_.types[tile].tile.columns / lanes_; }
  Expr Slices(Value tile) { return Index(kernel_.types[tile].tile.rows * SlicesInRow(tile)); }

  void ForEachSlice(Value tile, absl::FunctionRef<void(Expr)> write) {
    builder_.For(Index(0), Slices(tile), Index(1),
                 [&](Value /*label*/, Value slice) { write({builder_, slice}); });
  }

  void Fill(Value tile, absl::FunctionRef<Value(Expr)> element) {
    ForEachSlice(tile, [&](Expr slice) {
      builder_.Do(Op::kStore, {rewriter_[tile], builder_.Bool(true), slice, element(slice)});
    });
  }

  // The lane's element of that slice. A scalar goes with any.
  Expr Part(Value old, Expr slice) {
    if (!HoldsTile(old)) return New(old);
    return {builder_,
            builder_.Emit(Op::kLoad, {DTypeOf(old)}, {rewriter_[old], builder_.Bool(true), slice})};
  }

  Expr OffsetInArray(const Instruction& access, Value tile, Expr slice) {
    const auto strides = std::span(access.operands).last(2);
    const Expr column = slice % SlicesInRow(tile) * lanes_ + LaneId(builder_, lanes_);
    return New(access.operands[2]) + slice / SlicesInRow(tile) * New(strides[0]) +
           column * New(strides[1]);
  }

  Value Compute(const Instruction& instruction, Expr slice) {
    const std::vector<Value>& in = instruction.operands;
    const Value tile = instruction.results[0];
    if (instruction.op == Op::kTileLoad) {
      const Value offset = OffsetInArray(instruction, tile, slice);
      return builder_.Emit(Op::kLoad, {DTypeOf(tile)}, {New(in[0]), New(in[1]), offset});
    }
    if (instruction.op == Op::kTileMulAdd) return MultiplyAndAdd(in[0], in[1], in[2], slice);
    std::vector<Value> parts(in.size());
    std::ranges::transform(in, parts.begin(), [&](Value old) { return Part(old, slice); });
    if (ir::IsScalarOp(instruction.op)) {
      return builder_.Emit(instruction.op, {DTypeOf(tile)}, std::move(parts));
    }
    if (instruction.op != Op::kTileMap) return parts[0];
    const ir::Block& body = instruction.blocks[0];
    for (size_t i = 0; i < parts.size(); ++i) rewriter_.Map(body.arguments[i], parts[i]);
    for (const Instruction& step : std::span(body.instructions).first(body.instructions.size() - 1))
      rewriter_.Rewrite(step);
    return rewriter_[body.instructions.back().operands[0]];
  }

  Value MultiplyAndAdd(Value a, Value b, Value c, Expr slice) {
    const Expr row = slice / SlicesInRow(c);
    const Expr across = slice % SlicesInRow(c);
    const Value sum = builder_.Variable(Part(c, slice));
    const Expr depth = Index(kernel_.types[a].tile.columns);
    builder_.For(Index(0), depth, Index(1), [&](Value /*label*/, Value counter) {
      const Expr k(builder_, counter);
      const Expr lefts = Part(a, row * SlicesInRow(a) + k / lanes_).As(DTypeOf(c));
      const Expr left(builder_, builder_.Emit(Op::kShuffle, {DTypeOf(c)}, {lefts, k}));
      const Expr right = Part(b, k * SlicesInRow(b) + across).As(DTypeOf(c));
      builder_.Set(sum, Expr(builder_, builder_.Get(sum)) + left * right);
    });
    return builder_.Get(sum);
  }

  const ir::Kernel& kernel_;
  int lanes_;
  Rewriter rewriter_;
  ir::Builder& builder_;
};

}  // namespace

ir::Kernel SpreadTiles(const ir::Kernel& kernel, const Context& context) {
  return TileSpreader(kernel, context.target.subgroup_size).Run();
}

}  // namespace kiln::codegen
