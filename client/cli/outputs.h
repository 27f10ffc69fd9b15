#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "client/cli/arguments.h"
#include "client/cli/source.h"
#include "kiln/host_array.h"

namespace kiln::cli {

// Where the arrays of a run go: to the files of `--save` and `--out`, or else to the screen.
class Outputs {
 public:
  // Refuses what is wrong with the paths themselves.
  Outputs(std::filesystem::path folder, std::span<const Assignment> saves);

  // Refuses what this entry could never save, and makes the folder of `--out`.
  void Prepare(const Signature& signature, const Generics& generics, const Arguments& arguments,
               const Products& products) const;

  // A snapshot has a `sequence`. If a file cannot be written as asked, this says so and keeps the
  // array in another way; the run goes on.
  void Deliver(const std::string& name, std::optional<uint64_t> sequence, const HostArray& array);

  // Fails the command if a file could not be written.
  void Finish() const;

 private:
  struct Save {
    std::string name;
    std::filesystem::path path;
    bool used = false;
  };

  // The file that now has the array, if any.
  std::optional<std::filesystem::path> Write(std::filesystem::path path, std::string_view name,
                                             const HostArray& array);

  std::filesystem::path folder_;
  std::vector<Save> saves_;
  bool failed_ = false;
};

// One spelling for each place, whether or not it exists yet.
std::filesystem::path Resolved(const std::filesystem::path& path);

// For `--out`.
void MakeOutputFolder(const std::filesystem::path& folder);

// Refuses a path at which no file can be made. `option` is for the message.
void RequireFilePlace(std::string_view option, const std::filesystem::path& path);

// `edges.png` with `-00001` is `edges-00001.png`.
std::filesystem::path WithSuffix(std::filesystem::path path, std::string_view suffix);

// A name from the daemon as part of a file's name.
std::string FileNameOf(std::string_view name);

}  // namespace kiln::cli
