// Moving elements into row-major order, upright.

#include <cstring>
#include <vector>

#include "absl/strings/str_cat.h"
#include "client/src/formats.h"

namespace kiln::internal {
namespace {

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

HostArray NewPicture(Dtype dtype, int64_t height, int64_t width, int channels) {
  constexpr int64_t kMaxPixels = int64_t{1} << 30;
  if (height * width > kMaxPixels) {
    throw BadFile(absl::StrCat("the picture claims ", width, " x ", height,
                               " pixels, past the limit of ", kMaxPixels));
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
  return Gather(picture, extents, offset, strides);
}

HostArray Gather(const HostArray& source, const Shape& shape, int64_t offset,
                 std::span<const int64_t> strides) {
  HostArray result(source.dtype(), shape);
  const size_t size = SizeOf(source.dtype());
  const std::byte* const from = source.bytes().data();
  std::byte* const to = result.mutable_bytes().data();
  std::vector<int64_t> index(shape.rank());
  for (size_t i = 0; i < result.size(); ++i) {
    std::memcpy(to + i * size, from + offset * size, size);
    for (size_t axis = index.size(); axis-- > 0;) {
      offset += strides[axis];
      if (++index[axis] < shape[axis]) break;
      offset -= index[axis] * strides[axis];
      index[axis] = 0;
    }
  }
  return result;
}

}  // namespace kiln::internal
