#include <llvm/ExecutionEngine/Orc/AbsoluteSymbols.h>
#include <llvm/ExecutionEngine/Orc/Core.h>
#include <llvm/ExecutionEngine/Orc/ObjectLinkingLayer.h>
#include <llvm/ExecutionEngine/Orc/SelfExecutorProcessControl.h>
#include <llvm/Support/MemoryBuffer.h>

#include <cmath>
#include <cstring>

#include "backends/cpu/jit/guard.h"
#include "backends/cpu/jit/jit.h"

#ifdef __x86_64__
// NOLINTBEGIN(bugprone-reserved-identifier): libgcc's names. Only their addresses are taken.
extern "C" {
void __extendhfsf2();
void __truncdfhf2();
void __truncsfhf2();
}
// NOLINTEND(bugprone-reserved-identifier)
#endif

namespace kiln::backend::jit {
namespace {

namespace orc = llvm::orc;

// All that generated code can reach outside itself: what LLVM calls where a processor has no
// instruction.
orc::SymbolMap Imports(orc::ExecutionSession& session) {
  orc::SymbolMap symbols;
  const auto add = [&](const char* name, auto* function) {
    symbols[session.intern(name)] = {orc::ExecutorAddr::fromPtr(function),
                                     llvm::JITSymbolFlags::Exported};
  };
#define KILN_IMPORT(name) add(#name, &::name)
#define KILN_IMPORT_MATH(name, ...) \
  KILN_IMPORT(name##f);             \
  add(#name, static_cast<double (*)(__VA_ARGS__)>(&::name))
  KILN_IMPORT(memcpy);
  KILN_IMPORT(memmove);
  KILN_IMPORT(memset);
  KILN_IMPORT_MATH(ceil, double);
  KILN_IMPORT_MATH(floor, double);
  KILN_IMPORT_MATH(fma, double, double, double);
  KILN_IMPORT_MATH(fmax, double, double);
  KILN_IMPORT_MATH(fmin, double, double);
  KILN_IMPORT_MATH(fmod, double, double);
  KILN_IMPORT_MATH(ldexp, double, int);
  KILN_IMPORT_MATH(nearbyint, double);
  KILN_IMPORT_MATH(rint, double);
  KILN_IMPORT_MATH(round, double);
  KILN_IMPORT_MATH(roundeven, double);
  KILN_IMPORT_MATH(sqrt, double);
  KILN_IMPORT_MATH(trunc, double);
#ifdef __x86_64__
  KILN_IMPORT(__extendhfsf2);
  KILN_IMPORT(__truncdfhf2);
  KILN_IMPORT(__truncsfhf2);
#endif
#undef KILN_IMPORT_MATH
#undef KILN_IMPORT
  return symbols;
}

// Each program has a session of its own, so that programs share no symbol, page or lock. ORC fills
// pages while they cannot be run, and then makes them read-only.
struct Linked {
  explicit Linked(std::unique_ptr<orc::ExecutorProcessControl> process)
      : session(std::move(process)) {
    session.setErrorReporter([this](llvm::Error cause) { error += toString(std::move(cause)); });
  }
  Linked(const Linked&) = delete;
  Linked& operator=(const Linked&) = delete;
  ~Linked() { llvm::consumeError(session.endSession()); }

  // A lookup says only that it failed. This says why.
  std::string error;
  orc::ExecutionSession session;
  orc::ObjectLinkingLayer layer{session};
};

absl::StatusOr<std::shared_ptr<void>> LinkUnguarded(const std::string& object) {
  auto process = orc::SelfExecutorProcessControl::Create();
  if (!process) return Failure(process.takeError());
  const auto linked = std::make_shared<Linked>(std::move(*process));
  orc::JITDylib& library = linked->session.createBareJITDylib("kernel");
  if (llvm::Error error = llvm::joinErrors(
          library.define(orc::absoluteSymbols(Imports(linked->session))),
          linked->layer.add(library, llvm::MemoryBuffer::getMemBufferCopy(object)))) {
    return Failure(std::move(error));
  }
  auto entry = linked->session.lookup({&library}, "main");
  if (!entry) return Failure(linked->error + " " + toString(entry.takeError()));
  return std::shared_ptr<void>(linked, entry->getAddress().toPtr<void*>());
}

}  // namespace

absl::StatusOr<std::shared_ptr<void>> Link(const std::string& object) {
  return Guarded([&] { return LinkUnguarded(object); });
}

extern "C" [[gnu::visibility("default")]] const Functions kiln_jit = {Compile, Link};

}  // namespace kiln::backend::jit
