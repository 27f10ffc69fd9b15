// Moving elements into row-major order, little-endian and upright.

#include <algorithm>
#include <cstring>
#include <mutex>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "client/src/files/formats.h"

namespace kiln::internal {
namespace {

// The offsets of the elements of a view, in the view's row-major order.
class Walk {
 public:
  Walk(std::vector<int64_t> extents, std::vector<int64_t> strides, int64_t offset)
      : extents_(std::move(extents)),
        strides_(std::move(strides)),
        index_(extents_.size()),
        offset_(offset) {}

  int64_t Next() {
    const int64_t current = offset_;
    for (size_t axis = index_.size(); axis-- > 0;) {
      offset_ += strides_[axis];
      if (++index_[axis] < extents_[axis]) break;
      offset_ -= index_[axis] * strides_[axis];
      index_[axis] = 0;
    }
    return current;
  }

 private:
  std::vector<int64_t> extents_;
  std::vector<int64_t> strides_;
  std::vector<int64_t> index_;
  int64_t offset_;
};

class Swapped final : public Bytes {
 public:
  Swapped(std::shared_ptr<const Bytes> stored, size_t size)
      : stored_(std::move(stored)), size_(size) {}

  void Read(uint64_t offset, std::span<std::byte> to) const override {
    stored_->Read(offset, to);
    for (auto at = to.begin(); at != to.end(); at += size_) std::reverse(at, at + size_);
  }

 private:
  std::shared_ptr<const Bytes> stored_;
  size_t size_;
};

// A row lies all over such a file, so a read of part of the array loads the whole, and keeps it
// until as many bytes have been read.
class Transposed final : public Bytes {
 public:
  Transposed(std::shared_ptr<const Bytes> stored, Dtype dtype, Shape shape)
      : stored_(std::move(stored)), dtype_(dtype), shape_(std::move(shape)) {}

  void Read(uint64_t offset, std::span<std::byte> to) const override {
    if (to.size() == shape_.elements() * SizeOf(dtype_)) {
      Load(to);
      return;
    }
    const std::scoped_lock lock(mutex_);
    if (!whole_) {
      HostArray array(dtype_, shape_);
      Load(array.mutable_bytes());
      whole_ = array;
      served_ = 0;
    }
    std::ranges::copy(whole_->bytes().subspan(offset, to.size()), to.begin());
    served_ += to.size();
    if (served_ == whole_->bytes().size()) whole_.reset();
  }

 private:
  void Load(std::span<std::byte> to) const {
    std::vector<int64_t> extents(shape_.begin(), shape_.end());
    std::ranges::reverse(extents);
    std::vector<int64_t> strides = {1};
    for (const int64_t extent : extents) strides.push_back(strides.back() * extent);
    Walk walk(extents, strides, 0);
    const size_t size = SizeOf(dtype_);
    std::vector<std::byte> piece;
    for (uint64_t done = 0; done < to.size(); done += piece.size()) {
      piece.resize(std::min(kPieceBytes, to.size() - done));
      stored_->Read(done, piece);
      for (size_t at = 0; at < piece.size(); at += size) {
        std::memcpy(&to[walk.Next() * size], &piece[at], size);
      }
    }
  }

  std::shared_ptr<const Bytes> stored_;
  Dtype dtype_;
  Shape shape_;
  mutable std::mutex mutex_;
  mutable std::optional<HostArray> whole_;
  mutable uint64_t served_ = 0;
};

// 1 to 8; 1 is upright.
uint32_t ExifOrientation(std::string_view tiff) {
  constexpr uint32_t kOrientationTag = 0x0112;
  constexpr size_t kEntryBytes = 12;
  const bool big_endian = tiff.starts_with("MM");
  if (!big_endian && !tiff.starts_with("II")) return 1;
  // Past the end there are zeros, which are no tag and no count.
  const auto read = [&](size_t at, size_t bytes) {
    uint32_t value = 0;
    for (size_t i = 0; i < bytes && at + bytes <= tiff.size(); ++i) {
      value = (value << 8) | static_cast<uint8_t>(tiff[at + (big_endian ? i : bytes - 1 - i)]);
    }
    return value;
  };
  const size_t directory = read(4, 4);
  for (size_t i = 0, count = read(directory, 2); i < count; ++i) {
    const size_t entry = directory + 2 + i * kEntryBytes;
    if (read(entry, 2) != kOrientationTag) continue;
    const uint32_t orientation = read(entry + 8, 2);
    return orientation >= 1 && orientation <= 8 ? orientation : 1;
  }
  return 1;
}

}  // namespace

HostArray NewPicture(Dtype dtype, int64_t height, int64_t width, int channels, bool file_can_hold) {
  constexpr int64_t kMaxPixels = int64_t{1} << 30;
  if (height * width > kMaxPixels) {
    throw BadFile(absl::StrCat("the picture claims ", width, " x ", height,
                               " pixels, past the limit of ", kMaxPixels));
  }
  if (!file_can_hold) {
    throw BadFile(
        absl::StrCat("the file is cut off: it is too short for ", width, " x ", height, " pixels"));
  }
  return {dtype, channels == 1 ? Shape{height, width} : Shape{height, width, channels}};
}

HostArray Orient(const HostArray& picture, std::string_view exif) {
  const uint32_t orientation = ExifOrientation(exif);
  if (orientation == 1) return picture;
  std::vector<int64_t> extents(picture.shape().begin(), picture.shape().end());
  const int64_t channels = Channels(picture.shape());
  std::vector<int64_t> strides = {extents[1] * channels, channels, 1};
  if (orientation >= 5) {
    std::swap(extents[0], extents[1]);
    std::swap(strides[0], strides[1]);
  }
  int64_t offset = 0;
  const auto flip = [&](int axis) {
    offset += (extents[axis] - 1) * strides[axis];
    strides[axis] = -strides[axis];
  };
  // Once 5 to 8 are transposed, they are mirrored as 1 to 4 are.
  const uint32_t mirroring = (orientation - 1) % 4;
  if (mirroring >= 2) flip(0);
  if (mirroring == 1 || mirroring == 2) flip(1);
  HostArray upright(picture.dtype(), extents);
  const size_t size = SizeOf(picture.dtype());
  const std::byte* const from = picture.bytes().data();
  std::byte* const to = upright.mutable_bytes().data();
  Walk walk(extents, strides, offset);
  for (size_t i = 0; i < upright.size(); ++i) {
    std::memcpy(to + i * size, from + walk.Next() * size, size);
  }
  return upright;
}

std::shared_ptr<const Bytes> FromBigEndian(std::shared_ptr<const Bytes> stored, Dtype dtype) {
  return std::make_shared<Swapped>(std::move(stored), SizeOf(dtype));
}

std::shared_ptr<const Bytes> FromColumnMajor(std::shared_ptr<const Bytes> stored, Dtype dtype,
                                             const Shape& shape) {
  if (std::ranges::count_if(shape, [](int64_t extent) { return extent > 1; }) < 2) return stored;
  return std::make_shared<Transposed>(std::move(stored), dtype, shape);
}

}  // namespace kiln::internal
