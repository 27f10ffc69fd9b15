// What the tests of libkiln share: a real kilnd.
#pragma once

#include <fcntl.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <sstream>

#include "kiln/kiln.h"

namespace kiln {

namespace fs = std::filesystem;
using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::Not;
using ::testing::Property;

inline auto Fails(Code code, const std::string& text) {
  return ::testing::Throws<Error>(
      AllOf(Property(&Error::code, code), Property(&Error::message, HasSubstr(text))));
}

inline std::string TextOf(const fs::path& path) {
  return (std::ostringstream() << std::ifstream(path).rdbuf()).str();
}

class Folder {
 public:
  Folder() {
    std::string name = "/tmp/kiln-test-XXXXXX";
    path_ = mkdtemp(name.data());
  }
  ~Folder() { fs::remove_all(path_); }
  fs::path operator/(std::string_view name) const { return path_ / name; }

 private:
  fs::path path_;
};

// The kilnd beside this program, under the validation layers.
class Daemon {
 public:
  explicit Daemon(const Folder& folder)
      : address_("unix:" + (folder / "sock").string()), log_(folder / "log") {
    std::array<int, 2> input{};
    std::array<int, 2> output{};
    EXPECT_EQ(pipe2(input.data(), O_CLOEXEC) | pipe2(output.data(), O_CLOEXEC), 0);
    posix_spawn_file_actions_t files;
    posix_spawn_file_actions_init(&files);
    posix_spawn_file_actions_adddup2(&files, input[0], 0);
    posix_spawn_file_actions_adddup2(&files, output[1], 1);
    posix_spawn_file_actions_addopen(&files, 2, log_.c_str(), O_WRONLY | O_CREAT | O_TRUNC, 0600);
    std::vector<std::string> words = {fs::read_symlink("/proc/self/exe").replace_filename("kilnd"),
                                      "--validate", "--listen=" + address_, "--metrics-listen=off",
                                      "--exit-with-stdin"};
    std::vector<char*> argv(words.size() + 1);
    std::ranges::transform(words, argv.begin(), [](std::string& word) { return word.data(); });
    EXPECT_EQ(posix_spawn(&pid_, argv[0], &files, nullptr, argv.data(), environ), 0);
    posix_spawn_file_actions_destroy(&files);
    close(input[0]);
    close(output[1]);
    input_ = input[1];
    std::string line;
    for (char next = 0; read(output[0], &next, 1) == 1 && next != '\n';) line += next;
    close(output[0]);
    EXPECT_THAT(line, HasSubstr("kilnd ready")) << TextOf(log_);
  }

  ~Daemon() {
    close(input_);
    int status = -1;
    waitpid(pid_, &status, 0);
    EXPECT_EQ(status, killed_ ? SIGKILL : 0) << TextOf(log_);
    EXPECT_THAT(TextOf(log_), AllOf(Not(HasSubstr("VUID-")), Not(HasSubstr("SYNC-HAZARD"))));
  }

  const std::string& address() const { return address_; }
  void Kill() { killed_ = kill(pid_, SIGKILL) == 0; }

 private:
  std::string address_;
  fs::path log_;
  pid_t pid_ = 0;
  int input_ = -1;
  bool killed_ = false;
};

// One daemon for all the tests of a suite.
class DaemonTest : public ::testing::Test {
 protected:
  static void SetUpTestSuite() { daemon.emplace(folder.emplace()); }
  static void TearDownTestSuite() {
    daemon.reset();
    folder.reset();
  }

  static inline std::optional<Folder> folder;
  static inline std::optional<Daemon> daemon;
};

}  // namespace kiln
