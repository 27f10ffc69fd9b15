#include "client/cli/inputs.h"

#include <filesystem>

#include "absl/strings/str_cat.h"
#include "client/cli/console.h"
#include "kiln/error.h"

namespace kiln::cli {

std::optional<Input> FindInput(const std::string& word) {
  std::error_code error;
  if (std::filesystem::exists(word, error)) return Input{word, std::nullopt};
  for (size_t colon = word.find(':'); colon != std::string::npos;
       colon = word.find(':', colon + 1)) {
    if (std::error_code ignored; std::filesystem::exists(word.substr(0, colon), ignored)) {
      return Input{word.substr(0, colon), word.substr(colon + 1)};
    }
  }
  // Opening it will tell what is in the way.
  if (error) return Input{word, std::nullopt};
  return std::nullopt;
}

StoredArray OpenInput(const ArrayFile& file, const Input& input, std::string_view name) {
  try {
    if (input.member) return file[*input.member];
    return file.contains(name) ? file[name] : file.Only();
  } catch (const Error& error) {
    if (error.reason() != "ARRAY_NOT_FOUND") throw;
    throw UsageError(absl::StrCat(
        error.what(), input.member ? "" : absl::StrCat("; choose one as ", input.path, ":NAME")));
  }
}

}  // namespace kiln::cli
