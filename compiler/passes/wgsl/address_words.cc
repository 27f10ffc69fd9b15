#include <algorithm>
#include <bit>
#include <utility>
#include <vector>

#include "compiler/analysis/values.h"
#include "compiler/passes/lowered.h"
#include "compiler/passes/wgsl/passes.h"

namespace kiln::codegen {

using ir::DType;
using ir::Instruction;
using ir::Op;
using ir::Value;

namespace {

class WordAddresser {
 public:
  explicit WordAddresser(const ir::Kernel& kernel)
      : kernel_(kernel), values_(kernel), rewriter_(kernel), builder_(rewriter_.builder()) {}

  ir::Kernel Run() {
    return rewriter_.Run([&](const Instruction& instruction) {
      switch (instruction.op) {
        case Op::kSlot:
        case Op::kScratch:
        case Op::kShared:
        case Op::kLocal:
        case Op::kTable:
          return rewriter_.Replace(instruction, Redeclare(instruction));
        case Op::kLoad:
          Load(instruction);
          return true;
        case Op::kStore:
          Store(instruction);
          return true;
        case Op::kAtomic:
        case Op::kCompareExchange:
          Update(instruction);
          return true;
        default:
          return false;
      }
    });
  }

 private:
  DType Old(Value old) const { return kernel_.types[old].dtype; }
  Expr New(Value old) { return {builder_, rewriter_[old]}; }

  Value Redeclare(const Instruction& declaration) {
    ir::Type type = kernel_.types[declaration.results[0]];
    const int bytes = ir::Bytes(type.dtype);
    if (bytes != 4 || declaration.op == Op::kTable) type.dtype = DType::kU32;
    if (type.kind == ir::Type::Kind::kGlobal) {
      return builder_.Emit(declaration.op, type, rewriter_[declaration.operands],
                           declaration.immediate);
    }
    const int64_t words = declaration.op == Op::kShared
                              ? analysis::SharedBytes(declaration, values_) / 4
                              : (*values_.Constant(declaration.operands[0]) * bytes + 3) / 4;
    const uint64_t immediate =
        declaration.op == Op::kTable
            ? builder_.AddTable(Pack(kernel_.tables[declaration.immediate], bytes, words))
            : declaration.immediate;
    return builder_.Emit(declaration.op, type, {builder_.Index(words)}, immediate);
  }

  static std::vector<ir::Scalar> Pack(const std::vector<ir::Scalar>& elements, int bytes,
                                      int64_t count) {
    std::vector<ir::Scalar> words(count, ir::Scalar::FromBits(DType::kU32, 0));
    for (size_t at = 0; at < elements.size() * bytes; ++at) {
      const uint64_t byte = (elements[at / bytes].bits() >> (at % bytes * 8)) & 0xff;
      words[at / 4] =
          ir::Scalar::FromBits(DType::kU32, words[at / 4].bits() | byte << (at % 4 * 8));
    }
    return words;
  }

  // The array, the guard and the number of the access's first word.
  std::vector<Value> Place(const Instruction& access) {
    const unsigned bytes = ir::Bytes(Old(access.operands[0]));
    const Expr offset = New(access.operands[2]);
    const Expr word = bytes < 4 ? offset >> std::countr_zero(4 / bytes) : offset * (bytes / 4);
    return {New(access.operands[0]), New(access.operands[1]), word.As(DType::kU32)};
  }

  // Where a small element starts in its word.
  Expr Shift(const Instruction& access) {
    return (New(access.operands[2]).As(DType::kU32) * ir::Bits(Old(access.operands[0]))) & 31;
  }

  void Load(const Instruction& load) {
    const DType dtype = Old(load.results[0]);
    const int bytes = ir::Bytes(dtype);
    std::vector<Value> words(load.results.size() * std::max(bytes / 4, 1));
    for (Value& word : words) word = builder_.NewValue({bytes == 4 ? dtype : DType::kU32});
    builder_.Append({Op::kLoad, words, Place(load), 0, {}, load.position});
    const auto word = [&](size_t i) { return Expr(builder_, words[i]); };
    for (size_t i = 0; i < load.results.size(); ++i) {
      Expr value = word(i);
      if (bytes < 4) {
        value = FromBits(dtype, value >> Shift(load));
      } else if (bytes == 8) {
        value =
            FromBits(dtype, word(2 * i).As(DType::kU64) | word(2 * i + 1).As(DType::kU64) << 32);
      }
      rewriter_.Map(load.results[i], value);
    }
  }

