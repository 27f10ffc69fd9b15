#include "backends/vulkan/pipeline_cache.h"

#include <openssl/sha.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <sstream>
#include <system_error>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/log/log.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"

namespace kiln::backend::vulkan {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kExtension = ".pipeline";

std::string Digest(std::string_view bytes) {
  std::string digest(SHA256_DIGEST_LENGTH, '\0');
  SHA256(reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size(),
         reinterpret_cast<unsigned char*>(digest.data()));
  return digest;
}

}  // namespace

PipelineCache::PipelineCache(fs::path directory, int64_t capacity)
    : directory_(std::move(directory)), capacity_(capacity) {}

fs::path PipelineCache::PathOf(std::string_view key) const {
  return directory_ / absl::StrCat(absl::BytesToHexString(Digest(key)), kExtension);
}

std::string PipelineCache::Find(std::string_view key) const {
  if (directory_.empty()) return "";
  std::ostringstream stream;
  stream << std::ifstream(PathOf(key), std::ios::binary).rdbuf();
  const std::string_view file = stream.view();
  if (file.size() < SHA256_DIGEST_LENGTH) return "";
  const std::string_view data = file.substr(SHA256_DIGEST_LENGTH);
  return file.starts_with(Digest(absl::StrCat(key, data))) ? std::string(data) : "";
}

void PipelineCache::Store(std::string_view key, std::string_view data) {
  if (directory_.empty()) return;
  const absl::MutexLock lock(mutex_);
  std::error_code error;
  fs::create_directories(directory_, error);
  // Writers that meet on this name can only spoil the checksum.
  const fs::path partial = directory_ / absl::StrCat("partial-", getpid(), kExtension);
  std::ofstream file(partial, std::ios::binary);
  file << Digest(absl::StrCat(key, data)) << data;
  file.close();
  if (file) fs::rename(partial, PathOf(key), error);
  if (!file || error) {
    LOG_FIRST_N(WARNING, 1) << "cannot write to the pipeline cache in " << directory_;
    fs::remove(partial, error);
    return;
  }
  bytes_ = bytes_ ? *bytes_ + SHA256_DIGEST_LENGTH + data.size() : Trim(capacity_);
  // Going well under the capacity spares the next stores a scan.
  if (bytes_ > capacity_) bytes_ = Trim(capacity_ / 4 * 3);
}

int64_t PipelineCache::Trim(int64_t limit) const {
  std::vector<std::tuple<fs::file_time_type, int64_t, fs::path>> files;
  int64_t total = 0;
  std::error_code error;
  for (fs::directory_iterator entry(directory_, error); entry != fs::directory_iterator();
       entry.increment(error)) {
    const int64_t bytes = entry->file_size(error);
    if (error || entry->path().extension() != kExtension) continue;
    files.emplace_back(entry->last_write_time(error), bytes, entry->path());
    total += bytes;
  }
  std::ranges::sort(files);
  for (const auto& [time, bytes, path] : files) {
    if (total > limit && fs::remove(path, error)) total -= bytes;
  }
  return total;
}

}  // namespace kiln::backend::vulkan
