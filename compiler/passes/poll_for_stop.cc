#include <algorithm>
#include <bit>
#include <optional>

#include "compiler/analysis/ranges.h"
#include "compiler/analysis/uniformity.h"
#include "compiler/analysis/values.h"
#include "compiler/emit/abi.h"
#include "compiler/passes/lowered.h"
#include "compiler/passes/passes.h"

namespace kiln::codegen {

using ir::DType;
using ir::Instruction;
using ir::Op;
using ir::Value;

namespace {

// Reading the flag takes as long as hundreds of instructions, and slows a tight loop fourfold. So
// each thread counts the instructions that its loops run, and reads it when they come to the
// target's interval. Even counting is too dear for a tight loop, which counts a chunk at a time.
constexpr int kChunksPerInterval = 16;
// A thread that waits for memory takes far longer than this, but others run meanwhile.
constexpr int kAccessCost = 8;
// WGSL divides 64 bits with a loop.
constexpr int kLongDivisionCost = 64;
// Beside a trip of this cost, counting is lost in the noise.
constexpr int kDearTrip = 512;
// A `while` cannot be cut into chunks, so a short one is unrolled, up to this share of an interval.
constexpr int kUnrolledPerInterval = 256;
constexpr int kMostCopies = 32;
// Drivers unroll a counted loop themselves, unless something can leave it.
constexpr int kMostCountedCopies = 4;

class Poller {
 public:
  Poller(const ir::Kernel& kernel, const ir::Target& target)
      : kernel_(kernel),
        budgeted_(target.language == ir::Language::kWgsl),
        interval_(target.poll_interval),
        chunk_(interval_ / kChunksPerInterval),
        unrolled_(std::max(interval_ / kUnrolledPerInterval, 128)),
        ranges_(kernel),
        uniformity_(kernel),
        has_barriers_(analysis::Contains(
            kernel.body, [](const Instruction& in) { return in.op == Op::kBarrier; })),
        rewriter_(kernel),
        builder_(rewriter_.builder()) {}

  ir::Kernel Run() {
    Measure(kernel_.body);
    return rewriter_.Run([&](const Instruction& instruction) {
      const auto found = loops_.find(&instruction);
      if (found != loops_.end()) RewriteLoop(instruction, found->second);
      return found != loops_.end();
    });
  }

 private:
  // Of one trip, leaving out the loops inside that count for themselves.
  struct Trip {
    int64_t cost = 1;
    bool holds_private = false;
    bool holds_collective = false;
  };

  // For the loops that threads leave one by one, or for those that the group leaves together.
  struct Meter {
    std::optional<Value> fuel;
    // The outermost loop of the kind around the instruction in hand.
    std::optional<Value> exit;
  };

  // Where there are barriers, what a uniform loop computes may decide who reaches one. So all
  // threads must leave it on the same trip.
  bool Collective(const Instruction& loop) const {
    return has_barriers_ && uniformity_.Reaches(loop) == analysis::Agreement::kGroup;
  }

  int Cost(const Instruction& instruction) const {
    const Op op = instruction.op;
    if (analysis::IsAccess(op) || op == Op::kTileMulAdd) return kAccessCost;
    const bool divides =
        op == Op::kDiv || op == Op::kRem || (op >= Op::kFloorDiv && op <= Op::kCeilDiv);
    if (!budgeted_ || !divides) return 1;
    const Value dividend = instruction.operands[0];
    return ir::Bytes(kernel_.types[dividend].dtype) == 8 && !ranges_[dividend].Fits(DType::kI32)
               ? kLongDivisionCost
               : 1;
  }

