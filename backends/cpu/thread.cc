#include "backends/cpu/thread.h"

namespace kiln::backend::cpu {

absl::StatusOr<std::unique_ptr<Thread>> Thread::Start(size_t stack_bytes,
                                                      absl::AnyInvocable<void()> work) {
  auto thread = std::make_unique<Thread>(std::move(work));
  const auto run = [](void* self) -> void* {
    static_cast<Thread*>(self)->work_();
    return nullptr;
  };
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, stack_bytes);
  pthread_t handle = {};
  const int error = pthread_create(&handle, &attributes, run, thread.get());
  pthread_attr_destroy(&attributes);
  if (error != 0) return absl::ResourceExhaustedError("the system allows no more threads");
  thread->handle_ = handle;
  return thread;
}

Thread::~Thread() {
  if (handle_) pthread_join(*handle_, nullptr);
}

}  // namespace kiln::backend::cpu
