// PNG through libpng. Its error handler must not return, so it throws: libpng keeps all its state
// in the structures that the guards here free.

#include <png.h>

#include <array>
#include <cstring>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "client/src/files/formats.h"

namespace kiln::internal {
namespace {

[[noreturn]] void ThrowPngError(png_structp /*png*/, png_const_charp message) {
  throw BadFile(absl::StrCat("not a valid PNG: ", message));
}

// Warnings concern chunks that hold no pixels, such as colour profiles.
void IgnorePngWarning(png_structp /*png*/, png_const_charp /*message*/) {}

void TakePngBytes(png_structp png, png_bytep to, size_t count) {
  auto& rest = *static_cast<std::string_view*>(png_get_io_ptr(png));
  if (count > rest.size()) throw BadFile("the PNG file is cut off");
  std::memcpy(to, rest.data(), count);
  rest.remove_prefix(count);
}

void AppendPngBytes(png_structp png, png_bytep from, size_t count) {
  static_cast<std::string*>(png_get_io_ptr(png))->append(reinterpret_cast<char*>(from), count);
}

}  // namespace

HostArray DecodePng(std::string_view file) {
  png_structp png =
      png_create_read_struct(PNG_LIBPNG_VER_STRING, nullptr, ThrowPngError, IgnorePngWarning);
  png_infop info = png_create_info_struct(png);
  const absl::Cleanup destroy = [&] { png_destroy_read_struct(&png, &info, nullptr); };
  if (info == nullptr) throw std::bad_alloc();
  png_set_read_fn(png, &file, TakePngBytes);
  png_set_user_limits(png, PNG_UINT_31_MAX, PNG_UINT_31_MAX);
  png_read_info(png, info);

  const int depth = png_get_bit_depth(png, info);
  int channels = png_get_channels(png, info);
  if (png_get_color_type(png, info) == PNG_COLOR_TYPE_PALETTE) {
    png_set_palette_to_rgb(png);
    channels = png_get_valid(png, info, PNG_INFO_tRNS) != 0 ? 4 : 3;
  } else if (depth < 8) {
    png_set_expand_gray_1_2_4_to_8(png);
  }
  if (depth == 16) png_set_swap(png);
  const int passes = png_set_interlace_handling(png);
  const size_t height = png_get_image_height(png, info);
  // Until the update, a row's bytes are those that are stored.
  HostArray picture =
      NewPicture(depth == 16 ? Dtype::kU16 : Dtype::kU8, height, png_get_image_width(png, info),
                 channels, png_get_rowbytes(png, info) <= file.size() * kMaxDeflateRatio / height);
  png_read_update_info(png, info);
  const size_t row_bytes = png_get_rowbytes(png, info);
  RequireBytes(row_bytes * height, picture.dtype(), picture.shape());

  auto* const pixels = reinterpret_cast<png_bytep>(picture.mutable_bytes().data());
  for (int pass = 0; pass < passes; ++pass) {
    for (size_t row = 0; row < height; ++row) png_read_row(png, pixels + row * row_bytes, nullptr);
  }
  png_read_end(png, info);

  png_bytep exif = nullptr;
  png_uint_32 exif_bytes = 0;
  png_get_eXIf_1(png, info, &exif_bytes, &exif);
  return Orient(picture, {reinterpret_cast<const char*>(exif), exif_bytes});
}

std::string EncodePng(const HostArray& picture) {
  static constexpr std::array kColourTypes = {PNG_COLOR_TYPE_GRAY, PNG_COLOR_TYPE_GRAY_ALPHA,
                                              PNG_COLOR_TYPE_RGB, PNG_COLOR_TYPE_RGB_ALPHA};
  png_structp png =
      png_create_write_struct(PNG_LIBPNG_VER_STRING, nullptr, ThrowPngError, IgnorePngWarning);
  png_infop info = png_create_info_struct(png);
  const absl::Cleanup destroy = [&] { png_destroy_write_struct(&png, &info); };
  if (info == nullptr) throw std::bad_alloc();
  std::string file;
  png_set_write_fn(png, &file, AppendPngBytes, [](png_structp) {});
  png_set_user_limits(png, PNG_UINT_31_MAX, PNG_UINT_31_MAX);

  const Shape& shape = picture.shape();
  png_set_IHDR(png, info, shape[1], shape[0], 8 * SizeOf(picture.dtype()),
               kColourTypes.at(Channels(shape) - 1), PNG_INTERLACE_NONE,
               PNG_COMPRESSION_TYPE_DEFAULT, PNG_FILTER_TYPE_DEFAULT);
  png_write_info(png, info);
  png_set_swap(png);
  const auto* const pixels = reinterpret_cast<png_const_bytep>(picture.bytes().data());
  const size_t row_bytes = png_get_rowbytes(png, info);
  for (int64_t row = 0; row < shape[0]; ++row) png_write_row(png, pixels + row * row_bytes);
  png_write_end(png, nullptr);
  return file;
}

}  // namespace kiln::internal
