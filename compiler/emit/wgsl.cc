#include "compiler/emit/wgsl.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "common/status.h"
#include "compiler/emit/abi.h"
#include "compiler/emit/shader_writer.h"
#include "compiler/emit/wgsl_memory.h"
#include "compiler/passes/lowered.h"
#include "compiler/passes/wgsl/passes.h"

namespace kiln::codegen {
namespace {

using absl::StrCat;
using ir::DType;
using ir::Instruction;
using ir::Op;
using ir::Value;

// WGSL allows 127 levels of braces, but Tint counts a statement and each of its blocks.
constexpr int kMostNesting = 120;
// Tint's limits on a constant array and on a struct. The arguments then fit in 64 KiB.
constexpr int64_t kMostTableWords = 32767;
constexpr int64_t kMostScalars = 16000;

constexpr std::string_view kWgslPreamble =
#include "compiler/emit/preamble.wgsl.inc"
    ;

// abi::WgslHeader.
constexpr std::string_view kHeaderMembers = R"(struct Arguments {
  base_group: vec2<u32>,
  groups: u32,
  tag: u32,
  phase: u32,
  thread_budget: u32,
  batch_budget: u32,
  zero: u32,
)";

// A layout that is made from the shader has only the bindings that it uses.
constexpr std::string_view kEntry = R"(fn main(@builtin(local_invocation_index) thread: u32,
        @builtin(workgroup_id) id: vec3<u32>,
        @builtin(num_workgroups) count: vec3<u32>) {
  _ = arrayLength(&status.prints);
  let number = id.y * count.x + id.x;
  if (number >= args.groups) { return; }
  let group = args.base_group.x + number;
)";

constexpr auto kWgslSpellings = std::to_array<Spelling>({
    {Op::kNeg, "$T(0) - $0"},
    {Op::kAnd, "$0 & $1"},
    {Op::kOr, "$0 | $1"},
    {Op::kShl, "$0 << u32($1)"},
    {Op::kShr, "$0 >> u32($1)"},
    {Op::kPopcount, "countOneBits($0)"},
    {Op::kClz, "countLeadingZeros($0)"},
    {Op::kReverseBits, "reverseBits($0)"},
    {Op::kRound, "round($0)"},
    {Op::kRsqrt, "inverseSqrt($0)"},
    {Op::kSelect, "select($2, $1, $0)"},
    {Op::kBitcast, "bitcast<$T>($0)"},
});

// By Builtin.
constexpr std::array<std::string_view, 5> kWgslBuiltins = {"$T(group)", "$T(thread)",
                                                           "$T(args.phase)", "", "$T(args.zero)"};

std::string Reinterpret(DType to, DType from, std::string_view value, int width = 1) {
  if (to == from) return std::string(value);
  return StrCat("bitcast<", wgsl::Memory{.dtype = to, .width = width}.ElementType(), ">(", value,
                ")");
}

class WgslWriter : public ShaderWriter {
 public:
  WgslWriter(const ir::Kernel& kernel, const Arguments& arguments, const Specialization& facts)
      : ShaderWriter(kernel, {"loop {", "switch (0) { default {", "} }"}),
        arguments_(arguments),
        memories_(kernel, values(), arguments, facts) {}

  const std::vector<Program::Binding>& bindings() const { return memories_.bindings(); }

  std::string Run() {
    const std::string members = ReadArguments();
    WriteBlock(kernel().body);
    return StrCat(kHeaderMembers, members, "}\n\n", kWgslPreamble, "\n", memories_.Declarations(),
                  "\n@compute @workgroup_size(", kernel().threads[0], ")\n", kEntry, body(), "}\n");
  }

 private:
  // IsolateFloats has left the device no float constant but zero and normal ones.
  std::string Literal(ir::Scalar value) const override {
    std::string text = value.ToString();
    if (value.dtype() == DType::kU32) return text + "u";
    if (value.dtype() == DType::kI32)
      return text[0] == '-' ? StrCat("i32(", text, ")") : text + "i";
    if (value.dtype() != DType::kF32) return text;
    // The decimal digits of the largest f32 lie beyond it.
    const double real = value.AsDouble();
    text = std::abs(real) > 1e38 ? absl::StrFormat("%af", real) : absl::StrFormat("%.9gf", real);
    return real < 0 ? StrCat("(", text, ")") : text;
  }

  std::string CounterKeyword(DType /*dtype*/) const override { return "var"; }

  void Define(Value value, std::string_view expression) {
    Line(TypeOf(value).cell ? "var " : "let ", NewName(value), " = ", expression, ";");
  }

