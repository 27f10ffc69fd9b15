#include "backends/cpu/pipeline.h"

#include <dlfcn.h>

#include <atomic>
#include <utility>

#include "absl/strings/str_cat.h"
#include "backends/cpu/jit/jit.h"
#include "backends/cpu/thread.h"
#include "backends/host.h"
#include "common/status.h"

namespace kiln::backend::cpu {
namespace {

// Some of LLVM's passes recurse along chains of values, which are as long as a kernel makes them.
constexpr size_t kCompilerStackBytes = 32 << 20;

// On first use, so that a daemon whose work all goes to a GPU never has LLVM in its memory.
absl::StatusOr<const jit::Functions*> LoadJit() {
  static std::atomic<void*> table = nullptr;
  if (table == nullptr) {
    void* library = dlopen(BundledFile(jit::kLibrary).c_str(), RTLD_NOW);
    void* found = library != nullptr ? dlsym(library, jit::kSymbol) : nullptr;
    if (found == nullptr) {
      // NOLINTNEXTLINE(concurrency-mt-unsafe): per thread in glibc.
      return absl::InternalError(absl::StrCat("cannot load ", jit::kLibrary, ": ", dlerror()));
    }
    table = found;
  }
  return static_cast<const jit::Functions*>(table.load());
}

absl::StatusOr<std::shared_ptr<void>> MakeCode(const std::string& text, std::string& object) {
  KILN_ASSIGN_OR_RETURN(const jit::Functions* llvm, LoadJit());
  if (object.empty()) {
    KILN_ASSIGN_OR_RETURN(object, llvm->compile(text, kMaxFrameBytes));
  }
  return llvm->link(object);
}

}  // namespace

absl::StatusOr<std::shared_ptr<Pipeline>> NativePipeline::Create(const codegen::Program& program,
                                                                 std::string* compiled) {
  if (program.arena_bytes > kMaxArenaBytes) {
    return absl::ResourceExhaustedError(
        absl::StrCat("one group of a kernel needs ", program.arena_bytes,
                     " bytes for its arrays and values, and cpu allows ", kMaxArenaBytes));
  }
  std::string unwanted;
  absl::StatusOr<std::shared_ptr<void>> code;
  const auto make = [&] { code = MakeCode(program.source, compiled ? *compiled : unwanted); };
  KILN_RETURN_IF_ERROR(Thread::Start(kCompilerStackBytes, make).status());
  KILN_RETURN_IF_ERROR(code.status());
  return std::make_shared<NativePipeline>(program, *std::move(code));
}

}  // namespace kiln::backend::cpu
