// Matches a request's arguments to a signature. Shapes are left to the plan.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "compiler/check/check.h"
#include "daemon/runtime/programs.h"
#include "daemon/runtime/values.h"
#include "daemon/runtime/workspace.h"

namespace kiln::daemon {

// What one parameter is given. At most one of `scalar`, `sent` and `resident` is set.
struct Argument {
  std::optional<ir::Scalar> scalar;
  std::optional<HostArray> sent;
  std::shared_ptr<Array> resident;
  // For `sent` and `resident`.
  ir::Layout view;
  // The workspace's name for `resident`, or for an output that the run is to create.
  std::string array_name;
  bool accept_incomplete = false;
  // That output, once the run has made it.
  std::shared_ptr<Array> created;
};

struct Binding {
  check::Instance instance;
  // One for each parameter.
  std::vector<Argument> arguments;
};

absl::StatusOr<std::map<std::string, check::Instance::Generic>> DecodeGenerics(
    const v1::Signature& signature,
    const google::protobuf::Map<std::string, google::protobuf::Value>& generics);

// The workspace's arrays that the request names, to be claimed before `Bind`.
Workspace::Uses FindUses(const v1::Signature& signature, const v1::RunRequest& request);

// Takes the arrays' data out of `request`. `workspace` is null if the call has none.
absl::StatusOr<Binding> Bind(const Module& module, const v1::Signature& signature,
                             v1::RunRequest& request, const Workspace* workspace);

}  // namespace kiln::daemon
