#include "compiler/emit/glsl.h"

#include <bit>
#include <map>
#include <optional>
#include <string_view>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "compiler/analysis/values.h"
#include "compiler/emit/abi.h"
#include "compiler/emit/glsl_syntax.h"
#include "compiler/emit/shader_writer.h"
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

class GlslWriter : public ShaderWriter {
 public:
  GlslWriter(const ir::Kernel& kernel, const Arguments& arguments)
      : ShaderWriter(kernel, {"for (;;) {", "do {", "} while (false);"}),
        arguments_(arguments),
        shared_bytes_(analysis::SharedBytes(kernel)) {
    ir::Walk(kernel.body, [&](const Instruction& instruction) {
      orders_global_ |=
          instruction.op == Op::kBarrier && (instruction.immediate & kSharedOnly) == 0;
      for (const Value result : instruction.results) {
        has_tiles_ |= kernel.types[result].kind == ir::Type::Kind::kTile;
      }
    });
  }

  std::string Run(const ir::Target& target) {
    const bool direct = abi::FitsPushConstants(arguments_.slots.size(), arguments_.scalar_bytes,
                                               target.push_constant_bytes);
    const std::string members = ReadArguments(direct ? "args." : "args.rest.");
    WriteBlock(kernel().body);

    std::string text(kPreamble);
    if (has_tiles_) text += "\n#pragma use_vulkan_memory_model";
    absl::StrAppend(&text, "\nlayout(local_size_x = ", kernel().threads[0], ") in;\n");
    text += kPreserveSpecialValues;
    if (!direct)
      absl::StrAppend(
          &text,
          "layout(buffer_reference, scalar, buffer_reference_align = 8) readonly buffer Rest {\n",
          members, "};\n");
    absl::StrAppend(&text, "layout(push_constant, scalar) uniform Arguments {\n",
                    "  Status status;\n  uint64_t base_group;\n  uint tag;\n  uint phase;\n",
                    direct ? members : "  Rest rest;\n", "} args;\n");
    return StrCat(text, declarations_, "\nvoid main() {\n", body(), "}\n");
  }

 private:
  // A bf16 constant is for the host alone.
  std::string Literal(ir::Scalar value) const override {
    return value.dtype() == DType::kBF16 ? "" : glsl::Literal(value);
  }

  std::string CounterKeyword(DType dtype) const override { return TypeName(dtype); }

  // `precise` keeps the driver from reassociating.
  void Define(Value value, std::string_view expression) {
    const ir::Type type = TypeOf(value);
    const Op op = values().Source(value) != nullptr ? values().Source(value)->op : Op::kConstant;
    const bool precise =
        ir::IsFloat(type.dtype) && ir::IsArithmetic(op) && type.kind == ir::Type::Kind::kScalar;
    Line(precise ? "precise " : "", TypeName(type), " ", NewName(value), " = ", expression, ";");
  }

