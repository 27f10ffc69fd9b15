// From what a client sends to what a device runs, in three cached stages: module, plan, program.
// Programs are kept on disk too. Each tenant has entries of its own.
#pragma once

#include <array>
#include <atomic>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "compiler/check/check.h"
#include "compiler/codegen.h"
#include "daemon/disk_cache.h"
#include "daemon/runtime/cache.h"
#include "daemon/runtime/candidates.h"
#include "daemon/runtime/interpreter.h"
#include "daemon/runtime/scheduler.h"
#include "daemon/runtime/winners.h"
#include "kiln/v1/compute.pb.h"

namespace kiln::daemon {

// As an entry, the whole standard library; and the name of the empty module that stands for none.
inline constexpr std::string_view kLibrary = "std";

struct Module {
  // OK if none is an error; otherwise the first few errors, and how many there are.
  absl::Status Summarize(const lang::Diagnostics& found) const;

  std::string id;
  // Empty if it came as IR.
  std::string source;
  v1::Module ir;
  std::vector<v1::Signature> signatures;
  lang::Diagnostics diagnostics;
  size_t bytes = 0;
};

struct Plan {
  ir::Plan ir;
  FlatPlan flat;
  // One for each kernel. Equal kernels share their programs, whichever module they come from.
  std::vector<std::string> kernel_hashes;
  // One for each tuning.
  std::vector<Candidates> candidates;
  size_t bytes = 0;
};

struct Program {
  // The seconds that one group took lately, in phases of about this size; zero if none has run.
  // Sizes are kept apart because a small grid costs far more for each group than a large one.
  std::atomic<float>& SecondsPerGroup(int phase, int64_t groups) const;

  codegen::Program code;
  std::shared_ptr<backend::Pipeline> pipeline;
  mutable std::array<std::array<std::atomic<float>, 64>, 2> timings = {};
  bool from_disk = false;
  mutable DiskCache::LastUse last_use = Clock::now();
  size_t bytes = 0;
};

// The code of one entry, for people and other tools.
struct Listing {
  lang::Diagnostics diagnostics;
  std::vector<v1::CompileResponse::Artifact> artifacts;
  size_t bytes = 0;
};

// A key for something of this `kind` that is the job's tenant's alone and
// holds only for this device, driver and build.
std::string DeviceKey(const Job& job, const Scheduler& device, std::string_view kind,
                      std::string_view rest);

// Does the compiler's one-time work, which the first request would wait for otherwise.
absl::Status WarmUpCompiler();

class Programs {
 public:
  // `programs` limits those that are loaded, whether a run is using them or not.
  Programs(Metrics& metrics, DiskCache& disk, Allowance& programs, bool revalidate);

  Winners& winners() { return winners_; }
  // Drops the programs that the device has loaded.
  void Forget(const Scheduler& device);

  // The module of a RunRequest or CompileRequest, which is taken out of it. It may have errors.
  template <typename Request>
  Task<Cache<Module>::Result> GetModule(Job& job, Request& request) {
    if (request.has_source()) {
      return FromSource(job, std::move(*request.mutable_source()), request.file_name());
    }
    if (request.has_ir()) return FromIr(job, std::move(*request.mutable_ir()));
    if (!request.has_module_id() &&
        (request.entry() == kLibrary || check::IsLibraryName(request.entry()))) {
      return FromSource(job, "", std::string(kLibrary));
    }
    return FromId(job, request.module_id());
  }
  Task<Cache<Plan>::Result> GetPlan(Job& job, std::shared_ptr<const Module> module,
                                    check::Instance instance, Scheduler& device);
  Task<Cache<Program>::Result> GetProgram(Job& job, std::shared_ptr<const Plan> plan, size_t kernel,
                                          codegen::Specialization specialization, Scheduler& device,
                                          absl::AnyInvocable<void()> on_miss);
  // For a program that the job will soon ask for.
  void OrderProgram(Job& job, std::shared_ptr<const Plan> plan, size_t kernel,
                    codegen::Specialization specialization, Scheduler& device);
  Task<Cache<Listing>::Result> GetListing(Job& job, std::shared_ptr<const Module> module,
                                          check::Instance instance, v1::Emit emit,
                                          Scheduler& device);

 private:
  Task<Cache<Module>::Result> FromSource(Job& job, std::string source, std::string file);
  Task<Cache<Module>::Result> FromIr(Job& job, v1::Module ir);
  Task<Cache<Module>::Result> FromId(Job& job, std::string id);
  // The key of a program on disk, and how to make it.
  std::pair<std::string, Cache<Program>::Make> Recipe(const Job& job,
                                                      std::shared_ptr<const Plan> plan,
                                                      size_t kernel,
                                                      codegen::Specialization specialization,
                                                      Scheduler& device);
  Cache<Program>::Result MakeProgram(const std::string& key, const ir::Kernel& kernel,
                                     const codegen::Specialization& specialization,
                                     backend::Device& device);

  Metrics& metrics_;
  DiskCache& disk_;
  const bool revalidate_;
  Winners winners_;
  Cache<Module> modules_;
  Cache<Plan> plans_;
  Cache<Program> programs_;
  Cache<Listing> listings_;
  // Last, because its threads use the caches until it is destroyed.
  CompilePool pool_;
};

}  // namespace kiln::daemon
