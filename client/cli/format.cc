#include "client/cli/format.h"

#include <algorithm>
#include <format>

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

std::string Milliseconds(double seconds) { return std::format("{:.3f} ms", seconds * 1e3); }

std::string Size(uint64_t bytes) {
  return bytes < (1 << 30) ? std::format("{:.1f} MiB", bytes / 0x1p20)
                           : std::format("{:.1f} GiB", bytes / 0x1p30);
}

}  // namespace

std::string FormatType(const HostArray& array) {
  return absl::StrCat(ToString(array.shape()), Name(array.dtype()));
}

std::string FormatElements(const HostArray& array) {
  return array.size() == 0 ? "[]" : ElementPrinter(array).Print();
}

std::string FormatTimings(const Done& done) {
  std::string text =
      std::format("{}: {} {} in {} {}\nqueue {}, compile {}, transfer {}, device {}\n", done.device,
                  done.launches, done.launches == 1 ? "launch" : "launches", done.batches,
                  done.batches == 1 ? "batch" : "batches", Milliseconds(done.queue_seconds),
                  Milliseconds(done.compile_seconds), Milliseconds(done.transfer_seconds),
                  Milliseconds(done.device_seconds));
  int width = 6;
  for (const Done::Kernel& kernel : done.kernels) width = std::max<int>(width, kernel.name.size());
  absl::StrAppendFormat(&text, "%-*s %9s %14s %14s\n", width, "kernel", "launches", "device time",
                        "per launch");
  for (const Done::Kernel& kernel : done.kernels) {
    absl::StrAppendFormat(
        &text, "%-*s %9d %14s %14s\n", width, kernel.name, kernel.launches,
        Milliseconds(kernel.device_seconds),
        Milliseconds(kernel.device_seconds / std::max<uint64_t>(kernel.launches, 1)));
  }
  if (!done.tunings.empty())
    absl::StrAppend(&text, "tuning ", Milliseconds(done.tune_seconds), "\n");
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
          one.skipped.empty() ? Milliseconds(one.device_seconds) : "skipped: " + one.skipped, "\n");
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
                          device.uuid, Size(device.memory_used_bytes),
                          Size(device.memory_capacity_bytes), absl::StrJoin(device.features, " "));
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
