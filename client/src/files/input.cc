// Reading from the system.

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <system_error>
#include <utility>

#include "absl/strings/str_cat.h"
#include "client/src/files/bytes.h"
#include "client/src/files/formats.h"

namespace kiln::internal {
namespace {

// Short only at the end of the file.
std::string NextBlock(int file, const std::filesystem::path& path) {
  std::string block(size_t{1} << 16, '\0');
  size_t filled = 0;
  while (filled < block.size()) {
    const ssize_t count = TEMP_FAILURE_RETRY(read(file, &block[filled], block.size() - filled));
    if (count < 0) throw FileError("read", path);
    if (count == 0) break;
    filled += count;
  }
  block.resize(filled);
  return block;
}

}  // namespace

Error FileError(std::string_view verb, const std::filesystem::path& path, int number) {
  Code code = Code::kFailedPrecondition;
  if (number == ENOENT) code = Code::kNotFound;
  if (number == EACCES) code = Code::kPermissionDenied;
  if (number == ENOSPC) code = Code::kResourceExhausted;
  return {code, "FILE_ACCESS",
          absl::StrCat("cannot ", verb, " ", path.string(), ": ",
                       std::generic_category().message(number))};
}

bool Descriptor::Reset(int number) {
  const int old = std::exchange(number_, number);
  return old < 0 || close(old) == 0;
}

bool Descriptor::Append(std::span<const std::byte> bytes) const {
  while (!bytes.empty()) {
    const ssize_t count = TEMP_FAILURE_RETRY(write(number_, bytes.data(), bytes.size()));
    if (count < 0) return false;
    bytes = bytes.subspan(count);
  }
  return true;
}

InputFile::InputFile(const std::filesystem::path& path, void (*check)(std::string_view start))
    : path_(path), file_(open(path.c_str(), O_RDONLY | O_CLOEXEC)) {
  struct stat status{};
  if (file_.get() < 0 || fstat(file_.get(), &status) != 0) throw FileError("read", path);
  if (S_ISREG(status.st_mode)) {
    size_ = status.st_size;
    return;
  }
  std::string block = NextBlock(file_.get(), path);
  check(block);
  const Descriptor copy(memfd_create("kiln-input", MFD_CLOEXEC));
  for (; !block.empty(); block = NextBlock(file_.get(), path)) {
    if (!copy.Append(std::as_bytes(std::span(block)))) throw FileError("read", path);
    size_ += block.size();
  }
  if (dup3(copy.get(), file_.get(), O_CLOEXEC) < 0) throw FileError("read", path);
}

void InputFile::Read(uint64_t offset, std::span<std::byte> to) const {
  while (!to.empty()) {
    const ssize_t count = TEMP_FAILURE_RETRY(pread(file_.get(), to.data(), to.size(), offset));
    if (count < 0) throw FileError("read", path_);
    if (count == 0) throw BadFile("the file was cut off while it was being read");
    offset += count;
    to = to.subspan(count);
  }
}

}  // namespace kiln::internal
