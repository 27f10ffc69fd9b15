#include "client/cli/commands.h"

#include <unistd.h>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "client/cli/arguments.h"
#include "client/cli/console.h"
#include "client/cli/format.h"
#include "client/cli/identity.h"
#include "client/cli/outputs.h"
#include "client/cli/session.h"
#include "client/cli/source.h"
#include "client/src/health.h"
#include "kiln/kiln.h"

namespace kiln::cli {
namespace {

CodeFormat ParseFormat(const std::string& name) {
  if (name == "ir") return CodeFormat::kIr;
  if (name == "glsl") return CodeFormat::kGlsl;
  if (name == "spirv") return CodeFormat::kSpirv;
  if (name == "wgsl") return CodeFormat::kWgsl;
  if (name == "llvm") return CodeFormat::kLlvm;
  throw UsageError(
      absl::StrCat("--emit ", name, " is unknown; the choices are ir, glsl, spirv, wgsl and llvm"));
}

std::string JoinArtifacts(const std::vector<Artifact>& artifacts, CodeFormat format) {
  if (artifacts.size() == 1) return artifacts.front().content;
  if (format == CodeFormat::kSpirv) {
    throw UsageError(absl::StrCat("there are ", artifacts.size(),
                                  " SPIR-V modules; give -o FILE, to write a file for each"));
  }
  const std::string_view comment = format == CodeFormat::kLlvm ? "; " : "// ";
  std::string text;
  for (const Artifact& artifact : artifacts) {
    absl::StrAppend(&text, text.empty() ? "" : "\n", comment, artifact.name, "\n",
                    absl::StripTrailingAsciiWhitespace(artifact.content), "\n");
  }
  return text;
}

}  // namespace

void Check(const Options& options) {
  bool failed = false;
  for (const std::string& file : options.files) {
    try {
      const std::vector<v1::Signature> signatures = CheckSource(ReadSource(file), options.library);
      if (signatures.empty()) Note(file + " has no kernel or graph");
      for (const v1::Signature& signature : signatures) Print(signature.text() + "\n");
    } catch (const Error& diagnostics) {
      Say(diagnostics.what());
      failed = true;
    }
  }
  if (failed) throw QuietFailure();
}

void Compile(const Options& options) {
  const CodeFormat format = ParseFormat(options.emit);
  if (!options.output.empty()) {
    RequireFilePlace("-o", options.output);
  } else if (format == CodeFormat::kSpirv && isatty(STDOUT_FILENO) != 0) {
    throw UsageError("SPIR-V is binary; give -o FILE, or pipe it to spirv-dis");
  }
  const auto given_generics = ParseAssignments(options.generics, "--generic NAME=VALUE");
  const bool library = NamesLibraryEntry(options.file);
  if (library && !options.entry.empty()) {
    throw UsageError(absl::StrCat(options.file, " is an entry already; leave out ", options.entry));
  }
  const Source source = library ? NoSource() : ReadSource(options.file);

  const Session session(options);
  const Module module = session.Compile(source);
  const Signature& signature = session.FindEntry(module, library ? options.file : options.entry);
  const std::vector<Artifact> artifacts = module.Emit(
      signature.name, format, ParseGenerics(given_generics, signature), session.limits());
  if (artifacts.empty()) {
    Note(signature.name + " launches no kernel, so it has no device code");
  } else if (options.output.empty()) {
    PrintRaw(JoinArtifacts(artifacts, format));
  } else if (artifacts.size() == 1 || format == CodeFormat::kIr) {
    ReplaceFile(options.output, {JoinArtifacts(artifacts, format)});
  } else {
    // Other tools take one shader a file. Kernels may share a name, so each has a number too.
    for (size_t i = 0; i < artifacts.size(); ++i) {
      const std::filesystem::path path =
          WithSuffix(options.output, absl::StrCat("-", i, "-", FileNameOf(artifacts[i].name)));
      ReplaceFile(path, {artifacts[i].content});
      Print(path.string() + "\n");
    }
  }
}

void Devices(const Options& options) {
  const Session session(options);
  Print(FormatDevices(session.client().Devices(session.limits())));
}

void Health(const Options& options) {
  if (options.local) throw UsageError("`kiln health` asks a running daemon, so it has no --local");
  const CallOptions limits{
      .timeout = ParseTime("--timeout", options.timeout.empty() ? "3s" : options.timeout),
      .stop = options.stop};
  try {
    internal::RequireServing(ServerAddress(options), WithEnvironment(options.credentials),
                             options.device, limits);
  } catch (const Error& error) {
    RethrowIfWrongCall(error);
    throw;
  }
  Print("serving\n");
}

}  // namespace kiln::cli
