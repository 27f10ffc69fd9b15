#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "absl/base/no_destructor.h"
#include "absl/strings/str_cat.h"
#include "compiler/check/check.h"
#include "compiler/lang/parser.h"
#include "compiler/passes/lowered.h"
#include "compiler/passes/passes.h"

namespace kiln::codegen {

using ir::DType;
using ir::Instruction;
using ir::Op;
using ir::Value;

namespace {

constexpr std::string_view kMathSource =
#include "compiler/std/math.kiln.inc"
    ;

// Lowered on first use. No request can make this fail, and a test reaches every function.
const ir::Function& MathFunction(Op op, DType dtype) {
  struct Library {
    lang::Diagnostics diagnostics;
    v1::Module module = lang::Parse(kMathSource, "math.kiln", diagnostics);
    std::mutex mutex;
    std::map<std::string, ir::Function> functions;
  };
  static absl::NoDestructor<Library> library;
  const std::scoped_lock lock(library->mutex);
  const auto [entry, added] =
      library->functions.try_emplace(absl::StrCat(ir::Name(op), "_", ir::Name(dtype)));
  if (added) {
    const std::vector<DType> parameters(ir::Arity(ir::Info(op).form), dtype);
    entry->second = check::LowerFunction(library->module, entry->first, parameters).value();
  }
  return entry->second;
}

// The function that does the work of `op` on floats. A CPU has no native ones.
Op LibraryOp(Op op, const ir::Target& target) {
  if (op == Op::kRem) return Op::kFmod;
  if (target.language != ir::Language::kLlvm) return op;
  return op == Op::kNativeExp2 ? Op::kExp2 : op == Op::kNativeLog2 ? Op::kLog2 : op;
}

}  // namespace

ir::Kernel ExpandMath(const ir::Kernel& kernel, const Context& context) {
  Rewriter rewriter(kernel);
  ir::Builder& builder = rewriter.builder();
  const ir::Function* inlining = nullptr;
  return rewriter.Run([&](const Instruction& instruction) {
    if (inlining != nullptr && instruction.op == Op::kCheck) {
      return rewriter.Replace(instruction, builder.Bool(true));
    }
    if (inlining != nullptr && instruction.op == Op::kTable) {
      return rewriter.Replace(
          instruction, builder.Emit(Op::kTable, inlining->types[instruction.results[0]],
                                    rewriter[instruction.operands],
                                    builder.AddTable(inlining->tables[instruction.immediate])));
    }
    const Op op = LibraryOp(instruction.op, context.target);
    if (!ir::IsLibraryMath(op)) return false;
    std::vector<Value> arguments = rewriter[instruction.operands];
    const DType dtype = builder.dtype(arguments[0]);
    if (!ir::IsFloat(dtype)) return false;

    const DType working = dtype == DType::kF64 ? dtype : DType::kF32;
    for (Value& argument : arguments) argument = builder.Cast(working, argument);
    const ir::Function* caller = std::exchange(inlining, &MathFunction(op, working));
    const Value result = rewriter.Call(*inlining, arguments);
    inlining = caller;
    return rewriter.Replace(instruction, builder.Cast(dtype, result));
  });
}

}  // namespace kiln::codegen
