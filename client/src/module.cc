// Compiling, and what a module says of itself.

#include "kiln/module.h"

#include <algorithm>
#include <mutex>
#include <unordered_map>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "client/src/state.h"
#include "client/src/wire.h"
#include "kiln/client.h"
#include "utf8_validity.h"

namespace kiln {
namespace {

Signature SignatureOf(const v1::Signature& wire) {
  Signature signature{.name = wire.name(),
                      .generics = {wire.generics().begin(), wire.generics().end()},
                      .text = wire.text()};
  for (const v1::Signature::Parameter& given : wire.parameters()) {
    Parameter parameter{.name = given.name(),
                        .access = static_cast<Parameter::Access>(given.access()),
                        .array = given.array(),
                        .generic = given.generic(),
                        .rank = given.rank(),
                        .any_rank = given.any_rank(),
                        .may_omit = given.may_omit()};
    if (given.dtype() != v1::DTYPE_UNSPECIFIED) parameter.dtype = internal::FromWire(given.dtype());
    signature.parameters.push_back(std::move(parameter));
  }
  return signature;
}

// Throws all the diagnostics if one of them is an error.
std::vector<std::string> WarningsOf(const v1::CompileResponse& response) {
  std::vector<std::string> rendered;
  bool failed = false;
  for (const v1::Diagnostic& diagnostic : response.diagnostics()) {
    rendered.push_back(diagnostic.rendered());
    failed |= diagnostic.severity() == v1::Diagnostic::SEVERITY_ERROR;
  }
  if (failed) throw Error(Code::kInvalidArgument, "COMPILE_ERROR", absl::StrJoin(rendered, "\n"));
  return rendered;
}

// Other text cannot travel in a request, so the daemon could not say what is wrong with it.
void RequireUtf8(std::string_view source, std::string_view file_name) {
  const size_t valid = utf8_range::SpanStructurallyValid(source);
  if (valid == source.size()) return;
  throw Error(Code::kInvalidArgument, "COMPILE_ERROR",
              absl::StrCat(file_name.empty() ? "source" : file_name, ":",
                           1 + std::ranges::count(source.substr(0, valid), '\n'),
                           ": error: this line is not valid UTF-8; save the source as UTF-8"));
}

Module Complete(std::shared_ptr<internal::ModuleState> module,
                const v1::CompileResponse& response) {
  module->warnings = WarningsOf(response);
  module->id = response.module_id();
  for (const v1::Signature& signature : response.signatures()) {
    module->signatures.push_back(SignatureOf(signature));
  }
  return Module(std::move(module));
}

}  // namespace

Module Client::Compile(std::string_view source, const CompileOptions& options) const {
  auto module = std::make_shared<internal::ModuleState>();
  module->connection = connection_;
  module->definition->set_source(source);
  module->definition->set_file_name(internal::WireText(options.file_name));
  RequireUtf8(source, module->definition->file_name());
  const v1::CompileResponse response =
      connection_->Compile(*module->definition, {options.timeout, options.stop});
  return Complete(std::move(module), response);
}

ModuleImage::ModuleImage(std::string ir)
    : ir_(std::make_shared<const std::string>(std::move(ir))),
      hash_(std::hash<std::string>()(*ir_)) {}

struct internal::LoadedModules {
  // A program that makes new modules without end must not keep them all.
  static constexpr size_t kLimit = 4096;

  struct Slot {
    std::timed_mutex sending;
    std::optional<Module> module;
  };
  struct Hash {
    size_t operator()(const ModuleImage& image) const { return image.hash(); }
  };

  std::shared_ptr<Slot> SlotOf(const ModuleImage& image) {
    const std::scoped_lock lock(mutex);
    if (const auto found = slots.find(image); found != slots.end()) return found->second;
    if (slots.size() == kLimit) slots.clear();
    return slots[image] = std::make_shared<Slot>();
  }

