#include "compiler/emit/glsl.h"

#include <map>
#include <optional>
#include <set>
#include <string_view>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "compiler/analysis/values.h"
#include "compiler/emit/abi.h"
#include "compiler/emit/glsl_syntax.h"
#include "compiler/passes/lowered.h"

namespace kiln::codegen {
namespace {

using absl::StrCat;
using glsl::TypeName;
using ir::DType;
using ir::Instruction;
using ir::Op;
using ir::Value;

constexpr std::string_view kPreamble =
#include "compiler/emit/preamble.glsl.inc"
    ;

// SPIR-V's numbers for the capability and the execution mode SignedZeroInfNanPreserve.
// CompileGlsl extends it to the other widths.
constexpr std::string_view kPreserveSpecialValues =
    "spirv_execution_mode(capabilities = [4466], 4461, 32);\n";

// Lavapipe loads from an address that all lanes share even where none of them runs, so a load
// behind a failed test could crash the daemon. This zero, which it must take to differ between
// lanes, is added to every load's offset.
constexpr std::string_view kUnevenZero =
    "int uneven_zero = int(gl_LocalInvocationIndex & uint(uint64_t(args.status)) & 1u);";

// The same integer, in a form that the driver cannot see through: the address is even.
std::string Hide(DType dtype, std::string_view value) {
  return StrCat("(", value, " ^ ", TypeName(dtype), "(uint64_t(args.status) & 1ul))");
}

// NVIDIA's driver compiles two things wrongly in 64 bits. It takes a factor of 2^31 for -2^31. And
// where it recognises an unsigned saturating sum or difference, which a program can spell with a
// choice, a comparison, a minimum or a maximum, it may leave the high half undefined.
bool MisleadsDriver(Op op, DType dtype, size_t position, std::optional<int64_t> constant) {
  if (!ir::IsInteger(dtype) || ir::Bits(dtype) != 64) return false;
  if (op == Op::kMul) return constant == int64_t{1} << 31;
  if (op == Op::kShl) return position == 1 && constant == 31;
  if (op == Op::kSelect || op == Op::kEqual || op == Op::kNotEqual)
    return constant == 0 || constant == -1;
  return (op == Op::kLess || op == Op::kLessEqual) && dtype == DType::kU64 && position == 1;
}

class GlslWriter {
 public:
  GlslWriter(const ir::Kernel& kernel, const Arguments& arguments)
      : kernel_(kernel),
        arguments_(arguments),
        values_(kernel),
        shared_alignment_(analysis::SharedAlignment(kernel)),
        names_(kernel.types.size()) {
    ir::Walk(kernel.body, [&](const Instruction& instruction) {
      has_barriers_ |= instruction.op == Op::kBarrier;
      if (instruction.op == Op::kLoad || instruction.op == Op::kTileLoad)
        loaded_.insert(instruction.operands[0]);
    });
  }

  std::string Run(const ir::Target& target) {
    const bool direct = abi::FitsPushConstants(arguments_.slots.size(), arguments_.scalar_bytes,
                                               target.push_constant_bytes);
    const std::string members = ReadArguments(direct ? "args." : "args.rest.");
    uneven_loads_ = target.lavapipe;
    if (uneven_loads_) Line(kUnevenZero);
    WriteBlock(kernel_.body);

    std::string text(kPreamble);
    if (has_tiles_) text += "\n#pragma use_vulkan_memory_model";
    absl::StrAppend(&text, "\nlayout(local_size_x = ", kernel_.threads[0], ") in;\n");
    text += kPreserveSpecialValues;
    if (!direct)
      absl::StrAppend(
          &text,
          "layout(buffer_reference, scalar, buffer_reference_align = 8) readonly buffer Rest {\n",
          members, "};\n");
    absl::StrAppend(&text, "layout(push_constant, scalar) uniform Arguments {\n",
                    "  Status status;\n  uint64_t base_group;\n  uint tag;\n  uint phase;\n",
                    direct ? members : "  Rest rest;\n", "} args;\n");
    return StrCat(text, declarations_, "\nvoid main() {\n", body_, "}\n");
  }

 private:
  template <typename... Pieces>
  void Line(const Pieces&... pieces) {
    absl::StrAppend(&body_, std::string(2 * depth_, ' '), pieces..., "\n");
  }

  const std::string& NewName(Value value) {
    const ir::Type type = kernel_.types[value];
    has_tiles_ |= type.kind == ir::Type::Kind::kTile;
    return names_[value] = StrCat("v", next_name_++);
  }

