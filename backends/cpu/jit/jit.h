// All that Kiln asks of LLVM. It is safe from any thread, and a failure inside LLVM, even a crash,
// is kInternal.
#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "absl/status/statusor.h"

#pragma GCC visibility push(default)
namespace kiln::backend::jit {

// What code is compiled by, and for.
struct Host {
  std::string llvm_version;
  // As LLVM names it: `znver3`.
  std::string processor;
  // `+avx2,-avx512f`, and so on.
  std::string features;
};

const Host& ThisHost();

// From LLVM IR to an object file. It is kResourceExhausted if the frames of its functions together
// take more than `stack_bytes`. LLVM itself may recurse deeply.
absl::StatusOr<std::string> Compile(const std::string& text, int64_t stack_bytes);

// The address of the object's `main`. The code stays in memory for as long as the pointer lives.
absl::StatusOr<std::shared_ptr<void>> Link(const std::string& object);

}  // namespace kiln::backend::jit
#pragma GCC visibility pop
