#include "daemon/runtime/interpreter.h"

#include <array>
#include <functional>
#include <numeric>
#include <utility>

#include "compiler/ir/evaluate.h"
#include "daemon/runtime/views.h"

namespace kiln::daemon {
namespace {

using StepKind = FlatPlan::Step::Kind;

// Steps between two chances for the caller to give up its thread.
constexpr int64_t kFuel = 4096;

class Flattener {
 public:
  explicit Flattener(const ir::Plan& plan) : plan_(plan) {}

  FlatPlan Run() && {
    flat_.initial.resize(plan_.types.size());
    AddBlock(plan_.body);
    return std::move(flat_);
  }

 private:
  // Jumps whose targets are still to come.
  struct Label {
    std::vector<uint32_t> breaks;
    std::vector<uint32_t> continues;
  };

  uint32_t Add(StepKind kind, const ir::Instruction& instruction, uint32_t target = 0) {
    flat_.steps.push_back({kind, &instruction, target});
    return flat_.steps.size() - 1;
  }

  void Land(std::span<const uint32_t> jumps) {
    for (const uint32_t jump : jumps) flat_.steps[jump].target = flat_.steps.size();
  }

  // Lets go of the buffers defined since `first`, so that a temporary ends with its block.
  void Release(uint32_t first) {
    const auto end = static_cast<uint32_t>(flat_.buffers.size());
    if (first < end) flat_.steps.push_back({StepKind::kRelease, nullptr, first, end});
  }

  void AddIf(const ir::Instruction& instruction) {
    const uint32_t first_buffer = flat_.buffers.size();
    uint32_t skip = Add(StepKind::kJumpUnless, instruction);
    AddBlock(instruction.blocks[0]);
    if (!instruction.blocks[1].instructions.empty()) {
      const uint32_t to_else = std::exchange(skip, Add(StepKind::kJump, instruction));
      Land({&to_else, 1});
      AddBlock(instruction.blocks[1]);
    }
    Land({&skip, 1});
    Release(first_buffer);
  }

  void AddTune(const ir::Instruction& instruction) {
    uint32_t entry = Add(StepKind::kInstruction, instruction) + 1;
    for (size_t i = 0; i < instruction.blocks.size(); ++i) Add(StepKind::kJump, instruction);
    std::vector<uint32_t> exits = {Add(StepKind::kJump, instruction)};
    for (const ir::Block& block : instruction.blocks) {
      Land({&entry, 1});
      ++entry;
      const uint32_t first_buffer = flat_.buffers.size();
      AddBlock(block);
      Release(first_buffer);
      exits.push_back(Add(StepKind::kJump, instruction));
    }
    Land(exits);
  }

  // A kLoop, kFor or kScope.
  void AddLabelled(const ir::Instruction& instruction) {
    const ir::Block& body = instruction.blocks[0];
    const uint32_t first_buffer = flat_.buffers.size();
    if (instruction.op == ir::Op::kFor) {
      labels_[body.arguments[0]].breaks.push_back(Add(StepKind::kFirstTrip, instruction));
    }
    const uint32_t start = flat_.steps.size();
    AddBlock(body);
    const Label& label = labels_[body.arguments[0]];
    Land(label.continues);
    if (instruction.op != ir::Op::kScope) {
      Release(first_buffer);
      Add(instruction.op == ir::Op::kFor ? StepKind::kNextTrip : StepKind::kJump, instruction,
          start);
    }
    Land(label.breaks);
    Release(first_buffer);
  }

