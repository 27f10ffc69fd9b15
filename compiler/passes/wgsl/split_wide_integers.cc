#include <algorithm>
#include <optional>
#include <vector>

#include "compiler/passes/lowered.h"
#include "compiler/passes/wgsl/passes.h"
#include "compiler/passes/wgsl/word_pairs.h"

namespace kiln::codegen {

using ir::DType;
using ir::Instruction;
using ir::Op;
using ir::Value;

namespace {

class IntegerSplitter {
 public:
  explicit IntegerSplitter(const ir::Kernel& kernel)
      : kernel_(kernel),
        pairs_(kernel.types.size()),
        rewriter_(kernel),
        builder_(rewriter_.builder()) {}

  ir::Kernel Run() {
    return rewriter_.Run([&](const Instruction& instruction) {
      const Op op = instruction.op;
      const auto wide = [&](Value old) { return IsWide(old); };
      const bool gives_wide = std::ranges::any_of(instruction.results, wide);
      if (op == Op::kFault || op == Op::kPrint) {
        Report(instruction);
      } else if (op == Op::kFor && IsWide(instruction.operands[0])) {
        Count(instruction);
      } else if (op == Op::kSet && IsWide(instruction.operands[0])) {
        Assign(In(instruction, 0), In(instruction, 1));
      } else if (gives_wide && op != Op::kAtomic) {
        Define(instruction.results[0], Compute(instruction));
      } else if (ir::IsScalarOp(op) && IsWide(instruction.operands[0])) {
        rewriter_.Replace(instruction, Consume(instruction));
      } else {
        return false;
      }
      return true;
    });
  }

 private:
  DType Old(Value old) const { return kernel_.types[old].dtype; }
  bool IsWide(Value old) const { return ir::IsInteger(Old(old)) && ir::Bytes(Old(old)) == 8; }
  Expr New(Value old) { return {builder_, rewriter_[old]}; }

  // What the host computes, it splits too.
  WordPair In(const Instruction& instruction, size_t i) {
    const Value old = instruction.operands[i];
    return pairs_[old] ? *pairs_[old] : pairs::From(New(old));
  }

  // A new value of another type keeps the rewriter from copying what uses the old one.
  void Define(Value old, WordPair pair) {
    pairs_[old] = pair;
    rewriter_.Map(old, pair.low);
  }

  template <typename Function>
  WordPair Each(WordPair pair, const Function& function) {
    return {{builder_, function(pair.low)}, {builder_, function(pair.high)}};
  }
  WordPair NewCell(WordPair initial) {
    return Each(initial, [&](Value word) { return builder_.Variable(word); });
  }
  WordPair Read(WordPair cell) {
    return Each(cell, [&](Value word) { return builder_.Get(word); });
  }
  void Assign(WordPair cell, WordPair value) {
    builder_.Set(cell.low, value.low);
    builder_.Set(cell.high, value.high);
  }

  WordPair ReadWideBuiltin(const Instruction& builtin) {
    const auto read = [&](uint64_t which) {
      return Expr(builder_,
                  builder_.Emit(Op::kBuiltin, {DType::kU32}, rewriter_[builtin.operands], which));
    };
    const Expr low = read(builtin.immediate);
    const bool large = static_cast<Builtin>(builtin.immediate) == Builtin::kGroup;
    return {low, large ? read(builtin.immediate + kHighWord) : low.Like(0)};
  }

  WordPair Compute(const Instruction& instruction) {
    const Op op = instruction.op;
    if (op == Op::kBuiltin) return ReadWideBuiltin(instruction);
    const bool is_signed = ir::IsSigned(Old(instruction.results[0]));
    const WordPair a = In(instruction, op == Op::kSelect ? 1 : 0);
    const WordPair b = In(instruction, instruction.operands.size() - 1);
    // clang-format off
    switch (op) {
      case Op::kAdd: return pairs::Add(a, b);
      case Op::kSub: return pairs::Subtract(a, b);
      case Op::kMul: return pairs::Multiply(a, b);
      case Op::kDiv: return pairs::Divide(builder_, a, b, is_signed);
      case Op::kNeg: return pairs::Negate(a);
      case Op::kMin: return pairs::Select(pairs::Less(a, b, is_signed), a, b);
      case Op::kMax: return pairs::Select(pairs::Less(a, b, is_signed), b, a);
      case Op::kAnd: case Op::kOr: case Op::kXor:
        return {a.low.Apply(op, b.low), a.high.Apply(op, b.high)};
      case Op::kNot: return {~a.low, ~a.high};
      case Op::kShl: return pairs::ShiftLeft(a, b.low);
      case Op::kShr: return pairs::ShiftRight(a, b.low, is_signed);
      case Op::kSelect: return pairs::Select(New(instruction.operands[0]), a, b);
      case Op::kVariable: return NewCell(a);
      case Op::kGet: return Read(a);
      // LowerArithmetic has left only the casts.
      default: return a;
    }
    // clang-format on
  }

  // An operation on wide values whose result is not one.
  Expr Consume(const Instruction& instruction) {
    const bool is_signed = ir::IsSigned(Old(instruction.operands[0]));
    const DType result = Old(instruction.results[0]);
    const WordPair a = In(instruction, 0);
    const WordPair b = In(instruction, instruction.operands.size() - 1);
    // clang-format off
    switch (instruction.op) {
      case Op::kEqual: return pairs::Equal(a, b);
      case Op::kNotEqual: return ~pairs::Equal(a, b);
      case Op::kLess: return pairs::Less(a, b, is_signed);
      case Op::kLessEqual: return ~pairs::Less(b, a, is_signed);
      default: return ir::IsFloat(result) ? pairs::ToFloat(a, is_signed) : a.low.As(result);
    }
    // clang-format on
  }

  void Report(const Instruction& instruction) {
    std::vector<Value> words;
    for (size_t i = 0; i < instruction.operands.size(); ++i) {
      const WordPair pair = In(instruction, i);
      words.insert(words.end(), {pair.low, pair.high});
    }
    rewriter_.Copy(instruction, std::move(words));
  }

  // The counter steps before the body, which may `continue`.
  void Count(const Instruction& loop) {
    const ir::Block& body = loop.blocks[0];
    const WordPair next = NewCell(In(loop, 0));
    builder_.Loop([&](Value label) {
      const WordPair counter = Read(next);
      builder_.If(~pairs::Less(counter, In(loop, 1), true),
                  [&] { builder_.Do(Op::kBreak, {label}); });
      Assign(next, pairs::Add(counter, In(loop, 2)));
      rewriter_.Map(body.arguments[0], label);
      Define(body.arguments[1], counter);
      rewriter_.Inline(body);
    });
  }

  const ir::Kernel& kernel_;
  // By old value. A variable's pair is two variables.
  std::vector<std::optional<WordPair>> pairs_;
  Rewriter rewriter_;
  ir::Builder& builder_;
};

}  // namespace

ir::Kernel SplitWideIntegers(const ir::Kernel& kernel, const Context& /*context*/) {
  return IntegerSplitter(kernel).Run();
}

}  // namespace kiln::codegen
