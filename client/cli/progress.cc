#include "client/cli/progress.h"

#include <unistd.h>

#include <algorithm>
#include <condition_variable>
#include <utility>

#include "absl/strings/str_cat.h"
#include "client/cli/console.h"
#include "client/cli/format.h"

namespace kiln::cli {
namespace {

constexpr std::chrono::milliseconds kFirstFrame{500};
constexpr std::chrono::milliseconds kNextFrame{100};

double SecondsSince(std::chrono::steady_clock::time_point start) {
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

}  // namespace

ProgressBar::ProgressBar(std::string label) : label_(std::move(label)) {
  if (ScreenOf(STDERR_FILENO).columns == 0) return;
  painter_ = std::jthread([this](const std::stop_token& stop) { Paint(stop); });
}

ProgressBar::~ProgressBar() {
  painter_ = {};
  ClearStatus();
}

void ProgressBar::SetLabel(std::string label) {
  const std::scoped_lock lock(mutex_);
  label_ = std::move(label);
}

void ProgressBar::Set(uint64_t done, uint64_t total, std::string detail) {
  const std::scoped_lock lock(mutex_);
  if (total != total_ || done < done_) {
    first_time_ = Clock::now();
    first_done_ = done;
  }
  done_ = std::min(done, total);
  total_ = total;
  detail_ = std::move(detail);
}

void ProgressBar::SetBytes(uint64_t done, uint64_t total) {
  if (visible()) Set(done, total, absl::StrCat(FormatSize(done), " of ", FormatSize(total)));
}

void ProgressBar::Paint(const std::stop_token& stop) {
  std::condition_variable_any never;
  for (int frame = 0;; ++frame) {
    std::unique_lock lock(mutex_);
    never.wait_for(lock, stop, frame == 0 ? kFirstFrame : kNextFrame, [] { return false; });
    if (stop.stop_requested()) return;
    const std::string line = Line(ScreenOf(STDERR_FILENO).columns, frame);
    lock.unlock();
    ShowStatus(line);
  }
}

std::string ProgressBar::Line(int columns, int frame) const {
  constexpr int kRoomForText = 70;
  const int width = std::clamp(columns - kRoomForText, 10, 40);
  std::string bar(width, ' ');
  std::string figures = FormatAge(SecondsSince(start_));
  if (total_ == 0) {
    const int turn = width - 3;
    bar.replace(turn - std::abs(frame % (2 * turn) - turn), 3, "<=>");
  } else {
    const double share = static_cast<double>(done_) / static_cast<double>(total_);
    std::fill_n(bar.begin(), static_cast<int>(share * width), '=');
    figures = absl::StrCat(static_cast<int>(100 * share), "%  ", figures);
    if (done_ > first_done_) {
      const double each = SecondsSince(first_time_) / static_cast<double>(done_ - first_done_);
      absl::StrAppend(&figures, ", ", FormatAge(each * static_cast<double>(total_ - done_)),
                      " left");
    }
  }
  return absl::StrCat("[", bar, "] ", figures, "  ", label_, detail_.empty() ? "" : ": ", detail_);
}

}  // namespace kiln::cli