  // Gives the members of the block that holds them.
  std::string ReadArguments(std::string_view block) {
    std::string members;
    for (size_t i = 0; i < arguments_.slots.size(); ++i) {
      absl::StrAppend(&members, "  uint64_t slot", i, ";\n");
      SetName(arguments_.slots[i]->results[0], StrCat(block, "slot", i));
    }
    for (size_t i = 0; i < arguments_.scalars.size(); ++i) {
      const DType dtype = TypeOf(arguments_.scalars[i]).dtype;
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
    const bool written = slot.op == Op::kScratch || kernel().arrays[slot.immediate].written;
    // What one thread stores, another may load or overwrite after a barrier.
    const bool coherent = written && orders_global_;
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

  // All of shared memory as an array of that type. Such blocks alias one another.
  std::string SharedView(DType dtype, size_t count) {
    const std::string type = TypeName(dtype, count);
    const auto [entry, added] = shared_views_.try_emplace(type, StrCat("shared_", type));
    if (added) {
      absl::StrAppend(&declarations_, "shared Shared_", type, " { ", type, " ", entry->second, "[",
                      shared_bytes_ / (count * ir::Bytes(dtype)), "]; };\n");
    }
    return entry->second;
  }

  // The subscript of an access, in units of `per` elements, for an array that starts at `start`.
  std::string Subscript(const Instruction& access, int64_t start, int per) const {
    const Value offset = access.operands[2];
    const int64_t added = (start + Displacement(access)) / per;
    // glslang refuses a constant subscript that is out of range, even where it is never reached.
    if (const std::optional<int64_t> at = values().Constant(offset)) {
      const int64_t size = *values().Constant(values().Source(access.operands[0])->operands[0]);
      const bool inside = *at >= -Displacement(access) && *at < size - Displacement(access);
      return StrCat(inside ? (*at / per) + added : 0);
    }
    std::string text = StrCat("int(", NameOf(offset), ")");
    if (per > 1) text = StrCat("(", text, " >> ", std::countr_zero<unsigned>(per), ")");
    return added == 0 ? text : StrCat(text, " + ", added);
  }

  static int64_t Displacement(const Instruction& access) {
    const bool plain = access.op == Op::kLoad || access.op == Op::kStore;
    return plain ? static_cast<int64_t>(access.immediate) : 0;
  }

  std::string SharedSubscript(const Instruction& access, int bytes) const {
    const int element = ir::Bytes(TypeOf(access.operands[0]).dtype);
    return Subscript(access, shared_starts_.at(access.operands[0]) / element, bytes / element);
  }

  std::string Element(const Instruction& access, DType dtype, size_t count = 1,
                      bool array = false) {
    const Value memory = access.operands[0];
    const ir::Type type = TypeOf(memory);
    if (type.kind == ir::Type::Kind::kShared) {
      return StrCat(SharedView(dtype, count), "[",
                    SharedSubscript(access, count * ir::Bytes(dtype)), "]");
    }
    if (type.kind != ir::Type::Kind::kGlobal) {
      return StrCat(NameOf(memory), "[", Subscript(access, 0, 1), "]");
    }
    // Addresses are computed here in 64 bits: a driver may index an array in 32.
    const int64_t added = Displacement(access) * ir::Bytes(type.dtype);
    return StrCat(Reference(*values().Source(memory), dtype, count, array), "(", NameOf(memory),
                  " + uint64_t(int64_t(", NameOf(access.operands[2]), ") * ", ir::Bytes(type.dtype),
                  ")", added == 0 ? "" : StrCat(" + uint64_t(", added, "l)"), ").v");
  }

  void DeclareArray(const Instruction& declaration) {
    const Value array = declaration.results[0];
    const DType dtype = TypeOf(array).dtype;
    const int64_t size = *values().Constant(declaration.operands[0]);
    const std::string text = StrCat(TypeName(dtype), " ", NewName(array), "[", size, "]");
    if (declaration.op == Op::kLocal) {
      Line(text, ";");
    } else if (const auto [first, added] =
                   tables_.try_emplace(declaration.immediate, NameOf(array));
               !added) {
      SetName(array, first->second);
    } else {
      std::vector<ir::Scalar> elements = kernel().tables[declaration.immediate];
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
    const DType dtype = TypeOf(load.results[0]).dtype;
    if (count == 1) {
      Define(load.results[0], Element(load, dtype));
      return;
    }
    const std::string vector = NewTemporary();
    Line(TypeName(dtype, count), " ", vector, " = ", Element(load, dtype, count), ";");
    for (size_t i = 0; i < count; ++i) Define(load.results[i], StrCat(vector, "[", i, "]"));
  }

  void WriteStore(const Instruction& store, std::span<const std::string> parts) {
    const DType dtype = TypeOf(store.operands.back()).dtype;
    const std::string value = parts.size() == 1 ? parts[0]
                                                : StrCat(TypeName(dtype, parts.size()), "(",
                                                         absl::StrJoin(parts, ", "), ")");
    Line(Element(store, dtype, parts.size()), " = ", value, ";");
  }

  void WriteTileAccess(const Instruction& access) {
    const bool loads = access.op == Op::kTileLoad;
    const Value tile = loads ? access.results[0] : access.operands[3];
    const Value memory = access.operands[0];
    if (loads) Line(TypeName(TypeOf(tile)), " ", NewName(tile), ";");
    const DType dtype = TypeOf(memory).dtype;
    const std::string place = TypeOf(memory).kind == ir::Type::Kind::kGlobal
                                  ? StrCat(Element(access, dtype, 1, true), ", 0u")
                                  : StrCat(SharedView(dtype, 1), ", uint(",
                                           SharedSubscript(access, ir::Bytes(dtype)), ")");
    Line(loads ? "coopMatLoad(" : "coopMatStore(", NameOf(tile), ", ", place, ", uint(",
         NameOf(access.operands.back()), "), gl_CooperativeMatrixLayout",
         access.immediate != 0 ? "ColumnMajor);" : "RowMajor);");
  }

  // Outside a tile, a bf16 is kept as its bits.
  std::string AsElementOf(Value tile, Value scalar) const {
    const DType dtype = TypeOf(tile).dtype;
    return dtype == DType::kBF16 ? glsl::Bitcast(dtype, DType::kU16, NameOf(scalar))
                                 : NameOf(scalar);
  }

  void WriteTileMap(const Instruction& map) {
    const ir::Block& body = map.blocks[0];
    const std::string& result = NewName(map.results[0]);
    const std::string at = NewTemporary();
    Line(TypeName(TypeOf(map.results[0])), " ", result, ";");
    Line("for (int ", at, " = 0; ", at, " < ", result, ".length(); ++", at, ") {");
    Indent(1);
    for (size_t i = 0; i < map.operands.size(); ++i)
      Define(body.arguments[i], StrCat(NameOf(map.operands[i]), "[", at, "]"));
    for (const Instruction& instruction :
         std::span(body.instructions).first(body.instructions.size() - 1))
      Write(instruction);
    Line(result, "[", at, "] = ", AsElementOf(map.results[0], body.instructions.back().operands[0]),
         ";");
    Indent(-1);
    Line("}");
  }

  void WritePrint(const Instruction& print) {
    const std::string at = NewTemporary();
    Line("uint ", at, " = begin_print(args.status, args.tag, ", print.immediate, "u, ",
         print.operands.size(), "u, ", abi::kPrintWords, "u);");
    for (size_t i = 0; i < print.operands.size(); ++i) {
      Line("if (", at, " != 0u) args.status.prints[", at, " + ", i,
           "u] = ", NameOf(print.operands[i]), ";");
    }
  }

  void WriteOperation(const Instruction& instruction, std::span<const std::string> in) override {
    const std::vector<Value>& out = instruction.results;
    switch (instruction.op) {
      case Op::kShared:
        shared_starts_[out[0]] = shared_end_;
        shared_end_ += analysis::SharedBytes(instruction, values());
        break;
      case Op::kLocal:
      case Op::kTable:
        DeclareArray(instruction);
        break;
      case Op::kLoad:
        WriteLoad(instruction);
        break;
      case Op::kStore:
        WriteStore(instruction, in.subspan(3));
        break;
      case Op::kAtomic:
      case Op::kCompareExchange:
        Define(out[0], StrCat(glsl::AtomicFunction(instruction), "(",
                              Element(instruction, TypeOf(out[0]).dtype), ", ",
                              absl::StrJoin(in.subspan(3), ", "), ")"));
        break;
      case Op::kTileLoad:
      case Op::kTileStore:
        WriteTileAccess(instruction);
        break;
      case Op::kTileMap:
        WriteTileMap(instruction);
        break;
      case Op::kTileFill:
        Define(out[0], StrCat(TypeName(TypeOf(out[0])), "(",
                              AsElementOf(out[0], instruction.operands[0]), ")"));
        break;
      case Op::kBarrier: {
        const std::string_view scope = (instruction.immediate & kSubgroupOnly) != 0
                                           ? "gl_ScopeSubgroup, "
                                           : "gl_ScopeWorkgroup, ";
        Line("controlBarrier(", scope, scope, "gl_StorageSemanticsShared",
             (instruction.immediate & kSharedOnly) != 0 ? "" : " | gl_StorageSemanticsBuffer",
             ", gl_SemanticsAcquireRelease);");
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
        const DType from = in.empty() ? DType::kBool : TypeOf(instruction.operands[0]).dtype;
        Define(out[0], glsl::Operation(instruction, TypeOf(out[0]), from, in));
      }
    }
  }

  const Arguments& arguments_;
  int64_t shared_bytes_;
  bool orders_global_ = false;
  bool has_tiles_ = false;

  std::map<std::string, std::string> references_;
  std::map<std::string, std::string> shared_views_;
  // In bytes, by array, and where the next one goes.
  std::map<Value, int64_t> shared_starts_;
  int64_t shared_end_ = 0;
  std::map<uint64_t, std::string> tables_;
  std::string declarations_;
};

}  // namespace

std::string EmitGlsl(const ir::ValidKernel& kernel, const Arguments& arguments,
                     const ir::Target& target) {
  return GlslWriter(*kernel, arguments).Run(target);
}

}  // namespace kiln::codegen
