#include "backends/webgpu/panic.h"

#include <dlfcn.h>
#include <execinfo.h>
#include <wgpu.h>

#include <array>
#include <csetjmp>
#include <csignal>
#include <mutex>
#include <span>
#include <string_view>

namespace kiln::backend::webgpu {
namespace {

thread_local sigjmp_buf* way_back = nullptr;
struct sigaction earlier_action;

// A driver's abort, or the allocator's, unwinds nothing, and a watchdog's signal must be obeyed.
bool AbortedByWgpu() {
  Dl_info wgpu = {};
  dladdr(reinterpret_cast<void*>(&wgpuGetVersion), &wgpu);
  std::array<void*, 16> frames = {};
  bool calls_abort = false;
  for (void* frame : std::span(frames).first(backtrace(frames.data(), frames.size()))) {
    Dl_info place = {};
    // A call that never returns may be the last instruction of its function.
    dladdr(static_cast<char*>(frame) - 1, &place);
    if (calls_abort && place.dli_fbase == wgpu.dli_fbase) return true;
    calls_abort =
        place.dli_sname != nullptr && std::string_view(place.dli_sname).ends_with("abort");
  }
  return false;
}

void OnAbort(int signal) {
  if (way_back != nullptr && AbortedByWgpu()) siglongjmp(*way_back, 1);
  sigaction(signal, &earlier_action, nullptr);
  raise(signal);
}

void WatchAborts() {
  // Its first call allocates, which would hang in an abort of the allocator's.
  void* frame = nullptr;
  backtrace(&frame, 1);
  struct sigaction action = {};
  action.sa_handler = OnAbort;
  // The jump then has no signal mask to restore.
  action.sa_flags = SA_NODEFER;
  sigaction(SIGABRT, &action, &earlier_action);
}

}  // namespace

bool SurvivePanic(absl::FunctionRef<void()> call) {
  static std::once_flag watching;
  std::call_once(watching, WatchAborts);
  sigjmp_buf here;
  if (sigsetjmp(here, 0) != 0) {
    way_back = nullptr;
    return false;
  }
  way_back = &here;
  bool returned = true;
  try {
    call();
  } catch (...) {
    // With no handler in sight, some panics abort without unwinding. One that ends here aborts too.
    returned = false;
  }
  way_back = nullptr;
  return returned;
}

}  // namespace kiln::backend::webgpu
