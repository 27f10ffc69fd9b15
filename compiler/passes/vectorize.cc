#include <algorithm>
#include <bit>
#include <vector>

#include "compiler/analysis/linear.h"
#include "compiler/analysis/values.h"
#include "compiler/passes/lowered.h"
#include "compiler/passes/passes.h"

namespace kiln::codegen {

using ir::Instruction;
using ir::Op;
using ir::Value;

namespace {

// Past this many instructions in all lanes together, registers and compile time cost more than
// wide accesses gain.
constexpr int kMostJammed = 2400;
// A counter may step over this many elements at a time, as it does over the channels of a pixel.
constexpr int64_t kMostInterleaved = 4;

bool AlwaysLoops(const ir::Block& block) {
  return std::ranges::any_of(block.instructions, [](const Instruction& instruction) {
    return instruction.op == Op::kFor || instruction.op == Op::kLoop ||
           (instruction.op == Op::kScope && AlwaysLoops(instruction.blocks[0]));
  });
}

// How many iterations fill 16 bytes of the widest type that the loop walks in order.
int ChooseLanes(const ir::Kernel& kernel, const Instruction& grid) {
  const ir::Block& body = grid.blocks[0];
  // A body with loops is bound by arithmetic, and does better with more threads.
  if (AlwaysLoops(body) || std::ranges::any_of(body.instructions, analysis::MayLeave)) return 1;
  const analysis::LinearForms forms(kernel);
  const Value counter = body.arguments.back();
  int widest = 0;
  for (const Instruction& access : body.instructions) {
    if (access.op != Op::kLoad && access.op != Op::kStore) continue;
    const ir::Type array = kernel.types[access.operands[0]];
    analysis::Linear offset = forms[access.operands[2]];
    const int64_t step = offset.Coefficient(counter);
    std::erase(offset.terms, analysis::Linear::Term{counter, step});
    if (array.kind == ir::Type::Kind::kGlobal && step >= 1 && step <= kMostInterleaved &&
        forms.ZeroBits(offset.terms) > 0) {
      widest = std::max(widest, ir::Bytes(array.dtype));
    }
  }
  int cost = 1;
  ir::Walk(body, [&](const Instruction& /*instruction*/) { ++cost; });
  const int affordable = static_cast<int>(std::bit_floor<unsigned>(kMostJammed / cost));
  return widest == 0 ? 1 : std::min(kWideAccessBytes / widest, affordable);
}

// Writes each instruction once for every lane before going on to the next. Iterations may run in
// any order, so they may also run in step.
void Jam(Rewriter& rewriter, const ir::Block& body, Expr first, int lanes) {
  std::vector<std::vector<Value>> maps(lanes, rewriter.map());
  for (int lane = 0; lane < lanes; ++lane) maps[lane][body.arguments.back()] = first + lane;
  for (const Instruction& instruction : body.instructions) {
    for (std::vector<Value>& map : maps) {
      rewriter.map().swap(map);
      rewriter.Rewrite(instruction);
      rewriter.map().swap(map);
    }
  }
}

}  // namespace

ir::Kernel Vectorize(const ir::Kernel& kernel, const Context& /*context*/) {
  const Instruction& grid = analysis::Grid(kernel);
  const int lanes =
      grid.op == Op::kParallel && !grid.operands.empty() ? ChooseLanes(kernel, grid) : 1;
  if (lanes <= 1) return kernel;

  const ir::Block& body = grid.blocks[0];
  Rewriter rewriter(kernel);
  ir::Builder& builder = rewriter.builder();
  return rewriter.Run([&](const Instruction& instruction) {
    if (&instruction != &grid) return false;
    // Each thread takes an aligned run of `lanes` iterations. The runs at the ends may be partial.
    const int shift = std::countr_zero(static_cast<unsigned>(lanes));
    std::vector<Value> ranges = rewriter[grid.operands];
    const Expr start(builder, ranges.end()[-2]);
    const Expr end(builder, ranges.back());
    ranges.end()[-2] = start >> shift;
    ranges.back() = (start < end).Select(((end - 1) >> shift) + 1, start >> shift);

    for (const Value argument : body.arguments) {
      rewriter.Map(argument, builder.NewValue(kernel.types[argument]));
    }
    const Expr run(builder, rewriter[body.arguments.back()]);
    std::vector<ir::Block> blocks;
    blocks.push_back(builder.Nest(rewriter[body.arguments], [&] {
      const Expr first = run * lanes;
      builder.If((start <= first) & (first + (lanes - 1) < end),
                 [&] { Jam(rewriter, body, first, lanes); },
                 [&] {
                   builder.For(run.Like(0), run.Like(lanes), run.Like(1),
                               [&](Value /*label*/, Value lane) {
                                 const Expr counter = first + Expr(builder, lane);
                                 rewriter.Map(body.arguments.back(), counter.Within(start, end));
                                 builder.If((start <= counter) & (counter < end),
                                            [&] { rewriter.Inline(body); });
                               });
                 });
    }));
    builder.Do(Op::kParallel, std::move(ranges), grid.immediate, std::move(blocks));
    return true;
  });
}

}  // namespace kiln::codegen
