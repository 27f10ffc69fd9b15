// `kiln run`.

#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "client/cli/arguments.h"
#include "client/cli/commands.h"
#include "client/cli/console.h"
#include "client/cli/format.h"
#include "client/cli/outputs.h"
#include "client/cli/progress.h"
#include "client/cli/session.h"
#include "client/cli/source.h"
#include "kiln/error.h"

namespace kiln::cli {
namespace {

// A larger file goes to the device in pieces, and is never whole in this process.
constexpr uint64_t kLargestHeldFile = uint64_t{1} << 20;
// The bar stays on the run while smaller arrays come back.
constexpr uint64_t kLongDownload = uint64_t{16} << 20;

Progress BytesOn(ProgressBar& bar) {
  return [&bar](uint64_t done, uint64_t total) { bar.SetBytes(done, total); };
}

Argument LoadFile(const FileArgument& file, const Session& session, ProgressBar& bar) {
  const auto& [name, stored, dtype] = file;
  try {
    const StoredArray array = stored.ConvertTo(dtype);
    bar.SetLabel("send " + name);
    Argument loaded = array.size_bytes() <= kLargestHeldFile
                          ? Argument(array.Read())
                          : Argument(session.Upload(array, "", BytesOn(bar)));
    if (dtype != stored.dtype()) {
      Note(absl::StrCat(name, ": converted ", stored.origin(), " from ", Name(stored.dtype()),
                        " to ", Name(dtype)));
    }
    return loaded;
  } catch (const Error& error) {
    std::string_view cause = error.what();
    if ((error.reason() != "BAD_DTYPE" && error.reason() != "BAD_VALUE") ||
        !absl::ConsumePrefix(&cause, stored.origin())) {
      throw;
    }
    throw UsageError(absl::StrCat(name, " takes ", Name(dtype), ", but ", stored.origin(),
                                  " holds ", Name(stored.dtype()), cause));
  }
}

void ShowProgressOn(ProgressBar& bar, const std::string& entry, RunOptions& options) {
  bar.SetLabel(entry);
  bar.Set(0, 0, "");
  if (!bar.visible()) return;
  options.on_progress = [&bar, entry](const RunProgress& progress) {
    bar.SetLabel(entry);
    bar.Set(progress.turns_done, progress.turns,
            absl::StrCat(Counted(progress.launches, "launch", "launches"), " in ",
                         FormatTime(progress.device_seconds)));
  };
  options.on_receive = [&bar](const std::string& name, uint64_t done, uint64_t total) {
    if (total < kLongDownload) return;
    bar.SetLabel("receive " + name);
    bar.SetBytes(done, total);
  };
}

}  // namespace

void Run(const Options& options) {
  std::span<const std::string> words = options.words;
  const bool library = NamesLibraryEntry(options.file);
  const bool has_entry = !library && !words.empty() && !absl::StrContains(words.front(), '=');
  const std::string entry = library ? options.file : has_entry ? words.front() : "";
  const auto given = ParseAssignments(words.subspan(has_entry ? 1 : 0), "NAME=VALUE");
  const auto given_generics = ParseAssignments(options.generics, "--generic NAME=VALUE");
  Outputs outputs(options.out, ParseAssignments(options.saves, "--save NAME=FILE"));
  const Source source = library ? NoSource() : ReadSource(options.file);

  const Session session(options);
  ProgressBar bar("compile");
  const Module module = session.Compile(source);
  const Signature& signature = session.FindEntry(module, entry);
  const Generics generics = ParseGenerics(given_generics, signature);
  auto [arguments, files] = ParseArguments(given, signature, generics, !options.workspace.empty());
  outputs.Prepare(signature, generics, arguments, ProductsOf(source, signature.name));
  for (const FileArgument& file : std::exchange(files, {})) {
    arguments.emplace_back(file.name, LoadFile(file, session, bar));
  }

  RunOptions settings{.generics = generics,
                      .timeout = session.limits().timeout,
                      .stop = options.stop,
                      .on_print = [](const std::string& line) { Print(line + "\n"); }};
  ShowProgressOn(bar, signature.name, settings);
  Stream stream = module.Stream(signature.name, arguments, settings);
  for (const Snapshot& snapshot : stream) {
    outputs.Deliver(snapshot.name, snapshot.sequence, snapshot.array);
  }
  const Result result = stream.Finish();
  for (const auto& [name, argument] : arguments) {
    const auto* const sent = std::get_if<AnyArray>(&argument.variant());
    if (sent == nullptr || signature.Find(name)->access == Parameter::Access::kRead) continue;
    bar.SetLabel("receive " + name);
    outputs.Deliver(
        name, std::nullopt,
        sent->ToHost(
            {.timeout = session.limits().timeout, .stop = options.stop, .progress = BytesOn(bar)}));
  }
  for (const auto& [name, array] : result.arrays) outputs.Deliver(name, std::nullopt, array);
  if (options.profile) Say(absl::StripTrailingAsciiWhitespace(FormatProfile(result.done)));
  outputs.Finish();
}

}  // namespace kiln::cli
