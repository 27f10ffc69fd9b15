// `kiln top`.

#include <poll.h>
#include <termios.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <format>
#include <map>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "client/cli/commands.h"
#include "client/cli/console.h"
#include "client/cli/format.h"
#include "client/cli/session.h"
#include "client/cli/table.h"

namespace kiln::cli {
namespace {

constexpr size_t kKernelsInASnapshot = 10;

struct Sample {
  Activity activity;
  std::chrono::steady_clock::time_point time = std::chrono::steady_clock::now();
};

Table DeviceTable(const Activity& activity) {
  Table table({"DEVICE", ">BUSY", ">MEMORY", ">OF", "MODEL"});
  for (const Activity::Device& device : activity.devices) {
    table.Add({device.name, device.healthy ? absl::StrCat(device.busy_percent, "%") : "lost",
               FormatSize(device.memory_used_bytes), FormatSize(device.memory_capacity_bytes),
               device.model});
  }
  return table;
}

Table RunTable(const Activity& activity) {
  Table table({">RUN", "ENTRY", "DEVICE", ">AGE", ">LAUNCHES", ">DEVICE TIME", "WORKSPACE"});
  for (const Activity::Run& run : activity.runs) {
    table.Add({absl::StrCat(run.id), run.entry, run.device, FormatAge(run.age_seconds),
               absl::StrCat(run.launches), FormatTime(run.device_seconds), run.workspace});
  }
  table.set_omitted(std::max<uint64_t>(activity.run_count, table.size()) - table.size());
  return table;
}

// Those that have been busiest since `before` come first.
Table KernelTable(const Sample& now, const Sample* before) {
  std::map<std::pair<std::string, std::string>, double> earlier;
  for (const Activity::Kernel& kernel : (before != nullptr ? *before : now).activity.kernels) {
    earlier[{kernel.name, kernel.device}] = kernel.device_seconds;
  }
  const auto recent = [&](const Activity::Kernel& kernel) {
    return std::max(kernel.device_seconds - earlier[{kernel.name, kernel.device}], 0.0);
  };
  std::vector<Activity::Kernel> kernels = now.activity.kernels;
  std::ranges::stable_sort(kernels, std::greater(), recent);
  Table table({"KERNEL", "DEVICE", ">BUSY", ">LAUNCHES", ">DEVICE TIME"});
  for (const Activity::Kernel& kernel : kernels) {
    std::string busy = "-";
    if (before != nullptr) {
      const double seconds = std::chrono::duration<double>(now.time - before->time).count();
      busy = std::format("{:.0f}%", 100 * std::min(recent(kernel) / seconds, 1.0));
    }
    table.Add({kernel.name, kernel.device, busy, absl::StrCat(kernel.launches),
               FormatTime(kernel.device_seconds)});
  }
  return table;
}

// With no `height` it is a snapshot, which leaves out only kernels.
std::string TopFrame(const Sample& now, const Sample* before, int height) {
  const Activity& activity = now.activity;
  const std::vector<Table> tables = {DeviceTable(activity), WorkspaceTable(activity),
                                     RunTable(activity), KernelTable(now, before)};
  std::vector<size_t> lines = {SIZE_MAX, SIZE_MAX, SIZE_MAX, kKernelsInASnapshot + 1};
  if (height > 0) {
    // Each table has a heading and a blank line. The title and the cursor have a line each.
    int room = height - 3 * static_cast<int>(tables.size()) - 2;
    lines.assign(tables.size(), 1);
    for (int turn = 0; turn < height; ++turn) {
      for (size_t i = 0; i < tables.size(); ++i) {
        if (lines[i] < tables[i].size() && room-- > 0) ++lines[i];
      }
    }
  }
  std::string text = absl::StrCat("Tenant ", OneLine(activity.tenant), ": ",
                                  Counted(activity.workspaces.size(), "workspace"), ", ",
                                  Counted(activity.run_count, "run"), " in progress\n");
  for (size_t i = 0; i < tables.size(); ++i) {
    if (tables[i].size() > 0) absl::StrAppend(&text, "\n", tables[i].Format(lines[i]));
  }
  return text;
}

// Keys are read as they are pressed, and not shown, for as long as it lives.
class Keyboard {
 public:
  Keyboard() : present_(tcgetattr(STDIN_FILENO, &usual_) == 0) {}
  Keyboard(const Keyboard&) = delete;
  Keyboard& operator=(const Keyboard&) = delete;
  ~Keyboard() {
    if (present_) tcsetattr(STDIN_FILENO, TCSANOW, &usual_);
  }

  // False if the user has had enough. Any other key ends the wait early.
  bool Wait(std::chrono::duration<double> interval, const std::stop_token& stop) const {
    // Each time, since a shell puts its own settings back when the job is suspended.
    termios direct = usual_;
    direct.c_lflag &= ~(ICANON | ECHO);
    direct.c_cc[VMIN] = 1;
    if (present_) tcsetattr(STDIN_FILENO, TCSANOW, &direct);
    const auto start = std::chrono::steady_clock::now();
    while (!stop.stop_requested()) {
      pollfd key{.fd = present_ ? STDIN_FILENO : -1, .events = POLLIN};
      char pressed = 0;
      if (poll(&key, 1, 50) > 0) return read(STDIN_FILENO, &pressed, 1) == 1 && pressed != 'q';
      if (std::chrono::steady_clock::now() - start >= interval) return true;
    }
    return false;
  }

 private:
  termios usual_{};
  bool present_;
};

}  // namespace

void Top(const Options& options) {
  const auto interval = ParseTime("--interval", options.interval).value_or(std::chrono::seconds(1));
  const Session session(options);
  Sample now{session.client().GetActivity(session.limits())};
  if (options.once || ScreenOf(STDOUT_FILENO).rows == 0) {
    Print(TopFrame(now, nullptr, 0));
    return;
  }
  const Keyboard keyboard;
  for (std::optional<Sample> before;;) {
    const std::string frame =
        TopFrame(now, before ? &*before : nullptr, ScreenOf(STDOUT_FILENO).rows);
    // Each line is drawn over the old one, which does not flicker as clearing the screen does.
    PrintRaw(absl::StrCat("\x1b[H", kNoWrap, absl::StrReplaceAll(frame, {{"\n", "\x1b[K\n"}}),
                          "\x1b[J", kWrap));
    if (!keyboard.Wait(interval, options.stop)) return;
    before = std::exchange(now, {session.client().GetActivity(session.limits())});
  }
}

}  // namespace kiln::cli
