#include <cstdlib>
#include <map>
#include <tuple>
#include <vector>

#include "compiler/analysis/linear.h"
#include "compiler/passes/lowered.h"
#include "compiler/passes/passes.h"

namespace kiln::codegen {

using ir::Instruction;
using ir::Op;
using ir::Value;

namespace {

// A base that is out of range is then still near enough to an offset in range for 32 bits to hold
// it, if they hold that one.
constexpr int64_t kFurthestDisplacement = 1 << 20;

class AddressSharer {
 public:
  explicit AddressSharer(const ir::Kernel& kernel) : kernel_(kernel), forms_(kernel) {}

  void Share(ir::Block& block) {
    std::vector<Bases::iterator> added;
    for (Instruction& access : block.instructions) {
      for (ir::Block& inner : access.blocks) Share(inner);
      if ((access.op != Op::kLoad && access.op != Op::kStore) ||
          kernel_.types[access.operands[0]].kind > ir::Type::Kind::kShared) {
        continue;
      }
      const std::span<const Value> moved =
          access.op == Op::kLoad ? access.results : std::span(access.operands).subspan(3);
      const size_t bytes = moved.size() * ir::Bytes(kernel_.types[moved[0]].dtype);
      Value& offset = access.operands[2];
      const auto [base, first] =
          bases_.try_emplace({access.operands[0], bytes, forms_[offset].terms}, offset);
      if (first) added.push_back(base);
      const int64_t displacement = forms_[offset].constant - forms_[base->second].constant;
      if (std::abs(displacement) > kFurthestDisplacement) continue;
      offset = base->second;
      access.immediate = static_cast<uint64_t>(displacement);
    }
    for (const Bases::iterator base : added) bases_.erase(base);
  }

 private:
  // The first offset in sight, by array, the bytes that an access moves, and what varies.
  using Bases = std::map<std::tuple<Value, size_t, std::vector<analysis::Linear::Term>>, Value>;

  const ir::Kernel& kernel_;
  analysis::LinearForms forms_;
  Bases bases_;
};

}  // namespace

ir::Kernel ShareAddresses(const ir::Kernel& kernel, const Context& /*context*/) {
  ir::Kernel result = kernel;
  AddressSharer(kernel).Share(result.body);
  return result;
}

}  // namespace kiln::codegen
