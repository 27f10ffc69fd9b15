#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>
#include <string_view>

#include "kiln/export.h"

namespace kiln {

// gRPC's canonical codes, with their numbers.
enum class Code : uint8_t {
  kCancelled = 1,
  kUnknown,
  kInvalidArgument,
  kDeadlineExceeded,
  kNotFound,
  kAlreadyExists,
  kPermissionDenied,
  kResourceExhausted,
  kFailedPrecondition,
  kAborted,
  kOutOfRange,
  kUnimplemented,
  kInternal,
  kUnavailable,
  kDataLoss,
  kUnauthenticated,
};

// "INVALID_ARGUMENT"
KILN_API std::string_view Name(Code code);

// Every failure of the library or the daemon. `what()` is the message, for people.
class KILN_API Error : public std::runtime_error {
 public:
  Error(Code code, std::string reason, const std::string& message);

  Code code() const { return code_; }
  // A stable name for the cause, such as INDEX_OUT_OF_RANGE, for programs.
  const std::string& reason() const { return reason_; }
  std::string message() const { return what(); }

 private:
  Code code_;
  std::string reason_;
};

}  // namespace kiln
