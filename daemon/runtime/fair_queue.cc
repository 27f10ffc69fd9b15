#include "daemon/runtime/fair_queue.h"

#include <algorithm>

namespace kiln::daemon {
namespace {

// The most that a tenant can save up by not using its share: a few batches' worth.
constexpr double kCreditSeconds = 0.02;
// What handing over any batch costs the device, which its timestamps do not show.
constexpr double kTurnSeconds = 1e-5;

}  // namespace

void FairQueue::Join(Job& job) {
  Share& share = shares_[job.owner().serial()];
  share.clock = std::max(share.clock, now_ - kCreditSeconds);
  share.waiting.push_back(&job);
}

void FairQueue::Leave(Job& job) { shares_[job.owner().serial()].waiting.remove(&job); }

Job* FairQueue::Next() const {
  if (turns_ == max_turns_) return nullptr;
  // A tenant whose batch is with the device counts though it is not waiting. It will ask again when
  // that ends, and giving its place away meanwhile would cap its share whatever its weight.
  const Share* first = nullptr;
  for (const auto& [serial, share] : shares_) {
    if (share.waiting.empty() && share.turns == 0) continue;
    if (first == nullptr || share.clock < first->clock) first = &share;
  }
  return first == nullptr || first->waiting.empty() ? nullptr : first->waiting.front();
}

void FairQueue::Begin(Job& job) {
  Share& share = shares_[job.owner().serial()];
  share.waiting.pop_front();
  now_ = std::max(now_, share.clock);
  ++share.turns;
  ++turns_;
}

void FairQueue::End(const Tenant& tenant, double seconds) {
  Share& share = shares_[tenant.serial()];
  share.clock += (seconds + kTurnSeconds) / tenant.weight();
  --share.turns;
  --turns_;
}

}  // namespace kiln::daemon
