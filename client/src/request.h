#pragma once

#include <cstddef>
#include <string>
#include <utility>
#include <vector>

#include "client/src/pending.h"
#include "client/src/state.h"
#include "kiln/module.h"

namespace kiln::internal {

// Host arrays that went through the workspace and that the run may write, by parameter.
using Staged = std::vector<std::pair<std::string, AnyArray>>;

// Puts a run's entry and arguments in a request. It uploads the host arrays that are too large for
// it, and they are deleted with the last copy of `staged()` or `held()`.
class RunBuilder {
 public:
  RunBuilder(const ModuleState& module, const Signature& signature, const Arguments& arguments,
             const Generics& generics, const Limits& limits, v1::RunRequest& request);

  // For a parameter that has no argument yet.
  void Bind(const Parameter& parameter, const AnyArray& array);

  Uses& uses() { return uses_; }
  // All the handles that the request names.
  absl::InlinedVector<AnyArray, 3>& held() { return held_; }
  Staged& staged() { return staged_; }

 private:
  v1::Operand& OperandOf(const Parameter& parameter);
  void Refer(const Parameter& parameter, const std::string& name, bool whole);
  void Bind(const Parameter& parameter, const Scalar& scalar);
  void Bind(const Parameter& parameter, const Literal& literal);
  void Bind(const Parameter& parameter, const ArrayName& array);
  void Bind(const Parameter& parameter, const HostArray& array);

  const ModuleState& module_;
  const Limits& limits_;
  v1::RunRequest& request_;
  // Host arrays travel in the request up to this many bytes in all. The rest go through the
  // workspace, in chunks, so that neither end holds a huge message.
  size_t inline_room_ = size_t{2} << 20;
  Uses uses_;
  absl::InlinedVector<AnyArray, 3> held_;
  Staged staged_;
};

}  // namespace kiln::internal
