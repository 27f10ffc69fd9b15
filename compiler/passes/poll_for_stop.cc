#include <algorithm>
#include <bit>
#include <limits>
#include <optional>

#include "compiler/analysis/ranges.h"
#include "compiler/analysis/uniformity.h"
#include "compiler/analysis/values.h"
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
constexpr int kShortChunks = 4;
// A thread that waits for memory takes far longer than this, but others run meanwhile.
constexpr int kAccessCost = 8;
// A `while` cannot be cut into chunks, so a short one is unrolled to about this size.
constexpr int kUnrolled = 256;
constexpr int kMostCopies = 16;

class Poller {
 public:
  Poller(const ir::Kernel& kernel, int interval)
      : kernel_(kernel),
        interval_(interval),
        chunk_(interval / kChunksPerInterval),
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

  // Finds the loops that may run long.
  Trip Measure(const ir::Block& block) {
    Trip total;
    for (const Instruction& instruction : block.instructions) {
      total.cost += analysis::IsAccess(instruction.op) ? kAccessCost : 1;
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
      return Expr(builder_, builder_.Emit(Op::kStopRequested, {DType::kBool}, {}));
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
    const ir::Block& body = loop.blocks[0];
    const auto enter = [&](Value label) {
      meter.exit = outer_exit.value_or(label);
      rewriter_.Map(body.arguments[0], label);
    };
    const bool innermost = !trip.holds_private && !trip.holds_collective;
    // The group's count cannot follow what each thread's own loops cost, so it guesses.
    const int guess = &meter == &collective_ && trip.holds_private ? chunk_ / 8 : 0;
    const int cost = static_cast<int>(std::min<int64_t>(trip.cost + guess, interval_));

    if (loop.op == Op::kLoop) {
      const int copies = innermost ? std::clamp(kUnrolled / cost, 1, kMostCopies) : 1;
      builder_.Loop([&](Value label) {
        enter(label);
        Spend(meter, Int(copies * cost));
        for (int i = 0; i < copies; ++i) rewriter_.InlineTrip(body);
      });
    } else {
      int trips = innermost ? static_cast<int>(std::bit_floor<unsigned>(chunk_ / cost)) : 1;
      const analysis::Wide furthest =
          ranges_[loop.operands[1]].high + ranges_[loop.operands[2]].high * trips;
      if (trips == 0 || furthest > std::numeric_limits<int64_t>::max()) trips = 1;
      builder_.If(
          IsShort(loop, trips), [&] { rewriter_.Copy(loop); },
          [&] {
            WriteChunks(loop, trips, [&](Value label, Expr count) {
              enter(label);
              Spend(meter, count.As(DType::kI32) * cost);
            });
          });
    }
    meter.exit = outer_exit;
  }

  // Whether a loop that runs only once fits in a few chunks, where the host can tell. It then runs
  // as it was written: for a few trips, even one count is a burden.
  Value IsShort(const Instruction& loop, int trips) {
    const Expr start(builder_, rewriter_[loop.operands[0]]);
    const Expr end(builder_, rewriter_[loop.operands[1]]);
    if (trips == 1 || private_.exit || collective_.exit || !builder_.IsKnownAtLaunch(start) ||
        !builder_.IsKnownAtLaunch(end)) {
      return builder_.Bool(false);
    }
    return end <= start.Apply(Op::kAddSat, kShortChunks * trips);
  }

  // Writes the loop as one over chunks of `trips`. `begin` is told at most how many are in each.
  void WriteChunks(const Instruction& loop, int trips, absl::FunctionRef<void(Value, Expr)> begin) {
    const Expr end(builder_, rewriter_[loop.operands[1]]);
    const Expr step(builder_, rewriter_[loop.operands[2]]);
    const auto run = [&](Value /*label*/, Value counter) {
      rewriter_.Map(loop.blocks[0].arguments[1], counter);
      rewriter_.InlineTrip(loop.blocks[0]);
    };
    builder_.For(rewriter_[loop.operands[0]], end, step * trips, [&](Value label, Value counter) {
      const Expr first(builder_, counter);
      if (trips == 1) {
        begin(label, first.Like(1));
        run(label, first);
        return;
      }
      const Expr last = (first + step * trips).Apply(Op::kMin, end);
      begin(label, (last - first).Apply(Op::kMin, trips));
      builder_.For(first, last, step, run);
    });
  }

  const ir::Kernel& kernel_;
  int interval_;
  int chunk_;
  analysis::Ranges ranges_;
  analysis::Uniformity uniformity_;
  bool has_barriers_;
  Rewriter rewriter_;
  ir::Builder& builder_;
  absl::flat_hash_map<const Instruction*, Trip> loops_;
  Meter private_;
  Meter collective_;
  std::optional<Value> flag_;
};

}  // namespace

ir::Kernel PollForStop(const ir::Kernel& kernel, const Context& context) {
  return Poller(kernel, context.target.poll_interval).Run();
}

}  // namespace kiln::codegen
