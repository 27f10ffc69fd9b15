#include "tests/fuzz/property.h"

#include <cstdlib>
#include <functional>
#include <iostream>
#include <set>
#include <string>
#include <tuple>

#include "compiler/check/check.h"
#include "compiler/codegen.h"
#include "compiler/ir/print.h"
#include "compiler/lang/parser.h"
#include "compiler/lang/printer.h"
#include "compiler/lang/validate.h"
#include "compiler/plan/fuse.h"
#include "compiler/standalone.h"
#include "compiler/targets.h"

namespace kiln::fuzz {
namespace {

constexpr std::string_view kFile = "input.kiln";
// Unrolling makes legal kernels that would take minutes under the sanitizers.
constexpr size_t kMaxCompiledValues = 5000;

// Reports a breach with the module as text, which is what a regression test needs.
[[noreturn]] void Fail(std::string_view problem, std::string_view text) {
  std::cout << "BREACH: " << problem << "\n" << text << std::flush;
  std::abort();
}

void RequireOk(const absl::Status& status, std::string_view text) {
  if (!status.ok()) Fail(status.ToString(), text);
}

void RequireRoundTrip(const std::string& text) {
  lang::Diagnostics diagnostics;
  const v1::Module again = lang::Parse(text, kFile, diagnostics);
  if (lang::HasErrors(diagnostics)) {
    Fail("the printed module does not parse: " + lang::Render(diagnostics, kFile, text)[0], text);
  }
  RequireOk(lang::ValidateModule(again), text);
  if (const std::string reprinted = lang::Print(again); reprinted != text) {
    Fail("the printed module parses as another:\n" + reprinted, text);
  }
}

// A third of all modules go to a CPU. Of the rest, half go to a device that lacks what it may, to
// reach the fallbacks, and each half gets one driver's workarounds.
ir::Target ChooseTarget(const v1::Module& module) {
  if (module.expressions_size() % 3 == 1)
    return codegen::CpuTarget(4 << (module.expressions_size() / 3 % 3));
  if (module.expressions_size() % 2 == 0) return {.nvidia = true};
  return {.atomic_i64 = false,
          .atomic_add_f32 = false,
          .tiles = {},
          .subgroup_size = 8,
          .lavapipe = true};
}

codegen::Specialization GeneralSpecialization(const ir::Kernel& kernel) {
  codegen::Specialization facts = {.small = false, .optimistic = false};
  for (size_t i = 0; i < kernel.arrays.size(); ++i) {
    facts.arrays.push_back({.same_as = static_cast<int>(i),
                            .contiguous = false,
                            .unit_stride = false,
                            .packs_merge = false,
                            .aligned = false});
  }
  return facts;
}

// Code generation is most of a run's time, and most mutations leave most kernels as they were.
bool IsNew(const ir::Kernel& kernel, const ir::Target& target) {
  static std::set<std::tuple<size_t, ir::Language, int>> seen;
  return seen
      .emplace(std::hash<std::string>()(ir::Print(kernel)), target.language, target.subgroup_size)
      .second;
}

void TryKernel(const ir::Kernel& kernel, const ir::Target& target, std::string_view text) {
  if (kernel.types.size() > kMaxCompiledValues || !IsNew(kernel, target)) return;
  for (const codegen::Specialization& facts :
       {codegen::TypicalSpecialization(kernel), GeneralSpecialization(kernel)}) {
    // That has Compile validate the SPIR-V too.
    const absl::Status status =
        codegen::Compile(kernel, facts, target, {.revalidate = true}).status();
    if (absl::IsUnimplemented(status) || absl::IsResourceExhausted(status)) continue;
    RequireOk(status, text);
  }
}

// As a device gets it, and as `--emit wgsl` gives it.
void TryWgsl(const v1::Module& module, const v1::Signature& signature, std::string_view text) {
  const ir::Target target = codegen::WgslTarget();
  const check::Instance instance = check::TypicalInstance(module, signature);
  lang::Diagnostics diagnostics;
  const absl::StatusOr<ir::Plan> plan = check::Instantiate(module, instance, target, diagnostics);
  if (absl::IsInvalidArgument(plan.status())) return;
  RequireOk(plan.status(), text);
  size_t values = 0;
  ir::Walk(plan->body, [&](const ir::Instruction& launch) {
    if (launch.op == ir::Op::kLaunch) values += plan->kernels[launch.immediate].types.size();
  });
  for (const ir::Kernel& kernel : plan->kernels) TryKernel(kernel, target, text);
  if (values > kMaxCompiledValues) return;
  const absl::Status status =
      codegen::ExportWgsl(signature, instance, *plan, target, true).status();
  if (!absl::IsUnimplemented(status) && !absl::IsResourceExhausted(status)) RequireOk(status, text);
}

// `source` is empty for a module that did not come from text.
void TryValidModule(const v1::Module& module, std::string_view source) {
  const std::string text = lang::Print(module);
  RequireRoundTrip(text);

  lang::Diagnostics diagnostics;
  const std::vector<v1::Signature> signatures = check::CheckModule(module, diagnostics);
  if (!lang::HasErrors(diagnostics)) {
    const ir::Target target = ChooseTarget(module);
    for (const v1::Signature& signature : signatures) {
      if (module.expressions_size() % 3 == 0) TryWgsl(module, signature, text);
      check::Instance instance = check::TypicalInstance(module, signature);
      instance.tuning = true;
      const absl::StatusOr<ir::Plan> plan =
          plan::Fuse(check::Instantiate(module, instance, target, diagnostics));
      if (absl::IsInvalidArgument(plan.status())) continue;
      RequireOk(plan.status(), text);
      for (const ir::Kernel& kernel : plan->kernels) TryKernel(kernel, target, text);
    }
  }
  lang::Render(diagnostics, kFile, source);
}

}  // namespace

void TrySource(std::string_view source) {
  lang::Diagnostics diagnostics;
  const v1::Module module = lang::Parse(source, kFile, diagnostics);
  lang::Render(diagnostics, kFile, source);
  if (lang::HasErrors(diagnostics)) return;
  RequireOk(lang::ValidateModule(module), source);
  TryValidModule(module, source);
}

void TryModule(const v1::Module& module) {
  const absl::Status status = lang::ValidateModule(module);
  if (absl::IsInvalidArgument(status)) return;
  RequireOk(status, "");
  TryValidModule(module, "");
}

}  // namespace kiln::fuzz