  // `precise` keeps the driver from reassociating.
  void Define(Value value, std::string_view expression) {
    const ir::Type type = kernel_.types[value];
    const Op op = values_.Source(value) != nullptr ? values_.Source(value)->op : Op::kConstant;
    const bool precise =
        ir::IsFloat(type.dtype) && ir::IsArithmetic(op) && type.kind == ir::Type::Kind::kScalar;
    Line(precise ? "precise " : "", TypeName(type), " ", NewName(value), " = ", expression, ";");
  }

  // Gives the members of the block that holds them.
  std::string ReadArguments(std::string_view block) {
    std::string members;
    for (size_t i = 0; i < arguments_.slots.size(); ++i) {
      absl::StrAppend(&members, "  uint64_t slot", i, ";\n");
      names_[arguments_.slots[i]->results[0]] = StrCat(block, "slot", i);
    }
    for (size_t i = 0; i < arguments_.scalars.size(); ++i) {
      const DType dtype = kernel_.types[arguments_.scalars[i]].dtype;
      const bool widened = ir::Bytes(dtype) < 4;
      absl::StrAppend(&members, "  ", TypeName(widened ? DType::kU32 : dtype), " scalar", i, ";\n");
      const std::string member = StrCat(block, "scalar", i);
      Line(TypeName(dtype), " ", NewName(arguments_.scalars[i]), " = ",
           widened ? glsl::Bitcast(dtype, DType::kU32, member) : member, ";");
    }
    return members;
  }

  // The type of a pointer to `count` values in a slot.
  std::string Reference(const Instruction& slot, DType dtype, size_t count, bool array = false) {
    const bool written = slot.op == Op::kScratch || kernel_.arrays[slot.immediate].written;
    // What one thread stores, another may load after a barrier.
    const bool coherent = written && has_barriers_ && loaded_.contains(slot.results[0]);
    const std::string_view access = coherent ? "coherent " : written ? "" : "restrict readonly ";
    const std::string layout =
        StrCat(array ? 16 : count * ir::Bytes(dtype), ") ", access, "buffer ");
    const std::string member =
        StrCat(" { ", TypeName(dtype, count), array ? " v[]; };\n" : " v; };\n");
    const auto [entry, added] =
        references_.try_emplace(layout + member, StrCat("Ref", references_.size()));
    if (added)
      absl::StrAppend(&declarations_,
                      "layout(buffer_reference, scalar, buffer_reference_align = ", layout,
                      entry->second, member);
    return entry->second;
  }

  // Addresses are computed here in 64 bits: a driver may index an array in 32.
  std::string Element(const Instruction& access, DType dtype, size_t count = 1,
                      bool array = false) {
    const Value memory = access.operands[0];
    std::string offset = names_[access.operands[2]];
    const bool global = kernel_.types[memory].kind == ir::Type::Kind::kGlobal;
    // glslang refuses a constant subscript that is out of range, even where it is never reached.
    if (const std::optional<int64_t> at = values_.Constant(access.operands[2]);
        !global && at && (*at < 0 || at >= values_.Constant(values_.Source(memory)->operands[0]))) {
      offset = "0";
    }
    if (uneven_loads_ && access.op == Op::kLoad) offset += " + uneven_zero";
    if (!global) return StrCat(names_[memory], "[int(", offset, ")]");
    return StrCat(Reference(*values_.Source(memory), dtype, count, array), "(", names_[memory],
                  " + uint64_t(int64_t(", offset, ") * ", ir::Bytes(kernel_.types[memory].dtype),
                  ")).v");
  }

  std::vector<std::string> Names(std::span<const Value> values) const {
    std::vector<std::string> names;
    names.reserve(values.size());
    for (const Value value : values) names.push_back(names_[value]);
    return names;
  }

  void WriteBlock(const ir::Block& block) {
    for (const Instruction& instruction : block.instructions) Write(instruction);
  }

  void WriteNested(const ir::Block& block, std::string_view open, std::string_view close) {
    Line(open);
    ++depth_;
    WriteBlock(block);
    --depth_;
    if (!close.empty()) Line(close);
  }

