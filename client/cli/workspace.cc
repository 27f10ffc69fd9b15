// `kiln get`, `kiln ls` and `kiln rm`.

#include <fnmatch.h>

#include <algorithm>
#include <filesystem>
#include <set>
#include <utility>

#include "absl/strings/str_cat.h"
#include "client/cli/commands.h"
#include "client/cli/console.h"
#include "client/cli/format.h"
#include "client/cli/outputs.h"
#include "client/cli/progress.h"
#include "client/cli/session.h"
#include "kiln/error.h"
#include "kiln/files.h"

namespace kiln::cli {
namespace {

// The arrays of the workspace, as the words of a command choose among them.
class Shelf {
 public:
  explicit Shelf(const Session& session)
      : workspace_(session.client().workspace()), all_(session.client().List(session.limits())) {}

  bool Has(std::string_view name) const {
    return std::ranges::any_of(all_, [&](const ListedArray& each) { return Is(each, name); });
  }

  // The array of that name, or else those that match it as a shell's pattern.
  std::vector<const ListedArray*> Match(const std::string& word) const {
    const bool exact = Has(word) || Has(WithoutAt(word));
    const std::string name = Has(word) ? word : WithoutAt(word);
    std::vector<const ListedArray*> found;
    for (const ListedArray& each : all_) {
      if (exact ? Is(each, name) : fnmatch(name.c_str(), each.array.name().c_str(), 0) == 0) {
        found.push_back(&each);
      }
    }
    if (!found.empty()) return found;
    throw Error(Code::kNotFound, "ARRAY_NOT_FOUND",
                absl::StrCat("the workspace ", workspace_, " has no array '", name, "'"));
  }

  // Each once, by name. With no words, all of them.
  std::vector<const ListedArray*> Choose(const std::vector<std::string>& words) const {
    std::set<const ListedArray*> chosen;
    for (const std::string& word : words) {
      for (const ListedArray* each : Match(word)) chosen.insert(each);
    }
    for (size_t i = 0; words.empty() && i < all_.size(); ++i) chosen.insert(&all_[i]);
    return {chosen.begin(), chosen.end()};
  }

 private:
  static bool Is(const ListedArray& each, std::string_view name) {
    return each.array.name() == name;
  }
  // As `kiln run` writes it.
  static std::string WithoutAt(const std::string& word) {
    return word.substr(word.starts_with('@') ? 1 : 0);
  }

  std::string workspace_;
  std::vector<ListedArray> all_;
};

// What goes to one file, or with no path to the screen.
struct Parcel {
  std::filesystem::path path;
  std::vector<const ListedArray*> arrays;
};

std::vector<Parcel> PlanParcels(const Shelf& shelf, const Options& options) {
  std::vector<Parcel> parcels;
  std::vector<std::string> plain;
  for (const std::string& word : options.words) {
    const size_t sign = word.find('=');
    if (sign == std::string::npos || shelf.Has(word)) {
      plain.push_back(word);
    } else if (sign + 1 == word.size()) {
      throw UsageError("expected NAME or NAME=FILE, not '" + word + "'");
    } else {
      parcels.push_back({word.substr(sign + 1), shelf.Match(word.substr(0, sign))});
    }
  }
  if (plain.empty() && !parcels.empty() && options.output.empty()) return parcels;
  const std::vector<const ListedArray*> arrays = shelf.Choose(plain);
  if (!options.output.empty()) {
    parcels.push_back({options.output, arrays});
    return parcels;
  }
  for (const ListedArray* each : arrays) {
    const std::string file = FileNameOf(each->array.name()) + ".npy";
    parcels.push_back(
        {options.out.empty() ? "" : std::filesystem::path(options.out) / file, {each}});
  }
  return parcels;
}

void RequireDeliverable(const std::vector<Parcel>& parcels, bool accept_incomplete) {
  std::set<std::filesystem::path> taken;
  for (const auto& [path, arrays] : parcels) {
    for (const ListedArray* each : arrays) {
      if (each->incomplete.empty() || accept_incomplete) continue;
      throw Error(Code::kFailedPrecondition, "ARRAY_INCOMPLETE",
                  absl::StrCat(each->array.name(), " is incomplete: ", each->incomplete,
                               "; --accept-incomplete gets it as it is"));
    }
    if (path.empty()) continue;
    RequireFilePlace("get", path);
    if (!taken.insert(Resolved(path)).second) {
      throw UsageError("two arrays would go to " + path.string() + "; write one as NAME=FILE");
    }
    if (arrays.size() != 1 && FormatOf(path) != FileFormat::kSafetensors) {
      throw UsageError(absl::StrCat(path.string(), ": only a .safetensors file holds ",
                                    arrays.size(), " arrays; --out DIR writes a file for each"));
    }
    try {
      for (const ListedArray* each : arrays) RequireWritable(path, each->array.dtype());
    } catch (const Error& error) {
      throw UsageError(error.what());
    }
  }
}

uint64_t BytesOf(const AnyArray& array) { return array.size() * SizeOf(array.dtype()); }

class Fetcher {
 public:
  Fetcher(const Session& session, bool accept_incomplete, uint64_t total)
      : session_(session), accept_incomplete_(accept_incomplete), total_(total) {}

