// Telling a file's format, and finding an array in it.

#include <algorithm>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "client/src/files/formats.h"

namespace kiln {
namespace internal {
namespace {

FileFormat Recognise(std::string_view start) {
  // It has no magic number, and the length of its JSON can look like that of another format.
  if (start.size() > 8 && start.substr(4, 4) == std::string(4, '\0') &&
      (start[8] == '{' || absl::ascii_isspace(start[8]))) {
    return FileFormat::kSafetensors;
  }
  if (start.starts_with(kNpyMagic)) return FileFormat::kNpy;
  if (start.starts_with("PK\3\4") || start.starts_with("PK\5\6")) return FileFormat::kNpz;
  if (start.starts_with("\x89PNG")) return FileFormat::kPng;
  if (start.starts_with("\xff\xd8\xff")) return FileFormat::kJpeg;
  if (start.empty()) throw BadFile("the file is empty");
  if (start.starts_with("version https://git-lfs")) {
    throw BadFile("it is only Git LFS's pointer to the file; `git lfs pull` fetches that");
  }
  throw BadFile("it is not a .npy, .npz, .safetensors, PNG or JPEG file");
}

Members MembersOf(const std::shared_ptr<const InputFile>& file, FileFormat format) {
  if (format == FileFormat::kNpz) return IndexNpz(*file);
  if (format == FileFormat::kSafetensors) return IndexSafetensors(file);
  const auto open = [file, format](std::string origin) -> StoredArray {
    if (format == FileFormat::kNpy) return OpenNpy(std::move(origin), file, file->size());
    const auto decode = format == FileFormat::kPng ? DecodePng : DecodeJpeg;
    return {std::move(origin), decode(file->Text(0, file->size()))};
  };
  return {{"", open}};
}

// "it has a, b and c"
std::string Inventory(const Members& members) {
  constexpr size_t kMostNames = 8;
  if (members.empty()) return "it has no arrays";
  std::string text = "it has ";
  size_t count = 0;
  for (const auto& [name, open] : members) {
    if (count == kMostNames) return absl::StrCat(text, " and ", members.size() - count, " more");
    absl::StrAppend(&text, count++ == 0 ? "" : ", ", Shown(name));
  }
  return text;
}

}  // namespace

Error NoSuchArray(const FileIndex& index, std::string_view name) {
  return {Code::kNotFound, "ARRAY_NOT_FOUND",
          absl::StrCat(
              index.path, " has no array '", Shown(name), "'; ",
              IsArchive(index.format) ? Inventory(index.members) : "its one array has no name")};
}

}  // namespace internal

ArrayFile::ArrayFile(const std::filesystem::path& path) {
  using internal::Recognise;
  index_ = internal::NamingFile(path, [&] {
    const auto file = std::make_shared<const internal::InputFile>(
        path, [](std::string_view start) { Recognise(start); });
    const FileFormat format = Recognise(file->Text(0, std::min<uint64_t>(file->size(), 32)));
    return std::make_shared<internal::FileIndex>(
        internal::FileIndex{path, format, internal::MembersOf(file, format)});
  });
}

FileFormat ArrayFile::format() const { return index_->format; }

std::vector<std::string> ArrayFile::names() const {
  std::vector<std::string> names;
  names.reserve(index_->members.size());
  for (const auto& [name, open] : index_->members) names.push_back(name);
  return names;
}

bool ArrayFile::contains(std::string_view name) const { return index_->members.contains(name); }

StoredArray ArrayFile::operator[](std::string_view name) const {
  const auto found = index_->members.find(name);
  const bool stacked = found == index_->members.end();
  if (stacked && !absl::StrContains(name, '*')) throw internal::NoSuchArray(*index_, name);
  const std::string origin = index_->OriginOf(name);
  StoredArray array = stacked ? internal::Stack(*index_, name)
                              : internal::NamingFile(origin, [&] { return found->second(origin); });
  array.sequential_ = index_->format == FileFormat::kNpz;
  return array;
}

StoredArray ArrayFile::Only() const {
  if (index_->members.size() == 1) return (*this)[index_->members.begin()->first];
  throw Error(Code::kInvalidArgument, "ARRAY_NOT_FOUND",
              absl::StrCat(index_->path,
                           " is not a file of one array: ", internal::Inventory(index_->members)));
}

HostArray ReadArray(const std::filesystem::path& path) { return ArrayFile(path).Only().Read(); }

std::map<std::string, HostArray> ReadArrays(const std::filesystem::path& path) {
  const ArrayFile file(path);
  std::map<std::string, HostArray> arrays;
  for (const std::string& name : file.names()) arrays.emplace(name, file[name].Read());
  return arrays;
}

}  // namespace kiln