  void DeclareArray(const Instruction& declaration) {
    const Value array = declaration.results[0];
    const DType dtype = kernel_.types[array].dtype;
    int64_t size = *values_.Constant(declaration.operands[0]);
    if (declaration.op == Op::kShared && shared_alignment_ == kWideAccessBytes) {
      // GLSL cannot ask for an alignment, but an array has it if the sizes of all the others do.
      const int unit = kWideAccessBytes / (dtype == DType::kBool ? 4 : ir::Bytes(dtype));
      size = (size + unit - 1) / unit * unit;
    }
    const std::string text = StrCat(TypeName(dtype), " ", NewName(array), "[", size, "]");
    if (declaration.op == Op::kLocal) {
      Line(text, ";");
    } else if (declaration.op == Op::kShared) {
      absl::StrAppend(&declarations_, "shared ", text, ";\n");
    } else if (const auto [first, added] =
                   tables_.try_emplace(declaration.immediate, names_[array]);
               !added) {
      names_[array] = first->second;
    } else {
      std::vector<ir::Scalar> elements = kernel_.tables[declaration.immediate];
      elements.resize(size);
      const auto literal = [&](std::string* out, ir::Scalar element) {
        out->append(glsl::Literal(ir::Scalar::FromBits(dtype, element.bits())));
      };
      absl::StrAppend(&declarations_, "const ", text, " = {",
                      absl::StrJoin(elements, ", ", literal), "};\n");
    }
  }

  void WriteLoad(const Instruction& load) {
    const size_t count = load.results.size();
    const DType dtype = kernel_.types[load.results[0]].dtype;
    if (count == 1) {
      Define(load.results[0], Element(load, dtype));
      return;
    }
    const std::string vector = StrCat("w", next_name_++);
    Line(TypeName(dtype, count), " ", vector, " = ", Element(load, dtype, count), ";");
    for (size_t i = 0; i < count; ++i) Define(load.results[i], StrCat(vector, "[", i, "]"));
  }

  void WriteStore(const Instruction& store) {
    const std::vector<std::string> parts = Names(std::span(store.operands).subspan(3));
    const DType dtype = kernel_.types[store.operands.back()].dtype;
    const std::string value = parts.size() == 1 ? parts[0]
                                                : StrCat(TypeName(dtype, parts.size()), "(",
                                                         absl::StrJoin(parts, ", "), ")");
    Line(Element(store, dtype, parts.size()), " = ", value, ";");
  }

  void WriteTileAccess(const Instruction& access) {
    const bool loads = access.op == Op::kTileLoad;
    const Value tile = loads ? access.results[0] : access.operands[3];
    const Value memory = access.operands[0];
    if (loads) Line(TypeName(kernel_.types[tile]), " ", NewName(tile), ";");
    const std::string place =
        kernel_.types[memory].kind == ir::Type::Kind::kGlobal
            ? StrCat(Element(access, kernel_.types[tile].dtype, 1, true), ", 0u")
            : StrCat(names_[memory], ", uint(", names_[access.operands[2]], ")");
    Line(loads ? "coopMatLoad(" : "coopMatStore(", names_[tile], ", ", place, ", uint(",
         names_[access.operands.back()], "), gl_CooperativeMatrixLayout",
         access.immediate != 0 ? "ColumnMajor);" : "RowMajor);");
  }

  void WriteTileMap(const Instruction& map) {
    const ir::Block& body = map.blocks[0];
    const std::string& result = NewName(map.results[0]);
    const std::string at = StrCat("w", next_name_++);
    Line(TypeName(kernel_.types[map.results[0]]), " ", result, ";");
    Line("for (int ", at, " = 0; ", at, " < ", result, ".length(); ++", at, ") {");
    ++depth_;
    for (size_t i = 0; i < map.operands.size(); ++i)
      Define(body.arguments[i], StrCat(names_[map.operands[i]], "[", at, "]"));
    for (const Instruction& instruction :
         std::span(body.instructions).first(body.instructions.size() - 1))
      Write(instruction);
    Line(result, "[", at, "] = ", names_[body.instructions.back().operands[0]], ";");
    --depth_;
    Line("}");
  }

  void WritePrint(const Instruction& print) {
    const std::string at = StrCat("w", next_name_++);
    Line("uint ", at, " = begin_print(args.status, args.tag, ", print.immediate, "u, ",
         print.operands.size(), "u, ", abi::kPrintWords, "u);");
    for (size_t i = 0; i < print.operands.size(); ++i) {
      Line("if (", at, " != 0u) args.status.prints[", at, " + ", i,
           "u] = ", names_[print.operands[i]], ";");
    }
  }

