#include "compiler/emit/glsl_syntax.h"

#include <array>
#include <cmath>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "compiler/emit/shader_writer.h"

namespace kiln::codegen::glsl {
namespace {

using ir::DType;
using ir::Op;

constexpr auto kSpellings = std::to_array<Spelling>({
    {Op::kNeg, "-$0"},
    {Op::kAbs, "abs($0)"},
    {Op::kAnd, "$0 & $1", "$0 && $1"},
    {Op::kOr, "$0 | $1", "$0 || $1"},
    {Op::kShl, "$0 << $1"},
    {Op::kShr, "$0 >> $1"},
    {Op::kPopcount, "uint(bitCount($0))"},
    {Op::kClz, "uint(31 - findMSB($0))"},
    {Op::kReverseBits, "bitfieldReverse($0)"},
    {Op::kIsNan, "isnan($0)"},
    {Op::kRound, "roundEven($0)"},
    {Op::kRsqrt, "inversesqrt($0)"},
    {Op::kSelect, "$0 ? $1 : $2"},
    {Op::kLaneId, "$T(gl_SubgroupInvocationID)"},
    {Op::kSubgroupId, "$T(gl_SubgroupID)"},
    {Op::kBallot, "packUint2x32(subgroupBallot($0).xy)"},
    {Op::kShuffle, "subgroupShuffle($0, $1)"},
    {Op::kTileMulAdd, "coopMatMulAdd($0, $1, $2)"},
    {Op::kStopRequested, "args.status.stop != 0u"},
});

// By Builtin. The status has an even address.
constexpr std::array<std::string_view, 5> kBuiltins = {
    "$T(args.base_group + gl_WorkGroupID.x)", "$T(gl_LocalInvocationID.x)", "$T(args.phase)", "",
    "$T(uint64_t(args.status) & 1ul)"};

}  // namespace

std::string TypeName(DType dtype, size_t count) {
  const int bits = ir::Bits(dtype);
  if (dtype == DType::kBool) return "bool";
  if (dtype == DType::kBF16) return "bfloat16_t";
  const std::string_view name = ir::IsFloat(dtype) ? "float" : ir::IsSigned(dtype) ? "int" : "uint";
  if (count > 1) return absl::StrCat(name.substr(0, 1), bits, "vec", count);
  return bits == 32 ? std::string(name) : absl::StrCat(name, bits, "_t");
}

std::string TypeName(ir::Type type) {
  if (type.kind != ir::Type::Kind::kTile) return TypeName(type.dtype);
  constexpr std::array<std::string_view, 4> kUses = {"", "A", "B", "Accumulator"};
  return absl::StrCat("coopmat<", TypeName(type.dtype), ", gl_ScopeSubgroup, ", type.tile.rows,
                      ", ", type.tile.columns, ", gl_MatrixUse",
                      kUses[static_cast<int>(type.tile.use)], ">");
}

std::string Literal(ir::Scalar value) {
  const DType dtype = value.dtype();
  if (dtype == DType::kBool) return value.ToString();
  if (ir::IsFloat(dtype)) {
    // Decimal only where no compiler could read it differently.
    const double real = value.AsDouble();
    if (dtype == DType::kF32 && (std::isnormal(static_cast<float>(real)) || value.bits() == 0)) {
      return real < 0 ? absl::StrFormat("(%#.9g)", real) : absl::StrFormat("%#.9g", real);
    }
    const DType bits = ir::UnsignedOfSize(ir::Bytes(dtype));
    return Bitcast(dtype, bits, Literal(ir::Scalar::FromBits(bits, value.bits())));
  }
  const std::string_view wide = ir::Bits(dtype) == 64 ? "l" : "";
  if (value == ir::Scalar::Lowest(dtype) && ir::IsSigned(dtype)) {
    return absl::StrCat(TypeName(dtype), "(", value.bits(), "u", wide, ")");
  }
  const std::string text = absl::StrCat(value.ToString(), ir::IsSigned(dtype) ? "" : "u", wide);
  if (ir::Bits(dtype) < 32) return absl::StrCat(TypeName(dtype), "(", text, ")");
  return text[0] == '-' ? absl::StrCat("(", text, ")") : text;
}

std::string Bitcast(DType to, DType from, std::string_view value) {
  if (to == DType::kBF16) return absl::StrCat("uintBitsToBFloat16EXT(", value, ")");
  if (from == DType::kBF16) return absl::StrCat("bfloat16BitsToUintEXT(", value, ")");
  if (ir::IsFloat(to) == ir::IsFloat(from)) return absl::StrCat(TypeName(to), "(", value, ")");
  constexpr std::array<std::string_view, 3> kToFloat = {"uint16BitsToFloat16", "uintBitsToFloat",
                                                        "uint64BitsToDouble"};
  constexpr std::array<std::string_view, 3> kToBits = {"float16BitsToUint16", "floatBitsToUint",
                                                       "doubleBitsToUint64"};
  const int size = ir::Bytes(to) / 4;
  const DType bits = ir::UnsignedOfSize(ir::Bytes(to));
  const auto convert = [](DType wanted, DType actual, std::string_view text) {
    return wanted == actual ? std::string(text) : Bitcast(wanted, actual, text);
  };
  if (ir::IsFloat(to)) return absl::StrCat(kToFloat[size], "(", convert(bits, from, value), ")");
  return convert(to, bits, absl::StrCat(kToBits[size], "(", value, ")"));
}

std::string Operation(const ir::Instruction& instruction, ir::Type result, DType from,
                      std::span<const std::string> operands) {
  const Op op = instruction.op;
  if (op == Op::kBitcast) return Bitcast(result.dtype, from, operands[0]);
  if (op == Op::kSubgroupReduce || op == Op::kSubgroupScan) {
    return absl::StrCat("subgroup", op == Op::kSubgroupScan ? "Inclusive" : "",
                        CombinerName(instruction), "(", operands[0], ")");
  }
  return Spell(
      op == Op::kBuiltin ? kBuiltins[instruction.immediate] : FindSpelling(kSpellings, op, from),
      operands, TypeName(result));
}

std::string AtomicFunction(const ir::Instruction& instruction) {
  if (instruction.op == Op::kCompareExchange) return "atomicCompSwap";
  return absl::StrCat("atomic", CombinerName(instruction));
}

}  // namespace kiln::codegen::glsl
