#pragma once

#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

#define KILN_RETURN_IF_ERROR(expression)                                                \
  do {                                                                                  \
    if (absl::Status kiln_status = (expression); !kiln_status.ok()) return kiln_status; \
  } while (false)

#define KILN_JOIN_TOKENS(a, b) a##b
#define KILN_JOIN(a, b) KILN_JOIN_TOKENS(a, b)

// KILN_ASSIGN_OR_RETURN(const int size, Measure(x));
// NOLINTBEGIN(bugprone-macro-parentheses): `target` may be a declaration.
#define KILN_ASSIGN_OR_RETURN(target, ...)                       \
  auto KILN_JOIN(kiln_result, __LINE__) = (__VA_ARGS__);         \
  if (!KILN_JOIN(kiln_result, __LINE__).ok()) {                  \
    return std::move(KILN_JOIN(kiln_result, __LINE__)).status(); \
  }                                                              \
  target = *std::move(KILN_JOIN(kiln_result, __LINE__))
// NOLINTEND(bugprone-macro-parentheses)
