#include "daemon/errors.h"

#include <exception>
#include <new>
#include <optional>

#include "absl/strings/cord.h"
#include "absl/strings/escaping.h"
#include "absl/strings/strip.h"
#include "utf8_validity.h"

namespace kiln::daemon {
namespace {

constexpr std::string_view kReasonPayload = "kiln/reason";
constexpr std::string_view kDetailPayload = "kiln/detail/";

}  // namespace

absl::Status WithReason(absl::Status status, std::string_view reason) {
  status.SetPayload(kReasonPayload, absl::Cord(reason));
  return status;
}

void AddDetail(absl::Status& status, std::string_view key, std::string_view value) {
  status.SetPayload(absl::StrCat(kDetailPayload, key), absl::Cord(Abridge(value, 80)));
}

absl::Status InContext(std::string_view context, const absl::Status& status) {
  absl::Status result(status.code(), absl::StrCat(context, ": ", status.message()));
  status.ForEachPayload(
      [&](std::string_view key, const absl::Cord& payload) { result.SetPayload(key, payload); });
  return result;
}

std::string ReasonOf(const absl::Status& status) {
  const std::optional<absl::Cord> reason = status.GetPayload(kReasonPayload);
  return reason ? std::string(*reason) : absl::StatusCodeToString(status.code());
}

std::map<std::string, std::string> DetailsOf(const absl::Status& status) {
  std::map<std::string, std::string> details;
  status.ForEachPayload([&](std::string_view key, const absl::Cord& payload) {
    if (absl::ConsumePrefix(&key, kDetailPayload)) details.emplace(key, payload);
  });
  return details;
}

absl::Status CurrentException() {
  try {
    throw;
  } catch (const std::bad_alloc&) {
    return Error(absl::StatusCode::kResourceExhausted, "OUT_OF_HOST_MEMORY",
                 "the daemon is out of host memory");
  } catch (const std::exception& error) {
    return absl::InternalError(error.what());
  }
}

std::string Abridge(std::string_view text, size_t limit) {
  const bool cut = text.size() > limit;
  if (cut) {
    // Step back to the start of a character.
    while (limit > 0 && (static_cast<unsigned char>(text[limit]) & 0xc0U) == 0x80) --limit;
    text = text.substr(0, limit);
  }
  std::string result;
  while (!text.empty()) {
    const size_t valid = utf8_range::SpanStructurallyValid(text);
    result += valid > 0 ? text.substr(0, valid) : "?";
    text.remove_prefix(valid > 0 ? valid : 1);
  }
  return cut ? result + "..." : result;
}

std::string Quote(std::string_view text, size_t limit) {
  return absl::StrCat("\"", absl::Utf8SafeCEscape(Abridge(text, limit)), "\"");
}

}  // namespace kiln::daemon
