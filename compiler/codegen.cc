#include "compiler/codegen.h"

#include <algorithm>
#include <array>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "common/status.h"
#include "compiler/analysis/values.h"
#include "compiler/emit/arguments.h"
#include "compiler/emit/glsl.h"
#include "compiler/emit/llvm/module.h"
#include "compiler/emit/spirv.h"
#include "compiler/emit/wgsl.h"
#include "compiler/ir/print.h"
#include "compiler/ir/validate.h"
#include "compiler/passes/lowered.h"
#include "compiler/passes/passes.h"
#include "compiler/passes/wgsl/passes.h"

namespace kiln::codegen {
namespace {

// A set of languages.
using Languages = unsigned;
constexpr Languages Only(ir::Language language) { return 1U << static_cast<unsigned>(language); }
constexpr Languages kCpu = Only(ir::Language::kLlvm);
constexpr Languages kVulkan = Only(ir::Language::kSpirv);
constexpr Languages kWebGpu = Only(ir::Language::kWgsl);
constexpr Languages kShaders = kVulkan | kWebGpu;

// LLVM needs over a kilobyte of the daemon's memory for each.
constexpr int64_t kMostLlvmLines = 1'000'000;

struct Pass {
  std::string_view name;
  ir::Kernel (*run)(const ir::Kernel&, const Context&);
  Languages serves = kShaders | kCpu;
};

constexpr auto kPipeline = std::to_array<Pass>({
    // While the kernel still has its grid and its subscripts.
    {"SplitTiles", SplitTiles},
    {"LowerSubgroups", LowerSubgroups, kWebGpu},
    {"ApplyFacts", ApplyFacts},
    {"PromoteLocals", PromoteLocals},
    {"ForwardVariables", ForwardVariables},
    {"ElideChecks", ElideChecks},
    {"MapTileArithmetic", MapTileArithmetic},
    {"ExpandMath", ExpandMath},
    {"ShapeGroups", ShapeGroups, kCpu},
    {"ReduceUpdates", ReduceUpdates},
    {"LowerUpdates", LowerUpdates},
    {"CollapseRanges", CollapseRanges},
    // On offsets.
    {"FlattenArrays", FlattenArrays},
    {"LowerTileAccesses", LowerTileAccesses, kShaders},
    {"SpreadTiles", SpreadTiles, kCpu},
    {"ZeroMemory", ZeroMemory, kShaders},
    {"Vectorize", Vectorize, kVulkan},
    {"VectorizeToWords", VectorizeToWords, kWebGpu},
    {"CoalesceAccesses", CoalesceAccesses, kShaders},
    {"NormalizeLoops", NormalizeLoops},
    // On the code of one thread.
    {"MapToThreads", MapToThreads, kShaders},
    {"MovePrologueToDevice", MovePrologueToDevice, kWebGpu},
    {"MapToVectors", MapToVectors, kCpu},
    {"PollForStop", PollForStop, kShaders},
    {"LowerFaults", LowerFaults},
    {"ShowUniformity", ShowUniformity, kWebGpu},
    {"LowerAtomics", LowerAtomics},
    {"PromoteLocals", PromoteLocals, kCpu},
    {"LowerTypes", LowerTypes},
    {"ShareAddresses", ShareAddresses, kVulkan},
    {"AddressWords", AddressWords, kWebGpu},
    {"NarrowIndices", NarrowIndices},
    {"LowerArithmetic", LowerArithmetic},
    {"WidenNarrowTypes", WidenNarrowTypes, kWebGpu},
    {"SplitWideIntegers", SplitWideIntegers, kWebGpu},
    {"FormMultiplyAdds", FormMultiplyAdds},
    {"IsolateFloats", IsolateFloats, kWebGpu},
    {"NarrowBarriers", NarrowBarriers, kShaders},
    {"AvoidDriverFaults", AvoidDriverFaults, kVulkan},
    {"LocalizeExits", LocalizeExits, kShaders},
    {"KeepExitsFlat", KeepExitsFlat, kShaders},
    {"RemoveDeadCode", RemoveDeadCode},
    {"WatchForStop", WatchForStop, kCpu},
});

absl::Status Emit(const ir::ValidKernel& kernel, const Arguments& arguments, const Context& context,
                  const Options& options, Program& program) {
  const ir::Target& target = context.target;
  switch (target.language) {
    case ir::Language::kSpirv: {
      std::string glsl = EmitGlsl(kernel, arguments, target);
      KILN_ASSIGN_OR_RETURN(program.spirv, CompileGlsl(glsl));
      if (options.keep_text) program.source = std::move(glsl);
      return options.revalidate ? ValidateSpirv(program.spirv) : absl::OkStatus();
    }
    case ir::Language::kLlvm: {
      LlvmModule module = EmitLlvm(kernel, arguments, context.specialization, target);
      program.source = std::move(module.text);
      program.arena_bytes = module.arena_bytes;
      return CheckLimit(*kernel, kernel->position, target, std::ranges::count(program.source, '\n'),
                        kMostLlvmLines, "lines of LLVM IR");
    }
    case ir::Language::kWgsl:
      return EmitWgsl(kernel, arguments, context.specialization, target, program);
  }
  return absl::UnimplementedError("there is no emitter for that language");
}

}  // namespace

absl::StatusOr<ir::ValidKernel> Lower(ir::Kernel kernel, const Context& context, bool revalidate) {
  KILN_RETURN_IF_ERROR(CheckSupport(kernel, context.target));
  for (const Pass& pass : kPipeline) {
    if ((pass.serves & Only(context.target.language)) == 0) continue;
    kernel = pass.run(kernel, context);
    if (const absl::Status status = revalidate ? ir::Validate(kernel).status() : absl::OkStatus();
        !status.ok()) {
      return absl::InternalError(absl::StrCat("after ", pass.name, ": ", status.message()));
    }
  }
  // Passes add atomics and shared memory of their own.
  KILN_RETURN_IF_ERROR(CheckSupportAsItIs(kernel, context.target));
  KILN_RETURN_IF_ERROR(CheckNesting(kernel, context.target));
  return ir::Validate(std::move(kernel));
}

absl::StatusOr<Program> Compile(const ir::Kernel& kernel, const Specialization& specialization,
                                const ir::Target& target, const Options& options) {
  KILN_ASSIGN_OR_RETURN(const ir::ValidKernel lowered,
                        Lower(kernel, {specialization, target}, options.revalidate));
  const Arguments arguments = FindArguments(lowered);

  const auto uses = [&](ir::Op op) {
    return analysis::Contains(lowered->body, [op](const auto& step) { return step.op == op; });
  };
  Program program = {.threads = lowered->ThreadsInGroup(),
                     .may_fault = uses(ir::Op::kFault),
                     .may_run_long = analysis::Contains(lowered->body, LooksForStop),
                     .sites = lowered->sites,
                     .prologue = ExtractPrologue(lowered, arguments)};
  KILN_RETURN_IF_ERROR(Emit(lowered, arguments, {specialization, target}, options, program));
  program.full_subgroups =
      program.threads % target.subgroup_size == 0 &&
      analysis::Contains(lowered->body, [](const ir::Instruction& instruction) {
        return instruction.op >= ir::Op::kLaneId && instruction.op <= ir::Op::kTileMap;
      });
  if (options.keep_text) program.ir = ir::Print(*lowered);
  return program;
}

}  // namespace kiln::codegen
