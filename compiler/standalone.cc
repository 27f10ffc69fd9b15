#include "compiler/standalone.h"

#include <algorithm>
#include <map>
#include <optional>
#include <span>
#include <utility>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "common/status.h"
#include "compiler/emit/arguments.h"
#include "compiler/emit/formulas.h"
#include "compiler/emit/wgsl.h"
#include "compiler/emit/wgsl_manual.h"
#include "compiler/passes/lowered.h"
#include "compiler/passes/passes.h"

namespace kiln::codegen {
namespace {

using absl::StrCat;
using ir::DType;
using ir::Instruction;
using ir::Op;
using ir::Value;

// Follows the plan with formulas in place of numbers, as far as they go.
class Exporter {
 public:
  Exporter(const ir::Plan& plan, const ir::Target& target, bool revalidate)
      : plan_(plan), target_(target), revalidate_(revalidate), known_(plan.types.size()) {}

  absl::StatusOr<std::vector<StandaloneShader>> Run(const v1::Signature& signature,
                                                    const check::Instance& instance) {
    NameParameters(signature, instance);
    Follow(plan_.body, /*certain=*/true);
    std::vector<StandaloneShader> shaders;
    for (const Instruction* launch : launches_) {
      std::vector<std::string> lines = {
          StrCat("Step ", shaders.size() + 1, " of ", launches_.size(), " of"),
          StrCat("  ", signature.text())};
      if (decides_) {
        lines.emplace_back("It decides as it runs which steps to take; `--emit ir` shows how.");
      }
      KILN_ASSIGN_OR_RETURN(const std::string code, Export(*launch, lines));
      std::string text;
      // No name or message can end its line.
      for (const std::string& line : lines) {
        absl::StrAppend(&text, line.empty() ? "//" : "// ", absl::CHexEscape(line), "\n");
      }
      shaders.push_back({plan_.kernels[launch->immediate].name, StrCat(text, "\n", code)});
    }
    return shaders;
  }

 private:
  struct Buffer {
    std::string name;
    std::vector<Value> extents;
    // The plan allocates it.
    bool fresh = false;
  };

  Value Index(int64_t value) { return formulas_.Constant(ir::Scalar::Index(value)); }

  // The stride of each axis, and first the number of elements.
  std::vector<Value> RowMajor(std::span<const Value> extents) {
    std::vector<Value> strides(extents.size() + 1, Index(1));
    for (size_t axis = extents.size(); axis-- > 0;) {
      strides[axis] = formulas_.Apply(Op::kMul, DType::kIndex, {strides[axis + 1], extents[axis]});
    }
    return strides;
  }

  void NameParameters(const v1::Signature& signature, const check::Instance& instance) {
    auto next = plan_.body.arguments.begin();
    for (int i = 0; i < signature.parameters_size(); ++i) {
      const std::string& name = signature.parameters(i).name();
      const auto& argument = instance.arguments[i];
      if (!argument) continue;
      if (!signature.parameters(i).array()) {
        known_[*next] = formulas_.Symbol(plan_.types[*next].dtype, name, false);
        ++next;
        continue;
      }
      Buffer& buffer = buffers_[*next++] = {Unique(name)};
      known_[*next++] = Index(0);
      for (int axis = 0; axis < argument->rank; ++axis) {
        buffer.extents.push_back(
            formulas_.Symbol(DType::kIndex, StrCat("shape(", name, ", ", axis, ")"), true));
        known_[*next++] = buffer.extents.back();
      }
      const std::vector<Value> strides = RowMajor(buffer.extents);
      for (const Value stride : std::span(strides).subspan(1)) known_[*next++] = stride;
    }
  }

  std::string Unique(const std::string& name) {
    const int number = ++names_[name];
    return number == 1 ? name : StrCat(name, "#", number);
  }

  void Unknown(Value value, const Instruction& source) {
    const ir::Type type = plan_.types[value];
    if (type.kind != ir::Type::Kind::kScalar || type.cell) return;
    known_[value] = formulas_.Symbol(
        type.dtype, StrCat("$value", value), false,
        StrCat("what the graph's `", ir::Name(source.op), "` gives",
               source.position.line == 0 ? "" : StrCat(" at line ", source.position.line)));
  }

  // `certain` says that the block runs exactly once.
  void Follow(const ir::Block& block, bool certain) {
    for (const Instruction& instruction : block.instructions) {
      const Op op = instruction.op;
      if (ir::IsScalarOp(op) || op == Op::kConstant) {
        const Value result = instruction.results[0];
        known_[result] = formulas_.Follow(instruction, plan_.types[result].dtype, known_);
        continue;
      }
      for (const Value result : instruction.results) Unknown(result, instruction);
      decides_ |= op == Op::kWrite || ir::IsExit(op);
      if (op == Op::kAllocate) {
        buffers_[instruction.results[0]] = {Unique(plan_.sites[instruction.immediate].name),
                                            Known(instruction.operands), true};
      } else if (op == Op::kLaunch) {
        // A new buffer of WebGPU's holds zeros.
        const ir::Kernel& kernel = plan_.kernels[instruction.immediate];
        if (!certain || !kernel.implicit || kernel.name != "zero")
          launches_.push_back(&instruction);
        decides_ |= !certain;
      }
      for (const ir::Block& inner : instruction.blocks) {
        for (const Value argument : inner.arguments) Unknown(argument, instruction);
        Follow(inner, certain && op == Op::kScope);
      }
    }
  }