  void AddBlock(const ir::Block& block) {
    for (const ir::Instruction& instruction : block.instructions) {
      for (const ir::Value result : instruction.results) {
        if (plan_.types[result].kind == ir::Type::Kind::kBuffer) flat_.buffers.push_back(result);
      }
      if (instruction.op == ir::Op::kConstant) {
        const ir::Value result = instruction.results[0];
        flat_.initial[result] =
            ir::Scalar::FromBits(plan_.types[result].dtype, instruction.immediate);
      } else if (instruction.op == ir::Op::kIf) {
        AddIf(instruction);
      } else if (instruction.op == ir::Op::kTune) {
        AddTune(instruction);
      } else if (!instruction.blocks.empty()) {
        AddLabelled(instruction);
      } else if (ir::IsExit(instruction.op)) {
        Label& label = labels_[instruction.operands[0]];
        (instruction.op == ir::Op::kBreak ? label.breaks : label.continues)
            .push_back(Add(StepKind::kJump, instruction));
      } else {
        Add(StepKind::kInstruction, instruction);
      }
    }
  }

  const ir::Plan& plan_;
  FlatPlan flat_;
  absl::flat_hash_map<ir::Value, Label> labels_;
};

}  // namespace

FlatPlan FlatPlan::From(const ir::Plan& plan) { return Flattener(plan).Run(); }

const ir::Instruction* Interpreter::Advance(const Job& job) {
  for (fuel_ = kFuel; fuel_ > 0 && !finished() && !job.cancelled(); --fuel_) {
    const FlatPlan::Step& step = flat_.steps[next_++];
    const ir::Instruction* instruction = step.instruction;
    switch (step.kind) {
      case StepKind::kInstruction:
        if (!Execute(*instruction)) return instruction;
        break;
      case StepKind::kJump:
        next_ = step.target;
        break;
      case StepKind::kJumpUnless:
        if (Index(instruction->operands[0]) == 0) next_ = step.target;
        break;
      case StepKind::kFirstTrip:
        if (!Count(*instruction, Index(instruction->operands[0]))) next_ = step.target;
        break;
      case StepKind::kNextTrip: {
        const __int128_t counter = Index(instruction->blocks[0].arguments[1]);
        if (Count(*instruction, counter + Index(instruction->operands[2]))) next_ = step.target;
        break;
      }
      case StepKind::kRelease:
        for (uint32_t i = step.target; i < step.end; ++i) buffers_[flat_.buffers[i]] = nullptr;
        break;
    }
  }
  return nullptr;
}

Interpreter::Turns Interpreter::CountTurns() const {
  // Of the loops that enclose a step, the outermost is the last to jump back over it.
  for (size_t at = flat_.steps.size(); at-- > next_;) {
    const FlatPlan::Step& step = flat_.steps[at];
    const bool counted = step.kind == StepKind::kNextTrip;
    if ((!counted && step.kind != StepKind::kJump) || step.target > next_) continue;
    if (!counted) break;
    const ir::Instruction& loop = *step.instruction;
    const __int128_t first = Index(loop.operands[0]);
    const int64_t stride = Index(loop.operands[2]);
    const int64_t last = Index(loop.operands[1]) + (stride > 0 ? -1 : 1);
    return {static_cast<uint64_t>((Index(loop.blocks[0].arguments[1]) - first) / stride),
            static_cast<uint64_t>((last - first) / stride + 1)};
  }
  return {};
}

void Interpreter::Confine(const Interpreter& original, size_t block) {
  const ir::Instruction& tune = *flat_.steps[original.next_ - 1].instruction;
  next_ = original.next_ + block;
  end_ = flat_.steps[original.next_ + tune.blocks.size()].target;
}

void Interpreter::Replace(const RunBuffer* original, const std::shared_ptr<RunBuffer>& with) {
  for (std::shared_ptr<RunBuffer>& buffer : buffers_) {
    if (buffer.get() == original) buffer = with;
  }
}

std::optional<RunView> Interpreter::TakeView(std::span<const ir::Value>& operands, int rank) const {
  RunView view = {buffers_[operands[0]].get(),
                  {Index(operands[1]), Indices(operands.subspan(2, rank)),
                   Indices(operands.subspan(2 + rank, rank))}};
  operands = operands.subspan(2 + 2 * rank);
  if (!LiesWithin(view.layout, view.buffer->elements)) return std::nullopt;
  return view;
}

ir::Dims Interpreter::Indices(std::span<const ir::Value> values) const {
  ir::Dims indices;
  for (const ir::Value value : values) indices.push_back(Index(value));
  return indices;
}

bool Interpreter::Execute(const ir::Instruction& instruction) {
  const std::vector<ir::Value>& in = instruction.operands;
  const std::vector<ir::Value>& out = instruction.results;
  switch (instruction.op) {
    case ir::Op::kSelect:
      Assign(out[0], Index(in[0]) != 0 ? in[1] : in[2]);
      return true;
    case ir::Op::kVariable:
    case ir::Op::kGet:
      Assign(out[0], in[0]);
      return true;
    case ir::Op::kSet:
      Assign(in[0], in[1]);
      return true;
    case ir::Op::kLocal:
    case ir::Op::kTable:
      Declare(instruction);
      return true;
    case ir::Op::kLoad: {
      const ir::Scalar* element = Element(instruction);
      scalars_[out[0]] = element ? *element : ir::Scalar::FromBits(plan_.types[out[0]].dtype, 0);
      return true;
    }
    case ir::Op::kStore:
      if (ir::Scalar* element = Element(instruction)) *element = scalars_[in.back()];
      return true;
    case ir::Op::kBufferLen:
      scalars_[out[0]] = ir::Scalar::Index(buffers_[in[0]]->elements);
      return true;
    case ir::Op::kCheck:
      scalars_[out[0]] = ir::Scalar::Bool(true);
      return Index(in[0]) >= 0 && Index(in[0]) < Index(in[1]);
    case ir::Op::kAssert:
      scalars_[out[0]] = ir::Scalar::Bool(true);
      return Index(in[0]) != 0;
    case ir::Op::kRequire:
      return Index(in[0]) != 0;
    default:
      break;
  }
  if (!ir::IsScalarOp(instruction.op)) return false;
  std::array<ir::Scalar, 3> operands;
  for (size_t i = 0; i < in.size(); ++i) operands[i] = scalars_[in[i]];
  scalars_[out[0]] =
      ir::Evaluate(instruction.op, plan_.types[out[0]].dtype, {operands.data(), in.size()});
  return true;
}

void Interpreter::Assign(ir::Value to, ir::Value from) {
  if (plan_.types[to].kind == ir::Type::Kind::kBuffer) {
    buffers_[to] = buffers_[from];
  } else {
    scalars_[to] = scalars_[from];
  }
}

bool Interpreter::Count(const ir::Instruction& loop, __int128_t counter) {
  const int64_t end = Index(loop.operands[1]);
  const int64_t step = Index(loop.operands[2]);
  scalars_[loop.blocks[0].arguments[1]] = ir::Scalar::Index(static_cast<int64_t>(counter));
  return step > 0 ? counter < end : step < 0 && counter > end;
}

void Interpreter::Declare(const ir::Instruction& instruction) {
  LocalArray& array = arrays_[instruction.results[0]];
  array.shape = Indices(instruction.operands);
  if (instruction.op == ir::Op::kTable) {
    if (array.elements.empty()) array.elements = plan_.tables[instruction.immediate];
    return;
  }
  const int64_t size =
      std::reduce(array.shape.begin(), array.shape.end(), int64_t{1}, std::multiplies());
  array.elements.assign(size, ir::Scalar::FromBits(plan_.types[instruction.results[0]].dtype, 0));
  fuel_ -= size / 16;
}

ir::Scalar* Interpreter::Element(const ir::Instruction& access) {
  if (Index(access.operands[1]) == 0) return nullptr;
  LocalArray& array = arrays_[access.operands[0]];
  uint64_t position = 0;
  for (size_t axis = 0; axis < array.shape.size(); ++axis) {
    position = position * array.shape[axis] + Index(access.operands[2 + axis]);
  }
  return position < array.elements.size() ? &array.elements[position] : nullptr;
}

}  // namespace kiln::daemon
