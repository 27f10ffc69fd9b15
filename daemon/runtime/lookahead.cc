#include "daemon/runtime/lookahead.h"

#include <span>
#include <utility>
#include <vector>

#include "daemon/runtime/views.h"

namespace kiln::daemon {
namespace {

// A few milliseconds' worth. A run that gets further looks ahead again when it next must wait.
constexpr int kLookaheadSteps = 1024;
constexpr int kStepsOfAPause = 256;

// Nothing if a view is not valid.
std::optional<codegen::Specialization> SpecializationOf(const ir::Kernel& kernel,
                                                        std::span<const ir::Value> operands,
                                                        Interpreter& interpreter) {
  std::vector<ir::Scalar> scalars;
  for (const ir::Value value : operands.first(kernel.body.arguments.size())) {
    scalars.push_back(interpreter.scalar(value));
  }
  operands = operands.subspan(scalars.size());
  std::vector<codegen::ArrayArgument> arrays;
  for (const ir::ArrayParameter& array : kernel.arrays) {
    std::optional<RunView> view = interpreter.TakeView(operands, array.rank());
    if (!view) return std::nullopt;
    arrays.push_back({view->buffer, std::move(view->layout)});
  }
  return codegen::Specialize(kernel, {scalars, arrays});
}

}  // namespace

void CompileAhead(Programs& programs, Job& job, Scheduler& device,
                  const std::shared_ptr<const Plan>& plan, Interpreter ahead) {
  for (int steps = 0; steps < kLookaheadSteps && !ahead.finished(); ++steps) {
    const ir::Instruction* instruction = ahead.Advance(job);
    if (instruction == nullptr) {
      steps += kStepsOfAPause;
      continue;
    }
    switch (instruction->op) {
      case ir::Op::kLaunch: {
        const size_t kernel = instruction->immediate;
        auto facts = SpecializationOf(plan->ir.kernels[kernel], instruction->operands, ahead);
        if (!facts) return;
        programs.OrderProgram(job, plan, kernel, *std::move(facts), device);
        break;
      }
      case ir::Op::kAllocate: {
        const absl::StatusOr<int64_t> count = CountElements(ahead.Indices(instruction->operands));
        if (!count.ok()) return;
        const ir::Value result = instruction->results[0];
        ahead.buffer(result) = std::make_shared<RunBuffer>(
            Storage{.dtype = plan->ir.types[result].dtype, .elements = *count});
        break;
      }
      case ir::Op::kDisjoint:
        // They nearly always are.
        for (const ir::Value ok : instruction->results) ahead.scalar(ok) = ir::Scalar::Bool(true);
        break;
      case ir::Op::kTune:
        ahead.Enter(instruction->blocks.size());
        break;
      case ir::Op::kRead:
      case ir::Op::kRequire:
      case ir::Op::kCheck:
      case ir::Op::kAssert:
        return;
      default:
        break;
    }
  }
}

}  // namespace kiln::daemon
