// NumPy's format: a magic string, a version, the header's length, a Python dict, the elements.

#include <algorithm>
#include <array>
#include <charconv>
#include <cstring>
#include <optional>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "client/src/files/formats.h"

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

// Far more than any array of plain numbers needs.
constexpr uint32_t kMaxNpyHeaderBytes = 1 << 20;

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
        if (Take("[")) throw UnsupportedDtype("structured records");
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
      if (extents.size() == kMaxFileRank) throw Damaged("at most 64 axes");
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
  if (code.starts_with('M') || code.starts_with('m')) kind = "times";
  throw UnsupportedDtype(
      absl::StrCat(kind, " of NumPy's type '", absl::CHexEscape(descr.substr(0, 24)), "'"));
}

// Leaves `at` at the first element.
std::string TakeNpyHeader(const Bytes& file, uint64_t size, uint64_t& at) {
  const auto take = [&](size_t bytes) {
    if (bytes > size - at) throw BadFile("the file is cut off in its .npy header");
    if (bytes > kMaxNpyHeaderBytes) throw BadFile("the .npy header is past the limit of 1 MiB");
    return file.Text(std::exchange(at, at + bytes), bytes);
  };
  const std::string start = take(kNpyMagic.size() + 2);
  if (!start.starts_with(kNpyMagic)) throw BadFile("it is not a .npy file");
  const int version = static_cast<uint8_t>(start[kNpyMagic.size()]);
  if (version < 1 || version > 3) {
    throw BadFile(absl::StrCat("it is .npy version ", version, "; Kiln reads versions 1 to 3"));
  }
  const std::string field = take(version == 1 ? 2 : 4);
  uint32_t length = 0;
  std::memcpy(&length, field.data(), field.size());
  return take(length);
}

}  // namespace

StoredArray OpenNpy(std::string origin, const std::shared_ptr<const Bytes>& file, uint64_t size,
                    uint64_t* end) {
  uint64_t start = 0;
  const std::string header = TakeNpyHeader(*file, size, start);
  const NpyFields fields = NpyHeaderParser(header).Parse();
  const Dtype dtype = NpyDtype(*fields.descr);
  const Shape& shape = *fields.shape;
  const uint64_t bytes = shape.elements() * SizeOf(dtype);
  if (bytes > size - start) {
    throw BadFile(absl::StrCat("the file is cut off: ", ToString(shape), Name(dtype), " needs ",
                               bytes, " bytes of data, and it has ", size - start));
  }
  if (end != nullptr) *end = start + bytes;
  std::shared_ptr<const Bytes> elements = From(file, start);
  if (fields.descr->starts_with('>')) elements = FromBigEndian(elements, dtype);
  if (*fields.fortran_order) elements = FromColumnMajor(elements, dtype, shape);
  return {std::move(origin), dtype, shape, elements};
}

std::string NpyHeader(Dtype dtype, const Shape& shape) {
  if (shape.rank() > kMaxFileRank) throw BadFile("a .npy file holds at most 64 axes");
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