  std::mutex mutex;
  std::unordered_map<ModuleImage, std::shared_ptr<Slot>, Hash> slots;
};

std::shared_ptr<internal::LoadedModules> Client::NoModules() {
  return std::make_shared<internal::LoadedModules>();
}

Module Client::Load(const ModuleImage& image, const CallOptions& options) const {
  const auto slot = loaded_->SlotOf(image);
  std::unique_lock lock(slot->sending, std::try_to_lock);
  if (lock && slot->module) return *slot->module;
  const internal::Limits limits(options.timeout, options.stop);
  // Another thread may be sending it, under other limits than these.
  while (!lock && !lock.try_lock_for(std::chrono::milliseconds(10))) {
    if (limits.stop.stop_requested()) {
      throw Error(Code::kCancelled, "CANCELLED", "the call was cancelled");
    }
    if (std::chrono::system_clock::now() >= limits.deadline) {
      throw Error(Code::kDeadlineExceeded, "DEADLINE_EXCEEDED",
                  "the deadline passed before the call finished");
    }
  }
  if (slot->module) return *slot->module;
  auto module = std::make_shared<internal::ModuleState>();
  module->connection = connection_;
  if (!module->definition->mutable_ir()->ParseFromString(image.ir())) {
    throw Error(Code::kInvalidArgument, "MALFORMED_IR",
                "the image is not a serialised kiln.v1.Module");
  }
  const v1::CompileResponse response = connection_->Compile(*module->definition, limits);
  return slot->module.emplace(Complete(std::move(module), response));
}

Module Client::Library(const CallOptions& options) const {
  auto module = std::make_shared<internal::ModuleState>();
  module->connection = connection_;
  module->definition->set_source("");
  module->definition->set_file_name("std");
  v1::CompileRequest request;
  request.set_entry("std");
  return Complete(std::move(module),
                  connection_->Compile(request, {options.timeout, options.stop}));
}

const Parameter* Signature::Find(std::string_view parameter) const {
  const auto found = std::ranges::find(parameters, parameter, &Parameter::name);
  return found == parameters.end() ? nullptr : &*found;
}

const std::string& Module::id() const { return state_->id; }
const std::vector<std::string>& Module::warnings() const { return state_->warnings; }
const std::vector<Signature>& Module::signatures() const { return state_->signatures; }

const Signature& Module::signature(std::string_view entry, const CallOptions& options) const {
  return state_->Find(entry, {options.timeout, options.stop});
}

const Signature& internal::ModuleState::Find(std::string_view entry, const Limits& limits) const {
  std::vector<std::string_view> names;
  for (const Signature& signature : signatures) {
    if (signature.name == entry || (entry.empty() && signatures.size() == 1)) return signature;
    names.push_back(signature.name);
  }
  if (entry.starts_with("std.")) {
    if (const std::scoped_lock lock(mutex); library.contains(entry))
      return library.find(entry)->second;
    v1::CompileRequest request;
    request.set_entry(WireText(entry));
    const v1::CompileResponse response = connection->Compile(request, limits);
    if (response.signatures().empty()) throw ProtocolError("no signature for an entry");
    const std::scoped_lock lock(mutex);
    return library.emplace(entry, SignatureOf(response.signatures(0))).first->second;
  }
  std::string message = "the module has no kernel or graph";
  if (!names.empty()) {
    message = entry.empty() ? "name the kernel or graph to use"
                            : absl::StrCat(message, " called '", entry, "'");
    absl::StrAppend(&message, "; the choices are ", absl::StrJoin(names, ", "));
  }
  throw Error(Code::kInvalidArgument, "UNKNOWN_ENTRY", message);
}

std::vector<Artifact> Module::Emit(std::string_view entry, CodeFormat format,
                                   const Generics& generics, const CallOptions& options) const {
  v1::CompileRequest request = *state_->definition;
  request.set_emit(static_cast<v1::Emit>(format));
  request.set_entry(signature(entry, options).name);
  request.set_device(internal::WireText(state_->connection->device()));
  *request.mutable_generics() = internal::ToWire(generics);
  const v1::CompileResponse response =
      state_->connection->Compile(request, {options.timeout, options.stop});
  WarningsOf(response);
  std::vector<Artifact> artifacts;
  for (const v1::CompileResponse::Artifact& artifact : response.artifacts()) {
    artifacts.push_back(
        {artifact.name(), artifact.has_text() ? artifact.text() : artifact.binary()});
  }
  return artifacts;
}

}  // namespace kiln
