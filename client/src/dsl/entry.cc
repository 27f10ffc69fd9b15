#include "kiln/dsl/entry.h"

#include <algorithm>
#include <utility>

#include "client/src/dsl/lower.h"
#include "client/src/dsl/trace.h"
#include "compiler/lang/printer.h"
#include "compiler/lang/validate.h"
#include "kiln/error.h"
#include "kiln/future.h"

namespace kiln::dsl::internal {

struct EntryState {
  // Kept for the graphs that will call it.
  std::shared_ptr<const Trace> trace;
  ModuleImage image;
  std::string name;
  std::vector<std::string> parameter_names;
};

namespace {

constexpr std::string_view kUnconstructed =
    "this kernel is not constructed yet, or was moved from; a global that another file's globals "
    "call is best a static variable of a function";

}  // namespace

AnyEntry::AnyEntry(bool graph, std::string_view name, std::span<const std::string_view> names,
                   std::span<const Formal> formals, Body body, Where where) {
  RequireIdentifier(name, where);
  auto trace = std::make_shared<Trace>(graph, name, where);
  {
    const Trace::Activation activation(*trace);
    body(DeclareParameters(names, formals, where).data());
  }
  DefaultShapes(*trace);

  const v1::Module module = Lower(*trace);
  if (const absl::Status status = lang::ValidateModule(module); !status.ok()) {
    Refuse(where, status.message());
  }
  const v1::Function& function = *module.functions().rbegin();
  EntryState state = {std::move(trace), ModuleImage(module.SerializeAsString()), function.name()};
  for (const v1::Parameter& parameter : function.parameters()) {
    state.parameter_names.push_back(parameter.name());
  }
  state_ = std::make_shared<const EntryState>(std::move(state));
}

const EntryState& AnyEntry::state() const {
  if (!state_) throw Error(Code::kInvalidArgument, "TRACE_ERROR", std::string(kUnconstructed));
  return *state_;
}

const std::string& AnyEntry::name() const { return state().name; }
const std::vector<std::string>& AnyEntry::parameter_names() const {
  return state().parameter_names;
}
std::string AnyEntry::text() const { return lang::Print(Lower(*state().trace)); }

Module AnyEntry::Load(const Client& client, const CallOptions& options) const {
  return client.Load(state().image, options);
}

void AnyEntry::TraceCall(Terms arguments, Where where) const {
  if (!state_) Refuse(where, kUnconstructed);
  Append({.kind = Kind::kLaunch, .where = where, .callee = state_->trace}, arguments);
}

Arguments AnyEntry::Bind(std::initializer_list<std::optional<Argument>> given) const {
  const std::vector<TracedParameter>& parameters = state().trace->parameters;
  Arguments arguments;
  arguments.reserve(given.size());
  const std::optional<Argument>* next = given.begin();
  for (size_t i = 0; i < parameters.size(); ++i) {
    const bool output = parameters[i].formal.access == Parameter::Access::kOut;
    if (output && given.size() < parameters.size()) continue;
    if (*next) arguments.emplace_back(state_->parameter_names[i], **next);
    ++next;
  }
  return arguments;
}

AnyArray AnyEntry::OutputAt(size_t position, const Arguments& arguments,
                            const Future& future) const {
  const std::string& name = state().parameter_names[position];
  const auto given = std::ranges::find(arguments, name, &Arguments::value_type::first);
  return given == arguments.end() ? future[name] : std::get<AnyArray>(given->second.variant());
}

}  // namespace kiln::dsl::internal
