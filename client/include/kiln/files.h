// Arrays in files: NumPy's .npy, PNG and JPEG. Every error names the file.
#pragma once

#include <cstdint>
#include <filesystem>
#include <initializer_list>
#include <optional>
#include <string_view>

#include "kiln/export.h"
#include "kiln/host_array.h"

namespace kiln {

enum class FileFormat : uint8_t { kNpy, kPng, kJpeg };

// By the extension, in either case: .npy, .png, .jpg or .jpeg.
KILN_API std::optional<FileFormat> FormatOf(const std::filesystem::path& path);

// The contents tell the format, whatever the file is called. A picture is `[h, w]` if it is grey
// and `[h, w, channels]` otherwise, in u8 (u16 for a 16-bit PNG), turned as its EXIF data says.
KILN_API HostArray ReadArray(const std::filesystem::path& path);

// The extension tells the format. A PNG holds u8, u16 or bool with 1 to 4 channels, and a JPEG u8
// or bool with 1 or 3. NumPy has no bf16, so that is written as f32. If this throws, a file that
// was at `path` is intact.
KILN_API void WriteArray(const std::filesystem::path& path, const HostArray& array);

// Throws unless the extension of `path` is that of a format that holds `dtype`.
KILN_API void RequireWritable(const std::filesystem::path& path, Dtype dtype);

// Writes `parts` one after another to a new file, which then takes the place of `path`.
KILN_API void ReplaceFile(const std::filesystem::path& path,
                          std::initializer_list<std::string_view> parts);

}  // namespace kiln
