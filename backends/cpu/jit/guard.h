#pragma once

#include <llvm/Support/CrashRecoveryContext.h>
#include <llvm/Support/Error.h>
#include <llvm/Support/ErrorHandling.h>
#include <llvm/Support/TargetSelect.h>

#include <mutex>
#include <string>
#include <utility>

#include "absl/status/status.h"

namespace kiln::backend::jit {

inline absl::Status Failure(const std::string& reason) {
  return absl::InternalError("LLVM failed: " + reason);
}

inline absl::Status Failure(llvm::Error error) { return Failure(llvm::toString(std::move(error))); }

inline thread_local std::string fatal_error;

inline void StartLlvm() {
  static std::once_flag once;
  std::call_once(once, [] {
    llvm::InitializeNativeTarget();
    llvm::InitializeNativeTargetAsmPrinter();
    llvm::install_fatal_error_handler([](void* /*data*/, const char* reason, bool /*crash*/) {
      fatal_error = reason;
      if (auto* context = llvm::CrashRecoveryContext::GetCurrent()) context->HandleExit(1);
    });
  });
}

// LLVM's signal handlers, for as long as any thread is inside it. They may allocate, which would
// hang in an abort of the allocator's, so they are not left in place.
class CrashHandlers {
 public:
  CrashHandlers() {
    const std::scoped_lock lock(mutex_);
    ++users_;
    // A signal in a thread that is not inside LLVM goes on to the handler that was there before,
    // and turns them off. So each user turns them on.
    llvm::CrashRecoveryContext::Enable();
  }
  CrashHandlers(const CrashHandlers&) = delete;
  CrashHandlers& operator=(const CrashHandlers&) = delete;
  ~CrashHandlers() {
    const std::scoped_lock lock(mutex_);
    if (--users_ == 0) llvm::CrashRecoveryContext::Disable();
  }

 private:
  static inline std::mutex mutex_;
  static inline int users_ = 0;
};

// Returns what `work` does, which is a StatusOr. LLVM ends the process on many errors; here they
// end only `work`, and all that it had allocated is left behind.
template <typename Work>
auto Guarded(const Work& work) {
  StartLlvm();
  const CrashHandlers handlers;
  fatal_error = "it crashed";
  decltype(work()) result;
  if (!llvm::CrashRecoveryContext().RunSafely([&] { result = work(); })) {
    result = Failure(fatal_error);
  }
  return result;
}

}  // namespace kiln::backend::jit