  // Gives their members of the struct. A slot's name stands for its first word.
  std::string ReadArguments() {
    std::string members;
    for (size_t i = 0; i < arguments_.slots.size(); ++i) {
      absl::StrAppend(&members, "  slot", i, ": vec2<u32>,\n");
      Define(arguments_.slots[i]->results[0], StrCat("args.slot", i, ".x >> 2u"));
    }
    for (size_t i = 0; i < arguments_.scalars.size(); ++i) {
      const DType dtype = TypeOf(arguments_.scalars[i]).dtype;
      const bool truth = dtype == DType::kBool;
      absl::StrAppend(&members, "  scalar", i, ": ", truth ? "u32" : ir::Name(dtype), ",\n");
      Define(arguments_.scalars[i], StrCat("args.scalar", i, truth ? " != 0u" : ""));
    }
    return members;
  }

  // The number of the element that holds the access's word `word`.
  std::string Subscript(const Instruction& access, int word = 0) const {
    const wgsl::Memory& memory = memories_.Of(access.operands[0]);
    const std::optional<int64_t> constant = values().Constant(access.operands[2]);
    // WGSL refuses a constant subscript that is out of range, even where it is never reached.
    if (constant && memory.words != 0) {
      return StrCat(std::min(*constant + word, memory.words - 1) / memory.width, "u");
    }
    std::string text = NameOf(access.operands[2]);
    if (memory.words == 0) text = StrCat(NameOf(access.operands[0]), " + ", text);
    if (word != 0) absl::StrAppend(&text, " + ", word, "u");
    return memory.width == 1 ? text : StrCat("(", text, ") >> ", memory.width / 2, "u");
  }

  std::string Element(const Instruction& access, int word = 0) const {
    return StrCat(memories_.Of(access.operands[0]).name, "[", Subscript(access, word), "]");
  }

  void WriteLoad(const Instruction& load) {
    const wgsl::Memory& memory = memories_.Of(load.operands[0]);
    const bool broadcast =
        memory.declaration->op == Op::kShared && (memory.declaration->immediate & kBroadcast) != 0;
    const DType dtype = TypeOf(load.results[0]).dtype;
    for (int word = 0; word < std::ssize(load.results); word += memory.width) {
      std::string text = Element(load, word);
      if (memory.atomic) text = StrCat("atomicLoad(&", text, ")");
      if (broadcast) text = StrCat("workgroupUniformLoad(&", text, ")");
      text = Reinterpret(dtype, memory.dtype, text, memory.width);
      if (memory.width == 1) {
        Define(load.results[word], text);
        continue;
      }
      const std::string vector = NewTemporary();
      Line("let ", vector, " = ", text, ";");
      for (int i = 0; i < memory.width; ++i) {
        SetName(load.results[word + i], StrCat(vector, "[", i, "]"));
      }
    }
  }

  // The operands that follow the subscript, as the array's own type.
  std::vector<std::string> Stored(const Instruction& access) const {
    std::vector<std::string> words;
    words.reserve(access.operands.size());
    for (const Value value : std::span(access.operands).subspan(3)) {
      words.push_back(
          Reinterpret(memories_.Of(access.operands[0]).dtype, TypeOf(value).dtype, NameOf(value)));
    }
    return words;
  }

  void WriteStore(const Instruction& store) {
    const wgsl::Memory& memory = memories_.Of(store.operands[0]);
    const std::vector<std::string> words = Stored(store);
    if (store.immediate == kMasked) {
      Line(memory.name, "_put(", Subscript(store), ", ", words[0], ", ", words[1], ");");
      return;
    }
    for (int word = 0; word < std::ssize(words); word += memory.width) {
      std::string text = absl::StrJoin(std::span(words).subspan(word, memory.width), ", ");
      if (memory.width > 1) text = StrCat(memory.ElementType(), "(", text, ")");
      if (memory.atomic) {
        Line("atomicStore(&", Element(store, word), ", ", text, ");");
      } else {
        Line(Element(store, word), " = ", text, ";");
      }
    }
  }

  void WriteAtomic(const Instruction& atomic) {
    const wgsl::Memory& memory = memories_.Of(atomic.operands[0]);
    const std::string start = atomic.op == Op::kCompareExchange
                                  ? StrCat(memory.name, "_swap(", Subscript(atomic))
                                  : StrCat("atomic", CombinerName(atomic), "(&", Element(atomic));
    Define(atomic.results[0],
           Reinterpret(TypeOf(atomic.results[0]).dtype, memory.dtype,
                       StrCat(start, ", ", absl::StrJoin(Stored(atomic), ", "), ")")));
  }

  void WritePrint(const Instruction& print, std::span<const std::string> words) {
    const std::string at = NewTemporary();
    Line("let ", at, " = begin_print(", print.immediate, "u, ", words.size() / 2, "u, ",
         abi::kPrintWords, "u);");
    for (size_t i = 0; i < words.size(); i += 2) {
      Line("if (", at, " != 0u) { status.prints[", at, " + ", i / 2, "u] = vec2(", words[i], ", ",
           words[i + 1], "); }");
    }
  }

