// The codecs behind kiln/files.h. Their errors leave naming the file to the caller.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "client/src/files/bytes.h"
#include "kiln/error.h"
#include "kiln/files.h"

namespace kiln::internal {

inline constexpr std::string_view kNpyMagic = "\x93NUMPY";
// NumPy's own limit.
inline constexpr size_t kMaxFileRank = 64;
// Deflate's longest match, 258 bytes, takes at least two bits.
inline constexpr uint64_t kMaxDeflateRatio = 1032;

inline Error BadFile(const std::string& message) {
  return {Code::kInvalidArgument, "BAD_FILE", message};
}

// `what` is a plural.
inline Error UnsupportedDtype(std::string_view what) {
  return {
      Code::kInvalidArgument, "UNSUPPORTED_DTYPE",
      absl::StrCat("it holds ", what, "; Kiln has bool, integers, and floats of 16 to 64 bits")};
}

// Text from a file, fit for a message.
inline std::string Shown(std::string_view text) {
  constexpr size_t kLongest = 200;
  return absl::StrCat(absl::Utf8SafeCHexEscape(text.substr(0, kLongest)),
                      text.size() > kLongest ? "..." : "");
}

// Runs `work`, and puts `origin` before what a codec has to say.
template <typename Work>
auto NamingFile(const std::string& origin, const Work& work) {
  try {
    return work();
  } catch (const Error& error) {
    if (error.reason() == "FILE_ACCESS") throw;
    throw Error(error.code(), error.reason(), absl::StrCat(origin, ": ", error.what()));
  }
}

// By name, a function that opens the array and gives it this origin.
using Members = std::map<std::string, std::function<StoredArray(std::string)>, std::less<>>;

struct FileIndex {
  std::string path;
  FileFormat format;
  Members members;

  std::string OriginOf(std::string_view name) const {
    return name.empty() ? path : absl::StrCat(path, ":", Shown(name));
  }
};

// `ArrayFile::operator[]` for a name with `*`.
StoredArray Stack(const FileIndex& index, std::string_view pattern);
Error NoSuchArray(const FileIndex& index, std::string_view name);

void RequireWholeElements(uint64_t offset, size_t count, Dtype dtype, const Shape& shape);

// `end` gets where the elements end in the file, which may go on.
StoredArray OpenNpy(std::string origin, const std::shared_ptr<const Bytes>& file, uint64_t size,
                    uint64_t* end = nullptr);
Members IndexNpz(const InputFile& file);
Members IndexSafetensors(const std::shared_ptr<const InputFile>& file);

// What goes before the elements. There is none for bf16.
std::string NpyHeader(Dtype dtype, const Shape& shape);
// `starts` gets where each entry goes in the file.
std::string SafetensorsHeader(std::span<const ArrayWriter::Entry> entries,
                              std::span<uint64_t> starts);

HostArray DecodePng(std::string_view file);
HostArray DecodeJpeg(std::string_view file);
// Each takes `[h, w]` or `[h, w, channels]`, not empty, in a dtype and channels that it has.
std::string EncodePng(const HostArray& picture);
std::string EncodeJpeg(const HostArray& picture);

// Zeros for a decoder to fill. Refuses a size that no real picture has, or that its file is too
// short for even at the format's best compression.
HostArray NewPicture(Dtype dtype, int64_t height, int64_t width, int channels, bool file_can_hold);
inline int Channels(const Shape& picture) { return picture.rank() == 2 ? 1 : picture[2]; }

// Turns a picture as the Orientation tag of `exif`, a TIFF structure, says. Like viewers, it
// leaves the picture alone if the tag cannot be read.
HostArray Orient(const HostArray& picture, std::string_view exif);

}  // namespace kiln::internal
