#include "kiln/files.h"

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <random>
#include <system_error>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "client/src/formats.h"

namespace kiln {
namespace {

namespace fs = std::filesystem;

struct FileCloser {
  void operator()(FILE* file) const { std::fclose(file); }
};
using File = std::unique_ptr<FILE, FileCloser>;

Error FileError(std::string_view verb, const fs::path& path, int number = errno) {
  Code code = Code::kFailedPrecondition;
  if (number == ENOENT) code = Code::kNotFound;
  if (number == EACCES) code = Code::kPermissionDenied;
  if (number == ENOSPC) code = Code::kResourceExhausted;
  return {code, "FILE_ACCESS",
          absl::StrCat("cannot ", verb, " ", path.string(), ": ",
                       std::generic_category().message(number))};
}

// Appends up to `count` bytes to `contents`, and tells whether there may be more.
bool ReadMore(FILE* file, const fs::path& path, size_t count, std::string& contents) {
  const size_t before = contents.size();
  contents.resize(before + count);
  const size_t read = std::fread(contents.data() + before, 1, count, file);
  if (std::ferror(file) != 0) throw FileError("read", path);
  contents.resize(before + read);
  return read == count;
}

FileFormat Recognise(std::string_view start) {
  if (start.starts_with(internal::kNpyMagic)) return FileFormat::kNpy;
  if (start.starts_with(internal::kPngMagic)) return FileFormat::kPng;
  if (start.starts_with(internal::kJpegMagic)) return FileFormat::kJpeg;
  if (start.empty()) throw internal::BadFile("the file is empty");
  if (start.starts_with("PK\3\4")) {
    throw internal::BadFile("it is a zip archive, as .npz files are; save one array with np.save");
  }
  throw internal::BadFile("it is not a .npy, PNG or JPEG file");
}

// Runs `work`, and puts the file's name before what a codec has to say.
template <typename Work>
auto NamingFile(const fs::path& path, const Work& work) {
  try {
    return work();
  } catch (const Error& error) {
    throw Error(error.code(), error.reason(), absl::StrCat(path.string(), ": ", error.what()));
  }
}

void WriteAndClose(File file, const fs::path& path, std::initializer_list<std::string_view> parts) {
  for (const std::string_view part : parts) {
    if (std::fwrite(part.data(), 1, part.size(), file.get()) != part.size()) {
      throw FileError("write", path);
    }
  }
  if (std::fclose(file.release()) != 0) throw FileError("write", path);
}

HostArray BlackAndWhite(const HostArray& mask) {
  HostArray picture(Dtype::kU8, mask.shape());
  std::ranges::transform(mask.bytes(), picture.mutable_bytes().begin(),
                         [](std::byte set) { return set == std::byte{0} ? set : std::byte{255}; });
  return picture;
}

std::string EncodePicture(const HostArray& array, FileFormat format) {
  const Shape& shape = array.shape();
  const bool png = format == FileFormat::kPng;
  const int64_t channels = shape.rank() == 3 ? shape[2] : 1;
  const int64_t longest = png ? INT32_MAX : 65500;
  if (shape.rank() < 2 || shape.rank() > 3 || channels > 4 || (!png && channels % 2 == 0)) {
    throw internal::BadFile(absl::StrCat(
        png ? "a PNG is [h, w] or [h, w, 1 to 4]" : "a JPEG is [h, w] or [h, w, 1 or 3]",
        ", but the array is ", ToString(shape)));
  }
  if (array.size() == 0 || std::max(shape[0], shape[1]) > longest) {
    throw internal::BadFile(absl::StrCat("the sides of this kind of picture are 1 to ", longest,
                                         " pixels, but the array is ", ToString(shape)));
  }
  const HostArray picture = array.dtype() == Dtype::kBool ? BlackAndWhite(array) : array;
  return png ? internal::EncodePng(picture) : internal::EncodeJpeg(picture);
}

}  // namespace

std::optional<FileFormat> FormatOf(const fs::path& path) {
  const std::string extension = absl::AsciiStrToLower(path.extension().string());
  if (extension == ".npy") return FileFormat::kNpy;
  if (extension == ".png") return FileFormat::kPng;
  if (extension == ".jpg" || extension == ".jpeg") return FileFormat::kJpeg;
  return std::nullopt;
}

HostArray ReadArray(const fs::path& path) {
  constexpr size_t kBlock = size_t{1} << 16;
  const File file(std::fopen(path.c_str(), "rbe"));
  if (file == nullptr) throw FileError("read", path);
  const auto contents = std::make_shared<std::string>();
  bool more = ReadMore(file.get(), path, kBlock, *contents);
  const FileFormat format = NamingFile(path, [&] { return Recognise(*contents); });
  // A pipe has no size.
  std::error_code no_size;
  if (const uintmax_t size = fs::file_size(path, no_size); !no_size) {
    contents->reserve(size + kBlock);
  }
  while (more) more = ReadMore(file.get(), path, kBlock, *contents);
  return NamingFile(path, [&] {
    if (format == FileFormat::kNpy) return internal::DecodeNpy(contents);
    return format == FileFormat::kPng ? internal::DecodePng(*contents)
                                      : internal::DecodeJpeg(*contents);
  });
}

void RequireWritable(const fs::path& path, Dtype dtype) {
  const std::optional<FileFormat> format = FormatOf(path);
  if (!format) {
    throw internal::BadFile(
        absl::StrCat(path.string(), ": the name must end in .npy, .png or .jpg"));
  }
  const bool png = format == FileFormat::kPng;
  if (format == FileFormat::kNpy || dtype == Dtype::kU8 || dtype == Dtype::kBool ||
      (png && dtype == Dtype::kU16)) {
    return;
  }
  throw internal::BadFile(absl::StrCat(
      path.string(), ": ", png ? "a PNG holds u8, u16 or bool" : "a JPEG holds u8 or bool",
      ", but the array is ", Name(dtype)));
}

void WriteArray(const fs::path& path, const HostArray& array) {
  RequireWritable(path, array.dtype());
  if (const FileFormat format = *FormatOf(path); format != FileFormat::kNpy) {
    ReplaceFile(path, {NamingFile(path, [&] { return EncodePicture(array, format); })});
    return;
  }
  const HostArray stored = array.dtype() == Dtype::kBF16 ? array.ConvertTo(Dtype::kF32) : array;
  const std::span<const std::byte> data = stored.bytes();
  ReplaceFile(
      path, {NamingFile(path, [&] { return internal::NpyHeader(stored.dtype(), stored.shape()); }),
             {reinterpret_cast<const char*>(data.data()), data.size()}});
}

void ReplaceFile(const fs::path& path, std::initializer_list<std::string_view> parts) {
  std::error_code error;
  const fs::file_status old = fs::status(path, error);
  // A pipe or a device is written to, not replaced.
  if (fs::is_other(old)) {
    File file(std::fopen(path.c_str(), "wbe"));
    if (file == nullptr) throw FileError("write", path);
    WriteAndClose(std::move(file), path, parts);
    return;
  }
  // A symbolic link stays, and what it points to is replaced.
  const fs::path target = fs::weakly_canonical(path, error);
  if (error) throw FileError("write", path, error.value());
  std::random_device random;
  const fs::path draft = target.parent_path() / absl::StrCat(".kiln-", random(), "-", random());
  File file(std::fopen(draft.c_str(), "wbxe"));
  if (file == nullptr) throw FileError("write", path);
  absl::Cleanup discard = [&] { std::remove(draft.c_str()); };
  if (fs::is_regular_file(old)) fs::permissions(draft, old.permissions(), error);
  WriteAndClose(std::move(file), path, parts);
  if (std::rename(draft.c_str(), target.c_str()) != 0) throw FileError("write", path);
  std::move(discard).Cancel();
}

}  // namespace kiln
