#pragma once

#include <span>
#include <vector>

#include "absl/functional/function_ref.h"
#include "compiler/ir/builder.h"
#include "compiler/ir/ir.h"

namespace kiln::codegen {

// Copies a kernel into a new one through a Builder, so that the copy is simplified on the way and
// all that is known at launch rises to the top. A pass is a hook that writes some instructions
// differently. Values of the source are "old"; those of the copy are "new".
class Rewriter {
 public:
  // Gives false to have the instruction copied. It is not called for what is known at launch,
  // which the host computes and so needs no lowering.
  using Hook = absl::FunctionRef<bool(const ir::Instruction&)>;

  explicit Rewriter(const ir::Kernel& source);

  ir::Kernel Run(Hook hook);
  // The same for a pass that goes through the kernel's body itself.
  ir::Kernel Run(Hook hook, absl::FunctionRef<void()> write_body);

  ir::Builder& builder() { return builder_; }
  // The new value for an old one.
  ir::Value operator[](ir::Value old) const { return map_[old]; }
  std::vector<ir::Value> operator[](std::span<const ir::Value> old) const;
  void Map(ir::Value old, ir::Value value) { map_[old] = value; }
  // Maps the instruction's one result. It gives true, for a hook to return.
  bool Replace(const ir::Instruction& instruction, ir::Value value);
  // The whole mapping, for a pass that writes several copies of one block in step.
  std::vector<ir::Value>& map() { return map_; }

  // Writes the instruction through the hook.
  void Rewrite(const ir::Instruction& instruction);
  // Writes the block's instructions through the hook, into the block that is open.
  void Inline(const ir::Block& block);
  // Writes them as a kScope for which the block's label stands: `continue` then ends it.
  void InlineTrip(const ir::Block& block);
  // Writes the instruction as it is; its blocks go through the hook.
  void Copy(const ir::Instruction& instruction);
  // The same with other operands, which are new values.
  void Copy(const ir::Instruction& instruction, std::vector<ir::Value> operands);
  // Writes the body of a function that ends in kYield, through the hook, and gives its result.
  ir::Value Call(const ir::Function& function, std::span<const ir::Value> arguments);

 private:
  const ir::Kernel& kernel_;
  // The kernel, or the function that is being inlined.
  const ir::Function* source_;
  ir::Kernel target_;
  ir::Builder builder_;
  std::vector<ir::Value> map_;
  // For a new label that stands for one trip of a loop.
  absl::flat_hash_map<ir::Value, ir::Value> trip_of_;
  const Hook* hook_ = nullptr;
};

// Writes a kScope.
void Scope(ir::Builder& builder, absl::FunctionRef<void(ir::Value label)> write);

// A new value with its builder, so that a pass writes arithmetic as arithmetic.
class Expr {
 public:
  Expr(ir::Builder& builder, ir::Value value) : builder_(&builder), value_(value) {}

  // NOLINTNEXTLINE(google-explicit-constructor): it is that value.
  operator ir::Value() const { return value_; }
  ir::DType dtype() const { return builder_->dtype(value_); }
  // A constant of the same type.
  Expr Like(int64_t constant) const { return With(builder_->Int(dtype(), constant)); }
  Expr Like(ir::Scalar constant) const { return With(builder_->Constant(constant.Cast(dtype()))); }
  Expr As(ir::DType to) const { return With(builder_->Cast(to, value_)); }
  Expr BitsAs(ir::DType to) const { return With(builder_->Bitcast(to, value_)); }
  Expr Apply(ir::Op op) const { return With(builder_->Apply(op, {value_})); }
  Expr Apply(ir::Op op, Expr other) const { return With(builder_->Apply(op, {value_, other})); }
  Expr Apply(ir::Op op, int64_t other) const { return Apply(op, Like(other)); }
  // With this as the condition.
  Expr Select(Expr then, Expr otherwise) const {
    return With(builder_->Apply(ir::Op::kSelect, {value_, then, otherwise}));
  }
  Expr Within(ir::Value lowest, ir::Value highest) const {
    return With(builder_->Apply(ir::Op::kWithin, {value_, lowest, highest}));
  }

// NOLINTBEGIN(bugprone-macro-parentheses): `symbol` is an operator.
#define KILN_EXPR_OPERATOR(symbol, op)                                        \
  Expr operator symbol(Expr other) const { return Apply(ir::Op::op, other); } \
  template <std::integral Integer>                                            \
  Expr operator symbol(Integer other) const {                                 \
    return Apply(ir::Op::op, static_cast<int64_t>(other));                    \
  }
  // NOLINTEND(bugprone-macro-parentheses)
  KILN_EXPR_OPERATOR(+, kAdd)
  KILN_EXPR_OPERATOR(-, kSub)
  KILN_EXPR_OPERATOR(*, kMul)
  KILN_EXPR_OPERATOR(/, kDiv)
  KILN_EXPR_OPERATOR(%, kRem)
  KILN_EXPR_OPERATOR(&, kAnd)
  KILN_EXPR_OPERATOR(|, kOr)
  KILN_EXPR_OPERATOR(^, kXor)
  KILN_EXPR_OPERATOR(<<, kShl)
  KILN_EXPR_OPERATOR(>>, kShr)
  KILN_EXPR_OPERATOR(==, kEqual)
  KILN_EXPR_OPERATOR(!=, kNotEqual)
  KILN_EXPR_OPERATOR(<, kLess)
  KILN_EXPR_OPERATOR(<=, kLessEqual)
#undef KILN_EXPR_OPERATOR
  Expr operator~() const { return Apply(ir::Op::kNot); }

 private:
  Expr With(ir::Value value) const { return {*builder_, value}; }

  ir::Builder* builder_;
  ir::Value value_;
};

// The bits that a value has in memory, as an unsigned integer of that size, and back. `FromBits`
// takes the low bits of any integer.
Expr ToBits(Expr value);
Expr FromBits(ir::DType dtype, Expr bits);

}  // namespace kiln::codegen
