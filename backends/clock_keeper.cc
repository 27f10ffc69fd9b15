#include "backends/clock_keeper.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cstdlib>
#include <iostream>
#include <limits>
#include <utility>

#include "absl/log/log.h"
#include "absl/strings/str_cat.h"
#include "backends/call_library.h"
#include "common/status.h"

namespace kiln::backend {

ClockKeeper::ClockKeeper(std::vector<std::string> command, Clock::duration linger)
    : command_(std::move(command)), linger_(linger) {}

void ClockKeeper::NoteWork() {
  const std::scoped_lock lock(mutex_);
  if (!std::exchange(last_work_, Clock::now())) process_ = Spawn();
}

pid_t ClockKeeper::Spawn() {
  std::array<int, 2> ends = {};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) return -1;
  input_ = ends[1];
  std::vector<char*> words;
  words.reserve(command_.size() + 1);
  for (std::string& word : command_) words.push_back(word.data());
  words.push_back(nullptr);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, ends[0], STDIN_FILENO);
  pid_t process = -1;
  const int error = posix_spawn(&process, words[0], &actions, nullptr, words.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  close(ends[0]);
  if (error == 0) return process;
  LOG(WARNING) << absl::ErrnoToStatus(error, "cannot hold the card's clocks").message();
  return -1;
}

bool ClockKeeper::Tidy(Clock::time_point now) {
  std::unique_lock lock(mutex_);
  if (!last_work_) return false;
  if (now - *last_work_ < linger_) {
    if (process_ > 0 && waitpid(process_, nullptr, WNOHANG) != 0) process_ = -1;
    return true;
  }
  last_work_.reset();
  if (input_ >= 0) close(std::exchange(input_, -1));
  const pid_t process = std::exchange(process_, -1);
  lock.unlock();
  if (process > 0) waitpid(process, nullptr, 0);
  return false;
}

std::unique_ptr<ClockKeeper> KeeperOf(const std::string& uuid, const DiscoverOptions& options) {
  if (options.hold_clocks.count() == 0) return nullptr;
  std::vector<std::string> command = options.clock_holder;
  command.push_back(uuid);
  return std::make_unique<ClockKeeper>(std::move(command), options.hold_clocks);
}

absl::Status HoldClocks(const std::string& uuid) {
  // NOLINTBEGIN(concurrency-mt-unsafe): the process has one thread.
  // CUDA then sets up this card alone, as its device 0.
  setenv("CUDA_VISIBLE_DEVICES", absl::StrCat("GPU-", uuid).c_str(), 1);
  void* const cuda = dlopen("libcuda.so.1", RTLD_NOW);
  if (cuda == nullptr) return absl::NotFoundError(dlerror());
  // NOLINTEND(concurrency-mt-unsafe)
  int device = 0;
  void* context = nullptr;
  KILN_RETURN_IF_ERROR(CallLibrary(cuda, "cuInit", 0U));
  KILN_RETURN_IF_ERROR(CallLibrary(cuda, "cuDeviceGet", &device, 0));
  KILN_RETURN_IF_ERROR(CallLibrary(cuda, "cuDevicePrimaryCtxRetain", &context, device));
  KILN_RETURN_IF_ERROR(CallLibrary(cuda, "cuCtxSetCurrent", context));
  // It runs no kernel, so it needs no stacks for the card's threads.
  constexpr int kStackSizeLimit = 0;
  CallLibrary(cuda, "cuCtxSetLimit", kStackSizeLimit, size_t{0}).IgnoreError();
  std::cin.ignore(std::numeric_limits<std::streamsize>::max());
  return absl::OkStatus();
}

}  // namespace kiln::backend
