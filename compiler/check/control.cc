#include "compiler/check/lower.h"

namespace kiln::check {
namespace {

// Longer chains are laid out one after another, so that their depth does not grow with them.
constexpr int kMaxNestedBranches = 4;

// Stands for a condition that is poison.
Reg UnknownCondition(Context& c) {
  c.frame->uncertain = true;
  return c.b().Parameter({DType::kBool});
}

// A choice among blocks: the first whose condition holds runs, or else `otherwise`.
class Chain {
 public:
  using Condition = absl::FunctionRef<std::optional<Reg>(int)>;

  Chain(Context& c, std::vector<const v1::Block*> bodies, Condition condition,
        const v1::Block& otherwise)
      : c_(c), bodies_(std::move(bodies)), condition_(condition), otherwise_(otherwise) {}

  bool Lower() && {
    From(0);
    return reaches_end_;
  }

 private:
  Reg Test(int branch) {
    if (const std::optional<Reg> holds = condition_(branch)) return *holds;

    return UnknownCondition(c_);
  }

  bool Run(const v1::Block& block) {
    const bool reaches_end = LowerBlock(c_, block);
    reaches_end_ = reaches_end_ || reaches_end;
    return reaches_end;
  }

  void From(int branch) {
    std::optional<Reg> holds;
    for (; branch < bodies_.size() && c_.Spend(); ++branch) {
      holds = Test(branch);
      if (c_.Known(*holds) != 0) break;
    }
    if (branch == bodies_.size() || c_.stopped) {
      Run(otherwise_);
    } else if (bodies_.size() - branch <= kMaxNestedBranches || c_.Known(*holds)) {
      c_.If(*holds, [&] { Run(*bodies_[branch]); }, [&] { From(branch + 1); });
    } else {
      WithExit(c_, true, [&](Exit& exit) { Flat(branch, *holds, exit); });
    }
  }

  void Flat(int first, Reg holds, Exit& exit) {
    for (int branch = first; branch < bodies_.size() && c_.Spend(); ++branch) {
      if (branch > first) holds = Test(branch);
      const auto then = [&] {
        if (Run(*bodies_[branch])) Leave(c_, exit);
      };
      c_.If(holds, then, [] {});
      if (c_.Known(holds) == 1) return;
    }
    Run(otherwise_);
  }

