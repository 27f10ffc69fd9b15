// All that Kiln asks of LLVM. It is safe from any thread, and a failure inside LLVM, even a crash,
// is kInternal.
#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "absl/status/statusor.h"

namespace kiln::backend::jit {

// From LLVM IR to an object file for this processor. It is kResourceExhausted if the frames of its
// functions together take more than `stack_bytes`. LLVM itself may recurse deeply.
absl::StatusOr<std::string> Compile(const std::string& text, int64_t stack_bytes);

// The address of the object's `main`. The code stays in memory for as long as the pointer lives.
absl::StatusOr<std::shared_ptr<void>> Link(const std::string& object);

// They are in a library of their own, whose one symbol is a table of them.
struct Functions {
  decltype(&Compile) compile;
  decltype(&Link) link;
};
inline constexpr const char* kLibrary = "libkiln-jit.so";
inline constexpr const char* kSymbol = "kiln_jit";

}  // namespace kiln::backend::jit
