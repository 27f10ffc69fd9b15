#include "kiln/error.h"

#include <array>
#include <utility>

namespace kiln {

std::string_view Name(Code code) {
  static constexpr auto kNames = std::to_array<std::string_view>(
      {"CANCELLED", "UNKNOWN", "INVALID_ARGUMENT", "DEADLINE_EXCEEDED", "NOT_FOUND",
       "ALREADY_EXISTS", "PERMISSION_DENIED", "RESOURCE_EXHAUSTED", "FAILED_PRECONDITION",
       "ABORTED", "OUT_OF_RANGE", "UNIMPLEMENTED", "INTERNAL", "UNAVAILABLE", "DATA_LOSS",
       "UNAUTHENTICATED"});
  const size_t row = static_cast<size_t>(code) - 1;
  return row < kNames.size() ? kNames[row] : "UNKNOWN";
}

Error::Error(Code code, std::string reason, const std::string& message)
    : std::runtime_error(message), code_(code), reason_(std::move(reason)) {}

}  // namespace kiln
