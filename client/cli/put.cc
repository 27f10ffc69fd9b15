// `kiln put`.

#include <sys/resource.h>

#include <algorithm>
#include <filesystem>
#include <map>
#include <set>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "client/cli/arguments.h"
#include "client/cli/commands.h"
#include "client/cli/console.h"
#include "client/cli/format.h"
#include "client/cli/inputs.h"
#include "client/cli/progress.h"
#include "client/cli/session.h"
#include "kiln/error.h"

namespace kiln::cli {
namespace {

constexpr std::string_view kNameSeparators = "./";

// `h.*.bias` for `h.3.bias`. Only a whole part counts as a number, so `ln_1` stays as it is.
std::string PatternOf(std::string_view name) {
  for (const std::string_view part : absl::StrSplit(name, absl::ByAnyChar(kNameSeparators))) {
    if (part.empty() || !std::ranges::all_of(part, absl::ascii_isdigit)) continue;
    return std::string(name).replace(part.data() - name.data(), part.size(), "*");
  }
  return std::string(name);
}

// `h.bias` for `h.*.bias`, and `frame` for `frame_*`.
std::string WithoutStars(std::string name) {
  const auto separates = [&](size_t at) {
    return at < name.size() && absl::StrContains("./_-", name[at]);
  };
  for (size_t star = name.find('*'); star != std::string::npos; star = name.find('*')) {
    name.erase(star, 1);
    if (separates(star - 1)) {
      name.erase(star - 1, 1);
    } else if (star == 0 && separates(0)) {
      name.erase(0, 1);
    }
  }
  return name;
}

// Opens all that is to be put, so that a mistake anywhere is found before anything is replaced.
class Cargo {
 public:
  struct Item {
    std::string name;
    StoredArray array;
  };

  explicit Cargo(const Options& options) : stack_(options.stack) {
    if (!options.dtype.empty()) {
      dtype_ = FindDtype(options.dtype);
      if (!dtype_)
        throw UsageError("--dtype takes a type such as f32, not '" + options.dtype + "'");
    }
    for (const std::string& word : options.words) AddWord(word);
  }

  const std::vector<Item>& items() const { return items_; }

 private:
  void AddWord(const std::string& word) {
    if (const std::optional<Input> input = FindInput(word)) {
      AddUnnamed(*input);
      return;
    }
    if (!absl::StrContains(word, '=')) throw UsageError("there is no file '" + word + "'");
    const Assignment given = ParseAssignments({&word, 1}, "FILE or NAME=FILE").front();
    if (const std::optional<Input> input = FindInput(given.value)) {
      Add(given.name, OpenInput(ArrayFile(input->path), *input, given.name));
    } else {
      Add(given.name, StoredArray("the command line", ParseArray(given, dtype_)));
    }
  }

  void AddUnnamed(const Input& input) {
    const ArrayFile file(input.path);
    const std::string stem = std::filesystem::path(input.path).stem();
    if (input.member || !IsArchive(file.format())) {
      std::string name = input.member.value_or("");
      if (!file.contains(name)) name = WithoutStars(name);
      Add(name.empty() ? stem : name, OpenInput(file, input, ""));
      return;
    }
    std::set<std::string> wanted;
    for (const std::string& name : file.names()) wanted.insert(stack_ ? PatternOf(name) : name);
    if (wanted.empty()) Note(input.path + " has no arrays");
    for (const std::string& member : wanted) {
      const std::string name = file.contains(member) ? member : WithoutStars(member);
      try {
        Add(name.empty() ? stem : name, file[member], /*among_others=*/true);
      } catch (const Error& error) {
        if (error.reason() != "UNSUPPORTED_DTYPE") throw;
        Note(absl::StrCat("left out ", error.what()));
      }
    }
  }

  void Add(const std::string& name, StoredArray array, bool among_others = false) {
    if (const auto [other, is_new] = origins_.emplace(name, array.origin()); !is_new) {
      throw UsageError(absl::StrCat(other->second, " and ", array.origin(),
                                    " would both be called ", OneLine(name),
                                    "; name one as in NAME=FILE"));
    }
    try {
      if (dtype_) array = array.ConvertTo(*dtype_);
    } catch (const Error& error) {
      // A model's integers and masks stay what they are when its floats are converted.
      if (!among_others) throw UsageError(error.what());
    }
    items_.push_back({name, std::move(array)});
  }

  bool stack_;
  std::optional<Dtype> dtype_;
  std::vector<Item> items_;
  // By name.
  std::map<std::string, std::string> origins_;
};

}  // namespace

void Put(const Options& options) {
  RequireWorkspace(options);
  // Every file stays open, and a shell's wildcard can name more than the usual limit allows.
  if (rlimit files{}; getrlimit(RLIMIT_NOFILE, &files) == 0) {
    files.rlim_cur = files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &files);
  }
  const Cargo cargo(options);
  const Session session(options);
  uint64_t total = 0;
  for (const Cargo::Item& item : cargo.items()) total += item.array.size_bytes();
  uint64_t sent = 0;
  ProgressBar bar("put");
  for (const auto& [name, array] : cargo.items()) {
    bar.SetLabel("put " + name);
    session.Upload(array, name, [&](uint64_t done, uint64_t) { bar.SetBytes(sent + done, total); });
    sent += array.size_bytes();
    Print(absl::StrCat(OneLine(name), ": ", FormatType(array.dtype(), array.shape()), " <- ",
                       array.origin(), "\n"));
  }
}

}  // namespace kiln::cli