  // Finds the loops that may run long.
  Trip Measure(const ir::Block& block) {
    Trip total;
    for (const Instruction& instruction : block.instructions) {
      total.cost += Cost(instruction);
      for (const ir::Block& inner : instruction.blocks) {
        Trip trip = Measure(inner);
        analysis::Wide trips = instruction.op == Op::kLoop ? chunk_ : 1;
        if (instruction.op == Op::kFor && instruction.immediate != kNeverCutShort) {
          const auto in = [&](int i) { return ranges_[instruction.operands[i]]; };
          trips = std::max<analysis::Wide>(in(1).high - in(0).low, 0) /
                      std::max<analysis::Wide>(in(2).low, 1) +
                  1;
        }
        total.holds_private |= trip.holds_private;
        total.holds_collective |= trip.holds_collective;
        if (trips > 1 &&
            (trips * trip.cost >= chunk_ || trip.holds_private || trip.holds_collective)) {
          loops_[&instruction] = trip;
          (Collective(instruction) ? total.holds_collective : total.holds_private) = true;
        } else {
          total.cost += static_cast<int64_t>(trips) * trip.cost;
        }
      }
    }
    return total;
  }

  Expr Int(int64_t value) { return {builder_, builder_.Int(DType::kI32, value)}; }

  Expr StopRequested(bool collective) {
    const auto read = [&] {
      if (!budgeted_) return Expr(builder_, builder_.Emit(Op::kStopRequested, {DType::kBool}, {}));
      const Value threads = builder_.Int(DType::kU32, collective ? kernel_.threads[0] : 1);
      const uint64_t site = builder_.AddSite({.owner = kernel_.name,
                                              .position = blamed_.value_or(kernel_.position),
                                              .axis = abi::kLoopSite});
      return Expr(builder_, builder_.Emit(Op::kStopRequested, {DType::kBool}, {threads}, site));
    };
    if (!collective) return read();
    const Value zero = builder_.Index(0);
    const Value always = builder_.Bool(true);
    if (!flag_) {
      flag_ = builder_.Outermost([&] {
        return builder_.Emit(Op::kShared, {DType::kBool, ir::Type::Kind::kShared},
                             {builder_.Index(1)}, kUninitialized);
      });
    }
    builder_.Do(Op::kBarrier, {});
    builder_.If(ReadBuiltin(builder_, Builtin::kThread, builder_.Index(kernel_.threads[0])) == 0,
                [&] { builder_.Do(Op::kStore, {*flag_, always, zero, read()}); });
    builder_.Do(Op::kBarrier, {});
    return {builder_, builder_.Emit(Op::kLoad, {DType::kBool}, {*flag_, always, zero})};
  }

  // Once a thread has seen the flag its fuel stays spent, so every later loop ends at once.
  void Spend(Meter& meter, Expr cost) {
    if (!meter.fuel)
      meter.fuel = builder_.Outermost([&] { return builder_.Variable(Int(chunk_)); });
    const Expr left = Expr(builder_, builder_.Get(*meter.fuel)) - cost;
    builder_.Set(*meter.fuel, left);
    builder_.If(left < 0, [&] {
      builder_.If(StopRequested(&meter == &collective_), [&] {
        builder_.Set(*meter.fuel, Int(-1));
        builder_.Do(Op::kBreak, {*meter.exit});
      });
      builder_.Set(*meter.fuel, Int(interval_));
    });
  }

