#include <algorithm>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "client/src/convert.h"
#include "client/src/files/formats.h"

namespace kiln {
namespace internal {
namespace {

class Tail final : public Bytes {
 public:
  Tail(std::shared_ptr<const Bytes> whole, uint64_t start)
      : whole_(std::move(whole)), start_(start) {}

  void Read(uint64_t offset, std::span<std::byte> to) const override {
    whole_->Read(start_ + offset, to);
  }

 private:
  std::shared_ptr<const Bytes> whole_;
  uint64_t start_;
};

class Held final : public Bytes {
 public:
  explicit Held(HostArray array) : array_(std::move(array)) {}

  void Read(uint64_t offset, std::span<std::byte> to) const override {
    std::ranges::copy(array_.bytes().subspan(offset, to.size()), to.begin());
  }
  std::optional<HostArray> Decoded() const override { return array_; }

 private:
  HostArray array_;
};

class Converted final : public Bytes {
 public:
  Converted(std::shared_ptr<const Bytes> stored, Dtype from, Dtype to)
      : stored_(std::move(stored)), from_(from), to_(to) {}

  void Read(uint64_t offset, std::span<std::byte> to) const override {
    const uint64_t first = offset / SizeOf(to_);
    const size_t count = to.size() / SizeOf(to_);
    const size_t step = kPieceBytes / SizeOf(from_);
    std::vector<std::byte> piece;
    for (size_t done = 0; done < count; done += step) {
      piece.resize(std::min(step, count - done) * SizeOf(from_));
      stored_->Read((first + done) * SizeOf(from_), piece);
      ConvertElements(piece, from_, &to[done * SizeOf(to_)], to_, first + done);
    }
  }

 private:
  std::shared_ptr<const Bytes> stored_;
  Dtype from_;
  Dtype to_;
};

}  // namespace

std::shared_ptr<const Bytes> From(std::shared_ptr<const Bytes> whole, uint64_t start) {
  return std::make_shared<Tail>(std::move(whole), start);
}

void RequireWholeElements(uint64_t offset, size_t count, Dtype dtype, const Shape& shape) {
  const uint64_t size = shape.elements() * SizeOf(dtype);
  if (offset <= size && count <= size - offset && (offset | count) % SizeOf(dtype) == 0) return;
  throw Error(Code::kOutOfRange, "BAD_RANGE",
              absl::StrCat(count, " bytes from byte ", offset, " are not whole elements of ",
                           ToString(shape), Name(dtype)));
}

}  // namespace internal

StoredArray::StoredArray(std::string origin, Dtype dtype, Shape shape,
                         std::shared_ptr<const internal::Bytes> elements)
    : origin_(std::move(origin)),
      dtype_(dtype),
      shape_(std::move(shape)),
      elements_(std::move(elements)) {}

StoredArray::StoredArray(std::string origin, const HostArray& array)
    : StoredArray(std::move(origin), array.dtype(), array.shape(),
                  std::make_shared<internal::Held>(array)) {}

HostArray StoredArray::Read() const {
  if (std::optional<HostArray> decoded = elements_->Decoded()) return *std::move(decoded);
  HostArray array = internal::NamingFile(origin_, [&] { return HostArray(dtype_, shape_); });
  ReadBytes(0, array.mutable_bytes());
  return array;
}

void StoredArray::ReadBytes(uint64_t offset, std::span<std::byte> destination) const {
  internal::NamingFile(origin_, [&] {
    internal::RequireWholeElements(offset, destination.size(), dtype_, shape_);
    if (!destination.empty()) elements_->Read(offset, destination);
  });
}

StoredArray StoredArray::ConvertTo(Dtype dtype) const {
  if (dtype == dtype_) return *this;
  internal::NamingFile(origin_, [&] { internal::RequireConvertible(dtype_, dtype); });
  StoredArray converted = *this;
  converted.dtype_ = dtype;
  converted.elements_ = std::make_shared<internal::Converted>(elements_, dtype_, dtype);
  return converted;
}

}  // namespace kiln
