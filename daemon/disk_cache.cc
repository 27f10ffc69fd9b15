#include "daemon/disk_cache.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <system_error>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/log/log.h"
#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "openssl/sha.h"

namespace kiln::daemon {
namespace {

namespace fs = std::filesystem;

constexpr size_t kHashLength = size_t{2} * SHA256_DIGEST_LENGTH;
constexpr std::string_view kExtension = ".kiln-cache";
// What follows an entry's name while it is being written.
constexpr std::string_view kPartialSuffix = "-XXXXXX";

// Most file systems spend whole blocks on a file.
int64_t BytesOnDisk(uint64_t size) {
  constexpr uint64_t kBlock = 4096;
  return std::max((size + kBlock - 1) / kBlock, uint64_t{1}) * kBlock;
}

// An entry, or what a writer that died has left of one.
bool IsEntryName(std::string_view name) {
  constexpr size_t kLength = kHashLength + kExtension.size();
  return (name.size() == kLength ||
          (name.size() == kLength + kPartialSuffix.size() && name[kLength] == '-')) &&
         std::ranges::all_of(name.substr(0, kHashLength), absl::ascii_isxdigit) &&
         name.substr(kHashLength).starts_with(kExtension);
}

std::string Checksum(std::string_view key, std::string_view data) {
  return Hash(absl::StrCat(Hash(key), data));
}

void MarkUsed(const fs::path& path) {
  std::error_code ignored;
  fs::last_write_time(path, fs::file_time_type::clock::now(), ignored);
}

// Empty if it is no plain file of at most `limit` bytes, or if another user could have written it:
// entries hold machine code, which the daemon runs.
std::string ReadEntry(const fs::path& path, int64_t limit) {
  const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
  if (file < 0) return "";
  const absl::Cleanup closer = [&] { close(file); };
  struct stat facts = {};
  if (fstat(file, &facts) != 0 || !S_ISREG(facts.st_mode) || facts.st_size > limit) return "";
  if (facts.st_uid != geteuid() || (facts.st_mode & (S_IWGRP | S_IWOTH)) != 0) return "";
  std::string contents(facts.st_size, '\0');
  return read(file, contents.data(), contents.size()) == facts.st_size ? contents : "";
}

// Readers see the old file or the new one.
bool WriteEntry(const fs::path& path, std::string_view contents) {
  std::string partial = absl::StrCat(path.native(), kPartialSuffix);
  const int file = mkostemp(partial.data(), O_CLOEXEC);
  if (file < 0) return false;
  const bool written = write(file, contents.data(), contents.size()) == std::ssize(contents);
  if (close(file) == 0 && written && rename(partial.c_str(), path.c_str()) == 0) return true;
  unlink(partial.c_str());
  return false;
}

}  // namespace

std::string Hash(std::string_view bytes) {
  std::string digest(SHA256_DIGEST_LENGTH, '\0');
  SHA256(reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size(),
         reinterpret_cast<unsigned char*>(digest.data()));
  return absl::BytesToHexString(digest);
}

DiskCache::DiskCache(fs::path directory, int64_t capacity)
    : directory_(std::move(directory)), capacity_(capacity) {
  if (directory_.empty()) return;
  std::error_code error;
  fs::create_directories(directory_, error);
  if (!error && access(directory_.c_str(), W_OK | X_OK) != 0) {
    error = {errno, std::system_category()};
  }
  LOG_IF(WARNING, error) << "new programs and tuning results will not be kept: cannot write to "
                         << directory_ << ": " << error.message();
  Trim();
}

fs::path DiskCache::PathOf(std::string_view key) const {
  return directory_ / absl::StrCat(Hash(key), kExtension);
}

std::optional<std::string> DiskCache::Find(std::string_view key) const {
  if (directory_.empty()) return std::nullopt;
  const fs::path path = PathOf(key);
  const std::string contents = ReadEntry(path, capacity_);
  if (contents.size() < kHashLength) return std::nullopt;
  std::string data = contents.substr(kHashLength);
  if (!contents.starts_with(Checksum(key, data))) return std::nullopt;
  MarkUsed(path);
  return data;
}

void DiskCache::Store(std::string_view key, std::string_view data) {
  const int64_t bytes = BytesOnDisk(kHashLength + data.size());
  // One entry may not push out most of the others.
  if (directory_.empty() || bytes > capacity_ / 2) return;
  const fs::path path = PathOf(key);
  std::error_code ignored;
  // Someone may have cleared the cache by removing it.
  fs::create_directories(directory_, ignored);
  if (!WriteEntry(path, absl::StrCat(Checksum(key, data), data))) {
    LOG_FIRST_N(WARNING, 1) << "cannot write to the cache in " << directory_;
    return;
  }
  MarkUsed(path);
  const std::scoped_lock lock(mutex_);
  added_ += bytes;
  // Only measuring shows what other processes have added.
  if (measured_ + added_ > capacity_ || added_ > capacity_ / 16) Trim();
}

void DiskCache::Touch(std::string_view key, LastUse& last) const {
  const auto now = std::chrono::steady_clock::now();
  if (directory_.empty() || now - last.load() < std::chrono::seconds(1)) return;
  last = now;
  MarkUsed(PathOf(key));
}

void DiskCache::Trim() {
  std::vector<std::tuple<fs::file_time_type, int64_t, fs::path>> files;
  measured_ = 0;
  added_ = 0;
  std::error_code error;
  for (fs::directory_iterator entry(directory_, error); entry != fs::directory_iterator();
       entry.increment(error)) {
    if (!IsEntryName(entry->path().filename().native()) || entry->is_symlink(error)) continue;
    const int64_t bytes = BytesOnDisk(entry->file_size(error));
    if (error) continue;
    files.emplace_back(entry->last_write_time(error), bytes, entry->path());
    measured_ += bytes;
  }
  if (measured_ <= capacity_) return;
  std::ranges::sort(files);
  // Going well under the capacity spares the next stores a scan.
  for (const auto& [time, bytes, path] : files) {
    if (measured_ <= capacity_ - capacity_ / 8) break;
    fs::remove(path, error);
    if (!error) measured_ -= bytes;
  }
}

}  // namespace kiln::daemon