  static std::pair<Expr, Expr> Halves(Expr value) {
    return {value.As(DType::kU32), (ToBits(value) >> 32).As(DType::kU32)};
  }

  void Store(const Instruction& store) {
    if (ir::Bytes(Old(store.operands[3])) < 4) {
      StorePartOfWord(store);
      return;
    }
    std::vector<Value> operands = Place(store);
    for (const Value old : std::span(store.operands).subspan(3)) {
      if (ir::Bytes(Old(old)) == 4) {
        operands.push_back(New(old));
      } else {
        const auto [low, high] = Halves(New(old));
        operands.insert(operands.end(), {low, high});
      }
    }
    builder_.Do(Op::kStore, std::move(operands));
  }

  void StorePartOfWord(const Instruction& store) {
    std::vector<Value> operands = Place(store);
    const Expr shift = Shift(store);
    const Expr mask = shift.Like((1 << ir::Bits(Old(store.operands[3]))) - 1) << shift;
    const Expr bits = ToBits(New(store.operands[3])).As(DType::kU32) << shift;
    // Other threads may be storing to the rest of the word, unless the array is this one's.
    if (kernel_.types[store.operands[0]].kind == ir::Type::Kind::kLocal) {
      const Expr before(builder_, builder_.Emit(Op::kLoad, {DType::kU32}, operands));
      operands.push_back((before & ~mask) | bits);
      builder_.Do(Op::kStore, std::move(operands));
    } else {
      operands.insert(operands.end(), {mask, bits});
      builder_.Do(Op::kStore, std::move(operands), kMasked);
    }
  }

  // CheckSupport has refused a program's own atomics on 64 bits, so those here come from updates,
  // which ignore the old value. All but minima and maxima can then go a word at a time.
  void Update(const Instruction& atomic) {
    std::vector<Value> operands = Place(atomic);
    const Op op = static_cast<Op>(atomic.immediate);
    if (ir::Bytes(Old(atomic.results[0])) == 4 || op == Op::kMin || op == Op::kMax) {
      for (const Value old : std::span(atomic.operands).subspan(3)) operands.push_back(New(old));
      rewriter_.Copy(atomic, std::move(operands));
      return;
    }
    const auto apply = [&](int word, Expr value) {
      const Expr at = Expr(builder_, operands[2]) + word;
      return Expr(builder_, builder_.Emit(Op::kAtomic, {DType::kU32},
                                          {operands[0], operands[1], at, value}, atomic.immediate));
    };
    const auto [low, high] = Halves(New(atomic.operands[3]));
    const Expr before = apply(0, low);
    if (op == Op::kAdd) {
      const Expr carried = high + (before + low < before).As(DType::kU32);
      builder_.If(carried != 0, [&] { apply(1, carried); });
    } else {
      apply(1, high);
    }
    rewriter_.Replace(atomic, builder_.Int(Old(atomic.results[0]), 0));
  }

  const ir::Kernel& kernel_;
  analysis::Values values_;
  Rewriter rewriter_;
  ir::Builder& builder_;
};

}  // namespace

ir::Kernel VectorizeToWords(const ir::Kernel& kernel, const Context& context) {
  const auto stores_parts = [](const ir::ArrayParameter& array) {
    return array.written && ir::Bytes(array.dtype) < 4;
  };
  return std::ranges::any_of(kernel.arrays, stores_parts) ? Vectorize(kernel, context) : kernel;
}

ir::Kernel AddressWords(const ir::Kernel& kernel, const Context& /*context*/) {
  return WordAddresser(kernel).Run();
}

}  // namespace kiln::codegen
