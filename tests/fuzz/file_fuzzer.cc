// Any bytes, as a file of arrays: it is read or refused with a `kiln::Error`, within libFuzzer's
// limit on memory. An array is the same in pieces as whole, and a header that Kiln writes for it
// reads back.

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <set>
#include <string>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "client/src/files/formats.h"

namespace kiln {
namespace {

void Require(bool holds) {
  if (!holds) std::abort();
}

ArrayFile Open(std::string_view contents) {
  const internal::Descriptor file(memfd_create("fuzz", 0));
  Require(file.Append(std::as_bytes(std::span(contents))));
  return ArrayFile("/proc/self/fd/" + std::to_string(file.get()));
}

void CheckHeaders(const std::string& name, const HostArray& array) {
  const std::string elements(reinterpret_cast<const char*>(array.bytes().data()),
                             array.bytes().size());
  const std::array entries = {ArrayWriter::Entry{name, array.dtype(), array.shape()}};
  std::array<uint64_t, 1> starts{};
  std::vector<std::string> headers = {internal::SafetensorsHeader(entries, starts)};
  if (array.dtype() != Dtype::kBF16) {
    headers.push_back(internal::NpyHeader(array.dtype(), array.shape()));
  }
  // From here on an error is a finding.
  [&]() noexcept {  // NOLINT(bugprone-exception-escape)
    Require(Open(headers.front() + elements).contains(name));
    for (const std::string& header : headers) {
      const HostArray again = Open(header + elements).Only().Read();
      Require(again.dtype() == array.dtype() && again.shape() == array.shape() &&
              std::ranges::equal(again.bytes(), array.bytes()));
    }
  }();
}

void CheckArray(const ArrayFile& file, const std::string& name) {
  const StoredArray stored = file[name];
  const HostArray whole = stored.Read();
  if (whole.bytes().size() > 1 << 16) return;
  // The end first, which is the hardest order for an archive.
  std::vector<std::byte> pieces(whole.bytes().size());
  const size_t cut = whole.size() / 3 * SizeOf(whole.dtype());
  stored.ReadBytes(cut, std::span(pieces).subspan(cut));
  stored.ReadBytes(0, std::span(pieces).first(cut));
  Require(std::ranges::equal(pieces, whole.bytes()));
  if (whole.shape().rank() <= internal::kMaxFileRank) CheckHeaders(name, whole);
  stored.ConvertTo(whole.dtype() >= Dtype::kF16 ? Dtype::kF32 : Dtype::kI16).Read();
}

void CheckFile(std::string_view contents) {
  const ArrayFile file = Open(contents);
  std::set<std::string> names;
  for (const std::string& name : file.names()) {
    names.insert(name);
    std::string pattern;
    for (const char c : name) {
      if (!absl::ascii_isdigit(c)) pattern += c;
      if (absl::ascii_isdigit(c) && !pattern.ends_with('*')) pattern += '*';
    }
    names.insert(pattern);
  }
  for (const std::string& name : names) {
    try {
      CheckArray(file, name);
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): a refusal is a right answer.
    }
  }
}

// With arithmetic coding, a few bytes really can be a picture of a gigabyte.
bool MayBeArithmeticJpeg(std::string_view contents) {
  return contents.starts_with("\xff\xd8") &&
         (absl::StrContains(contents, "\xff\xc9") || absl::StrContains(contents, "\xff\xca"));
}

}  // namespace
}  // namespace kiln

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const std::string_view contents(reinterpret_cast<const char*>(data), size);
  if (kiln::MayBeArithmeticJpeg(contents)) return -1;
  try {
    kiln::CheckFile(contents);
  } catch (const kiln::Error&) {  // NOLINT(bugprone-empty-catch): a refusal is a right answer.
  }
  return 0;
}
