// The codecs behind kiln/files.h. They work on bytes in memory, and their errors leave naming the
// file to the caller.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "kiln/error.h"
#include "kiln/host_array.h"

namespace kiln::internal {

inline constexpr std::string_view kNpyMagic = "\x93NUMPY";
inline constexpr std::string_view kPngMagic = "\x89PNG";
inline constexpr std::string_view kJpegMagic = "\xff\xd8\xff";

inline Error BadFile(const std::string& message) {
  return {Code::kInvalidArgument, "BAD_FILE", message};
}

// The array keeps `file` as its storage where the layout allows.
HostArray DecodeNpy(const std::shared_ptr<std::string>& file);
// What goes before the elements. There is none for bf16.
std::string NpyHeader(Dtype dtype, const Shape& shape);

HostArray DecodePng(std::string_view file);
HostArray DecodeJpeg(std::string_view file);
// Each takes `[h, w]` or `[h, w, channels]`, not empty, in a dtype and channels that it has.
std::string EncodePng(const HostArray& picture);
std::string EncodeJpeg(const HostArray& picture);

// Zeros for a decoder to fill. Refuses a size that no real picture has.
HostArray NewPicture(Dtype dtype, int64_t height, int64_t width, int channels);
inline int Channels(const Shape& picture) { return picture.rank() == 2 ? 1 : picture[2]; }

// Turns a picture as the Orientation tag of `exif`, a TIFF structure, says. Like viewers, it
// leaves the picture alone if the tag cannot be read.
HostArray Orient(const HostArray& picture, std::string_view exif);

// A row-major copy of the view of `source` that starts at element `offset`.
HostArray Gather(const HostArray& source, const Shape& shape, int64_t offset,
                 std::span<const int64_t> strides);

}  // namespace kiln::internal
