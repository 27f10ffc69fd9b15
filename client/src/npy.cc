// NumPy's format: a magic string, a version, the header's length, a Python dict, the elements.

#include <algorithm>
#include <array>
#include <charconv>
#include <cstring>
#include <optional>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "client/src/formats.h"

namespace kiln::internal {
namespace {

struct NpyType {
  std::string_view code;
  Dtype dtype;
};

constexpr auto kNpyTypes = std::to_array<NpyType>({
    {"b1", Dtype::kBool},
    {"i1", Dtype::kI8},
    {"i2", Dtype::kI16},
    {"i4", Dtype::kI32},
    {"i8", Dtype::kI64},
    {"u1", Dtype::kU8},
    {"u2", Dtype::kU16},
    {"u4", Dtype::kU32},
    {"u8", Dtype::kU64},
    {"f2", Dtype::kF16},
    {"f4", Dtype::kF32},
    {"f8", Dtype::kF64},
});

// NumPy's own limit.
constexpr size_t kMaxNpyRank = 64;

struct NpyFields {
  std::optional<std::string_view> descr;
  std::optional<bool> fortran_order;
  std::optional<Shape> shape;
};

class NpyHeaderParser {
 public:
  explicit NpyHeaderParser(std::string_view text) : rest_(text) {}

  NpyFields Parse() {
    NpyFields fields;
    Expect("{");
    while (!Take("}")) {
      const std::string_view key = String();
      Expect(":");
      if (key == "descr") {
        if (Take("[")) throw BadFile("it holds a structured array; save each field by itself");
        fields.descr = String();
      } else if (key == "fortran_order") {
        fields.fortran_order = Take("True");
        if (!*fields.fortran_order) Expect("False");
      } else if (key == "shape") {
        fields.shape = Extents();
      } else {
        throw Damaged("descr, fortran_order or shape");
      }
      Take(",");
    }
    if (!fields.descr || !fields.fortran_order || !fields.shape) {
      throw BadFile("the .npy header lacks one of descr, fortran_order and shape");
    }
    return fields;
  }

 private:
  Error Damaged(std::string_view expected) const {
    return BadFile(absl::StrCat("the .npy header is damaged: expected ", expected, " near \"",
                                absl::CHexEscape(rest_.substr(0, 24)), "\""));
  }

  bool Take(std::string_view token) {
    rest_ = absl::StripLeadingAsciiWhitespace(rest_);
    return absl::ConsumePrefix(&rest_, token);
  }

  void Expect(std::string_view token) {
    if (!Take(token)) throw Damaged(token);
  }

  std::string_view String() {
    for (const std::string_view quote : {"'", "\""}) {
      if (!Take(quote)) continue;
      const std::string_view text = rest_.substr(0, rest_.find(quote));
      rest_.remove_prefix(text.size());
      Expect(quote);
      return text;
    }
    throw Damaged("a string");
  }

  Shape Extents() {
    std::vector<int64_t> extents;
    Expect("(");
    while (!Take(")")) {
      if (extents.size() == kMaxNpyRank) throw Damaged("at most 64 axes");
      const auto [end, error] =
          std::from_chars(rest_.data(), rest_.data() + rest_.size(), extents.emplace_back());
      if (error != std::errc()) throw Damaged("an extent");
      rest_.remove_prefix(end - rest_.data());
      Take("L");  // Python 2's long integers.
      Take(",");
    }
    return extents;
  }

  std::string_view rest_;
};

Dtype NpyDtype(std::string_view descr) {
  std::string_view code = descr;
  if (code.find_first_of("<>|=") == 0) code.remove_prefix(1);
  const auto* type = std::ranges::find(kNpyTypes, code, &NpyType::code);
  if (type != kNpyTypes.end()) return type->dtype;
  std::string_view kind = "values";
  if (code.starts_with('c')) kind = "complex numbers";
  if (code.starts_with('O')) kind = "Python objects";
  if (code.starts_with('U') || code.starts_with('S')) kind = "strings";
  throw BadFile(absl::StrCat("it holds ", kind, " of NumPy's type '",
                             absl::CHexEscape(descr.substr(0, 24)),
                             "'; Kiln has bool, integers, and floats of up to 64 bits"));
}

// Leaves `file` at the first element.
std::string_view TakeNpyHeader(std::string_view& file) {
  const auto take = [&](size_t bytes) {
    if (bytes > file.size()) throw BadFile("the file is cut off in its .npy header");
    const std::string_view taken = file.substr(0, bytes);
    file.remove_prefix(bytes);
    return taken;
  };
  take(kNpyMagic.size());
  const int version = static_cast<uint8_t>(take(2)[0]);
  if (version < 1 || version > 3) {
    throw BadFile(absl::StrCat("it is .npy version ", version, "; Kiln reads versions 1 to 3"));
  }
  const std::string_view field = take(version == 1 ? 2 : 4);
  uint32_t length = 0;
  std::memcpy(&length, field.data(), field.size());
  return take(length);
}

}  // namespace

HostArray DecodeNpy(const std::shared_ptr<std::string>& file) {
  std::string_view rest = *file;
  const NpyFields fields = NpyHeaderParser(TakeNpyHeader(rest)).Parse();
  const Dtype dtype = NpyDtype(*fields.descr);
  const bool big_endian = fields.descr->starts_with('>');
  const Shape& shape = *fields.shape;
  const size_t size = SizeOf(dtype);
  const size_t bytes = shape.elements() * size;
  if (bytes > rest.size()) {
    throw BadFile(absl::StrCat("the file is cut off: ", ToString(shape), Name(dtype), " needs ",
                               bytes, " bytes of data, and it has ", rest.size()));
  }

  auto* data = reinterpret_cast<std::byte*>(file->data() + (file->size() - rest.size()));
  // NumPy pads the header so that the elements are aligned; other writers may not.
  if (const size_t excess = reinterpret_cast<uintptr_t>(data) % size; excess != 0) {
    data = static_cast<std::byte*>(std::memmove(data - excess, data, bytes));
  }
  for (size_t at = 0; big_endian && at < bytes; at += size) {
    std::reverse(data + at, data + at + size);
  }
  HostArray stored(dtype, shape, std::shared_ptr<std::byte>(file, data));
  if (!*fields.fortran_order) return stored;
  std::vector<int64_t> strides = {1};
  for (const int64_t extent : shape) strides.push_back(strides.back() * extent);
  return Gather(stored, shape, 0, strides);
}

std::string NpyHeader(Dtype dtype, const Shape& shape) {
  if (shape.rank() > kMaxNpyRank) throw BadFile("a .npy file holds at most 64 axes");
  std::string dict = absl::StrCat("{'descr': '", SizeOf(dtype) == 1 ? "|" : "<",
                                  std::ranges::find(kNpyTypes, dtype, &NpyType::dtype)->code,
                                  "', 'fortran_order': False, 'shape': (",
                                  absl::StrJoin(shape.begin(), shape.end(), ", "),
                                  shape.rank() == 1 ? "," : "", "), }");
  // The elements start at a multiple of 64 bytes.
  const size_t unpadded = kNpyMagic.size() + 4 + dict.size() + 1;
  dict.append((64 - unpadded % 64) % 64, ' ');
  dict += '\n';
  const std::string version_and_length = {1, 0, static_cast<char>(dict.size() & 0xff),
                                          static_cast<char>(dict.size() >> 8)};
  return absl::StrCat(kNpyMagic, version_and_length, dict);
}

}  // namespace kiln::internal
