// JPEG through libjpeg-turbo. Its error handler must not return, so it throws: the library keeps
// all its state in the structures that the guards here free.

// jpeglib.h needs FILE, and jerror.h needs jpeglib.h.
// clang-format off
#include <cstdio>
#include <jpeglib.h>
#include <jerror.h>
// clang-format on

#include <array>
#include <cstdlib>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "client/src/files/formats.h"

namespace kiln::internal {
namespace {

constexpr int kExifMarker = JPEG_APP0 + 1;
constexpr int kJpegQuality = 95;

[[noreturn]] void ThrowJpegError(j_common_ptr codec) {
  if (codec->err->msg_code == JWRN_JPEG_EOF) throw BadFile("the JPEG file is cut off");
  std::array<char, JMSG_LENGTH_MAX> message{};
  codec->err->format_message(codec, message.data());
  throw BadFile(absl::StrCat("not a valid JPEG: ", message.data()));
}

// The library only warns when it has to make pixels up. Its other warnings are about quirks that
// real cameras have, and lose nothing.
void OnJpegMessage(j_common_ptr codec, int /*level*/) {
  switch (codec->err->msg_code) {
    case JWRN_JPEG_EOF:
    case JWRN_HIT_MARKER:
    case JWRN_HUFF_BAD_CODE:
    case JWRN_MUST_RESYNC:
    case JWRN_BOGUS_PROGRESSION:
      ThrowJpegError(codec);
    default:
      break;
  }
}

jpeg_error_mgr ThrowingJpegErrors() {
  jpeg_error_mgr errors{};
  jpeg_std_error(&errors);
  errors.error_exit = ThrowJpegError;
  errors.emit_message = OnJpegMessage;
  return errors;
}

std::string FindExif(const jpeg_decompress_struct& codec) {
  for (jpeg_saved_marker_ptr marker = codec.marker_list; marker; marker = marker->next) {
    std::string_view data(reinterpret_cast<const char*>(marker->data), marker->data_length);
    if (absl::ConsumePrefix(&data, std::string_view("Exif\0\0", 6))) return std::string(data);
  }
  return "";
}

// Adobe's files, which are nearly all of them, store 255 for no ink.
HostArray CmykToRgb(const HostArray& cmyk, bool inverted) {
  HostArray rgb(Dtype::kU8, {cmyk.shape()[0], cmyk.shape()[1], 3});
  const std::span<const uint8_t> inks = cmyk.values<uint8_t>();
  const auto light = [&](size_t i) { return inverted ? inks[i] : 255 - inks[i]; };
  std::byte* to = rgb.mutable_bytes().data();
  for (size_t pixel = 0; pixel < inks.size(); pixel += 4) {
    for (size_t channel = 0; channel < 3; ++channel) {
      *to++ = static_cast<std::byte>((light(pixel + channel) * light(pixel + 3) + 127) / 255);
    }
  }
  return rgb;
}

// A block takes at least a bit, but for arithmetic coding, which has no such bound.
bool CanHoldJpeg(size_t bytes, const jpeg_decompress_struct& codec) {
  uint64_t blocks = 0;
  for (const jpeg_component_info& part : std::span(codec.comp_info, codec.num_components)) {
    blocks += uint64_t{part.width_in_blocks} * part.height_in_blocks;
  }
  return codec.arith_code != 0 || blocks / 8 <= bytes;
}

template <typename Sample>
void ReadJpegRows(jpeg_decompress_struct& codec,
                  JDIMENSION (*read)(j_decompress_ptr, Sample**, JDIMENSION), HostArray& picture) {
  auto* const pixels = reinterpret_cast<Sample*>(picture.mutable_bytes().data());
  const size_t row_samples = picture.size() / codec.output_height;
  while (codec.output_scanline < codec.output_height) {
    Sample* row = pixels + codec.output_scanline * row_samples;
    read(&codec, &row, 1);
  }
}

}  // namespace

HostArray DecodeJpeg(std::string_view file) {
  jpeg_error_mgr errors = ThrowingJpegErrors();
  jpeg_decompress_struct codec{.err = &errors};
  const absl::Cleanup destroy = [&] { jpeg_destroy_decompress(&codec); };
  jpeg_create_decompress(&codec);
  jpeg_mem_src(&codec, reinterpret_cast<const unsigned char*>(file.data()), file.size());
  jpeg_save_markers(&codec, kExifMarker, 0xffff);
  jpeg_read_header(&codec, TRUE);
  const std::string exif = FindExif(codec);

  jpeg_calc_output_dimensions(&codec);
  const bool cmyk = codec.out_color_space == JCS_CMYK;
  const bool deep = codec.data_precision > 8;
  if (cmyk && deep) throw BadFile("it is a CMYK JPEG of over 8 bits; save it as RGB");
  HostArray picture =
      NewPicture(deep ? Dtype::kU16 : Dtype::kU8, codec.output_height, codec.output_width,
                 codec.output_components, CanHoldJpeg(file.size(), codec));
  jpeg_start_decompress(&codec);
  if (codec.data_precision > 12) {
    ReadJpegRows<J16SAMPLE>(codec, jpeg16_read_scanlines, picture);
  } else if (deep) {
    ReadJpegRows<J12SAMPLE>(codec, jpeg12_read_scanlines, picture);
  } else {
    ReadJpegRows<JSAMPLE>(codec, jpeg_read_scanlines, picture);
  }
  if (cmyk) picture = CmykToRgb(picture, codec.saw_Adobe_marker != 0);
  jpeg_finish_decompress(&codec);
  return Orient(picture, exif);
}

std::string EncodeJpeg(const HostArray& picture) {
  jpeg_error_mgr errors = ThrowingJpegErrors();
  jpeg_compress_struct codec{.err = &errors};
  char* buffer = nullptr;
  size_t size = 0;
  FILE* const memory = open_memstream(&buffer, &size);
  if (memory == nullptr) throw std::bad_alloc();
  const absl::Cleanup destroy = [&] {
    jpeg_destroy_compress(&codec);
    std::fclose(memory);
    std::free(buffer);
  };
  jpeg_create_compress(&codec);
  jpeg_stdio_dest(&codec, memory);
  codec.image_height = picture.shape()[0];
  codec.image_width = picture.shape()[1];
  codec.input_components = Channels(picture.shape());
  codec.in_color_space = codec.input_components == 1 ? JCS_GRAYSCALE : JCS_RGB;
  jpeg_set_defaults(&codec);
  jpeg_set_quality(&codec, kJpegQuality, TRUE);
  jpeg_start_compress(&codec, TRUE);
  // The library's rows are not const, but it only reads them.
  auto* const pixels = const_cast<JSAMPROW>(picture.values<uint8_t>().data());
  const size_t row_bytes = picture.size() / codec.image_height;
  while (codec.next_scanline < codec.image_height) {
    JSAMPROW row = pixels + codec.next_scanline * row_bytes;
    jpeg_write_scanlines(&codec, &row, 1);
  }
  jpeg_finish_compress(&codec);  // This flushes `memory`.
  return {buffer, size};
}

}  // namespace kiln::internal
