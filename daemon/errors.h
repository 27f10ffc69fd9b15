// Errors as clients see them, and the care that clients' text needs in messages and logs.
#pragma once

#include <cstddef>
#include <map>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"

namespace kiln::daemon {

// `reason` is the stable name that the call's ErrorInfo carries.
absl::Status WithReason(absl::Status status, std::string_view reason);
// Adds to the ErrorInfo's metadata.
void AddDetail(absl::Status& status, std::string_view key, std::string_view value);

template <typename... Pieces>
absl::Status Error(absl::StatusCode code, std::string_view reason, const Pieces&... pieces) {
  return WithReason(absl::Status(code, absl::StrCat(pieces...)), reason);
}

template <typename... Pieces>
absl::Status Invalid(std::string_view reason, const Pieces&... pieces) {
  return Error(absl::StatusCode::kInvalidArgument, reason, pieces...);
}

// Puts `context: ` before the message.
absl::Status InContext(std::string_view context, const absl::Status& status);

// The name of the code, for a status that was given no reason.
std::string ReasonOf(const absl::Status& status);
std::map<std::string, std::string> DetailsOf(const absl::Status& status);

// Describes the exception that is being handled.
absl::Status CurrentException();

// Valid UTF-8 of at most `limit` bytes, and then `...` if there was more.
std::string Abridge(std::string_view text, size_t limit);
// Abridged, escaped and in double quotes, so that it cannot pass for anything else.
std::string Quote(std::string_view text, size_t limit = 80);

}  // namespace kiln::daemon
