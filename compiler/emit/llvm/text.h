// The spelling of LLVM's IR, for one function.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/strings/str_cat.h"
#include "compiler/ir/scalar.h"

namespace kiln::codegen::llvm_ir {

inline constexpr int kScalar = 0;

std::string TypeName(ir::DType dtype, int lanes = kScalar);

// A value of LLVM's: a scalar, or a vector of `lanes` of them.
struct Term {
  ir::DType dtype = ir::DType::kBool;
  int lanes = kScalar;
  std::string name;

  std::string Type() const { return TypeName(dtype, lanes); }
  std::string Typed() const { return absl::StrCat(Type(), " ", name); }
};

// Room on the stack for such a value, which LLVM turns into a register.
struct Cell {
  ir::DType dtype = ir::DType::kBool;
  int lanes = kScalar;
  std::string address;
};

using Label = std::string;

Term Constant(ir::Scalar value, int lanes = kScalar);
Term Integer(ir::DType dtype, int64_t value, int lanes = kScalar);
// A constant vector.
Term Integers(ir::DType dtype, int lanes, absl::FunctionRef<int64_t(int lane)> element);

class Text {
 public:
  // The function's blocks, as written so far.
  std::string Body() const { return absl::StrCat("entry:\n", cells_, code_); }

  // An instruction with no result.
  template <typename... Pieces>
  void Do(const Pieces&... pieces) {
    absl::StrAppend(&code_, "  ", pieces..., "\n");
  }
  // An instruction with a result, whose name it gives.
  template <typename... Pieces>
  std::string Name(const Pieces&... pieces) {
    std::string name = absl::StrCat("%v", next_++);
    Do(name, " = ", pieces...);
    return name;
  }
  template <typename... Pieces>
  Term Define(ir::DType dtype, int lanes, const Pieces&... pieces) {
    return {dtype, lanes, Name(pieces...)};
  }

  Label NewLabel(std::string_view purpose) { return absl::StrCat(purpose, next_++); }
  // Starts a block. If the one before has not ended, it leads here.
  void Begin(const Label& label);
  void Jump(const Label& label);
  void Branch(const Term& condition, const Label& then, const Label& otherwise);
  // Goes on in a new block if the condition holds.
  void ProceedIf(const Term& condition, const Label& otherwise);
  void IfElse(const Term& condition, absl::FunctionRef<void()> then,
              absl::FunctionRef<void()> otherwise);
  Term Choose(const Term& condition, absl::FunctionRef<Term()> then,
              absl::FunctionRef<Term()> otherwise);
  bool ended() const { return ended_; }

  Cell NewCell(const Term& initial);
  Term Get(const Cell& cell);
  void Set(const Cell& cell, const Term& value);

  // The address of an element, or with a vector of subscripts a vector of addresses.
  std::string Offset(std::string_view base, ir::DType element, const Term& subscript);
  // These need only the alignment of one element, and keep a bool in a byte.
  Term Load(ir::DType dtype, int lanes, std::string_view address);
  void Store(const Term& value, std::string_view address);

  // One of LLVM's own functions, whose result has the type of the first operand.
  Term Intrinsic(std::string_view name, std::span<const Term> operands);
  Term Convert(std::string_view how, const Term& value, ir::DType to);
  Term Select(const Term& condition, const Term& then, const Term& otherwise);
  Term Splat(const Term& scalar, int lanes);
  Term Extract(const Term& vector, const Term& lane);
  Term Insert(const Term& vector, const Term& scalar, const Term& lane);
  // Lanes are numbered through `a` and on through `b`.
  Term Shuffle(const Term& a, const Term& b, int lanes, absl::FunctionRef<int64_t(int)> source);

 private:
  std::string cells_;
  std::string code_;
  int next_ = 0;
  bool ended_ = false;
};

}  // namespace kiln::codegen::llvm_ir
