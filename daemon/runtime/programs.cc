#include "daemon/runtime/programs.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <utility>

#include "compiler/emit/spirv.h"
#include "compiler/encoding.h"
#include "compiler/ir/print.h"
#include "compiler/lang/parser.h"
#include "compiler/lang/validate.h"
#include "compiler/plan/fuse.h"
#include "compiler/standalone.h"
#include "compiler/targets.h"

namespace kiln::daemon {
namespace {

constexpr size_t kCacheBytes = size_t{256} << 20;
// What any entry is taken to cost, which bounds their number too.
constexpr size_t kEntryBytes = size_t{64} << 10;
// About what is left of an error's 3 KiB once the message is encoded and repeated in the details.
constexpr size_t kSummaryBytes = 850;

std::string KeyOf(const Job& job, std::string_view rest) {
  return absl::StrCat(job.tenant().size(), ":", job.tenant(), rest);
}

std::string KeyOf(const Job& job, const Module& module, const check::Instance& instance,
                  const Scheduler& device) {
  std::string key = KeyOf(job, absl::StrCat(module.id, device.info().name, " ", instance.entry));
  for (const auto& argument : instance.arguments) {
    absl::StrAppend(&key, " ", argument ? ir::Name(argument->dtype) : "-", ":",
                    argument ? argument->rank : 0);
  }
  for (const auto& [name, generic] : instance.generics) {
    uint64_t bits = 0;
    std::visit([&](auto value) { std::memcpy(&bits, &value, sizeof value); }, generic);
    absl::StrAppend(&key, " ", name, "=", generic.index(), ":", bits);
  }
  return key;
}

// What is on disk serves a device that has been reopened, but what the old one loaded does not.
std::string LoadedKey(const Scheduler& device, std::string_view stored_key) {
  return absl::StrCat(device.serial(), " ", stored_key);
}

std::shared_ptr<const Module> Check(Module module) {
  if (!lang::HasErrors(module.diagnostics)) {
    module.signatures = check::CheckModule(module.ir, module.diagnostics);
  }
  module.bytes = kEntryBytes + module.source.size() + module.ir.SpaceUsedLong();
  for (const lang::Diagnostic& diagnostic : module.diagnostics) {
    module.bytes += sizeof diagnostic + diagnostic.message.size();
  }
  return std::make_shared<Module>(std::move(module));
}

size_t BytesOf(const ir::Function& function) {
  size_t bytes = 64 * function.types.size() + 256 * function.sites.size();
  ir::Walk(function.body, [&](const ir::Instruction& instruction) {
    bytes += 2 * sizeof instruction + sizeof(ir::Value) * instruction.operands.size();
  });
  for (const auto& table : function.tables) bytes += sizeof(ir::Scalar) * table.size();
  return bytes;
}

Cache<Plan>::Result MakePlan(const Module& module, const check::Instance& instance,
                             const ir::Target& target) {
  lang::Diagnostics diagnostics;
  absl::StatusOr<ir::Plan> made = check::Instantiate(module.ir, instance, target, diagnostics);
  if (absl::IsInvalidArgument(made.status())) {
    KILN_RETURN_IF_ERROR(module.Summarize(diagnostics));
    return WithReason(made.status(), "BAD_ARGUMENT");
  }
  auto plan = std::make_shared<Plan>();
  KILN_ASSIGN_OR_RETURN(plan->ir, plan::Fuse(std::move(made)));
  plan->flat = FlatPlan::From(plan->ir);
  plan->candidates = SurveyCandidates(plan->ir, target);
  plan->bytes = kEntryBytes + BytesOf(plan->ir);
  for (const ir::Kernel& kernel : plan->ir.kernels) {
    plan->kernel_hashes.push_back(Hash(ir::Print(kernel) + codegen::Encode(kernel.arrays)));
    plan->bytes += BytesOf(kernel);
  }
  return plan;
}

// A form that the device does not take is written for a typical device that does.
ir::Target TargetFor(v1::Emit emit, const ir::Target& device) {
  if (emit == v1::EMIT_IR) return device;
  // It is for another host, whatever this daemon has.
  if (emit == v1::EMIT_WGSL) return codegen::GenericTarget(ir::Language::kWgsl);
  const ir::Language language = emit == v1::EMIT_LLVM ? ir::Language::kLlvm : ir::Language::kSpirv;
  return language == device.language ? device : codegen::GenericTarget(language);
}

Cache<Listing>::Result MakeListing(const Module& module, const check::Instance& instance,
                                   v1::Emit emit, const ir::Target& target, bool revalidate) {
  auto listing = std::make_shared<Listing>();
  absl::StatusOr<ir::Plan> plan =
      check::Instantiate(module.ir, instance, target, listing->diagnostics);
  // A fused launch needs Kiln to choose between it and the loops that it stands for.
  if (emit != v1::EMIT_WGSL) plan = plan::Fuse(std::move(plan));
  listing->bytes = kEntryBytes;
  if (lang::HasErrors(listing->diagnostics)) return listing;
  KILN_RETURN_IF_ERROR(plan.status());
  const auto add = [&](const std::string& name, std::string content) {
    listing->bytes += content.size();
    v1::CompileResponse::Artifact& artifact = listing->artifacts.emplace_back();
    artifact.set_name(name);
    *(emit == v1::EMIT_SPIRV ? artifact.mutable_binary() : artifact.mutable_text()) =
        std::move(content);
  };
  if (emit == v1::EMIT_WGSL) {
    const std::vector<v1::Signature> signatures =
        check::IsLibraryName(instance.entry) ? check::LibrarySignatures() : module.signatures;
    KILN_ASSIGN_OR_RETURN(const v1::Signature* signature,
                          check::FindEntry(signatures, instance.entry));
    KILN_ASSIGN_OR_RETURN(std::vector<codegen::StandaloneShader> shaders,
                          codegen::ExportWgsl(*signature, instance, *plan, target, revalidate));
    for (codegen::StandaloneShader& shader : shaders) add(shader.kernel, std::move(shader.text));
    return listing;
  }
  if (emit == v1::EMIT_IR) add(plan->name, ir::Print(*plan));
  for (const ir::Kernel& kernel : plan->kernels) {
    KILN_ASSIGN_OR_RETURN(codegen::Program program,
                          codegen::Compile(kernel, codegen::TypicalSpecialization(kernel), target,
                                           {.keep_text = true, .revalidate = revalidate}));
    if (emit == v1::EMIT_SPIRV) {
      add(kernel.name, std::string(reinterpret_cast<const char*>(program.spirv.data()),
                                   sizeof(uint32_t) * program.spirv.size()));
    } else {
      add(kernel.name, std::move(emit == v1::EMIT_IR ? program.ir : program.source));
    }
  }
  return listing;
}

}  // namespace

absl::Status Module::Summarize(const lang::Diagnostics& found) const {
  lang::Diagnostics first;
  size_t errors = 0;
  for (const lang::Diagnostic& diagnostic : found) {
    if (diagnostic.severity != lang::Diagnostic::Severity::kError) continue;
    if (++errors <= 20) first.push_back(diagnostic);
  }
  if (errors == 0) return absl::OkStatus();
  std::string message;
  for (const std::string& text : lang::Render(first, ir, source)) {
    if (!message.empty() && message.size() + text.size() > kSummaryBytes) break;
    absl::StrAppend(&message, message.empty() ? "" : "\n", Abridge(text, kSummaryBytes));
    --errors;
  }
  if (errors > 0) absl::StrAppend(&message, "\nand ", errors, " more; Compile returns them all");
  return Invalid("COMPILE_ERROR", message);
}

std::atomic<float>& Program::SecondsPerGroup(int phase, int64_t groups) const {
  return timings[std::min(phase, 1)][std::bit_width(static_cast<uint64_t>(groups))];
}

std::string DeviceKey(const Job& job, const Scheduler& device, std::string_view kind,
                      std::string_view rest) {
  return KeyOf(job, absl::StrCat(device.fingerprint(), kind, " ", rest));
}

// It reaches the prelude, the math library, glslang's built-in symbols and the SPIR-V validator.
absl::Status WarmUpCompiler() {
  Module module;
  module.ir = lang::Parse(
      "kernel warm(x: mut [n]f32) { parallel i in 0..n { x[i] = exp2(clamp(x[i], 0, 1)); } }", "",
      module.diagnostics);
  const std::shared_ptr<const Module> checked = Check(std::move(module));
  const check::Instance instance = check::TypicalInstance(checked->ir, checked->signatures.at(0));
  return MakeListing(*checked, instance, v1::EMIT_SPIRV, {}, false).status();
}

Programs::Programs(Metrics& metrics, DiskCache& disk, Allowance& programs, bool revalidate)
    : metrics_(metrics),
      disk_(disk),
      revalidate_(revalidate),
      winners_(disk, metrics),
      modules_("module", kCacheBytes, pool_, metrics,
               [](Tenant& tenant) -> Allowance& { return tenant.quota(Quota::kModules); }),
      plans_("plan", kCacheBytes, pool_, metrics),
      programs_("program", kCacheBytes, pool_, metrics,
                [&programs](Tenant& /*tenant*/) -> Allowance& { return programs; }),
      listings_("listing", kCacheBytes / 16, pool_, metrics) {}

void Programs::Forget(const Scheduler& device) { programs_.DropAll(LoadedKey(device, "")); }

Task<Cache<Module>::Result> Programs::FromSource(Job& job, std::string source, std::string file) {
  Module module = {.id = Hash(absl::StrCat("source", Hash(source), file))};
  module.source = std::move(source);
  std::string key = KeyOf(job, module.id);
  Cache<Module>::Make make = [module = std::move(module), file = std::move(file)]() mutable {
    module.ir = lang::Parse(module.source, file, module.diagnostics);
    return Check(std::move(module));
  };
  co_return co_await modules_.Get(job, std::move(key), std::move(make));
}

Task<Cache<Module>::Result> Programs::FromIr(Job& job, v1::Module ir) {
  Module module = {.id = Hash(absl::StrCat("ir", ir.SerializeAsString()))};
  module.ir = std::move(ir);
  std::string key = KeyOf(job, module.id);
  Cache<Module>::Make make = [module = std::move(module)]() mutable -> Cache<Module>::Result {
    KILN_RETURN_IF_ERROR(WithReason(lang::ValidateModule(module.ir), "MALFORMED_IR"));
    return Check(std::move(module));
  };
  co_return co_await modules_.Get(job, std::move(key), std::move(make));
}

Task<Cache<Module>::Result> Programs::FromId(Job& job, std::string id) {
  if (id.empty()) {
    co_return Invalid(
        "NO_MODULE",
        "the request has no source, ir or module_id, which only std.NAME can do without");
  }
  if (std::shared_ptr<const Module> module = modules_.Find(KeyOf(job, id))) co_return module;
  co_return Error(absl::StatusCode::kNotFound, "MODULE_NOT_FOUND", "there is no module ", Quote(id),
                  "; send it again");
}

Task<Cache<Plan>::Result> Programs::GetPlan(Job& job, std::shared_ptr<const Module> module,
                                            check::Instance instance, Scheduler& device) {
  instance.tuning = true;
  std::string key = KeyOf(job, *module, instance, device);
  return plans_.Get(job, std::move(key),
                    [module = std::move(module), instance = std::move(instance), &device] {
                      return MakePlan(*module, instance, device.info().target);
                    });
}

Cache<Program>::Result Programs::MakeProgram(const std::string& key, const ir::Kernel& kernel,
                                             const codegen::Specialization& specialization,
                                             backend::Device& device) {
  auto program = std::make_shared<Program>();
  std::string compiled;
  program->from_disk = codegen::Decode(disk_.Find(key).value_or(""), program->code, compiled);
  metrics_.CountDiskLookup("program", program->from_disk);
  if (!program->from_disk) {
    compiled.clear();
    KILN_ASSIGN_OR_RETURN(program->code,
                          codegen::Compile(kernel, specialization, device.info().target,
                                           {.revalidate = revalidate_}));
    // A driver remembers what it has compiled, and its speed would tell one tenant of another's.
    if (!program->code.spirv.empty()) codegen::AddNote(program->code.spirv, Hash(key));
    if (device.info().target.language == ir::Language::kWgsl) {
      absl::StrAppend(&program->code.source, "// ", Hash(key), "\n");
    }
  }
  KILN_ASSIGN_OR_RETURN(program->pipeline, device.Load(program->code, &compiled));
  if (!program->from_disk) disk_.Store(key, codegen::Encode(program->code, compiled));
  // The driver's copy cannot be measured, and is several times the size of the SPIR-V, or about
  // that of the text.
  program->bytes = kEntryBytes + 8 * sizeof(uint32_t) * program->code.spirv.size() +
                   2 * program->code.source.size();
  return program;
}

std::pair<std::string, Cache<Program>::Make> Programs::Recipe(
    const Job& job, std::shared_ptr<const Plan> plan, size_t kernel,
    codegen::Specialization specialization, Scheduler& device) {
  const std::string key =
      DeviceKey(job, device, "program", plan->kernel_hashes[kernel] + specialization.Key());
  return {key,
          [this, key, plan = std::move(plan), kernel, facts = std::move(specialization), &device] {
            return MakeProgram(key, plan->ir.kernels[kernel], facts, device.device());
          }};
}

Task<Cache<Program>::Result> Programs::GetProgram(Job& job, std::shared_ptr<const Plan> plan,
                                                  size_t kernel,
                                                  codegen::Specialization specialization,
                                                  Scheduler& device,
                                                  absl::AnyInvocable<void()> on_miss) {
  // GCC 15 mishandles a structured binding in a coroutine.
  auto recipe = Recipe(job, std::move(plan), kernel, std::move(specialization), device);
  Cache<Program>::Result program = co_await programs_.Get(
      job, LoadedKey(device, recipe.first), std::move(recipe.second), std::move(on_miss));
  if (program.ok()) disk_.Touch(recipe.first, (*program)->last_use);
  co_return program;
}

void Programs::OrderProgram(Job& job, std::shared_ptr<const Plan> plan, size_t kernel,
                            codegen::Specialization specialization, Scheduler& device) {
  auto [key, make] = Recipe(job, std::move(plan), kernel, std::move(specialization), device);
  programs_.Anticipate(job, LoadedKey(device, key), std::move(make));
}

Task<Cache<Listing>::Result> Programs::GetListing(Job& job, std::shared_ptr<const Module> module,
                                                  check::Instance instance, v1::Emit emit,
                                                  Scheduler& device) {
  std::string key = absl::StrCat(KeyOf(job, *module, instance, device), " ", emit);
  return listings_.Get(
      job, std::move(key),
      [this, module = std::move(module), instance = std::move(instance), emit, &device] {
        return MakeListing(*module, instance, emit, TargetFor(emit, device.info().target),
                           revalidate_);
      });
}

}  // namespace kiln::daemon
