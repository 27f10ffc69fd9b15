#include "compiler/emit/llvm/text.h"

#include <bit>
#include <cmath>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"

namespace kiln::codegen::llvm_ir {

using absl::StrCat;
using ir::DType;

namespace {

std::string Literal(ir::Scalar value) {
  const uint64_t bits = value.bits();
  switch (value.dtype()) {
    case DType::kBool:
      return value.ToString();
    case DType::kF16:
      return absl::StrFormat("0xH%04X", bits);
    case DType::kF64:
      return absl::StrFormat("0x%016X", bits);
    case DType::kF32: {
      // It is written as the equal double. Converting a NaN could change it.
      const uint64_t nan = (bits >> 31 << 63) | (uint64_t{0x7ff} << 52) | ((bits & 0x7fffff) << 29);
      const double real = value.AsDouble();
      return absl::StrFormat("0x%016X", std::isnan(real) ? nan : std::bit_cast<uint64_t>(real));
    }
    default: {
      const int unused = 64 - ir::Bits(value.dtype());
      return StrCat(static_cast<int64_t>(bits << unused) >> unused);
    }
  }
}

}  // namespace

std::string TypeName(DType dtype, int lanes) {
  if (lanes != kScalar) return StrCat("<", lanes, " x ", TypeName(dtype), ">");
  if (dtype == DType::kF16) return "half";
  if (dtype == DType::kF32) return "float";
  if (dtype == DType::kF64) return "double";
  // Nothing computes in bf16, so its bits will do.
  return StrCat("i", dtype == DType::kBool ? 1 : ir::Bits(dtype));
}

Term Constant(ir::Scalar value, int lanes) {
  Term scalar = {value.dtype(), kScalar, Literal(value)};
  if (lanes == kScalar) return scalar;
  return {value.dtype(), lanes,
          value.bits() == 0 ? "zeroinitializer" : StrCat("splat (", scalar.Typed(), ")")};
}

Term Integer(DType dtype, int64_t value, int lanes) {
  return Constant(ir::Scalar::FromInt(dtype, value), lanes);
}

Term Integers(DType dtype, int lanes, absl::FunctionRef<int64_t(int)> element) {
  std::string list;
  for (int lane = 0; lane < lanes; ++lane) {
    absl::StrAppend(&list, lane == 0 ? "<" : ", ", Integer(dtype, element(lane)).Typed());
  }
  return {dtype, lanes, list + ">"};
}

void Text::Begin(const Label& label) {
  Jump(label);
  absl::StrAppend(&code_, label, ":\n");
  ended_ = false;
}

void Text::Jump(const Label& label) {
  if (!ended_) Do("br label %", label);
  ended_ = true;
}

void Text::Branch(const Term& condition, const Label& then, const Label& otherwise) {
  Do("br ", condition.Typed(), ", label %", then, ", label %", otherwise);
  ended_ = true;
}

void Text::ProceedIf(const Term& condition, const Label& otherwise) {
  const Label next = NewLabel("then");
  Branch(condition, next, otherwise);
  Begin(next);
}

void Text::IfElse(const Term& condition, absl::FunctionRef<void()> then,
                  absl::FunctionRef<void()> otherwise) {
  const Label second = NewLabel("else");
  const Label end = NewLabel("end");
  ProceedIf(condition, second);
  then();
  Jump(end);
  Begin(second);
  otherwise();
  Begin(end);
}

Term Text::Choose(const Term& condition, absl::FunctionRef<Term()> then,
                  absl::FunctionRef<Term()> otherwise) {
  Cell chosen;
  IfElse(condition, [&] { chosen = NewCell(then()); }, [&] { Set(chosen, otherwise()); });
  return Get(chosen);
}

Cell Text::NewCell(const Term& initial) {
  Cell cell = {initial.dtype, initial.lanes, StrCat("%cell", next_++)};
  absl::StrAppend(&cells_, "  ", cell.address, " = alloca ", initial.Type(), "\n");
  Set(cell, initial);
  return cell;
}

Term Text::Get(const Cell& cell) {
  return Define(cell.dtype, cell.lanes, "load ", TypeName(cell.dtype, cell.lanes), ", ptr ",
                cell.address);
}

void Text::Set(const Cell& cell, const Term& value) {
  Do("store ", value.Typed(), ", ptr ", cell.address);
}

std::string Text::Offset(std::string_view base, DType element, const Term& subscript) {
  return Name("getelementptr i", ir::Bits(element), ", ptr ", base, ", ", subscript.Typed());
}

Term Text::Load(DType dtype, int lanes, std::string_view address) {
  if (dtype == DType::kBool) return Convert("trunc", Load(DType::kU8, lanes, address), dtype);
  return Define(dtype, lanes, "load ", TypeName(dtype, lanes), ", ptr ", address, ", align ",
                ir::Bytes(dtype));
}

void Text::Store(const Term& value, std::string_view address) {
  const Term kept = value.dtype == DType::kBool ? Convert("zext", value, DType::kU8) : value;
  Do("store ", kept.Typed(), ", ptr ", address, ", align ", ir::Bytes(value.dtype));
}

// LLVM's parser declares an intrinsic by itself, and works out the suffix for its types.
Term Text::Intrinsic(std::string_view name, std::span<const Term> operands) {
  const auto typed = [](std::string* out, const Term& operand) { out->append(operand.Typed()); };
  return Define(operands[0].dtype, operands[0].lanes, "call ", operands[0].Type(), " @llvm.", name,
                "(", absl::StrJoin(operands, ", ", typed), ")");
}

Term Text::Convert(std::string_view how, const Term& value, DType to) {
  if (value.Type() == TypeName(to, value.lanes)) return {to, value.lanes, value.name};
  return Define(to, value.lanes, how, " ", value.Typed(), " to ", TypeName(to, value.lanes));
}

Term Text::Select(const Term& condition, const Term& then, const Term& otherwise) {
  return Define(then.dtype, then.lanes, "select ", condition.Typed(), ", ", then.Typed(), ", ",
                otherwise.Typed());
}

Term Text::Splat(const Term& scalar, int lanes) {
  if (!scalar.name.starts_with('%')) {
    return {scalar.dtype, lanes, StrCat("splat (", scalar.Typed(), ")")};
  }
  const Term nothing = {scalar.dtype, lanes, "poison"};
  const Term first = Insert(nothing, scalar, Integer(DType::kI32, 0));
  return Define(scalar.dtype, lanes, "shufflevector ", first.Typed(), ", ", nothing.Typed(), ", ",
                Integer(DType::kI32, 0, lanes).Typed());
}

Term Text::Extract(const Term& vector, const Term& lane) {
  return Define(vector.dtype, kScalar, "extractelement ", vector.Typed(), ", ", lane.Typed());
}

Term Text::Insert(const Term& vector, const Term& scalar, const Term& lane) {
  return Define(vector.dtype, vector.lanes, "insertelement ", vector.Typed(), ", ", scalar.Typed(),
                ", ", lane.Typed());
}

Term Text::Shuffle(const Term& a, const Term& b, int lanes,
                   absl::FunctionRef<int64_t(int)> source) {
  return Define(a.dtype, lanes, "shufflevector ", a.Typed(), ", ", b.Typed(), ", ",
                Integers(DType::kI32, lanes, source).Typed());
}

}  // namespace kiln::codegen::llvm_ir
