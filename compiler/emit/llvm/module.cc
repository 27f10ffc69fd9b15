#include "compiler/emit/llvm/module.h"

#include <cstddef>
#include <string_view>
#include <vector>

#include "compiler/emit/abi.h"
#include "compiler/emit/llvm/control.h"
#include "compiler/emit/llvm/frame.h"
#include "compiler/emit/llvm/memory.h"
#include "compiler/emit/llvm/status.h"
#include "compiler/emit/llvm/subgroup.h"

namespace kiln::codegen {
namespace llvm_ir {
namespace {

using ir::DType;
using ir::Instruction;
using ir::Op;
using ir::Value;

// A large frame must not step over the stack's guard page. And left to itself, LLVM would use only
// half of each AVX-512 register.
constexpr std::string_view kAttributes = R"(
attributes #0 = { "probe-stack"="inline-asm" "prefer-vector-width"="512" }
)";

class ModuleWriter {
 public:
  ModuleWriter(const ir::Kernel& kernel, const Specialization& facts, const ir::Target& target)
      : frame_(kernel, target), text_(frame_.text()), memory_(frame_, facts) {}

  LlvmModule Run(const Arguments& arguments) {
    ReadArguments(arguments);
    WriteGroups();
    return {
        absl::StrCat(memory_.constants(), "define void @main(ptr noalias %header, i64 %groups, ",
                     "ptr noalias align ", abi::kArenaAlignment, " %arena) #0 {\n", text_.Body(),
                     "}\n", StatusFunctions(frame_.kernel()), kAttributes),
        memory_.arena_bytes()};
  }

 private:
  std::string Field(size_t offset) {
    return text_.Offset("%header", DType::kU8, Integer(DType::kIndex, offset));
  }

  void ReadArguments(const Arguments& arguments) {
    text_.Do("%status = load ptr, ptr ", Field(offsetof(abi::Header, status)));
    text_.Do("%tag = load i32, ptr ", Field(offsetof(abi::Header, tag)));
    size_t offset = sizeof(abi::Header);
    for (const Instruction* slot : arguments.slots) {
      memory_.BindSlot(slot->results[0], text_.Name("load ptr, ptr ", Field(offset)));
      offset += sizeof(uint64_t);
    }
    for (const Value scalar : arguments.scalars) {
      frame_.Bind(scalar, text_.Load(frame_.dtype(scalar), kScalar, Field(offset)));
      offset += PassedBytes(frame_.dtype(scalar));
    }
  }

  void WriteGroups() {
    phase_ = text_.Load(DType::kU32, kScalar, Field(offsetof(abi::Header, phase)));
    const Term first = text_.Load(DType::kIndex, kScalar, Field(offsetof(abi::Header, base_group)));
    const Term end = frame_.Apply(Op::kAdd, {first, {DType::kIndex, kScalar, "%groups"}});
    const Cell counter = text_.NewCell(first);
    const Label head = text_.NewLabel("group");
    const Label done = text_.NewLabel("done");
    text_.Begin(head);
    group_ = text_.Get(counter);
    text_.ProceedIf(frame_.Apply(Op::kLess, {group_, end}), done);
    const auto write = [&](const Instruction& instruction) { Write(instruction); };
    Control(frame_, write, done).WriteBlock(frame_.kernel().body);
    text_.Set(counter, frame_.Apply(Op::kAdd, {group_, Integer(DType::kIndex, 1)}));
    text_.Jump(head);
    text_.Begin(done);
    text_.Do("ret void");
  }

  void Write(const Instruction& instruction) {
    const std::vector<Value>& in = instruction.operands;
    const std::vector<Value>& out = instruction.results;
    const Op op = instruction.op;
    if (IsForHost(op) || (op != Op::kConstant && !out.empty() && frame_.values().AtLaunch(out[0])))
      return;
    switch (op) {
      case Op::kVariable:
        cells_[out[0]] = text_.NewCell(frame_.Get(in[0], frame_.LanesOf(out[0])));
        break;
      case Op::kSet:
        WriteSet(instruction);
        break;
      case Op::kShared:
      case Op::kLocal:
        memory_.Declare(instruction);
        break;
      case Op::kTable:
        memory_.DeclareTable(instruction);
        break;
      case Op::kStore:
        memory_.Store(instruction);
        break;
      case Op::kAtomic:
      case Op::kCompareExchange:
        memory_.Update(instruction);
        break;
      case Op::kFault:
        WriteFault(frame_, instruction);
        break;
      case Op::kPrint:
        WritePrint(frame_, instruction);
        break;
      default:
        frame_.Bind(out[0], Evaluate(instruction));
    }
  }

  void WriteSet(const Instruction& set) {
    const Cell& cell = cells_.at(set.operands[0]);
    Term value = frame_.Get(set.operands[1], cell.lanes);
    if (frame_.mask() && frame_.lanes().IsPartial(set)) {
      value = frame_.Blend(value, text_.Get(cell));
    }
    text_.Set(cell, value);
  }

  // LLVM takes it that no other thread writes what is being read, and so may read it once for each
  // use. In a kernel with a race they would differ, and `v % 7` need no longer be under 7.
  Term ReadOnce(const Instruction& load) {
    Term value = memory_.Load(load);
    const Instruction* slot = frame_.values().ResultOf(Op::kSlot, load.operands[0]);
    if (slot == nullptr || !frame_.kernel().arrays[slot->immediate].written) return value;
    return text_.Define(value.dtype, value.lanes, "freeze ", value.Typed());
  }

  Term Evaluate(const Instruction& instruction) {
    const std::vector<Value>& in = instruction.operands;
    const DType dtype = frame_.dtype(instruction.results[0]);
    const int lanes = frame_.LanesOf(instruction.results[0]);
    switch (instruction.op) {
      case Op::kConstant:
        return Constant(ir::Scalar::FromBits(dtype, instruction.immediate));
      case Op::kLaneId:
        return Integer(dtype, 0);
      case Op::kBuiltin: {
        const bool group = static_cast<ir::Builtin>(instruction.immediate) == ir::Builtin::kGroup;
        return Cast(text_, group ? group_ : phase_, dtype);
      }
      case Op::kGet:
        return text_.Get(cells_.at(in[0]));
      case Op::kLoad:
        return ReadOnce(instruction);
      case Op::kWithin:
        return frame_.Get(in[0], lanes);
      case Op::kCast:
        return Cast(text_, frame_.Get(in[0], lanes), dtype);
      case Op::kBitcast:
        return text_.Convert("bitcast", frame_.Get(in[0], lanes), dtype);
      case Op::kBallot:
      case Op::kShuffle:
      case Op::kSubgroupReduce:
      case Op::kSubgroupScan:
        return AcrossLanes(frame_, instruction);
      default: {
        std::vector<Term> operands;
        operands.reserve(in.size());
        for (const Value operand : in) operands.push_back(frame_.Get(operand, lanes));
        return frame_.Apply(instruction.op, std::move(operands));
      }
    }
  }

  Frame frame_;
  Text& text_;
  Memory memory_;
  absl::flat_hash_map<Value, Cell> cells_;
  Term group_;
  Term phase_;
};

}  // namespace
}  // namespace llvm_ir

LlvmModule EmitLlvm(const ir::ValidKernel& kernel, const Arguments& arguments,
                    const Specialization& facts, const ir::Target& target) {
  return llvm_ir::ModuleWriter(*kernel, facts, target).Run(arguments);
}

}  // namespace kiln::codegen
