#include "client/src/convoy.h"

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <thread>
#include <vector>

#include "absl/strings/str_cat.h"

namespace kiln::internal {
namespace {

// Each piece is a call, so this bounds what gRPC can buffer for a lane at either end, and how long
// the transfer keeps other calls from the array.
constexpr uint64_t kLargestPiece = uint64_t{8} << 20;
// Towards the end pieces shrink to this, so that the lanes finish together.
constexpr uint64_t kSmallestPiece = uint64_t{2} << 20;
constexpr int kMaxConnections = 64;
constexpr std::chrono::milliseconds kFirstPause{50};
constexpr int kMostDoublings = 7;

}  // namespace

Convoy::Convoy(Connection& connection, uint64_t total, const TransferOptions& options,
               const Limits& limits)
    : connection_(connection),
      total_(total),
      options_(options),
      forward_stop_(limits.stop, [this] { stop_.request_stop(); }),
      limits_(limits) {
  limits_.stop = stop_.get_token();
  if (options.connections < 1 || options.connections > kMaxConnections) {
    throw Error(Code::kInvalidArgument, "BAD_VALUE",
                absl::StrCat("a transfer takes 1 to ", kMaxConnections, " connections, not ",
                             options.connections));
  }
}

bool Convoy::single_piece() const { return total_ <= kSmallestPiece; }

void Convoy::Run(absl::FunctionRef<void(Piece&)> move) {
  const auto lanes = std::min<uint64_t>(options_.connections, (total_ / kSmallestPiece) + 1);
  {
    std::vector<std::jthread> threads;
    for (int lane = 1; lane < static_cast<int>(lanes) && !single_piece(); ++lane) {
      threads.emplace_back([this, lane, move] { Work(lane, move); });
    }
    Work(0, move);
  }
  if (failure_ == nullptr) return;
  try {
    std::rethrow_exception(failure_);
  } catch (const CallersException& thrown) {
    thrown.rethrow_nested();
  }
}

void Convoy::Work(int lane, absl::FunctionRef<void(Piece&)> move) try {
  int failures = 0;
  for (Piece piece{.lane = lane}; piece.begin < piece.end || Take(piece);) {
    const uint64_t begin = piece.begin;
    try {
      move(piece);
      failures = 0;
    } catch (const Error& error) {
      if (piece.begin > begin) failures = 0;
      ++piece.setbacks;
      Recover(error, lane, failures++);
    }
  }
} catch (...) {
  {
    const std::scoped_lock lock(mutex_);
    if (failure_ == nullptr) failure_ = std::current_exception();
  }
  stop_.request_stop();
}

bool Convoy::Take(Piece& piece) {
  const std::scoped_lock lock(mutex_);
  const uint64_t share = (total_ - taken_) / options_.connections / kSmallestPiece * kSmallestPiece;
  piece.begin = taken_;
  piece.end = taken_ = std::min(total_, taken_ + std::clamp(share, kSmallestPiece, kLargestPiece));
  return piece.begin < piece.end;
}

void Convoy::Persist(absl::FunctionRef<void()> call) {
  for (int failures = 0;; ++failures) {
    try {
      call();
      return;
    } catch (const Error& error) {
      Recover(error, 0, failures);
    }
  }
}

void Convoy::Recover(const Error& error, int lane, int failures) {
  // The daemon cancels the stream of a client that stood still, as a suspended one does.
  const bool broke = error.reason() == "CONNECTION_LOST" ||
                     (error.code() == Code::kCancelled && !stop_.stop_requested() &&
                      (error.reason() == "CLIENT_STALLED" || error.reason() == "CANCELLED"));
  if (!broke) throw;
  connection_.DropLane(lane);
  if (failures >= options_.retries) throw;
  // If the wait is cut short, the next call fails at once and says why.
  const auto pause = kFirstPause * (1 << std::min(failures, kMostDoublings));
  std::mutex unshared;
  std::unique_lock lock(unshared);
  std::condition_variable_any().wait_until(
      lock, limits_.stop, std::min(limits_.deadline, std::chrono::system_clock::now() + pause),
      [] { return false; });
}

void Convoy::Report(uint64_t bytes) {
  if (!options_.progress) return;
  const std::scoped_lock lock(progress_mutex_);
  done_ += bytes;
  CallBack(options_.progress, done_, total_);
}

}  // namespace kiln::internal