  Context& c_;
  std::vector<const v1::Block*> bodies_;
  Condition condition_;
  const v1::Block& otherwise_;
  bool reaches_end_ = false;
};

bool LowerTrip(Context& c, const v1::Block& body, Exit& leave, Exit& next) {
  c.frame->loops.push_back({&leave, &next});
  const bool reaches_end = LowerBlock(c, body);
  c.frame->loops.pop_back();
  return reaches_end || next.reached;
}

bool Unroll(Context& c, const v1::Statement::For& loop, Wide start, Wide end, Wide step) {
  const bool jumps = c.frame->unit->Jumps(loop.body());
  c.Spend(loop.body().statements_size() / 16);
  const int errors = c.errors;
  bool reaches_end = true;
  WithExit(c, jumps, [&](Exit& leave) {
    for (Wide i = start; (step > 0 ? i < end : i > end) && reaches_end && c.Spend(); i += step) {
      if (c.errors > errors) break;
      const NameScope scope(*c.frame);
      c.Declare(loop.counter().name(), ScalarData(c, c.Index(static_cast<int64_t>(i))),
                Binding::Role::kCounter);
      WithExit(c, jumps, [&](Exit& next) { reaches_end = LowerTrip(c, loop.body(), leave, next); });
    }
    reaches_end = reaches_end || leave.reached;
  });
  return reaches_end;
}

}  // namespace

void Leave(Context& c, Exit& exit) {
  exit.reached = true;
  // Nothing is lowered after a statement that leaves, so the block ends here.
  if (c.block == exit.block) return;
  exit.used = true;
  c.certain_region.reset();
  if (c.launch == nullptr) ++c.exits;
  c.b().Do(exit.op, {exit.label});
}

void WithExit(Context& c, bool needed, absl::FunctionRef<void(Exit&)> write) {
  Exit exit = {.block = c.block};
  if (!needed) {
    write(exit);
    return;
  }
  exit.label = c.b().NewValue(ir::kLabel);
  std::vector<ir::Block> blocks;
  blocks.push_back(c.b().Nest({exit.label}, [&] {
    const auto inside = [&] {
      exit.block = c.block;
      write(exit);
    };
    c.Inside(inside, true);
  }));
  if (exit.used) {
    c.b().Do(Op::kScope, {}, 0, std::move(blocks));
    return;
  }
  for (ir::Instruction& instruction : blocks[0].instructions) c.b().Append(std::move(instruction));
}

bool LowerIf(Context& c, const v1::Statement::If& statement) {
  std::vector<const v1::Block*> bodies;
  for (const auto& branch : statement.branches()) bodies.push_back(&branch.body());
  c.Spend(statement.branches_size() / 16);
  const auto condition = [&](int branch) {
    return ToBool(c, Evaluate(c, statement.branches(branch).condition()), "a condition");
  };
  return Chain(c, std::move(bodies), condition, statement.otherwise()).Lower();
}

bool LowerSwitch(Context& c, const v1::Statement::Switch& statement) {
  const Operand operand = Evaluate(c, statement.subject());
  std::optional<Data> subject = Typed(c, operand, "the subject of a switch");
  if (subject && (!subject->type.scalar() || ir::IsFloat(subject->type.dtype))) {
    c.Error(operand.position, "switch takes an integer or a bool, not ", Name(subject->type),
            "; use if and else if");
    subject.reset();
  }
  std::vector<const v1::Block*> bodies;
  std::vector<Regs> cases;
  absl::flat_hash_set<Reg> seen;
  for (const auto& branch : statement.cases()) {
    if (!c.Spend()) return true;
    bodies.push_back(&branch.body());
    cases.emplace_back();
    for (const uint32_t id : branch.values()) {
      const Operand value = Evaluate(c, id);
      const auto data = Convert(c, value, subject ? subject->type : Type{}, "a case");
      if (!data) continue;
      if (!c.Known(data->parts[0]) && !c.lone_fn) {
        c.Error(value.position, "a case must be known at compile time; use if and else if");
      } else if (!seen.insert(data->parts[0]).second) {
        c.Error(value.position, "an earlier case has this value too; remove one");
      }
      cases.back().push_back(data->parts[0]);
    }
  }
  const auto condition = [&](int branch) -> std::optional<Reg> {
    if (cases[branch].size() != statement.cases(branch).values_size()) return std::nullopt;
    Reg any = c.b().Bool(false);
    for (const Reg value : cases[branch]) {
      any = c.Apply(Op::kOr, {any, c.Apply(Op::kEqual, {subject->parts[0], value})});
    }
    return any;
  };
  return Chain(c, std::move(bodies), condition, statement.otherwise()).Lower();
}

std::optional<Reg> EvaluateStep(Context& c, uint32_t id) {
  if (id == 0) return c.Index(1);
  const Operand operand = Evaluate(c, id);
  const std::optional<Reg> step = ToIndex(c, operand, "a step");
  if (!step || c.Known(*step) != 0) return step;
  c.Error(operand.position,
          "a step cannot be 0; use a positive step, or a negative one to count down");
  return std::nullopt;
}

bool LowerFor(Context& c, const v1::Statement::For& loop) {
  const v1::Range& range = loop.counter().range();
  const std::optional<Reg> start = ToIndex(c, Evaluate(c, range.start()), "a bound");
  const std::optional<Reg> end = ToIndex(c, Evaluate(c, range.end()), "a bound");
  const std::optional<Reg> step = EvaluateStep(c, range.step());
  const bool valid = start && end && step;
  if (loop.unroll() && valid) {
    if (c.Known(*start) && c.Known(*end) && c.Known(*step)) {
      return Unroll(c, loop, *c.Known(*start), *c.Known(*end), *c.Known(*step));
    }
    if (!c.lone_fn) {
      c.Error(c.position,
              "unroll needs a range that is known at compile time; use constants, or "
              "remove unroll");
    }
  }
  if (loop.unroll()) c.frame->uncertain = true;
  const Reg one = c.Index(1);
  c.b().For(start.value_or(one), end.value_or(one), step.value_or(one),
            [&](Reg label, Reg counter) {
              c.Inside([&] {
                const NameScope scope(*c.frame);
                c.Declare(loop.counter().name(), loop.unroll() ? Value() : ScalarData(c, counter),
                          Binding::Role::kCounter);
                Exit leave = {label};
                Exit next = {label, Op::kContinue, c.block};
                LowerTrip(c, loop.body(), leave, next);
              });
            });
  return true;
}

bool LowerWhile(Context& c, const v1::Statement::While& loop) {
  Exit leave;
  c.b().Loop([&](Reg label) {
    c.Inside([&] {
      leave.label = label;
      Exit next = {label, Op::kContinue, c.block};
      const std::optional<Reg> holds = ToBool(c, Evaluate(c, loop.condition()), "a condition");

      c.If(holds ? *holds : UnknownCondition(c), [] {}, [&] { Leave(c, leave); });
      if (!c.b().ended()) LowerTrip(c, loop.body(), leave, next);
    });
  });
  return leave.reached;
}

}  // namespace kiln::check
