#include "client/src/pending.h"

namespace kiln::internal {
namespace {

// A program that never asks must not keep them all.
constexpr size_t kUnheardFailures = 1024;

}  // namespace

void Failures::Note(const Pending& call) {
  const std::shared_ptr<Failure>& failure = call.failure;
  if (failure == nullptr && by_array_.empty()) return;
  for (const auto& [name, use] : call.uses) {
    if (use == Use::kRead) continue;
    // A call that is cancelled or late is answered ahead of those before it.
    if (const std::shared_ptr<Failure> known = Of(name); known && known->id > call.id) continue;
    if (failure == nullptr) {
      by_array_.erase(name);
    } else {
      by_array_[name] = failure;
    }
  }
  if (failure != nullptr && failure->cause == 0 && !call.cancelled &&
      unheard_.size() < kUnheardFailures) {
    unheard_.emplace(failure->id, failure);
  }
}

std::shared_ptr<Failure> Failures::Of(const std::string& array) const {
  if (by_array_.empty()) return nullptr;
  const auto found = by_array_.find(array);
  return found == by_array_.end() ? nullptr : found->second;
}

std::shared_ptr<Failure> Failures::Oldest() const {
  return unheard_.empty() ? nullptr : unheard_.begin()->second;
}

void Failures::Throw(Failure& failure) {
  failure.thrown = true;
  const uint64_t id = failure.id;
  const uint64_t cause = failure.cause;
  unheard_.erase(id);
  unheard_.erase(cause);
  absl::erase_if(by_array_, [&](const auto& entry) {
    return entry.second->id == id || entry.second->id == cause;
  });
}

}  // namespace kiln::internal
