// Where the elements of a `StoredArray` come from. Byte order, conversion and stacking are each a
// `Bytes` on top of another, so that an array passes through all of them in small pieces.
#pragma once

#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "kiln/error.h"
#include "kiln/host_array.h"

namespace kiln::internal {

// How much is held at a time on the way.
inline constexpr size_t kPieceBytes = size_t{1} << 20;

// Thread-safe. Errors leave naming the file to the caller.
class Bytes {
 public:
  virtual ~Bytes() = default;

  // The caller keeps to the bounds, and to whole elements.
  virtual void Read(uint64_t offset, std::span<std::byte> to) const = 0;
  // The array, if it is in memory already.
  virtual std::optional<HostArray> Decoded() const { return std::nullopt; }

  std::string Text(uint64_t offset, size_t count) const {
    std::string text(count, '\0');
    Read(offset, std::as_writable_bytes(std::span(text)));
    return text;
  }
};

// What lies in `whole` from `start` on.
std::shared_ptr<const Bytes> From(std::shared_ptr<const Bytes> whole, uint64_t start);
// These take elements that are stored big-endian, or with the first axis running fastest.
std::shared_ptr<const Bytes> FromBigEndian(std::shared_ptr<const Bytes> stored, Dtype dtype);
std::shared_ptr<const Bytes> FromColumnMajor(std::shared_ptr<const Bytes> stored, Dtype dtype,
                                             const Shape& shape);

// An open file descriptor, or -1.
class Descriptor {
 public:
  explicit Descriptor(int number = -1) : number_(number) {}
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor() { Reset(-1); }

  int get() const { return number_; }
  // Tells whether the old one closed well.
  bool Reset(int number);
  // From where the last such call ended. Tells whether it could.
  bool Append(std::span<const std::byte> bytes) const;

 private:
  int number_;
};

class InputFile final : public Bytes {
 public:
  // A pipe is first copied to memory, unless `check` throws at the sight of its start.
  InputFile(const std::filesystem::path& path, void (*check)(std::string_view start));

  int descriptor() const { return file_.get(); }
  uint64_t size() const { return size_; }
  void Read(uint64_t offset, std::span<std::byte> to) const override;

 private:
  std::filesystem::path path_;
  Descriptor file_;
  uint64_t size_ = 0;
};

// The system's refusal. This one does name the file.
Error FileError(std::string_view verb, const std::filesystem::path& path, int number = errno);

}  // namespace kiln::internal
