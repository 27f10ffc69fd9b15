#include "daemon/runtime/precedence.h"

#include <algorithm>

namespace kiln::daemon {
namespace {

// About what the record of a failure takes beside its text.
constexpr size_t kRecordBytes = 512;

void Inherit(Step& step, const ArrayUse& use, const Cause& cause) {
  if (step.cause && step.cause->id <= cause.id) return;
  step.cause = cause;
  step.through = &use;
}

}  // namespace

void Precedence::Add(Step& step) {
  for (ArrayUse& use : step.uses) {
    Users& users = arrays_[use.name];
    if (users.writer != nullptr) {
      // It has failed, and the marks that it leaves are what counts.
      if (users.writer->acknowledged) step.patient = true;
      Follow(*users.writer, step, users.writer->acknowledged ? nullptr : &use);
    } else if (users.failed != 0 && use.depends) {
      Inherit(step, use, users.cause);
    }
    if (use.effect == ArrayUse::Effect::kNone) {
      users.readers.insert(&step);
      continue;
    }
    for (Step* reader : users.readers) Follow(*reader, step, nullptr);
    users = {.writer = &step};
  }
}

// `use` is null unless `earlier` writes what `step` then uses.
void Precedence::Follow(Step& earlier, Step& step, const ArrayUse* use) {
  earlier.followers.push_back({&step, use});
  ++step.unconcluded;
  if (earlier.recorded) {
    PassOn(earlier, earlier.followers.back());
  } else {
    ++step.unrecorded;
  }
}

void Precedence::PassOn(const Step& recorded, const Step::Follower& follower) {
  if (follower.use == nullptr) return;
  Step& step = *follower.step;
  if (follower.use->depends) {
    step.guard = std::max(step.guard, recorded.guard);
  } else if (recorded.created_arrays && follower.use->effect != ArrayUse::Effect::kReplace) {
    step.patient = true;
  }
}

void Precedence::Record(Step& step, Visit startable) {
  step.recorded = true;
  for (const Step::Follower& follower : step.followers) {
    PassOn(step, follower);
    if (--follower.step->unrecorded == 0) startable(*follower.step);
  }
}

void Precedence::Conclude(Step& step, const std::optional<Cause>& failure, Visit unblocked) {
  for (const auto& [follower, use] : step.followers) {
    if (failure && use != nullptr && use->depends) Inherit(*follower, *use, *failure);
    if (--follower->unconcluded == 0) unblocked(*follower);
  }
  for (const ArrayUse& use : step.uses) {
    // It is there: a later writer, which would take the step's place, concludes after it.
    const auto found = arrays_.find(use.name);
    Users& users = found->second;
    users.readers.erase(&step);
    if (users.writer == &step) {
      users.writer = nullptr;
      if (failure && !step.acknowledged) {
        users.failed = step.id;
        users.cause = *failure;
        users.memory = host_memory_.Overdraw(kRecordBytes + use.name.size() +
                                             failure->status.message().size());
      }
    }
    if (users.writer == nullptr && users.readers.empty() && users.failed == 0) arrays_.erase(found);
  }
  Shrink();
}

void Precedence::Acknowledge(uint64_t id, absl::FunctionRef<bool(const std::string&)> exists) {
  for (auto entry = arrays_.begin(); entry != arrays_.end();) {
    const auto here = entry++;
    if (here->second.failed != id || !exists(here->first)) continue;
    here->second.failed = 0;
    here->second.memory = {};
    if (here->second.readers.empty()) arrays_.erase(here);
  }
  Shrink();
}

void Precedence::Shrink() {
  if (arrays_.capacity() > 512 + 16 * arrays_.size()) arrays_.rehash(0);
}

}  // namespace kiln::daemon
