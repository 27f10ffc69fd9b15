#include "daemon/runtime/task.h"

#include <array>
#include <new>

namespace kiln::daemon {
namespace {

constexpr size_t kFrameStep = 64;
constexpr size_t kLargestSpareFrame = 4096;
#if defined(__SANITIZE_ADDRESS__)
// A frame that is kept could be used after its end unnoticed.
constexpr size_t kSpareFrameBytes = 0;
#else
// Those of one batch of a pipeline's operations.
constexpr size_t kSpareFrameBytes = size_t{2} << 20;
#endif

// One thread's, in a list for each size.
struct SpareFrames {
  struct Frame {
    Frame* next;
  };

  SpareFrames() = default;
  SpareFrames(const SpareFrames&) = delete;
  ~SpareFrames() {
    for (Frame*& list : lists) {
      while (list != nullptr) ::operator delete(std::exchange(list, list->next));
    }
  }

  std::array<Frame*, kLargestSpareFrame / kFrameStep + 1> lists = {};
  size_t bytes = 0;
};

thread_local SpareFrames spare_frames;

size_t StepsOfFrame(size_t bytes) { return (bytes + kFrameStep - 1) / kFrameStep; }

}  // namespace

// Inlined, these would seem to GCC not to be a pair.
[[gnu::noinline]] void* PooledFrame::operator new(size_t bytes) {
  const size_t steps = StepsOfFrame(bytes);
  SpareFrames& spare = spare_frames;
  if (bytes > kLargestSpareFrame || spare.lists[steps] == nullptr) {
    return ::operator new(steps * kFrameStep);
  }
  spare.bytes -= steps * kFrameStep;
  return std::exchange(spare.lists[steps], spare.lists[steps]->next);
}

[[gnu::noinline]] void PooledFrame::operator delete(void* frame, size_t bytes) {
  const size_t steps = StepsOfFrame(bytes);
  SpareFrames& spare = spare_frames;
  if (bytes > kLargestSpareFrame || spare.bytes + steps * kFrameStep > kSpareFrameBytes) {
    ::operator delete(frame);
    return;
  }
  spare.bytes += steps * kFrameStep;
  spare.lists[steps] = new (frame) SpareFrames::Frame{spare.lists[steps]};
}

}  // namespace kiln::daemon
