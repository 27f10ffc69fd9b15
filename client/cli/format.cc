#include "client/cli/format.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <format>
#include <functional>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"

namespace kiln::cli {
namespace {

class ElementPrinter {
 public:
  explicit ElementPrinter(const HostArray& array) : array_(array) {}

  std::string Print() {
    Axis(0, 0);
    if (array_.shape().rank() < 2) return text_;
    // Again, now that the width of the columns is known.
    width_ = widest_;
    shown_ = 0;
    text_.clear();
    Axis(0, 0);
    return text_;
  }

 private:
  static constexpr size_t kMostElements = 1000;
  static constexpr int64_t kEnds = 3;

  // `position` counts the subarrays of this depth, in row-major order.
  void Axis(size_t axis, size_t position) {
    const Shape& shape = array_.shape();
    if (axis == shape.rank()) {
      const std::string element = ToString(array_.at(position), array_.dtype());
      widest_ = std::max<int>(widest_, element.size());
      absl::StrAppendFormat(&text_, "%*s", width_, element);
      ++shown_;
      return;
    }
    const int64_t extent = shape[axis];
    const bool abridged = array_.size() > kMostElements && extent > 2 * kEnds;
    const std::string separator =
        axis + 1 == shape.rank() ? ", " : ",\n" + std::string(axis + 1, ' ');
    text_ += '[';
    for (int64_t i = 0; i < extent; ++i) {
      if (i > 0) text_ += separator;
      // With many axes, even the ends are too many.
      if (shown_ == kMostElements) {
        text_ += "...";
        break;
      }
      if (abridged && i == kEnds) {
        absl::StrAppend(&text_, "...", separator);
        i = extent - kEnds;
      }
      Axis(axis + 1, position * extent + i);
    }
    text_ += ']';
  }

  const HostArray& array_;
  std::string text_;
  int width_ = 0;
  int widest_ = 0;
  size_t shown_ = 0;
};

Table ProfileTable(const Done& done) {
  std::vector<Done::Kernel> kernels = done.kernels;
  std::ranges::stable_sort(kernels, std::greater(), &Done::Kernel::device_seconds);
  Table table({"KERNEL", ">LAUNCHES", ">DEVICE TIME", ">EACH", ">SHARE"});
  for (const auto& [name, launches, seconds] : kernels) {
    table.Add({name, absl::StrCat(launches), FormatTime(seconds),
               FormatTime(seconds / std::max<uint64_t>(launches, 1)),
               std::format("{:.1f}%", seconds > 0 ? 100 * seconds / done.device_seconds : 0)});
  }
  return table;
}

}  // namespace

std::string FormatType(Dtype dtype, const Shape& shape) {
  return absl::StrCat(ToString(shape), Name(dtype));
}

std::string FormatSize(uint64_t bytes) {
  if (bytes < 1024) return absl::StrCat(bytes, " B");
  const int unit = std::min<int>((std::bit_width(bytes) - 1) / 10, 4);
  return std::format("{:.1f} {}iB", std::ldexp(bytes, -10 * unit), " KMGT"[unit]);
}

std::string FormatTime(double seconds) {
  if (seconds < 1e-3) return std::format("{:.2f} us", seconds * 1e6);
  return seconds < 1 ? std::format("{:.3f} ms", seconds * 1e3) : std::format("{:.3f} s", seconds);
}

std::string FormatAge(double seconds) {
  const int64_t whole = std::llround(std::clamp(seconds, 0.0, 1e12));
  if (whole < 60) return std::format("{}s", whole);
  if (whole < 3600) return std::format("{}m{:02}s", whole / 60, whole % 60);
  return std::format("{}h{:02}m", whole / 3600, whole / 60 % 60);
}

std::string Counted(uint64_t count, std::string_view singular, std::string_view plural) {
  if (count != 1 && !plural.empty()) return absl::StrCat(count, " ", plural);
  return absl::StrCat(count, " ", singular, count == 1 ? "" : "s");
}

std::string FormatArray(std::string_view name, const HostArray& array) {
  const bool has_rows = array.shape().rank() > 1 && array.size() > 0;
  return absl::StrCat(name, ": ", FormatType(array.dtype(), array.shape()),
                      has_rows ? " =\n" : " = ",
                      array.size() == 0 ? "[]" : ElementPrinter(array).Print(), "\n");
}

Table WorkspaceTable(const Activity& activity) {
  Table table({"WORKSPACE", "DEVICE", ">ARRAYS", ">SIZE", ">LEASE"});
  for (const Activity::Workspace& each : activity.workspaces) {
    table.Add({each.name, each.lost ? "lost" : each.device, absl::StrCat(each.arrays),
               FormatSize(each.bytes),
               each.calls > 0 ? "in use" : FormatAge(each.lease_left_seconds)});
  }
  return table;
}

std::string FormatProfile(const Done& done) {
  std::string text = std::format(
      "{}: {} in {}\nqueue {}, compile {}, transfer {}, device {}\n", done.device,
      Counted(done.launches, "launch", "launches"), Counted(done.batches, "batch", "batches"),
      FormatTime(done.queue_seconds), FormatTime(done.compile_seconds),
      FormatTime(done.transfer_seconds), FormatTime(done.device_seconds));
  if (!done.kernels.empty()) text += ProfileTable(done).Format();
  if (!done.tunings.empty()) absl::StrAppend(&text, "tuning ", FormatTime(done.tune_seconds), "\n");
  for (const Done::Tuning& tuning : done.tunings) {
    using Basis = Done::Tuning::Basis;
    absl::StrAppend(&text, tuning.name, "<", tuning.constants, ">: ",
                    tuning.basis == Basis::kTimed     ? "timed now"
                    : tuning.basis == Basis::kDefault ? "the default, untimed"
                                                      : "remembered",
                    "\n");
    for (const Done::Tuning::Candidate& one : tuning.candidates) {
      if (one.skipped.empty() && one.device_seconds == 0) continue;
      absl::StrAppend(
          &text, "  ", one.constants, ": ",
          one.skipped.empty() ? FormatTime(one.device_seconds) : "skipped: " + one.skipped, "\n");
    }
  }
  return text;
}

std::string FormatDevices(const DeviceList& list) {
  std::string text;
  for (const Device& device : list.devices) {
    absl::StrAppendFormat(&text,
                          "%s  %s (%s%s)\n"
                          "  driver    %s\n"
                          "  uuid      %s\n"
                          "  memory    %s used of %s\n"
                          "  features  %s\n",
                          device.name, device.model, device.gpu ? "GPU" : "not a GPU",
                          device.name == list.default_device ? ", the default" : "", device.driver,
                          device.uuid, FormatSize(device.memory_used_bytes),
                          FormatSize(device.memory_capacity_bytes),
                          absl::StrJoin(device.features, " "));
    if (device.lost) text += "  state     lost; the daemon is opening it again\n";
    std::string_view label = "limits";
    for (const auto& [name, limit] : device.limits) {
      absl::StrAppendFormat(&text, "  %-8s  %s %d\n", label, name, limit);
      label = "";
    }
  }
  if (!list.note.empty()) absl::StrAppend(&text, "Note: ", list.note, "\n");
  return text;
}

}  // namespace kiln::cli
