// Writing files.

#include <algorithm>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "client/src/convert.h"
#include "client/src/files/draft.h"
#include "client/src/files/formats.h"
#include "kiln/files.h"

namespace kiln {
namespace internal {

struct WriterState {
  std::string path;
  std::vector<ArrayWriter::Entry> entries;
  // Where each entry goes in the file.
  std::vector<uint64_t> starts;
  bool bf16_as_f32 = false;
  std::optional<Draft> draft;
};

}  // namespace internal
namespace {

namespace fs = std::filesystem;

using internal::NamingFile;

std::string HeaderOf(internal::WriterState& state) {
  const std::optional<FileFormat> format = FormatOf(state.path);
  state.starts.resize(state.entries.size());
  if (format == FileFormat::kSafetensors) {
    return internal::SafetensorsHeader(state.entries, state.starts);
  }
  if (format != FileFormat::kNpy) {
    throw internal::BadFile("the name must end in .npy or .safetensors");
  }
  if (state.entries.size() != 1) {
    throw internal::BadFile(absl::StrCat("a .npy file holds one array, not ", state.entries.size(),
                                         "; a .safetensors file holds any number"));
  }
  const auto& [name, dtype, shape] = state.entries.front();
  state.bf16_as_f32 = dtype == Dtype::kBF16;
  std::string header = internal::NpyHeader(state.bf16_as_f32 ? Dtype::kF32 : dtype, shape);
  state.starts.front() = header.size();
  return header;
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
  if (extension == ".npz") return FileFormat::kNpz;
  if (extension == ".safetensors") return FileFormat::kSafetensors;
  if (extension == ".png") return FileFormat::kPng;
  if (extension == ".jpg" || extension == ".jpeg") return FileFormat::kJpeg;
  return std::nullopt;
}

void RequireWritable(const fs::path& path, Dtype dtype) {
  const std::optional<FileFormat> format = FormatOf(path);
  if (!format || format == FileFormat::kNpz) {
    throw internal::BadFile(
        absl::StrCat(path.string(), ": the name must end in .npy, .safetensors, .png or .jpg"));
  }
  const bool png = format == FileFormat::kPng;
  if (!IsPicture(*format) || dtype == Dtype::kU8 || dtype == Dtype::kBool ||
      (png && dtype == Dtype::kU16)) {
    return;
  }
  throw internal::BadFile(absl::StrCat(
      path.string(), ": ", png ? "a PNG holds u8, u16 or bool" : "a JPEG holds u8 or bool",
      ", but the array is ", Name(dtype)));
}

void WriteArray(const fs::path& path, const HostArray& array, std::string_view name) {
  RequireWritable(path, array.dtype());
  if (const FileFormat format = *FormatOf(path); IsPicture(format)) {
    ReplaceFile(path, {NamingFile(path, [&] { return EncodePicture(array, format); })});
    return;
  }
  ArrayWriter writer(path, {{std::string(name), array.dtype(), array.shape()}});
  writer.WriteBytes(0, 0, array.bytes());
  writer.Commit();
}

ArrayWriter::ArrayWriter(const fs::path& path, std::vector<Entry> entries)
    : state_(std::make_unique<internal::WriterState>()) {
  state_->path = path;
  state_->entries = std::move(entries);
  const std::string header = NamingFile(path, [&] { return HeaderOf(*state_); });
  state_->draft.emplace(path).Write(0, std::as_bytes(std::span(header)));
}

ArrayWriter::~ArrayWriter() = default;

void ArrayWriter::WriteBytes(size_t entry, uint64_t offset, std::span<const std::byte> bytes) {
  const Entry& array = state_->entries.at(entry);
  NamingFile(state_->path, [&] {
    internal::RequireWholeElements(offset, bytes.size(), array.dtype, array.shape);
  });
  if (!state_->bf16_as_f32) {
    state_->draft->Write(state_->starts[entry] + offset, bytes);
    return;
  }
  std::vector<std::byte> wide;
  for (size_t done = 0; done < bytes.size(); done += internal::kPieceBytes) {
    const auto piece = bytes.subspan(done, std::min(internal::kPieceBytes, bytes.size() - done));
    wide.resize(2 * piece.size());
    internal::ConvertElements(piece, Dtype::kBF16, wide.data(), Dtype::kF32, 0);
    state_->draft->Write(state_->starts[entry] + 2 * (offset + done), wide);
  }
}

void ArrayWriter::Commit() { state_->draft->Commit(); }

void ReplaceFile(const fs::path& path, std::initializer_list<std::string_view> parts) {
  internal::Draft draft(path);
  uint64_t offset = 0;
  for (const std::string_view part : parts) {
    draft.Write(std::exchange(offset, offset + part.size()), std::as_bytes(std::span(part)));
  }
  draft.Commit();
}

}  // namespace kiln
