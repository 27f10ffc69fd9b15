#include "client/src/files/draft.h"

#include <fcntl.h>
#include <unistd.h>

#include <cstdio>
#include <random>

#include "absl/strings/str_cat.h"

namespace kiln::internal {

Draft::Draft(const std::filesystem::path& path) : path_(path) {
  namespace fs = std::filesystem;
  std::error_code error;
  const fs::file_status old = fs::status(path, error);
  if (fs::is_other(old)) {
    file_.Reset(open(path.c_str(), O_WRONLY | O_CLOEXEC));
  } else {
    // A symbolic link stays, and what it points to is replaced.
    target_ = fs::weakly_canonical(path, error);
    if (error) throw FileError("write", path, error.value());
    std::random_device random;
    draft_ = target_.parent_path() / absl::StrCat(".kiln-", random(), "-", random());
    file_.Reset(open(draft_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
  }
  if (file_.get() < 0) throw FileError("write", path);
  if (fs::is_regular_file(old)) fs::permissions(draft_, old.permissions(), error);
}

Draft::~Draft() {
  if (!draft_.empty()) std::remove(draft_.c_str());
}

void Draft::Write(uint64_t offset, std::span<const std::byte> bytes) {
  if (target_.empty()) {
    WriteInOrder(offset, bytes);
    return;
  }
  while (!bytes.empty()) {
    const ssize_t count =
        TEMP_FAILURE_RETRY(pwrite(file_.get(), bytes.data(), bytes.size(), offset));
    if (count < 0) throw FileError("write", path_);
    offset += count;
    bytes = bytes.subspan(count);
  }
}

void Draft::WriteInOrder(uint64_t offset, std::span<const std::byte> bytes) {
  const std::scoped_lock lock(pipe_mutex_);
  if (offset > piped_) {
    early_[offset].assign(bytes.begin(), bytes.end());
    return;
  }
  const auto append = [&](std::span<const std::byte> piece) {
    if (!file_.Append(piece)) throw FileError("write", path_);
    piped_ += piece.size();
  };
  append(bytes);
  while (const auto next = early_.extract(piped_)) append(next.mapped());
}

void Draft::Commit() {
  if (!file_.Reset(-1) || (!draft_.empty() && std::rename(draft_.c_str(), target_.c_str()) != 0)) {
    throw FileError("write", path_);
  }
  draft_.clear();
}

}  // namespace kiln::internal
