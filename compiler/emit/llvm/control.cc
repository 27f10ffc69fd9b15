#include "compiler/emit/llvm/control.h"

#include <algorithm>
#include <array>
#include <ranges>

#include "compiler/emit/llvm/status.h"
#include "compiler/passes/lowered.h"

namespace kiln::codegen::llvm_ir {

using analysis::Parting;
using ir::DType;
using ir::Instruction;
using ir::Op;
using ir::Value;

namespace {

// An arm of up to this many instructions costs less to run for nothing than to branch around.
constexpr size_t kCheapArm = 12;
// Masks weigh little in a body past this size, which is not worth compiling twice.
constexpr int kMostCopied = 250;

bool IsCheapAndHarmless(const ir::Block& arm) {
  return arm.instructions.size() <= kCheapArm &&
         std::ranges::all_of(arm.instructions, [](const Instruction& instruction) {
           const Op op = instruction.op;
           return op != Op::kDiv && op != Op::kSqrt && (op <= Op::kSet || ir::IsExit(op));
         });
}

}  // namespace

void Control::WriteBlock(const ir::Block& block) {
  for (const Instruction& instruction : block.instructions) {
    switch (instruction.op) {
      case Op::kIf:
        WriteIf(instruction);
        break;
      case Op::kScope:
        WriteScope(instruction);
        break;
      case Op::kFor:
        WriteFor(instruction);
        break;
      case Op::kLoop:
        WriteLoop(instruction, frame_.lanes().Of(instruction), std::nullopt,
                  [] { return std::optional<Term>(); });
        break;
      case Op::kBreak:
      case Op::kContinue:
        WriteExit(instruction);
        break;
      default:
        write_(instruction);
    }
  }
}

void Control::AddLanes(const std::optional<Cell>& cell, const Term& lanes) {
  if (!cell || text_.ended()) return;
  text_.Set(*cell, frame_.Apply(Op::kOr, {text_.Get(*cell), lanes}));
}

const Label& Control::Idle() const {
  const auto waits = [](const Construct* construct) { return construct->parting.waits(); };
  return (*std::ranges::find_if(std::views::reverse(open_), waits))->idle;
}

Control::Construct Control::Open(const Instruction& instruction, Parting parting) {
  Construct construct = {&instruction, parting, frame_.mask(), text_.NewLabel("end")};
  construct.idle = construct.end;
  if (parting.leaks) construct.finished = text_.NewCell(frame_.Every(false));
  return construct;
}

void Control::Close(const Construct& construct) {
  text_.Begin(construct.end);
  frame_.set_mask(construct.finished ? text_.Get(*construct.finished) : construct.entered);
  if (construct.finished && construct.parting.waits()) {
    text_.ProceedIf(frame_.Any(*frame_.mask()), Idle());
  }
}

void Control::WriteInside(const Construct& construct, const ir::Block& block) {
  open_.push_back(&construct);
  WriteBlock(block);
  open_.pop_back();
}

void Control::WriteIf(const Instruction& branch) {
  const Parting parting = frame_.lanes().Of(branch);
  Construct construct = Open(branch, parting);
  const Term condition =
      parting.splits ? frame_.SetOf(branch.operands[0]) : frame_.Get(branch.operands[0]);
  for (const bool first : {true, false}) {
    const ir::Block& arm = branch.blocks[first ? 0 : 1];
    if (parting.splits && !parting.leaks && arm.instructions.empty()) continue;
    construct.idle = construct.next = first ? text_.NewLabel("else") : construct.end;
    frame_.set_mask(construct.entered);
    if (parting.splits) {
      frame_.set_mask(frame_.Among(first ? condition : frame_.Apply(Op::kNot, {condition})));
      if (!IsCheapAndHarmless(arm)) text_.ProceedIf(frame_.Any(*frame_.mask()), construct.next);
    } else if (first) {
      text_.ProceedIf(condition, construct.next);
    }
    WriteInside(construct, arm);
    AddLanes(construct.finished, frame_.Running());
    if (!parting.splits) text_.Jump(construct.end);
    if (first) text_.Begin(construct.next);
  }
  Close(construct);
}

void Control::WriteScope(const Instruction& scope) {
  const Construct construct = Open(scope, frame_.lanes().Of(scope));
  WriteInside(construct, scope.blocks[0]);
  AddLanes(construct.finished, frame_.Running());
  Close(construct);
}

void Control::WriteExit(const Instruction& exit) {
  const Instruction* owner = frame_.values().Source(exit.operands[0]);
  const Construct& target = **std::ranges::find(open_, owner, &Construct::instruction);
  const bool repeats = exit.op == Op::kContinue && owner->op != Op::kScope;
  AddLanes(repeats ? target.repeating : target.finished, frame_.Running());
  text_.Jump(target.parting.waits() ? Idle() : repeats ? target.next : target.end);
}

bool Control::PaysToRunFullTripsApart(const Instruction& loop) const {
  const analysis::Lanes& lanes = frame_.lanes();
  const Parting parting = lanes.Of(loop);
  int size = 0;
  return !frame_.mask() && parting.splits && !parting.breaks && !parting.leaks &&
         lanes[loop.blocks[0].arguments[1]].stride > 0 && lanes.IsExact(loop.operands[0]) &&
         lanes[loop.operands[1]].uniform() &&
         !analysis::Contains(loop.blocks[0], [&](const auto&) { return ++size > kMostCopied; });
}

Term Control::IsBelowEnd(const Instruction& loop) {
  const std::vector<Value>& in = loop.operands;
  const Value counter = loop.blocks[0].arguments[1];
  if (!frame_.lanes().Of(loop).splits) {
    return frame_.Apply(Op::kLess, {frame_.Get(counter), frame_.Get(in[1])});
  }
  const analysis::Ranges& ranges = frame_.lanes().ranges();
  const analysis::Interval reached = {
      std::min(ranges[in[0]].low, ranges[in[1]].low),
      std::max(ranges[in[0]].high, ranges[in[1]].high + ranges[in[2]].high)};
  const DType dtype = reached.Fits(DType::kI32) ? DType::kI32 : frame_.dtype(counter);
  return frame_.Apply(Op::kLess,
                      {frame_.Truncated(counter, dtype), frame_.Truncated(in[1], dtype)});
}

void Control::WriteFor(const Instruction& loop) {
  const Value counter = loop.blocks[0].arguments[1];
  const Cell cell = text_.NewCell(frame_.Get(loop.operands[0], frame_.LanesOf(counter)));
  const Parting parting = frame_.lanes().Of(loop);
  if (PaysToRunFullTripsApart(loop)) {
    const int64_t reach = frame_.lanes()[counter].stride * (frame_.width() - 1);
    const std::array operands = {frame_.Get(loop.operands[1]), Integer(cell.dtype, reach)};
    const Term last_full = text_.Intrinsic("ssub.sat", operands);
    WriteLoop(loop, {.continues = parting.continues}, cell,
              [&] { return frame_.Apply(Op::kLess, {frame_.Get(counter), last_full}); });
  }
  WriteLoop(loop, parting, cell, [&] { return IsBelowEnd(loop); });
}

void Control::WriteLoop(const Instruction& loop, Parting parting,
                        const std::optional<Cell>& counter,
                        absl::FunctionRef<std::optional<Term>()> test) {
  Construct construct = Open(loop, parting);
  construct.idle = construct.next = text_.NewLabel("next");
  if (parting.splits || parting.breaks || parting.leaks) {
    construct.repeating = text_.NewCell(frame_.Running());
    construct.idle = text_.NewLabel("idle");
  }
  const Label head = text_.NewLabel("trip");
  text_.Begin(head);
  if (construct.repeating) {
    frame_.set_mask(text_.Get(*construct.repeating));
    text_.Set(*construct.repeating, frame_.Every(false));
  }
  if (counter) frame_.Bind(loop.blocks[0].arguments[1], text_.Get(*counter));
  if (const std::optional<Term> goes_on = test()) {
    if (construct.finished) {
      const Term each = parting.splits ? *goes_on : text_.Splat(*goes_on, frame_.width());
      AddLanes(construct.finished, frame_.Among(frame_.Apply(Op::kNot, {frame_.SetOf(each)})));
    }
    if (parting.splits) frame_.set_mask(frame_.Among(frame_.SetOf(*goes_on)));
    text_.ProceedIf(parting.splits ? frame_.Any(*frame_.mask()) : *goes_on, construct.end);
  }
  if (loop.immediate == kWatchesForStop) text_.ProceedIf(MayGoOn(frame_), stopped_);

  WriteInside(construct, loop.blocks[0]);
  AddLanes(construct.repeating, frame_.Running());
  text_.Jump(construct.next);
  if (construct.repeating) {
    text_.Begin(construct.idle);
    const Term repeats =
        parting.continues ? frame_.Any(text_.Get(*construct.repeating)) : Integer(DType::kBool, 0);
    text_.Branch(repeats, construct.next, construct.end);
  }
  text_.Begin(construct.next);
  if (counter) {
    const Term step = frame_.Get(loop.operands[2], counter->lanes);
    text_.Set(*counter, frame_.Apply(Op::kAdd, {text_.Get(*counter), step}));
  }
  text_.Jump(head);
  Close(construct);
}

}  // namespace kiln::codegen::llvm_ir
