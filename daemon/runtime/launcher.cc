#include "daemon/runtime/launcher.h"

#include <algorithm>
#include <optional>

#include "compiler/analysis/access.h"
#include "daemon/runtime/lookahead.h"
#include "daemon/runtime/views.h"

namespace kiln::daemon {

Launcher::Launcher(Runtime& runtime, Job& job, Scheduler& scheduler,
                   std::shared_ptr<LaunchMemo> memo, Interpreter& interpreter, Recorder& recorder)
    : runtime_(runtime),
      job_(job),
      scheduler_(scheduler),
      memo_(std::move(memo)),
      plan_(memo_->plan),
      interpreter_(interpreter),
      recorder_(recorder),
      tally_of_kernel_(plan_->ir.kernels.size()) {}

absl::Status Launcher::TakeView(std::span<const ir::Value>& operands, int rank) {
  std::optional<RunView> view = interpreter_.TakeView(operands, rank);
  // The plan has checked it. Kernels check subscripts only against the view, so test it again.
  if (!view) {
    return absl::InternalError(
        absl::StrCat(plan_->ir.name, ": the plan made a view that leaves its buffer"));
  }
  buffers_.push_back(view->buffer);
  arrays_.push_back({view->buffer, std::move(view->layout)});
  return absl::OkStatus();
}

template <typename Arrays, typename MayBeIdentical>
absl::Status Launcher::RefuseOverlaps(const std::string& callee, uint32_t line,
                                      const Arrays& arrays,
                                      const MayBeIdentical& may_be_identical) const {
  const auto refuse = [&](Overlap overlap, int written, std::string_view other) {
    return Invalid("OVERLAP", callee, ": ", arrays[written].name, " is written and ",
                   overlap == Overlap::kYes ? "overlaps " : "cannot be shown not to overlap ",
                   other, line == 0 ? "" : absl::StrCat(" (line ", line, ")"));
  };
  for (int a = 0; a < arrays.size(); ++a) {
    if (!arrays[a].written) continue;
    const ir::Layout& view = arrays_[a].layout;
    if (const Overlap self = FindSelfOverlap(view); self != Overlap::kNo) {
      return refuse(self, a, "itself");
    }
    for (int b = 0; b < arrays.size(); ++b) {
      if (buffers_[b] != buffers_[a] || (b <= a && arrays[b].written)) continue;
      if (Identical(view, arrays_[b].layout) && may_be_identical(a, b)) continue;
      const Overlap overlap = FindOverlap(view, arrays_[b].layout);
      if (overlap == Overlap::kNo) continue;
      if (arrays[a].name != arrays[b].name) return refuse(overlap, a, arrays[b].name);
      return refuse(
          overlap, a,
          "another view of the same array; copy one first, or make the view inside the loop");
    }
  }
  return absl::OkStatus();
}

absl::Status Launcher::CheckDisjoint(const ir::Instruction& instruction) {
  absl::Status status = RefuseCall(instruction);
  if (instruction.results.empty()) return status;
  interpreter_.scalar(instruction.results[0]) = ir::Scalar::Bool(status.ok());
  return absl::OkStatus();
}

absl::Status Launcher::RefuseCall(const ir::Instruction& instruction) {
  const ir::Call& call = plan_->ir.calls[instruction.immediate];
  arrays_.clear();
  buffers_.clear();
  std::span<const ir::Value> operands = instruction.operands;
  for (const ir::Call::Array& array : call.arrays) {
    KILN_RETURN_IF_ERROR(TakeView(operands, array.rank));
  }
  const uint32_t line = call.callee == plan_->ir.name ? 0 : instruction.position.line;
  return RefuseOverlaps(call.callee, line, call.arrays, [&](int a, int b) {
    return call.arrays[a].may_be_identical && call.arrays[b].may_be_identical;
  });
}

absl::Status Launcher::TakeOperands(const ir::Instruction& instruction) {
  const ir::Kernel& kernel = plan_->ir.kernels[instruction.immediate];
  scalars_.clear();
  arrays_.clear();
  buffers_.clear();
  std::span<const ir::Value> operands = instruction.operands;
  for (const ir::Value value : operands.first(kernel.body.arguments.size())) {
    scalars_.push_back(interpreter_.scalar(value));
  }
  operands = operands.subspan(scalars_.size());
  for (const ir::ArrayParameter& array : kernel.arrays) {
    KILN_RETURN_IF_ERROR(TakeView(operands, array.rank()));
  }
  return absl::OkStatus();
}

bool Launcher::OperandsEqual(const Prepared& prepared) const {
  if (prepared.program == nullptr || prepared.scalars != scalars_) return false;
  bool same_buffers = true;
  for (size_t i = 0; i < arrays_.size(); ++i) {
    if (prepared.arrays[i].layout != arrays_[i].layout) return false;
    same_buffers &= prepared.arrays[i].buffer == arrays_[i].buffer;
  }
  // Others will do, if the same views share them.
  for (size_t i = 1; i < arrays_.size() && !same_buffers; ++i) {
    for (size_t j = 0; j < i; ++j) {
      const bool shared = prepared.arrays[i].buffer == prepared.arrays[j].buffer;
      if (shared != (arrays_[i].buffer == arrays_[j].buffer)) return false;
    }
  }
  return true;
}

Task<absl::StatusOr<const Program*>> Launcher::GetProgram(
    size_t kernel, const codegen::Specialization& specialization) {
  std::string key = specialization.Key();
  auto& programs = memo_->kernels[kernel].programs;
  for (const auto& [known, program] : programs) {
    if (known == key) co_return program.get();
  }
  const Clock::time_point start = Clock::now();
  const auto look_ahead = [&] {
    CompileAhead(runtime_.programs(), job_, scheduler_, plan_, interpreter_);
  };
  Cache<Program>::Result program = co_await runtime_.programs().GetProgram(
      job_, plan_, kernel, specialization, scheduler_, look_ahead);
  compile_time_ += Clock::now() - start;
  KILN_CO_RETURN_IF_ERROR(program.status());
  co_return programs.emplace_back(std::move(key), *std::move(program)).second.get();
}

Task<> Launcher::Prepare(const ir::Instruction& instruction, Prepared& prepared) {
  const size_t index = instruction.immediate;
  const uint32_t line = instruction.position.line;
  const ir::Kernel& kernel = plan_->ir.kernels[index];
  KILN_CO_RETURN_IF_ERROR(RefuseOverlaps(kernel.name, line, kernel.arrays, [&](int a, int b) {
    const auto [answer, unknown] = memo_->may_be_identical.try_emplace({index, a, b});
    if (unknown) answer->second = analysis::Accesses(kernel).MayBeIdentical(a, b);
    return answer->second;
  }));
  const codegen::LaunchArguments arguments = {scalars_, arrays_};
  codegen::Specialization specialization = codegen::Specialize(kernel, arguments);
  const Program* program = nullptr;
  std::optional<codegen::Launch> launch;
  while (!launch) {
    KILN_CO_ASSIGN_OR_RETURN(program, co_await GetProgram(index, specialization));
    KILN_CO_ASSIGN_OR_RETURN(launch, codegen::Prepare(program->code, arguments));
    if (!std::exchange(specialization.optimistic, false) && !launch) {
      co_return absl::InternalError(absl::StrCat(kernel.name, ": no program takes the arguments"));
    }
  }
  prepared.scalars = scalars_;
  prepared.arrays = arrays_;
  prepared.program = program;
  prepared.launch = *std::move(launch);
  co_return absl::OkStatus();
}

Task<> Launcher::Launch(const ir::Instruction& instruction) {
  KILN_CO_RETURN_IF_ERROR(TakeOperands(instruction));
  Prepared& prepared = memo_->prepared[&instruction];
  if (!OperandsEqual(prepared)) {
    KILN_CO_RETURN_IF_ERROR(co_await Prepare(instruction, prepared));
  }
  const codegen::Launch& launch = prepared.launch;

  Storage scratch;
  if (std::ranges::count(launch.slots, codegen::Launch::kScratch, &codegen::Launch::Slot::array) >
      0) {
    KILN_CO_ASSIGN_OR_RETURN(
        scratch, co_await recorder_.Allocate("the scratch memory of a launch", ir::DType::kU8,
                                             std::span(&launch.scratch_bytes, 1)));
  }
  const bool idle = std::ranges::all_of(launch.phases, [](int64_t groups) { return groups == 0; });
  backend::Dispatch dispatch = {.scalars = launch.scalars};
  for (const codegen::Launch::Slot& slot : launch.slots) {
    RunBuffer* buffer = slot.array == codegen::Launch::kScratch ? nullptr : buffers_[slot.array];
    dispatch.slots.push_back(
        {buffer ? buffer->buffer : scratch.buffer, slot.byte_offset, slot.written});
    if (buffer && slot.written && !idle) {
      buffer->first_write = std::min(buffer->first_write, recorder_.batches());
    }
  }
  const absl::Status status = co_await recorder_.Launch(
      *prepared.program, std::move(dispatch), launch.phases, TallyFor(instruction.immediate));
  recorder_.Release(scratch);
  co_return status;
}

KernelTally* Launcher::TallyFor(size_t kernel) {
  const ir::Kernel& code = plan_->ir.kernels[kernel];
  KernelTally*& tally = tally_of_kernel_[kernel];
  if (tally != nullptr || code.implicit || !counting_) return tally;
  std::optional<LaunchMeter>& meter = memo_->kernels[kernel].meter;
  if (!meter) meter = runtime_.metrics().ForKernel(recorder_.account(), code.name);
  const auto [named, added] = tallies_.try_emplace(code.name, *meter);
  if (added) tally_order_.push_back(code.name);
  tally = &named->second;
  return tally;
}

void Launcher::Report(v1::Done& done) const {
  for (const std::string_view name : tally_order_) {
    const KernelTally& tally = tallies_.at(name);
    v1::Done::Kernel& kernel = *done.add_kernels();
    kernel.set_name(name);
    kernel.set_launches(tally.launches);
    kernel.set_device_seconds(tally.seconds);
    done.set_launches(done.launches() + tally.launches);
  }
}

}  // namespace kiln::daemon