  std::string Operation(const Instruction& instruction, std::vector<std::string> in) const {
    const Op op = instruction.op;
    const auto dtype = [&](size_t i) { return kernel_.types[instruction.operands[i]].dtype; };
    for (size_t i = 0; i < in.size(); ++i) {
      if (MisleadsDriver(op, dtype(i), i, values_.Constant(instruction.operands[i])))
        in[i] = Hide(dtype(i), in[i]);
    }
    const ir::Type result =
        instruction.results.empty() ? ir::Type() : kernel_.types[instruction.results[0]];
    const std::string text =
        glsl::Operation(instruction, result, in.empty() ? DType::kBool : dtype(0), in);
    // Either operand of these may be the one that MisleadsDriver is about.
    const bool extreme = (op == Op::kMin || op == Op::kMax) && result.dtype == DType::kU64;
    return extreme ? Hide(result.dtype, text) : text;
  }

  void Write(const Instruction& instruction) {
    const std::vector<Value>& out = instruction.results;
    if (instruction.op == Op::kConstant) {
      const DType dtype = kernel_.types[out[0]].dtype;
      // A bf16 constant is for the host alone.
      if (dtype != DType::kBF16)
        names_[out[0]] = glsl::Literal(ir::Scalar::FromBits(dtype, instruction.immediate));
      return;
    }
    if (IsForHost(instruction.op) || (!out.empty() && values_.AtLaunch(out[0]))) return;
    const std::vector<std::string> in = Names(instruction.operands);
    switch (instruction.op) {
      case Op::kShared:
      case Op::kLocal:
      case Op::kTable:
        DeclareArray(instruction);
        break;
      case Op::kLoad:
        WriteLoad(instruction);
        break;
      case Op::kStore:
        WriteStore(instruction);
        break;
      case Op::kAtomic:
      case Op::kCompareExchange:
        Define(out[0], StrCat(glsl::AtomicFunction(instruction), "(",
                              Element(instruction, kernel_.types[out[0]].dtype), ", ",
                              absl::StrJoin(std::span(in).subspan(3), ", "), ")"));
        break;
      case Op::kTileLoad:
      case Op::kTileStore:
        WriteTileAccess(instruction);
        break;
      case Op::kTileMap:
        WriteTileMap(instruction);
        break;
      case Op::kSet:
        Line(in[0], " = ", in[1], ";");
        break;
      case Op::kIf: {
        const bool has_else = !instruction.blocks[1].instructions.empty();
        WriteNested(instruction.blocks[0], StrCat("if (", in[0], ") {"), has_else ? "" : "}");
        if (has_else) WriteNested(instruction.blocks[1], "} else {", "}");
        break;
      }
      case Op::kLoop:
        WriteNested(instruction.blocks[0], "for (;;) {", "}");
        break;
      case Op::kScope:
        WriteNested(instruction.blocks[0], "do {", "} while (false);");
        break;
      case Op::kFor: {
        const Value counter = instruction.blocks[0].arguments[1];
        const std::string& name = NewName(counter);
        WriteNested(instruction.blocks[0],
                    StrCat("for (", TypeName(kernel_.types[counter]), " ", name, " = ", in[0], "; ",
                           name, " < ", in[1], "; ", name, " += ", in[2], ") {"),
                    "}");
        break;
      }
      case Op::kBreak:
      case Op::kContinue:
        Line(ir::Name(instruction.op), ";");
        break;
      case Op::kBarrier: {
        const std::string_view scope =
            instruction.immediate == kSubgroupOnly ? "gl_ScopeSubgroup, " : "gl_ScopeWorkgroup, ";
        Line("controlBarrier(", scope, scope,
             "gl_StorageSemanticsShared | gl_StorageSemanticsBuffer, gl_SemanticsAcquireRelease);");
        break;
      }
      case Op::kFault:
        Line("fault(args.status, args.tag, ", instruction.immediate, "u, ", in[0], ", ", in[1],
             ");");
        break;
      case Op::kPrint:
        WritePrint(instruction);
        break;
      default: {
        const std::string expression = Operation(instruction, in);
        out.empty() ? Line(expression, ";") : Define(out[0], expression);
      }
    }
  }

  const ir::Kernel& kernel_;
  const Arguments& arguments_;
  analysis::Values values_;
  int shared_alignment_;
  bool has_barriers_ = false;
  bool has_tiles_ = false;
  bool uneven_loads_ = false;
  std::set<Value> loaded_;

  std::vector<std::string> names_;
  int next_name_ = 0;
  std::map<std::string, std::string> references_;
  std::map<uint64_t, std::string> tables_;
  std::string declarations_;
  std::string body_;
  int depth_ = 1;
};

}  // namespace

std::string EmitGlsl(const ir::ValidKernel& kernel, const Arguments& arguments,
                     const ir::Target& target) {
  return GlslWriter(*kernel, arguments).Run(target);
}

}  // namespace kiln::codegen
