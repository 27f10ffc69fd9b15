// NumPy's archives, through libzip: a zip file with a .npy file for each array.

#include <fcntl.h>
#include <unistd.h>
#include <zip.h>

#include <algorithm>
#include <map>
#include <mutex>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "client/src/files/formats.h"

namespace kiln::internal {
namespace {

Error DamagedZip(std::string_view cause) {
  return BadFile(absl::StrCat("the zip archive is damaged or cut off: ", cause));
}

struct ZipArchive {
  std::unique_ptr<zip_t, decltype(&zip_discard)> zip{nullptr, zip_discard};
  // libzip is not thread-safe.
  std::mutex mutex;
};

// A member can be unpacked, and its checksum checked, only from its start. So this remembers where
// recent reads ended, and each of several readers goes on from its own place.
class ZipMember final : public Bytes {
 public:
  ZipMember(std::shared_ptr<ZipArchive> archive, const zip_stat_t& facts)
      : archive_(std::move(archive)), index_(facts.index), size_(facts.size) {}
  ~ZipMember() override {
    const std::scoped_lock lock(archive_->mutex);
    cursors_.clear();
  }

  // Reading up to here reads the rest too, as only the end tells whether the checksum is right.
  void set_last_wanted(uint64_t end) { last_wanted_ = end; }

  void Read(uint64_t offset, std::span<std::byte> to) const override {
    const std::scoped_lock lock(archive_->mutex);
    Cursor cursor = CursorAt(offset);
    Take(cursor, to);
    const uint64_t end = offset + to.size();
    if (end >= std::min(last_wanted_, size_)) {
      Skip(cursor, size_ - end);
      std::byte extra{};
      const int64_t count = zip_fread(cursor.get(), &extra, 1);
      if (count < 0) throw DamagedZip(zip_file_strerror(cursor.get()));
      if (count > 0) throw DamagedZip("a member is longer than the index says");
    } else if (last_wanted_ != kNotKnown) {
      if (cursors_.size() == kMostCursors) cursors_.erase(cursors_.begin());
      cursors_.emplace(end, std::move(cursor));
    }
  }

 private:
  using Cursor = std::unique_ptr<zip_file_t, decltype(&zip_fclose)>;
  static constexpr size_t kMostCursors = 16;
  // While the header is read. No cursor is kept for that, as an archive may have many members.
  static constexpr uint64_t kNotKnown = UINT64_MAX;

  Cursor CursorAt(uint64_t offset) const {
    if (auto after = cursors_.upper_bound(offset); after != cursors_.begin()) {
      auto nearest = cursors_.extract(--after);
      Skip(nearest.mapped(), offset - nearest.key());
      return std::move(nearest.mapped());
    }
    Cursor cursor(zip_fopen_index(archive_->zip.get(), index_, 0), zip_fclose);
    if (cursor == nullptr) throw DamagedZip(zip_strerror(archive_->zip.get()));
    Skip(cursor, offset);
    return cursor;
  }

  static void Take(const Cursor& cursor, std::span<std::byte> to) {
    while (!to.empty()) {
      const int64_t count = zip_fread(cursor.get(), to.data(), std::min(to.size(), kPieceBytes));
      if (count < 0) throw DamagedZip(zip_file_strerror(cursor.get()));
      if (count == 0) throw DamagedZip("a member is shorter than the index says");
      to = to.subspan(count);
    }
  }

  static void Skip(const Cursor& cursor, uint64_t count) {
    std::vector<std::byte> unwanted;
    for (; count > 0; count -= unwanted.size()) {
      unwanted.resize(std::min<uint64_t>(count, kPieceBytes));
      Take(cursor, unwanted);
    }
  }

  std::shared_ptr<ZipArchive> archive_;
  uint64_t index_;
  uint64_t size_;
  uint64_t last_wanted_ = kNotKnown;
  // By position.
  mutable std::multimap<uint64_t, Cursor> cursors_;
};

StoredArray OpenZipMember(std::string origin, const std::shared_ptr<ZipArchive>& archive,
                          const zip_stat_t& facts) {
  if (facts.encryption_method != ZIP_EM_NONE) throw BadFile("it is encrypted");
  if (facts.comp_method != ZIP_CM_STORE && facts.comp_method != ZIP_CM_DEFLATE) {
    throw BadFile(absl::StrCat("it is packed by zip's method ", facts.comp_method,
                               "; like NumPy's own, it must be stored or deflated"));
  }
  if (facts.size / (facts.comp_method == ZIP_CM_STORE ? 1 : kMaxDeflateRatio) > facts.comp_size) {
    throw DamagedZip(absl::StrCat(facts.comp_size, " bytes claim to unpack to ", facts.size));
  }
  const auto member = std::make_shared<ZipMember>(archive, facts);
  uint64_t end = 0;
  StoredArray array = OpenNpy(std::move(origin), member, facts.size, &end);
  member->set_last_wanted(end);
  return array;
}

}  // namespace

Members IndexNpz(const InputFile& file) {
  const auto archive = std::make_shared<ZipArchive>();
  const int copy = fcntl(file.descriptor(), F_DUPFD_CLOEXEC, 0);
  int code = 0;
  archive->zip.reset(zip_fdopen(copy, 0, &code));
  if (archive->zip == nullptr) {
    close(copy);
    zip_error_t error;
    zip_error_init_with_code(&error, code);
    const std::string cause = zip_error_strerror(&error);
    zip_error_fini(&error);
    throw DamagedZip(cause);
  }

  Members members;
  uint64_t unclaimed = file.size();
  const int64_t count = zip_get_num_entries(archive->zip.get(), 0);
  for (int64_t index = 0; index < count; ++index) {
    zip_stat_t facts;
    if (zip_stat_index(archive->zip.get(), index, 0, &facts) != 0) {
      throw DamagedZip(zip_strerror(archive->zip.get()));
    }
    if (facts.comp_size > unclaimed) throw DamagedZip("its members claim more bytes than it has");
    unclaimed -= facts.comp_size;
    // macOS adds a shadow of each file to the archives that it makes.
    std::string_view name = facts.name;
    if (!absl::ConsumeSuffix(&name, ".npy") || name.starts_with("__MACOSX/")) continue;
    // As in NumPy, the last of a name counts.
    members[std::string(name)] = [archive, facts](std::string origin) {
      return OpenZipMember(std::move(origin), archive, facts);
    };
  }
  if (members.empty() && count > 0) {
    throw BadFile(
        "it is a zip archive with no .npy file in it; if it is PyTorch's, save it as .safetensors");
  }
  return members;
}

}  // namespace kiln::internal