  std::vector<Value> Known(std::span<const Value> values) const {
    std::vector<Value> formulas;
    formulas.reserve(values.size());
    for (const Value value : values) formulas.push_back(known_[value]);
    return formulas;
  }

  std::string DescribeBuffer(Value buffer, const ir::ArrayParameter& array,
                             std::vector<Value>& mentioned) const {
    const auto found = buffers_.find(buffer);
    if (found == buffers_.end()) return StrCat(array.name, ": the buffer that `swap` left it");
    const auto& [name, extents, fresh] = found->second;
    mentioned.insert(mentioned.end(), extents.begin(), extents.end());
    const auto text = [&](std::string* out, Value extent) { out->append(formulas_.Text(extent)); };
    return StrCat(name, ": [", absl::StrJoin(extents, ", ", text), "]", ir::Name(array.dtype),
                  fresh ? ", new" : "");
  }

  // What holds of a view, given its offset, extents and strides, whatever the arguments are.
  void Learn(const ir::ArrayParameter& array, std::span<const Value> view,
             Specialization::Array& facts) {
    const std::vector<Value> dense = RowMajor(view.subspan(1, array.rank()));
    const std::optional<ir::Scalar> elements = formulas_.AsConstant(dense[0]);
    facts.contiguous = facts.unit_stride = facts.packs_merge =
        std::ranges::equal(std::span(dense).subspan(1), view.last(array.rank()));
    facts.aligned = view[0] == Index(0);
    facts.stride_multiple = 1;
    facts.few_elements = array.scattered && elements && elements->AsInt() <= kFewElements;
  }

  // Gives the code, and adds its manual to `lines`.
  absl::StatusOr<std::string> Export(const Instruction& launch, std::vector<std::string>& lines) {
    const ir::Kernel& kernel = plan_.kernels[launch.immediate];
    std::span<const Value> rest = launch.operands;
    LaunchFormulas operands = {Known(rest.first(kernel.body.arguments.size()))};
    rest = rest.subspan(operands.parameters.size());
    std::vector<std::vector<Value>> views;
    // Distinct views of one element each, which tell `Specialize` only what shares a buffer.
    std::vector<ArrayArgument> samples;
    for (const ir::ArrayParameter& array : kernel.arrays) {
      const size_t rank = array.rank();
      const std::vector<Value>& view = views.emplace_back(Known(rest.subspan(1, 1 + 2 * rank)));
      operands.buffers.push_back(DescribeBuffer(rest[0], array, operands.mentioned));
      operands.parameters.push_back(view[0]);
      for (size_t axis = 1; axis <= rank; ++axis) {
        operands.parameters.insert(operands.parameters.end(), {view[axis], view[axis + rank]});
      }
      ir::Layout& layout = samples.emplace_back(&plan_.types[rest[0]]).layout;
      layout.offset = std::ssize(samples);
      layout.shape.assign(rank, 1);
      layout.strides.assign(rank, 1);
      rest = rest.subspan(2 + 2 * rank);
    }
    Specialization facts = Specialize(kernel, {.arrays = samples});
    facts.optimistic = false;
    for (size_t i = 0; i < views.size(); ++i) Learn(kernel.arrays[i], views[i], facts.arrays[i]);

    KILN_ASSIGN_OR_RETURN(const ir::ValidKernel lowered,
                          Lower(kernel, {facts, target_, /*standalone=*/true}, revalidate_));
    const Arguments arguments = FindArguments(lowered);
    Program program;
    KILN_RETURN_IF_ERROR(EmitWgsl(lowered, arguments, facts, target_, program));
    const std::vector<std::string> manual =
        WriteManual(*lowered, arguments, program.bindings, operands, formulas_);
    lines.insert(lines.end(), manual.begin(), manual.end());
    return std::move(program.source);
  }

  const ir::Plan& plan_;
  const ir::Target& target_;
  bool revalidate_;
  Formulas formulas_;
  // By value of the plan: the formula for a scalar, and what a buffer holds.
  std::vector<Value> known_;
  std::map<Value, Buffer> buffers_;
  std::map<std::string, int> names_;
  std::vector<const Instruction*> launches_;
  // The plan does more than run its launches once each.
  bool decides_ = false;
};

}  // namespace

absl::StatusOr<std::vector<StandaloneShader>> ExportWgsl(const v1::Signature& signature,
                                                         const check::Instance& instance,
                                                         const ir::Plan& plan,
                                                         const ir::Target& target,
                                                         bool revalidate) {
  return Exporter(plan, target, revalidate).Run(signature, instance);
}

}  // namespace kiln::codegen
