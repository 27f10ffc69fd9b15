// A traced kernel or graph, whatever its signature.
#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "kiln/client.h"
#include "kiln/dsl/builder.h"
#include "kiln/export.h"
#include "kiln/module.h"
#include "kiln/value.h"

namespace kiln::dsl::internal {

struct EntryState;

struct Formal {
  Dtype dtype = Dtype::kBool;
  // None for a scalar.
  std::optional<size_t> rank;
  Parameter::Access access = Parameter::Access::kRead;
};

// Immutable, thread-safe and cheap to copy.
class KILN_API AnyEntry {
 public:
  // As in the text. It differs from the name given only where that would hide a built-in.
  const std::string& name() const;
  const std::vector<std::string>& parameter_names() const;
  // The Kiln module of this entry and all that it calls.
  std::string text() const;
  // That module on the daemon, which has its `warnings()`. A call loads it by itself.
  Module Load(const Client& client, const CallOptions& options = {}) const;

 protected:
  // `body` gets the parameters. `names` is empty, or has one for each.
  AnyEntry(bool graph, std::string_view name, std::span<const std::string_view> names,
           std::span<const Formal> formals, Body body, Where where);

  // Adds a call to the entry that is being traced.
  void TraceCall(Terms arguments, Where where) const;
  // `given` has an item for each parameter, or for each but the outputs.
  Arguments Bind(std::initializer_list<std::optional<Argument>> given) const;
  // The array of the parameter at that position, whether it was given or left to the daemon.
  AnyArray OutputAt(size_t position, const Arguments& arguments, const Future& future) const;

 private:
  const EntryState& state() const;

  std::shared_ptr<const EntryState> state_;
};

}  // namespace kiln::dsl::internal
