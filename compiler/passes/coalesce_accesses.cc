#include <algorithm>
#include <bit>
#include <deque>
#include <map>
#include <tuple>
#include <utility>
#include <vector>

#include "compiler/analysis/linear.h"
#include "compiler/analysis/values.h"
#include "compiler/passes/lowered.h"
#include "compiler/passes/passes.h"

namespace kiln::codegen {

using ir::DType;
using ir::Instruction;
using ir::Op;
using ir::Value;

namespace {

// Loads, or stores, that become one.
struct WideAccess {
  // For each element in turn. Only loads have several for one element.
  std::vector<std::vector<const Instruction*>> elements;
  // The one in whose place it goes, which is the first load or the last store, and its element.
  const Instruction* anchor = nullptr;
  int anchor_element = 0;
};

class Coalescer {
 public:
  explicit Coalescer(const ir::Kernel& kernel)
      : kernel_(kernel), forms_(kernel), rewriter_(kernel), builder_(rewriter_.builder()) {}

  ir::Kernel Run() {
    Search(kernel_.body);
    return rewriter_.Run([&](const Instruction& instruction) {
      const auto found = part_of_.find(&instruction);
      if (found == part_of_.end()) return false;
      if (found->second->anchor == &instruction) Write(*found->second);
      return true;
    });
  }

 private:
  // Accesses that differ by a constant offset alone, with nothing between them that they could
  // not be moved across: by guard and terms, then by constant.
  using Family = std::map<int64_t, std::vector<const Instruction*>>;
  struct Pending {
    Op op = Op::kLoad;
    std::map<std::pair<Value, std::vector<analysis::Linear::Term>>, Family> families;
  };

  // Arrays that are written never share memory with another, so each is followed by itself.
  void Search(const ir::Block& block) {
    std::map<Value, Pending> arrays;
    const auto close = [&](Pending& pending) {
      for (const auto& [key, family] : pending.families) Merge(family, forms_.ZeroBits(key.second));
      pending.families.clear();
    };
    const auto close_for = [&](const Instruction& instruction) {
      const auto found =
          analysis::IsAccess(instruction.op) ? arrays.find(instruction.operands[0]) : arrays.end();
      if (found != arrays.end() && (instruction.op != Op::kLoad || found->second.op != Op::kLoad)) {
        close(found->second);
      }
      if (instruction.op == Op::kBarrier || ir::IsExit(instruction.op)) {
        for (auto& [array, pending] : arrays) close(pending);
      }
    };
    for (const Instruction& instruction : block.instructions) {
      const Op op = instruction.op;
      if ((op != Op::kLoad && op != Op::kStore) ||
          kernel_.types[instruction.operands[0]].kind > ir::Type::Kind::kShared ||
          (op == Op::kStore && instruction.operands.size() > 4)) {
        close_for(instruction);
        for (const ir::Block& inner : instruction.blocks) {
          ir::Walk(inner, close_for);
          Search(inner);
        }
        continue;
      }
      Pending& pending = arrays[instruction.operands[0]];
      const analysis::Linear& offset = forms_[instruction.operands[2]];
      const auto key = std::pair(instruction.operands[1], offset.terms);
      // Stores must keep their order unless they are known to be to different elements.
      const auto family = pending.families.find(key);
      if (op != pending.op || (op == Op::kStore && (family == pending.families.end() ||
                                                    family->second.contains(offset.constant)))) {
        close(pending);
      }
      pending.op = op;
      pending.families[key][offset.constant].push_back(&instruction);
    }
    for (auto& [array, pending] : arrays) close(pending);
  }

  void Merge(const Family& family, int zero_bits) {
    const Instruction& sample = *family.begin()->second[0];
    const int bytes = ir::Bytes(kernel_.types[sample.operands[0]].dtype);
    for (auto first = family.begin(); first != family.end();) {
      int count = std::min(kWideAccessBytes / bytes, 1 << std::min(zero_bits, 4));
      const auto complete = [&] {
        const auto last = std::ranges::next(first, count - 1, family.end());
        return first->first % count == 0 && last != family.end() &&
               last->first == first->first + count - 1;
      };
      while (count > 1 && !complete()) count /= 2;
      if (count * bytes < 4) count = 1;

      WideAccess& wide = merged_.emplace_back();
      for (int element = 0; element < count; ++element, ++first) {
        wide.elements.push_back(first->second);
        for (const Instruction* access : first->second) {
          part_of_[access] = &wide;
          // They lie in one vector, in order.
          if (wide.anchor == nullptr || (access < wide.anchor) == (sample.op == Op::kLoad)) {
            std::tie(wide.anchor, wide.anchor_element) = std::pair(access, element);
          }
        }
      }
    }
  }

  Value Pack(const std::vector<Value>& parts) {
    if (const auto loaded = words_.find(parts); loaded != words_.end()) return loaded->second;
    Expr word(builder_, builder_.Int(DType::kU32, 0));
    for (size_t i = 0; i < parts.size(); ++i) {
      word = word | (ToBits({builder_, parts[i]}).As(DType::kU32) << (i * 32 / parts.size()));
    }
    return word;
  }

  // Types under 32 bits move as whole words.
  void Write(const WideAccess& wide) {
    const Instruction& anchor = *wide.anchor;
    const DType dtype = kernel_.types[anchor.operands[0]].dtype;
    const int count = static_cast<int>(wide.elements.size());
    const int per_word = count == 1 ? 1 : std::max(4 / ir::Bytes(dtype), 1);
    Instruction merged = {.op = anchor.op, .position = anchor.position};
    merged.operands = rewriter_[std::span(anchor.operands).first(3)];
    merged.operands[2] = Expr(builder_, merged.operands[2]) - wide.anchor_element;

    if (anchor.op == Op::kStore) {
      std::vector<Value> values;
      values.reserve(count);
      for (const auto& stores : wide.elements)
        values.push_back(rewriter_[stores[0]->operands.back()]);
      for (auto first = values.begin(); first != values.end(); first += per_word) {
        merged.operands.push_back(per_word == 1 ? *first : Pack({first, first + per_word}));
      }
      builder_.Append(std::move(merged));
      return;
    }
    for (int i = 0; i < count; i += per_word) {
      merged.results.push_back(builder_.NewValue({per_word > 1 ? DType::kU32 : dtype}));
    }
    builder_.Append(merged);
    std::vector<Value> parts;
    for (int i = 0; i < count; ++i) {
      Expr value(builder_, merged.results[i / per_word]);
      if (per_word > 1) value = FromBits(dtype, value >> (i % per_word * ir::Bits(dtype)));
      for (const Instruction* load : wide.elements[i]) rewriter_.Replace(*load, value);
      parts.push_back(value);
      if (parts.size() == per_word) words_[std::exchange(parts, {})] = merged.results[i / per_word];
    }
  }

  const ir::Kernel& kernel_;
  analysis::LinearForms forms_;
  Rewriter rewriter_;
  ir::Builder& builder_;
  std::deque<WideAccess> merged_;
  // By its parts, each word that was loaded, so that a copy need not take it apart.
  absl::flat_hash_map<std::vector<Value>, Value> words_;
  absl::flat_hash_map<const Instruction*, const WideAccess*> part_of_;
};

}  // namespace

ir::Kernel CoalesceAccesses(const ir::Kernel& kernel, const Context& /*context*/) {
  return Coalescer(kernel).Run();
}

}  // namespace kiln::codegen
