// The safetensors format: the header's length in 8 bytes, a JSON object that gives each tensor's
// dtype, shape and range of bytes, and then those bytes.

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "client/src/files/formats.h"
#include "google/protobuf/json/json.h"
#include "google/protobuf/struct.pb.h"

namespace kiln::internal {
namespace {

using Json = google::protobuf::Value;

constexpr std::string_view kMetadataKey = "__metadata__";
// The format's own limit.
constexpr uint64_t kMaxTensorHeaderBytes = 100'000'000;

// Kiln's names, in capitals.
std::string TensorTypeName(Dtype dtype) { return absl::AsciiStrToUpper(Name(dtype)); }

struct TensorRecord {
  std::string dtype;
  std::vector<int64_t> shape;
  uint64_t begin = 0;
  uint64_t end = 0;
};

Error DamagedTensorHeader(std::string_view cause) {
  return BadFile(absl::StrCat("the .safetensors header is damaged: ", cause));
}

TensorRecord ParseRecord(std::string_view name, const Json& json) {
  const auto field = [&](const std::string& key, Json::KindCase kind) -> const Json& {
    const auto& fields = json.struct_value().fields();
    const auto found = fields.find(key);
    if (found != fields.end() && found->second.kind_case() == kind) return found->second;
    throw DamagedTensorHeader(absl::StrCat(Shown(name), " has no ", key));
  };
  const auto sizes = [&](const std::string& key) {
    std::vector<int64_t> numbers;
    for (const Json& item : field(key, Json::kListValue).list_value().values()) {
      const double number = item.has_number_value() ? item.number_value() : -1;
      if (number < 0 || number >= 0x1p53 || number != std::floor(number)) {
        throw DamagedTensorHeader(absl::StrCat(Shown(name), " has a bad number in its ", key));
      }
      numbers.push_back(static_cast<int64_t>(number));
    }
    return numbers;
  };
  const std::vector<int64_t> range = sizes("data_offsets");
  if (range.size() != 2 || range[0] > range[1]) {
    throw DamagedTensorHeader(absl::StrCat("the data_offsets of ", Shown(name), " are no range"));
  }
  return {field("dtype", Json::kStringValue).string_value(), sizes("shape"),
          static_cast<uint64_t>(range[0]), static_cast<uint64_t>(range[1])};
}

StoredArray OpenTensor(std::string origin, const std::shared_ptr<const Bytes>& data,
                       const TensorRecord& record) {
  const std::optional<Dtype> dtype = FindDtype(absl::AsciiStrToLower(record.dtype));
  if (!dtype || TensorTypeName(*dtype) != record.dtype) {
    throw UnsupportedDtype(absl::StrCat("values of the type ", Shown(record.dtype)));
  }
  if (record.shape.size() > kMaxFileRank) throw BadFile("it has over 64 axes");
  StoredArray array(std::move(origin), *dtype, record.shape, From(data, record.begin));
  if (array.size_bytes() != record.end - record.begin) {
    throw DamagedTensorHeader(absl::StrCat(ToString(array.shape()), Name(*dtype), " needs ",
                                           array.size_bytes(), " bytes, and it is given ",
                                           record.end - record.begin));
  }
  return array;
}

std::string JsonString(const std::string& text) {
  Json json;
  json.set_string_value(text);
  std::string quoted;
  Json again;
  // The round trip fails for what is not UTF-8.
  if (text == kMetadataKey || !google::protobuf::json::MessageToJsonString(json, &quoted).ok() ||
      !google::protobuf::json::JsonStringToMessage(quoted, &again).ok() ||
      again.string_value() != text) {
    throw BadFile(absl::StrCat("a tensor cannot be called '", Shown(text), "'"));
  }
  return quoted;
}

}  // namespace

Members IndexSafetensors(const std::shared_ptr<const InputFile>& file) {
  uint64_t length = 0;
  file->Read(0, std::as_writable_bytes(std::span(&length, 1)));
  if (length > file->size() - sizeof length) {
    throw BadFile("the file is cut off in its .safetensors header");
  }
  if (length > kMaxTensorHeaderBytes) throw DamagedTensorHeader("it is past the limit of 100 MB");
  google::protobuf::Struct header;
  const absl::Status parsed =
      google::protobuf::json::JsonStringToMessage(file->Text(sizeof length, length), &header);
  if (!parsed.ok()) throw DamagedTensorHeader(Shown(parsed.message()));

  const std::shared_ptr<const Bytes> data = From(file, sizeof length + length);
  Members members;
  std::vector<std::pair<uint64_t, uint64_t>> ranges;
  for (const auto& [name, json] : header.fields()) {
    if (name == kMetadataKey) continue;
    const TensorRecord record = ParseRecord(name, json);
    if (record.begin < record.end) ranges.emplace_back(record.begin, record.end);
    members[name] = [data, record](std::string origin) {
      return OpenTensor(std::move(origin), data, record);
    };
  }
  // With no overlap, all the tensors together are no larger than the file.
  std::ranges::sort(ranges);
  uint64_t needed = 0;
  for (const auto& [begin, end] : ranges) {
    if (begin < needed) throw DamagedTensorHeader("two tensors share bytes");
    needed = end;
  }
  if (const uint64_t present = file->size() - sizeof length - length; needed > present) {
    throw BadFile(absl::StrCat("the file is cut off: its tensors need ", needed,
                               " bytes of data, and it has ", present));
  }
  return members;
}

std::string SafetensorsHeader(std::span<const ArrayWriter::Entry> entries,
                              std::span<uint64_t> starts) {
  // The format allows no padding, so the widest elements go first to keep all of them aligned.
  std::vector<size_t> order(entries.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(),
                           [&](size_t i) { return SizeOf(entries[i].dtype); });
  std::set<std::string_view> names;
  std::string json = "{";
  uint64_t end = 0;
  for (const size_t i : order) {
    const auto& [name, dtype, shape] = entries[i];
    if (!names.insert(name).second) throw BadFile("two tensors are called " + Shown(name));
    starts[i] = std::exchange(end, end + shape.elements() * SizeOf(dtype));
    absl::StrAppend(&json, json.size() > 1 ? "," : "", JsonString(name), R"(:{"dtype":")",
                    TensorTypeName(dtype), R"(","shape":[)",
                    absl::StrJoin(shape.begin(), shape.end(), ","), R"(],"data_offsets":[)",
                    starts[i], ",", end, "]}");
  }
  json += '}';
  json.append((8 - json.size() % 8) % 8, ' ');
  const uint64_t length = json.size();
  for (uint64_t& start : starts) start += sizeof length + length;
  return std::string(reinterpret_cast<const char*>(&length), sizeof length) + json;
}

}  // namespace kiln::internal
