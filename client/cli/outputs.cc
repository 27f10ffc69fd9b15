#include "client/cli/outputs.h"

#include <unistd.h>

#include <algorithm>
#include <format>
#include <set>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "client/cli/console.h"
#include "client/cli/format.h"
#include "kiln/error.h"
#include "kiln/files.h"

namespace kiln::cli {
namespace {

namespace fs = std::filesystem;

fs::path FolderOf(const fs::path& path) {
  return path.has_parent_path() ? path.parent_path() : ".";
}

void RequireWritableFolder(std::string_view option, const fs::path& folder) {
  if (std::error_code error; !fs::is_directory(folder, error)) {
    throw UsageError(absl::StrCat(option, ": there is no folder ", folder.string()));
  }
  if (access(folder.c_str(), W_OK | X_OK) != 0) {
    throw UsageError(absl::StrCat(option, ": cannot write in the folder ", folder.string()));
  }
}

void RequireSuitable(const Parameter& parameter, const Generics& generics, const fs::path& path) {
  const std::string option = absl::StrCat("--save ", parameter.name, "=");
  try {
    if (const std::optional<Dtype> dtype = DtypeOf(parameter, generics)) {
      RequireWritable(path, *dtype);
    }
  } catch (const Error& error) {
    throw UsageError(absl::StrCat(option, error.what(), "; save it as .npy"));
  }
  if (IsPicture(*FormatOf(path)) &&
      (parameter.rank > 3 || (parameter.rank < 2 && !parameter.any_rank))) {
    throw UsageError(absl::StrCat(option, path.string(), ": a picture has 2 or 3 axes, but ",
                                  parameter.name, " has ", parameter.rank, "; save it as .npy"));
  }
}

bool StaysOnDevice(const Arguments& arguments, std::string_view name) {
  return std::ranges::any_of(arguments, [&](const auto& argument) {
    return argument.first == name && std::holds_alternative<ArrayName>(argument.second.variant());
  });
}

}  // namespace

fs::path Resolved(const fs::path& path) {
  return fs::weakly_canonical(fs::absolute(path) / "x").parent_path();
}

void MakeOutputFolder(const fs::path& folder) {
  std::error_code error;
  fs::create_directories(folder, error);
  if (error) {
    throw UsageError(
        absl::StrCat("--out: cannot make the folder ", folder.string(), ": ", error.message()));
  }
  RequireWritableFolder("--out", folder);
}

void RequireFilePlace(std::string_view option, const fs::path& path) {
  std::error_code error;
  if (fs::is_directory(path, error)) {
    throw UsageError(absl::StrCat(option, ": ", path.string(), " is a folder"));
  }
  if (!fs::is_other(path, error)) RequireWritableFolder(option, FolderOf(path));
}

fs::path WithSuffix(fs::path path, std::string_view suffix) {
  return path.replace_filename(
      absl::StrCat(path.stem().string(), suffix, path.extension().string()));
}

std::string FileNameOf(std::string_view name) {
  return absl::StrReplaceAll(name, {{"/", "_"}, {std::string_view("\0", 1), "_"}});
}

Outputs::Outputs(fs::path folder, std::span<const Assignment> saves) : folder_(std::move(folder)) {
  std::set<fs::path> taken;
  for (const auto& [name, file] : saves) {
    const std::string option = absl::StrCat("--save ", name, "=", file);
    if (FormatOf(file).value_or(FileFormat::kNpz) == FileFormat::kNpz) {
      throw UsageError(option + ": the name must end in .npy, .safetensors, .png or .jpg");
    }
    // The folder of `--out` may be still to make.
    if (folder_.empty() || Resolved(FolderOf(file)) != Resolved(folder_)) {
      RequireFilePlace(option, file);
    }
    if (!taken.insert(Resolved(file)).second) {
      throw UsageError(option + ": another --save has that file");
    }
    saves_.push_back({name, file});
  }
}

void Outputs::Prepare(const Signature& signature, const Generics& generics,
                      const Arguments& arguments, const Products& products) const {
  std::set<std::string> names = products.emitted;
  names.insert(products.returned.begin(), products.returned.end());
  std::set<std::string> parameters;
  for (const Parameter& parameter : signature.parameters) {
    if (parameter.access != Parameter::Access::kRead && !StaysOnDevice(arguments, parameter.name)) {
      parameters.insert(parameter.name);
      names.insert(parameter.name);
    }
  }
  for (const Save& save : saves_) {
    if (parameters.contains(save.name)) {
      RequireSuitable(*signature.Find(save.name), generics, save.path);
    }
    if (names.contains(save.name)) continue;
    throw UsageError(
        absl::StrCat("--save: ", signature.name, " sends back no '", save.name, "'",
                     StaysOnDevice(arguments, save.name) ? ", which stays in the workspace" : "",
                     "; it sends ", names.empty() ? "nothing" : absl::StrJoin(names, ", ")));
  }
  if (!folder_.empty()) MakeOutputFolder(folder_);
}

void Outputs::Deliver(const std::string& name, std::optional<uint64_t> sequence,
                      const HostArray& array) {
  std::vector<fs::path> wanted;
  if (!folder_.empty()) wanted.push_back(folder_ / (FileNameOf(name) + ".npy"));
  for (Save& save : saves_) {
    if (save.name != name) continue;
    save.used = true;
    wanted.push_back(save.path);
  }
  std::vector<std::string> written;
  for (fs::path& path : wanted) {
    if (sequence) path = WithSuffix(path, std::format("-{:05}", *sequence));
    if (const std::optional<fs::path> file = Write(path, name, array)) written.push_back(*file);
  }
  const std::string title = OneLine(name) + (sequence ? absl::StrCat(" #", *sequence) : "");
  Print(written.empty() ? FormatArray(title, array)
                        : absl::StrCat(title, ": ", FormatType(array.dtype(), array.shape()),
                                       " -> ", absl::StrJoin(written, ", "), "\n"));
}

std::optional<fs::path> Outputs::Write(fs::path path, std::string_view name,
                                       const HostArray& array) {
  try {
    WriteArray(path, array, name);
    return path;
  } catch (const Error& error) {
    Complain(error.what());
    failed_ = true;
  }
  if (!IsPicture(*FormatOf(path))) return std::nullopt;
  // Added to the name, so that it takes the place of no file that the user has.
  path += ".npy";
  return Write(path, name, array);
}

void Outputs::Finish() const {
  for (const Save& save : saves_) {
    if (save.used) continue;
    Note(absl::StrCat("the run sent no ", save.name, ", so ", save.path.string(),
                      " is not written"));
  }
  if (failed_) throw QuietFailure();
}

}  // namespace kiln::cli
