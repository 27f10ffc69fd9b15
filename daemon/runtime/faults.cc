#include "daemon/runtime/faults.h"

#include <set>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "compiler/emit/abi.h"
#include "daemon/errors.h"

namespace kiln::daemon {
namespace {

std::string PlaceText(const Module& module, ir::Position position) {
  return absl::StrCat(lang::FileName(module.ir, position.file), ":", position.line, ":",
                      position.column, ": ");
}

// The places in the user's text that the site may stand for. A kernel of the library serves every
// call of its entry, and has none if that entry was run by itself.
std::set<ir::Position> UserPlaces(const ir::Plan& plan, const ir::Site& site) {
  const bool in_library = !site.inside.empty() || site.axis == abi::kLoopSite;
  if (!in_library || site.position.line != 0) return {site.position};
  std::set<ir::Position> places;
  for (const auto& [name, position] : plan.library_calls) {
    if (name == site.owner) places.insert(position);
  }
  return places;
}

std::string Introduce(const Module& module, const ir::Site& site,
                      const std::set<ir::Position>& places) {
  if (places.empty()) return absl::StrCat(site.owner, ": ");
  if (places.size() == 1) {
    return absl::StrCat(PlaceText(module, *places.begin()), "in ", site.owner, ": ");
  }
  std::set<uint32_t> lines;
  for (const ir::Position place : places) lines.insert(place.line);
  return absl::StrCat(lang::FileName(module.ir, places.begin()->file), ": in ", site.owner,
                      ", called on line ", Abridge(absl::StrJoin(lines, " or "), 100), ": ");
}

}  // namespace

std::string Interleave(const ir::Site& site, absl::FunctionRef<ir::Scalar(size_t)> value) {
  std::string text;
  for (size_t i = 0; i < site.text.size(); ++i) {
    absl::StrAppend(&text, i > 0 ? value(i - 1).ToString() : "", site.text[i]);
  }
  return text;
}

std::string PlaceOfCall(const Module& module, const ir::Plan& plan, const ir::Site& site) {
  return site.owner == plan.name || site.position.line == 0 ? "" : PlaceText(module, site.position);
}

absl::Status DescribeFault(const Module& module, const ir::Plan& plan, const ir::Site& site,
                           int64_t index, int64_t extent) {
  const std::set<ir::Position> places = UserPlaces(plan, site);
  const std::string start = Introduce(module, site, places);
  const std::string end =
      site.inside.empty() ? "" : absl::StrCat(" (inside the library, at ", site.inside, ")");
  absl::Status status;
  if (site.bad_shape) {
    const auto value = [&](size_t i) { return ir::Scalar::Index(i == 0 ? index : extent); };
    status = Invalid("BAD_SHAPE", start, Interleave(site, value), end);
  } else if (site.axis == abi::kLoopSite) {
    status = Error(absl::StatusCode::kResourceExhausted, "LOOP_BUDGET", start,
                   "the loop used up the device's loop budget; if it is meant to run this long, "
                   "raise kilnd's --webgpu-loop-budget",
                   end);
  } else if (site.name.empty()) {
    const bool explained = !site.text.empty() && !site.text[0].empty();
    status = Error(absl::StatusCode::kFailedPrecondition, "ASSERTION_FAILED", start,
                   "assertion failed", explained ? ": " + site.text[0] : "", end);
  } else {
    status = Error(absl::StatusCode::kOutOfRange, "INDEX_OUT_OF_RANGE", start, "index ", index,
                   " is out of range for ",
                   site.axis >= 0 ? absl::StrCat("axis ", site.axis, " of ") : "", site.name,
                   ", which has extent ", extent, end);
    AddDetail(status, "array", site.name);
    AddDetail(status, "index", absl::StrCat(index));
    AddDetail(status, "extent", absl::StrCat(extent));
    if (site.axis >= 0) AddDetail(status, "axis", absl::StrCat(site.axis));
  }
  AddDetail(status, "kernel", site.owner);
  if (places.size() == 1) AddDetail(status, "line", absl::StrCat(places.begin()->line));
  return status;
}

const char* KindOfFault(const ir::Site& site) {
  if (site.axis == abi::kLoopSite) return "loop_budget";
  return site.name.empty() ? "assert" : "out_of_range";
}

std::string MarkOfFailure(std::string_view entry, const absl::Status& status) {
  return absl::StrCat("a run of ", Abridge(entry, 80), " that writes it ended with ",
                      absl::StatusCodeToString(status.code()), " (", Abridge(status.message(), 300),
                      ")");
}

v1::ErrorInfo InfoOf(const absl::Status& status) {
  v1::ErrorInfo info;
  info.set_reason(ReasonOf(status));
  info.set_domain("kiln");
  for (const auto& [key, value] : DetailsOf(status)) (*info.mutable_metadata())[key] = value;
  return info;
}

}  // namespace kiln::daemon