  void RewriteLoop(const Instruction& loop, Trip trip) {
    Meter& meter = Collective(loop) ? collective_ : private_;
    const std::optional<Value> outer_exit = meter.exit;
    const std::optional<ir::Position> outer_blamed = blamed_;
    if (!blamed_ && loop.position != kernel_.position) blamed_ = loop.position;
    const bool nested = private_.exit || collective_.exit;
    const ir::Block& body = loop.blocks[0];
    const auto enter = [&](Value label) {
      meter.exit = outer_exit.value_or(label);
      rewriter_.Map(body.arguments[0], label);
    };
    // The group's count cannot follow what each thread's own loops cost, so it guesses.
    const int guess = &meter == &collective_ && trip.holds_private ? chunk_ / 8 : 0;
    const int cost = static_cast<int>(std::min<int64_t>(trip.cost + guess, interval_));
    const bool tight =
        !trip.holds_private && !trip.holds_collective && cost < std::min(kDearTrip, chunk_);
    const int copies = tight ? std::clamp(unrolled_ / cost, 1, kMostCopies) : 1;

    if (loop.op == Op::kLoop) {
      builder_.Loop([&](Value label) {
        enter(label);
        Spend(meter, Int(copies * cost));
        for (int i = 0; i < copies; ++i) rewriter_.InlineTrip(body);
      });
    } else if (const int trips = static_cast<int>(std::bit_floor<unsigned>(chunk_ / cost));
               tight && CanChunk(loop, trips)) {
      const bool leaves = std::ranges::any_of(body.instructions, analysis::MayLeave);
      const int side_by_side = leaves ? std::min({copies, kMostCountedCopies, trips}) : 1;
      Scope(builder_, [&](Value label) {
        enter(label);
        const Expr rest =
            WriteChunks(loop, trips, static_cast<int>(std::bit_floor<unsigned>(side_by_side)),
                        [&] { Spend(meter, Int(trips * cost)); });
        // Less than a chunk is left, which matters only if it is repeated.
        const Expr left = rest.Apply(Op::kMax, Operand(loop, 1)) - rest;
        if (nested) Spend(meter, left.Apply(Op::kMin, trips).As(DType::kI32) * cost);
        rewriter_.Copy(loop, {rest, Operand(loop, 1), Operand(loop, 2)});
      });
    } else {
      builder_.For(Operand(loop, 0), Operand(loop, 1), Operand(loop, 2),
                   [&](Value label, Value counter) {
                     enter(label);
                     Spend(meter, Int(cost));
                     rewriter_.Map(body.arguments[1], counter);
                     rewriter_.InlineTrip(body);
                   });
    }
    meter.exit = outer_exit;
    blamed_ = outer_blamed;
  }

  Expr Operand(const Instruction& loop, int i) { return {builder_, rewriter_[loop.operands[i]]}; }

  // Neither the length of the range nor that of a chunk can wrap.
  bool CanChunk(const Instruction& loop, int trips) const {
    const auto in = [&](int i) { return ranges_[loop.operands[i]]; };
    return analysis::Interval{0, std::max(in(1).high - in(0).low, in(2).high * trips)}.Fits(
        DType::kIndex);
  }

  // Writes as many whole chunks as fit, and gives the counter that follows them. A driver unrolls a
  // loop of constant length much further than another, which pays for the counting.
  Expr WriteChunks(const Instruction& loop, int trips, int copies,
                   absl::FunctionRef<void()> begin) {
    const Expr start = Operand(loop, 0);
    const Expr end = start.Apply(Op::kMax, Operand(loop, 1));
    const Expr step = Operand(loop, 2);
    const Expr span = step * trips;
    const Expr length = (end - start).Within(start.Like(0), end - start);
    const Expr rest = (start + length / span * span).Within(start, end);
    builder_.For(start, rest, span, [&](Value /*label*/, Value first) {
      begin();
      builder_.For(
          step.Like(0), step.Like(trips), step.Like(copies), [&](Value /*label*/, Value trip) {
            for (int i = 0; i < copies; ++i) {
              const Expr counter = Expr(builder_, first) + (Expr(builder_, trip) + i) * step;
              rewriter_.Map(loop.blocks[0].arguments[1], counter.Within(start, end));
              rewriter_.InlineTrip(loop.blocks[0]);
            }
          });
    });
    return rest;
  }

  const ir::Kernel& kernel_;
  bool budgeted_;
  int interval_;
  int chunk_;
  int unrolled_;
  analysis::Ranges ranges_;
  analysis::Uniformity uniformity_;
  bool has_barriers_;
  Rewriter rewriter_;
  ir::Builder& builder_;
  absl::flat_hash_map<const Instruction*, Trip> loops_;
  Meter private_;
  Meter collective_;
  std::optional<Value> flag_;
  // The loop that is named if the budget runs out: the outermost, unless that is the grid.
  std::optional<ir::Position> blamed_;
};

}  // namespace

ir::Kernel PollForStop(const ir::Kernel& kernel, const Context& context) {
  return Poller(kernel, context.target).Run();
}

}  // namespace kiln::codegen
