#include <bit>
#include <limits>
#include <optional>
#include <ranges>
#include <vector>

#include "compiler/analysis/values.h"
#include "compiler/passes/lowered.h"
#include "compiler/passes/passes.h"

namespace kiln::codegen {

using ir::DType;
using ir::Instruction;
using ir::Op;
using ir::Value;

namespace {

// What one subscript adds to an offset. It is read as a number whose digits have these extents,
// innermost first; there are several only for a pack whose axes do not merge.
struct Digit {
  Expr extent;
  Expr stride;
};
using Axis = std::vector<Digit>;

struct Addressing {
  Expr origin;
  std::vector<Axis> axes;
  // No offset is larger, if that is known.
  std::optional<int64_t> span;
};

// The parameters that the pass adds for one array.
struct ViewParameters {
  Expr offset;
  std::vector<Digit> axes;
};

class Flattener {
 public:
  Flattener(const ir::Kernel& kernel, const Specialization& facts)
      : kernel_(kernel), facts_(facts), rewriter_(kernel), builder_(rewriter_.builder()) {
    const auto parameter = [&] { return Expr(builder_, builder_.Parameter({DType::kIndex})); };
    for (const ir::ArrayParameter& array : kernel.arrays) {
      ViewParameters& view = views_.emplace_back(parameter());
      for (int axis = 0; axis < array.rank(); ++axis) {
        const Expr extent = parameter();
        const int64_t most = facts.small ? kSmall : std::numeric_limits<int64_t>::max();
        view.axes.push_back({extent.Within(Index(0), Index(most)), parameter()});
      }
    }
  }

  ir::Kernel Run() {
    return rewriter_.Run([&](const Instruction& instruction) {
      const Op op = instruction.op;
      if (op == Op::kGlobal) {
        DeclareSlot(instruction);
      } else if (op == Op::kShared || op == Op::kLocal || op == Op::kTable) {
        DeclareFixed(instruction);
      } else if (analysis::IsAccess(op) && arrays_.contains(instruction.operands[0])) {
        RewriteAccess(instruction);
      } else {
        return false;
      }
      return true;
    });
  }

 private:
  Expr Index(int64_t value) { return {builder_, builder_.Index(value)}; }

  // Gives the number of elements too.
  std::pair<std::vector<Axis>, Expr> RowMajor(const Instruction& declaration) {
    std::vector<Axis> axes(declaration.operands.size());
    Expr stride = Index(1);
    for (size_t axis = axes.size(); axis-- > 0;) {
      const Expr extent(builder_, rewriter_[declaration.operands[axis]]);
      axes[axis] = {{extent, stride}};
      stride = stride * extent;
    }
    return {std::move(axes), stride};
  }

  void DeclareFixed(const Instruction& declaration) {
    auto [axes, elements] = RowMajor(declaration);
    const int64_t count = builder_.AsConstant(elements)->AsInt();
    // Shading languages have no empty arrays.
    rewriter_.Copy(declaration, {Index(std::max<int64_t>(count, 1))});
    arrays_.emplace(declaration.results[0], Addressing{Index(0), std::move(axes), count});
  }

  std::vector<Axis> Strided(int array) {
    const Specialization::Array& facts = facts_.arrays[array];
    std::vector<Axis> axes;
    auto next = views_[array].axes.begin();
    for (const int count : kernel_.arrays[array].axes) {
      Axis& digits =
          axes.emplace_back(std::reverse_iterator(next + count), std::reverse_iterator(next));
      next += count;
      if (!facts.packs_merge && count > 1) continue;
      // An axis of one element may have any stride.
      Expr stride = Index(0);
      for (const Digit& digit : std::views::reverse(digits)) {
        stride = count == 1 ? digit.stride : (digit.extent != 1).Select(digit.stride, stride);
      }
      digits = {{Index(0), stride}};
    }
    if (facts.unit_stride && !axes.empty()) axes.back()[0].stride = Index(1);
    return axes;
  }

  void DeclareSlot(const Instruction& global) {
    const int array = static_cast<int>(global.immediate);
    const Specialization::Array& facts = facts_.arrays[array];
    std::vector<Axis> axes = facts.contiguous ? RowMajor(global).first : Strided(array);
    const int shift = std::countr_zero(static_cast<unsigned>(facts.stride_multiple));
    for (size_t axis = 0; axis + 1 < axes.size(); ++axis) {
      // Written so that CoalesceAccesses sees the factor.
      Expr& stride = axes[axis][0].stride;
      if (!builder_.AsConstant(stride)) stride = (stride >> shift) * facts.stride_multiple;
    }
    // A slot always starts on a multiple of 16 bytes.
    const ir::Type type = kernel_.types[global.results[0]];
    const Expr offset = views_[array].offset;
    const Expr origin =
        facts.aligned ? Index(0) : offset & (kWideAccessBytes / ir::Bytes(type.dtype) - 1);
    rewriter_.Replace(
        global, builder_.Emit(Op::kSlot, type, {(offset - origin) * ir::Bytes(type.dtype)}, array));
    arrays_.emplace(
        global.results[0],
        Addressing{origin, std::move(axes),
                   facts_.small ? std::optional(kSmall + kWideAccessBytes) : std::nullopt});
  }

  void RewriteAccess(const Instruction& access) {
    const Addressing& array = arrays_.at(access.operands[0]);
    std::vector<Value> operands = rewriter_[access.operands];
    Expr offset = array.origin;
    for (size_t axis = 0; axis < array.axes.size(); ++axis) {
      Expr rest(builder_, operands[2 + axis]);
      for (const Digit& digit : array.axes[axis]) {
        const bool last = &digit == &array.axes[axis].back();
        offset = offset + (last ? rest : rest % digit.extent) * digit.stride;
        if (!last) rest = rest / digit.extent;
      }
    }
    if (array.span) offset = offset.Within(Index(-*array.span), Index(*array.span));
    operands.erase(operands.begin() + 2, operands.begin() + 2 + array.axes.size());
    operands.insert(operands.begin() + 2, offset);
    if (access.op == Op::kTileLoad || access.op == Op::kTileStore) {
      const auto axes = std::span(array.axes).last(2);
      operands.insert(operands.end(),
                      {axes[access.immediate][0].stride, axes[1 - access.immediate][0].stride});
    }
    rewriter_.Copy(access, std::move(operands));
  }

  const ir::Kernel& kernel_;
  const Specialization& facts_;
  Rewriter rewriter_;
  ir::Builder& builder_;
  std::vector<ViewParameters> views_;
  // By old value.
  absl::flat_hash_map<Value, Addressing> arrays_;
};

}  // namespace

ir::Kernel FlattenArrays(const ir::Kernel& kernel, const Context& context) {
  return Flattener(kernel, context.specialization).Run();
}

}  // namespace kiln::codegen
