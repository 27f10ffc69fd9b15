#include "compiler/emit/shader_writer.h"

#include <algorithm>
#include <array>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "compiler/emit/arguments.h"

namespace kiln::codegen {
namespace {

using ir::Op;

constexpr auto kCommonSpellings = std::to_array<Spelling>({
    {Op::kAdd, "$0 + $1"},
    {Op::kSub, "$0 - $1"},
    {Op::kMul, "$0 * $1"},
    {Op::kDiv, "$0 / $1"},
    {Op::kMin, "min($0, $1)"},
    {Op::kMax, "max($0, $1)"},
    {Op::kXor, "$0 ^ $1", "$0 != $1"},
    {Op::kNot, "~$0", "!$0"},
    {Op::kEqual, "$0 == $1"},
    {Op::kNotEqual, "$0 != $1"},
    {Op::kLess, "$0 < $1"},
    {Op::kLessEqual, "$0 <= $1"},
    {Op::kMulHi, "mul_hi($0, $1)"},
    {Op::kFma, "fma($0, $1, $2)"},
    {Op::kFloor, "floor($0)"},
    {Op::kCeil, "ceil($0)"},
    {Op::kTrunc, "trunc($0)"},
    {Op::kSqrt, "sqrt($0)"},
    {Op::kNativeExp2, "exp2($0)"},
    {Op::kNativeLog2, "log2($0)"},
    {Op::kCast, "$T($0)"},
    {Op::kVariable, "$0"},
    {Op::kGet, "$0"},
});

}  // namespace

std::string_view FindSpelling(std::span<const Spelling> own, Op op, ir::DType operand) {
  for (const std::span<const Spelling> table : {own, std::span<const Spelling>(kCommonSpellings)}) {
    const auto found = std::ranges::find(table, op, &Spelling::op);
    if (found == table.end()) continue;
    return operand == ir::DType::kBool && !found->for_bools.empty() ? found->for_bools
                                                                    : found->text;
  }
  return ir::Name(op);
}

std::string Spell(std::string_view text, std::span<const std::string> operands,
                  std::string_view result_type) {
  const auto in = [&](size_t i) -> std::string_view {
    return i < operands.size() ? operands[i] : std::string_view();
  };
  return absl::StrReplaceAll(text,
                             {{"$0", in(0)}, {"$1", in(1)}, {"$2", in(2)}, {"$T", result_type}});
}

std::string CombinerName(const ir::Instruction& instruction) {
  const Op op = static_cast<Op>(instruction.immediate);
  if (op == Op::kStore) return "Exchange";
  std::string name(ir::Name(op));
  name[0] = absl::ascii_toupper(name[0]);
  return name;
}

ShaderWriter::ShaderWriter(const ir::Kernel& kernel, Brackets brackets)
    : kernel_(kernel), values_(kernel), brackets_(brackets), names_(kernel.types.size()) {}

const std::string& ShaderWriter::NewName(ir::Value value) {
  return names_[value] = absl::StrCat("v", next_name_++);
}

std::string ShaderWriter::NewTemporary() { return absl::StrCat("w", next_name_++); }

void ShaderWriter::WriteBlock(const ir::Block& block) {
  for (const ir::Instruction& instruction : block.instructions) Write(instruction);
}

void ShaderWriter::WriteNested(const ir::Block& block, std::string_view open,
                               std::string_view close) {
  Line(open);
  ++depth_;
  WriteBlock(block);
  --depth_;
  if (!close.empty()) Line(close);
}

void ShaderWriter::Write(const ir::Instruction& instruction) {
  const std::vector<ir::Value>& out = instruction.results;
  if (instruction.op == Op::kConstant) {
    names_[out[0]] = Literal(ir::Scalar::FromBits(TypeOf(out[0]).dtype, instruction.immediate));
    return;
  }
  if (IsForHost(instruction.op) || (!out.empty() && values_.AtLaunch(out[0]))) return;
  std::vector<std::string> in;
  in.reserve(instruction.operands.size());
  for (const ir::Value operand : instruction.operands) in.push_back(names_[operand]);
  switch (instruction.op) {
    case Op::kSet:
      Line(in[0], " = ", in[1], ";");
      break;
    case Op::kIf: {
      const bool has_else = !instruction.blocks[1].instructions.empty();
      WriteNested(instruction.blocks[0], absl::StrCat("if (", in[0], ") {"), has_else ? "" : "}");
      if (has_else) WriteNested(instruction.blocks[1], "} else {", "}");
      break;
    }
    case Op::kLoop:
      WriteNested(instruction.blocks[0], brackets_.loop, "}");
      break;
    case Op::kScope:
      WriteNested(instruction.blocks[0], brackets_.scope, brackets_.scope_end);
      break;
    case Op::kFor: {
      const ir::Value counter = instruction.blocks[0].arguments[1];
      const std::string& name = NewName(counter);
      WriteNested(instruction.blocks[0],
                  absl::StrCat("for (", CounterKeyword(TypeOf(counter).dtype), " ", name, " = ",
                               in[0], "; ", name, " < ", in[1], "; ", name, " += ", in[2], ") {"),
                  "}");
      break;
    }
    case Op::kBreak:
    case Op::kContinue:
      Line(ir::Name(instruction.op), ";");
      break;
    default:
      WriteOperation(instruction, in);
  }
}

}  // namespace kiln::codegen