  std::string_view Text(const Instruction& instruction) const {
    if (instruction.op != Op::kBuiltin) {
      return FindSpelling(kWgslSpellings, instruction.op, TypeOf(instruction.operands[0]).dtype);
    }
    return instruction.immediate >= kHighWord ? "args.base_group.y + u32(group < number)"
                                              : kWgslBuiltins[instruction.immediate];
  }

  void WriteOperation(const Instruction& instruction, std::span<const std::string> in) override {
    const std::vector<Value>& out = instruction.results;
    switch (instruction.op) {
      case Op::kShared:
      case Op::kTable:
        break;
      case Op::kLocal:
        Line("var ", memories_.Of(out[0]).name, ": ", memories_.Of(out[0]).Type(), ";");
        break;
      case Op::kLoad:
        WriteLoad(instruction);
        break;
      case Op::kStore:
        WriteStore(instruction);
        break;
      case Op::kAtomic:
      case Op::kCompareExchange:
        WriteAtomic(instruction);
        break;
      case Op::kBarrier:
        if ((instruction.immediate & kSharedOnly) == 0) Line("storageBarrier();");
        Line("workgroupBarrier();");
        break;
      case Op::kFault:
        Line("fault(", instruction.immediate, "u, array(", absl::StrJoin(in, ", "), "));");
        break;
      case Op::kPrint:
        WritePrint(instruction, in);
        break;
      case Op::kStopRequested:
        Define(out[0], StrCat("must_stop(", instruction.immediate, "u, ", in[0], ")"));
        break;
      default:
        Define(out[0], Spell(Text(instruction), in, ir::Name(TypeOf(out[0]).dtype)));
    }
  }

  const Arguments& arguments_;
  wgsl::Memories memories_;
};

absl::Status CheckBlock(const ir::Kernel& kernel, const ir::Block& block, int depth,
                        const ir::Target& target) {
  for (const Instruction& instruction : block.instructions) {
    if (instruction.op == Op::kTable) {
      KILN_RETURN_IF_ERROR(CheckLimit(kernel, instruction.position, target,
                                      4 * std::ssize(kernel.tables[instruction.immediate]),
                                      4 * kMostTableWords, "bytes for a constant array"));
    }
    const int inside = depth + (instruction.op == Op::kScope ? 3 : 2);
    for (const ir::Block& inner : instruction.blocks) {
      KILN_RETURN_IF_ERROR(CheckLimit(kernel, instruction.position, target, inside, kMostNesting,
                                      "levels of statements and blocks"));
      KILN_RETURN_IF_ERROR(CheckBlock(kernel, inner, inside, target));
    }
  }
  return absl::OkStatus();
}

// No compiler reads the text here, so a type that a pass overlooked would reach the host.
absl::Status CheckTypes(const ir::Kernel& kernel, const Arguments& arguments) {
  const analysis::Values values(kernel);
  const auto lacking = [&](Value value) {
    const DType dtype = kernel.types[value].dtype;
    return dtype != DType::kBool && ir::Bytes(dtype) != 4;
  };
  const auto computes = [&](const Instruction& instruction) {
    return std::ranges::any_of(instruction.results, [&](Value result) {
      return lacking(result) && !values.AtLaunch(result);
    });
  };
  if (std::ranges::none_of(arguments.scalars, lacking) &&
      !analysis::Contains(kernel.body, computes)) {
    return absl::OkStatus();
  }
  return absl::InternalError(StrCat(kernel.name, ": a type that WGSL lacks was not lowered"));
}

}  // namespace

absl::Status EmitWgsl(const ir::ValidKernel& kernel, const Arguments& arguments,
                      const Specialization& specialization, const ir::Target& target,
                      Program& program) {
  KILN_RETURN_IF_ERROR(CheckTypes(*kernel, arguments));
  KILN_RETURN_IF_ERROR(CheckBlock(*kernel, kernel->body, 0, target));
  KILN_RETURN_IF_ERROR(CheckLimit(*kernel, kernel->position, target, std::ssize(arguments.scalars),
                                  kMostScalars, "words of arguments"));
  WgslWriter writer(*kernel, arguments, specialization);
  program.bindings = writer.bindings();
  // The status takes one.
  KILN_RETURN_IF_ERROR(CheckLimit(*kernel, kernel->position, target, std::ssize(program.bindings),
                                  target.max_bindings - 1, "bindings for its arrays"));
  program.source = writer.Run();
  return absl::OkStatus();
}

}  // namespace kiln::codegen
