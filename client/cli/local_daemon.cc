#include "client/cli/local_daemon.h"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <chrono>
#include <csignal>
#include <cstdlib>
#include <system_error>
#include <thread>
#include <utility>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "client/cli/console.h"

namespace kiln::cli {
namespace {

namespace fs = std::filesystem;
using std::chrono::steady_clock;

constexpr std::chrono::seconds kStartLimit{60};
constexpr std::chrono::seconds kStopLimit{3};

std::system_error CannotStart(const std::string& what, int number = errno) {
  return {number, std::generic_category(), "--local: " + what};
}

fs::path PrivateFolder() {
  // A socket's whole path must fit in 107 bytes.
  constexpr size_t kLongestParent = 80;
  std::error_code error;
  fs::path parent = fs::temp_directory_path(error);
  if (error || parent.native().size() > kLongestParent) parent = "/tmp";
  std::string name = parent / "kiln-XXXXXX";
  if (mkdtemp(name.data()) == nullptr) {
    throw CannotStart("cannot make a folder in " + parent.string());
  }
  return name;
}

std::string LastOf(int file) {
  constexpr off_t kMostBytes = 8192;
  const off_t start = std::max<off_t>(lseek(file, 0, SEEK_END) - kMostBytes, 0);
  std::string text(kMostBytes, '\0');
  text.resize(std::max<ssize_t>(pread(file, text.data(), text.size(), start), 0));
  return std::string(absl::StripTrailingAsciiWhitespace(text));
}

}  // namespace

LocalDaemon::LocalDaemon(const std::stop_token& stop, bool tcp)
    : folder_(PrivateFolder()),
      address_(tcp ? "127.0.0.1:0" : "unix:" + (folder_ / "sock").string()) {
  absl::Cleanup undo = [this] { Stop(); };
  Start(fs::read_symlink("/proc/self/exe").parent_path() / "kilnd");
  if (!AwaitReady(stop)) {
    if (stop.stop_requested()) throw QuietFailure();
    throw std::runtime_error("--local: kilnd did not start" + Stop());
  }
  if (!tcp) HideSocket();
  RemoveFolder();
  std::move(undo).Cancel();
}

LocalDaemon::~LocalDaemon() {
  if (const std::string trouble = Stop(); !trouble.empty()) Note("kilnd ended badly" + trouble);
}

// A socket that has been unlinked can still be reached through a descriptor of it. So connections
// can be made at any time, and yet not even SIGKILL leaves a file behind.
void LocalDaemon::HideSocket() {
  socket_ = open((folder_ / "sock").c_str(), O_PATH | O_CLOEXEC);
  if (socket_ < 0) throw CannotStart("cannot open the daemon's socket");
  address_ = absl::StrCat("unix:/proc/self/fd/", socket_);
}

void LocalDaemon::RemoveFolder() {
  std::error_code ignored;
  fs::remove_all(std::exchange(folder_, {}), ignored);
}

void LocalDaemon::Start(const fs::path& program) {
  std::array<int, 2> input = {-1, -1};
  std::array<int, 2> output = {-1, -1};
  posix_spawn_file_actions_t files;
  posix_spawnattr_t attributes;
  posix_spawn_file_actions_init(&files);
  posix_spawnattr_init(&attributes);
  const absl::Cleanup release = [&] {
    posix_spawn_file_actions_destroy(&files);
    posix_spawnattr_destroy(&attributes);
    close(input[0]);
    close(output[1]);
    input_ = input[1];
    output_ = output[0];
  };
  // The log is a file in memory, which unlike a pipe cannot fill up and block the daemon.
  log_ = memfd_create("kilnd-log", MFD_CLOEXEC);
  if (log_ < 0 || pipe2(input.data(), O_CLOEXEC) != 0 || pipe2(output.data(), O_CLOEXEC) != 0) {
    throw CannotStart("cannot make a pipe");
  }
  posix_spawn_file_actions_adddup2(&files, log_, STDERR_FILENO);
  posix_spawn_file_actions_adddup2(&files, input[0], STDIN_FILENO);
  posix_spawn_file_actions_adddup2(&files, output[1], STDOUT_FILENO);
  // In a group of its own it is out of reach of Ctrl-C, which is this process's to handle.
  sigset_t none;
  sigemptyset(&none);
  posix_spawnattr_setsigmask(&attributes, &none);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGMASK);

  std::vector<std::string> words = {program, "--listen",      address(), "--metrics-listen",
                                    "off",   "--hold-clocks", "0",       "--exit-with-stdin"};
  // $KILN_CONFIG is meant for another daemon.
  words.insert(words.end(), {"--config", ""});
  std::vector<char*> argv(words.size() + 1);
  std::ranges::transform(words, argv.begin(), [](std::string& word) { return word.data(); });
  pid_t pid = -1;
  const int error = posix_spawn(&pid, program.c_str(), &files, &attributes, argv.data(), environ);
  if (error != 0) throw CannotStart("cannot start " + program.string(), error);
  pid_ = pid;
}

bool LocalDaemon::AwaitReady(const std::stop_token& stop) {
  const auto deadline = steady_clock::now() + kStartLimit;
  std::string line;
  while (!stop.stop_requested() && steady_clock::now() < deadline) {
    pollfd readable{.fd = output_, .events = POLLIN};
    if (poll(&readable, 1, 50) <= 0) continue;
    char next = 0;
    if (read(output_, &next, 1) != 1) return false;
    line += next;
    if (next != '\n') continue;
    // A driver may have its say first.
    if (constexpr std::string_view kReady = "kilnd ready listen="; line.starts_with(kReady)) {
      address_ = line.substr(kReady.size(), line.rfind(" metrics=") - kReady.size());
      return true;
    }
    line.clear();
  }
  return false;
}

std::string LocalDaemon::Stop() {
  close(std::exchange(input_, -1));
  int status = 0;
  if (const pid_t pid = std::exchange(pid_, -1); pid > 0) {
    const auto deadline = steady_clock::now() + kStopLimit;
    while (waitpid(pid, &status, WNOHANG) == 0) {
      if (steady_clock::now() > deadline) kill(pid, SIGKILL);
      std::this_thread::sleep_for(std::chrono::milliseconds(2));
    }
  }
  const std::string said = LastOf(log_);
  close(std::exchange(output_, -1));
  close(std::exchange(log_, -1));
  close(std::exchange(socket_, -1));
  RemoveFolder();
  if (status == 0) return "";
  return absl::StrCat(WIFEXITED(status) ? " (exit status " : " (signal ",
                      WIFEXITED(status) ? WEXITSTATUS(status) : WTERMSIG(status), ")",
                      said.empty() ? "" : ":\n", said);
}

}  // namespace kiln::cli