  void Fetch(const Parcel& parcel) {
    if (parcel.path.empty()) {
      const AnyArray& array = parcel.arrays.front()->array;
      Print(FormatArray(OneLine(array.name()), array.ToHost(OptionsFor(array))));
      return;
    }
    if (IsPicture(*FormatOf(parcel.path))) {
      const AnyArray& array = parcel.arrays.front()->array;
      WriteArray(parcel.path, array.ToHost(OptionsFor(array)));
    } else {
      WriteInPieces(parcel);
    }
    for (const ListedArray* each : parcel.arrays) {
      const AnyArray& array = each->array;
      Print(absl::StrCat(OneLine(array.name()), ": ", FormatType(array.dtype(), array.shape()),
                         " -> ", parcel.path.string(), "\n"));
    }
  }

 private:
  void WriteInPieces(const Parcel& parcel) {
    std::vector<ArrayWriter::Entry> entries;
    entries.reserve(parcel.arrays.size());
    for (const ListedArray* each : parcel.arrays) {
      entries.push_back({each->array.name(), each->array.dtype(), each->array.shape()});
    }
    ArrayWriter writer(parcel.path, std::move(entries));
    for (size_t i = 0; i < parcel.arrays.size(); ++i) {
      const auto sink = [&](uint64_t offset, std::span<const std::byte> bytes) {
        writer.WriteBytes(i, offset, bytes);
      };
      parcel.arrays[i]->array.DownloadInto(sink, OptionsFor(parcel.arrays[i]->array));
    }
    writer.Commit();
  }

  // For the transfer that is next.
  TransferOptions OptionsFor(const AnyArray& array) {
    bar_.SetLabel("get " + array.name());
    const uint64_t before = std::exchange(begun_, begun_ + BytesOf(array));
    const auto progress = [this, before](uint64_t done, uint64_t /*total*/) {
      bar_.SetBytes(before + done, total_);
    };
    const CallOptions limits = session_.limits();
    return {.timeout = limits.timeout,
            .stop = limits.stop,
            .progress = progress,
            .accept_incomplete = accept_incomplete_};
  }

  const Session& session_;
  const bool accept_incomplete_;
  const uint64_t total_;
  uint64_t begun_ = 0;
  ProgressBar bar_{"get"};
};

}  // namespace

void Get(const Options& options) {
  RequireWorkspace(options);
  if (options.words.empty() && options.out.empty() && options.output.empty()) {
    throw UsageError("name the arrays to get, or write all with --out DIR or -o FILE.safetensors");
  }
  const Session session(options, Session::Workspace::kExisting);
  const Shelf shelf(session);
  const std::vector<Parcel> parcels = PlanParcels(shelf, options);
  if (!options.out.empty()) MakeOutputFolder(options.out);
  RequireDeliverable(parcels, options.accept_incomplete);
  uint64_t total = 0;
  for (const Parcel& parcel : parcels) {
    for (const ListedArray* each : parcel.arrays) total += BytesOf(each->array);
  }
  Fetcher fetcher(session, options.accept_incomplete, total);
  for (const Parcel& parcel : parcels) fetcher.Fetch(parcel);
}

void List(const Options& options) {
  if (!options.words.empty()) RequireWorkspace(options);
  const Session session(options, Session::Workspace::kExisting);
  if (options.workspace.empty()) {
    Print(WorkspaceTable(session.client().GetActivity(session.limits())).Format());
    return;
  }
  const Shelf shelf(session);
  Table table({"NAME", "TYPE", ">SIZE", ""});
  for (const ListedArray* each : shelf.Choose(options.words)) {
    const AnyArray& array = each->array;
    table.Add({array.name(), FormatType(array.dtype(), array.shape()), FormatSize(BytesOf(array)),
               each->incomplete.empty() ? "" : "incomplete: " + each->incomplete});
  }
  Print(table.Format());
}

void Remove(const Options& options) {
  RequireWorkspace(options);
  if (options.all != options.words.empty()) {
    throw UsageError("either name the arrays to remove, or close the workspace with --all");
  }
  const Session session(options, Session::Workspace::kExisting);
  if (options.all) {
    session.client().CloseWorkspace(session.limits());
    return;
  }
  const Shelf shelf(session);
  for (const ListedArray* each : shelf.Choose(options.words)) {
    session.client().Remove(each->array.name(), session.limits());
  }
}

}  // namespace kiln::cli
