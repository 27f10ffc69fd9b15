#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "absl/functional/function_ref.h"
#include "daemon/runtime/calls.h"
#include "daemon/runtime/recorder.h"

namespace kiln::daemon {

// `[3, 4]f32`
std::string TypeText(const Array& array);

// What the calls on one array of a workspace share.
class ArrayCall {
 public:
  // The call has a workspace. With no `use` it waits for no other call, and holds none up.
  ArrayCall(Call& call, std::string name, std::optional<Workspace::Use> use);

  Workspace& workspace() const { return workspace_; }
  const std::string& name() const { return name_; }
  Recorder& recorder() { return recorder_; }

  // Runs `body` in its turn. The device has finished with the array by the time it returns.
  Task<> Run(absl::FunctionRef<Task<>()> body);

  // The array is not in the workspace yet, and may hold anybody's old data.
  Task<absl::StatusOr<std::shared_ptr<Array>>> Allocate(v1::Dtype wire_dtype,
                                                        std::span<const int64_t> shape);
  Task<> Clear(const Array& array);
  // In bytes.
  absl::Status CheckRange(const Array& array, uint64_t offset, uint64_t length) const;

 private:
  Workspace& workspace_;
  const std::string name_;
  Workspace::Claim claim_;
  Recorder recorder_;
};

}  // namespace kiln::daemon
