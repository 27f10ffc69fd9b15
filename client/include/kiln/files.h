// Arrays in files: NumPy's .npy and .npz, .safetensors, PNG and JPEG. Every error names the file.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <initializer_list>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "kiln/export.h"
#include "kiln/host_array.h"

namespace kiln {

namespace internal {
class Bytes;
struct FileIndex;
struct WriterState;
}  // namespace internal

enum class FileFormat : uint8_t { kNpy, kNpz, kSafetensors, kPng, kJpeg };

constexpr bool IsPicture(FileFormat format) {
  return format == FileFormat::kPng || format == FileFormat::kJpeg;
}
constexpr bool IsArchive(FileFormat format) {
  return format == FileFormat::kNpz || format == FileFormat::kSafetensors;
}

// By the extension, in either case: .npy, .npz, .safetensors, .png, .jpg or .jpeg.
KILN_API std::optional<FileFormat> FormatOf(const std::filesystem::path& path);

// An array whose elements are still in their file, which it keeps open: thread-safe and cheap to
// copy. However they are stored, they are read in row-major order and little-endian.
class KILN_API StoredArray {
 public:
  StoredArray(std::string origin, Dtype dtype, Shape shape,
              std::shared_ptr<const internal::Bytes> elements);
  // One that is in memory already.
  StoredArray(std::string origin, const HostArray& array);

  // What messages call it: `x.npy`, `model.safetensors:wte.weight`.
  const std::string& origin() const { return origin_; }
  Dtype dtype() const { return dtype_; }
  const Shape& shape() const { return shape_; }
  uint64_t size_bytes() const { return shape_.elements() * SizeOf(dtype_); }

  // A .npz file is unpacked from an array's start, so it is fastest read in order by one thread.
  bool sequential() const { return sequential_; }

  HostArray Read() const;
  // Reads whole elements, from `offset` bytes into the array.
  void ReadBytes(uint64_t offset, std::span<std::byte> destination) const;

  // As `HostArray::ConvertTo`, but while reading, which is when a value out of range throws.
  StoredArray ConvertTo(Dtype dtype) const;

 private:
  friend class ArrayFile;

  std::string origin_;
  Dtype dtype_;
  Shape shape_;
  std::shared_ptr<const internal::Bytes> elements_;
  bool sequential_ = false;
};

// A file of any format, which its contents tell: thread-safe and cheap to copy. Opening an archive
// reads only its index, and an array that cannot be read does not keep the others from it.
class KILN_API ArrayFile {
 public:
  explicit ArrayFile(const std::filesystem::path& path);

  FileFormat format() const;
  // Sorted. The one array of a .npy file or a picture is called "".
  std::vector<std::string> names() const;
  bool contains(std::string_view name) const;

  // The array of that name. If there is none, each `*` stands for a number, and the arrays that
  // match are stacked along a new first axis: `h.*.bias` is `h.0.bias`, `h.1.bias` and on. They
  // must be of one shape and dtype, and be numbered from 0 or 1 with no gap.
  StoredArray operator[](std::string_view name) const;
  // Throws unless the file has exactly one array.
  StoredArray Only() const;

 private:
  std::shared_ptr<const internal::FileIndex> index_;
};

// The file's one array. A picture is `[h, w]` if it is grey and `[h, w, channels]` otherwise, in u8
// (u16 if it has over 8 bits), turned as its EXIF data says.
KILN_API HostArray ReadArray(const std::filesystem::path& path);

// All the arrays of a file, by name.
KILN_API std::map<std::string, HostArray> ReadArrays(const std::filesystem::path& path);

// The extension tells the format: any but .npz. A PNG holds u8, u16 or bool with 1 to 4 channels,
// and a JPEG u8 or bool with 1 or 3. NumPy has no bf16, so a .npy file gets f32. `name` is for
// .safetensors. If this throws, a file that was at `path` is intact.
KILN_API void WriteArray(const std::filesystem::path& path, const HostArray& array,
                         std::string_view name = "array");

// Throws unless the extension of `path` is that of a format that can be written with `dtype`.
KILN_API void RequireWritable(const std::filesystem::path& path, Dtype dtype);

// Writes a .npy file of one array, or a .safetensors file of any number, piece by piece. Until
// `Commit`, a file that was at `path` is intact.
class KILN_API ArrayWriter {
 public:
  struct Entry {
    std::string name;
    Dtype dtype;
    Shape shape;
  };

  ArrayWriter(const std::filesystem::path& path, std::vector<Entry> entries);
  ArrayWriter(const ArrayWriter&) = delete;
  ArrayWriter& operator=(const ArrayWriter&) = delete;
  ~ArrayWriter();

  // Whole elements of an entry, from `offset` bytes into it; each once, in any order and thread.
  void WriteBytes(size_t entry, uint64_t offset, std::span<const std::byte> bytes);
  void Commit();

 private:
  std::unique_ptr<internal::WriterState> state_;
};

// Writes `parts` one after another to a new file, which then takes the place of `path`.
KILN_API void ReplaceFile(const std::filesystem::path& path,
                          std::initializer_list<std::string_view> parts);

}  // namespace kiln
