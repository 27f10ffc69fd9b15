#include "compiler/check/ledger.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "compiler/analysis/access.h"

namespace kiln::check {

const Origin& Origin::Root() const {
  const Origin* root = this;
  while (root->parent != nullptr) root = root->parent;
  return *root;
}

size_t Ledger::Intern(ir::Kernel kernel, const std::string& text) {
  const auto [found, added] = known_.try_emplace(text, kernels_.size());
  if (!added) return found->second;
  Entry entry;
  const int count = static_cast<int>(kernel.arrays.size());
  analysis::MarkScattered(kernel);
  const analysis::Accesses accesses(kernel);
  // Only arrays of one type and rank can be identical. Those that each agree with one written
  // array of their kind agree with one another.
  absl::flat_hash_map<std::pair<ir::DType, int>, int> references;
  const auto kind = [&](int i) {
    return std::pair(kernel.arrays[i].dtype, kernel.arrays[i].rank());
  };
  for (int i = 0; i < count; ++i) {
    if (kernel.arrays[i].written && !references.contains(kind(i)) &&
        accesses.MayBeIdentical(i, i)) {
      references[kind(i)] = i;
    }
  }
  for (int i = 0; i < count; ++i) {
    const auto reference = references.find(kind(i));
    entry.own.push_back(
        accesses.MayBeIdentical(reference == references.end() ? i : reference->second, i));
    entry.assigned.push_back(kernel.arrays[i].written && accesses.AssignsEveryElement(i));
  }
  entry.kernel = std::move(kernel);
  kernels_.push_back(std::move(entry));
  return found->second;
}

void Ledger::ForbidIdentical(const Origin& origin) {
  if (origin.call) plan_.calls[*origin.call].arrays[origin.argument].may_be_identical = false;
}

uint64_t Ledger::Launch(size_t kernel, std::span<const Use> uses, Point point) {
  const Entry& entry = kernels_[kernel];
  // For each origin that the launch reaches: whether it does nothing but assign all of it.
  absl::flat_hash_map<Origin*, bool> overwritten;
  for (size_t i = 0; i < uses.size(); ++i) {
    bool whole = uses[i].whole;
    for (Origin* origin = uses[i].origin; origin != nullptr; origin = origin->parent) {
      if (!whole || !entry.own[i]) ForbidIdentical(*origin);
      const auto [found, added] = overwritten.try_emplace(origin, whole && entry.assigned[i]);
      if (!added) found->second = false;
      whole = whole && origin->whole;
    }
  }
  for (const auto& [origin, all] : overwritten) {
    if (const std::optional<size_t> zeroing = std::exchange(origin->zeroing, std::nullopt)) {
      records_[*zeroing].dropped = all && records_[*zeroing].point == point;
    }
  }
  records_.push_back({.kernel = kernel});
  return records_.size() - 1;
}

// A zeroing is no use of the caller's array yet: it may be dropped itself.
uint64_t Ledger::Zero(size_t kernel, Origin& origin, Point point) {
  Record record = {.kernel = kernel, .zeroed = &origin, .point = point};
  for (const Origin* inner = &origin; inner->parent != nullptr && inner->whole;
       inner = inner->parent) {
    const std::optional<size_t> earlier = inner->parent->zeroing;
    if (earlier && records_[*earlier].point == point) record.covers.push_back(*earlier);
  }
  origin.zeroing = records_.size();
  records_.push_back(std::move(record));
  return records_.size() - 1;
}

// An origin with no parent is new memory, whose zeroing only a proof can drop.
void Ledger::Discard(const Origin& origin, Point point) {
  for (const Origin* inner = &origin; inner->parent != nullptr && inner->whole;
       inner = inner->parent) {
    Origin& outer = *inner->parent;
    if (outer.parent == nullptr || !outer.zeroing) continue;
    Record& record = records_[*outer.zeroing];
    if (record.point != point) continue;
    record.dropped = true;
    outer.zeroing.reset();
  }
}

void Ledger::Observe(Origin* origin) {
  for (; origin != nullptr; origin = origin->parent) origin->zeroing.reset();
}

void Ledger::Touch(Origin* origin) {
  Observe(origin);
  for (; origin != nullptr; origin = origin->parent) ForbidIdentical(*origin);
}

Ledger::Fork::Fork(Ledger& ledger, std::span<Origin* const> origins)
    : ledger_(ledger), first_record_(ledger.records_.size()), block_start_(first_record_) {
  for (Origin* origin : origins) {
    for (; origin != nullptr; origin = origin->parent) {
      if (origin->zeroing) pending_.push_back({origin, *origin->zeroing});
    }
  }
}

void Ledger::Fork::Begin() {
  for (Record& record : std::span(ledger_.records_).subspan(block_start_)) {
    std::erase_if(record.covers, [&](size_t earlier) { return earlier < first_record_; });
  }
  block_start_ = ledger_.records_.size();
  for (const Pending& pending : pending_) {
    pending.origin->zeroing = pending.zeroing;
    ledger_.records_[pending.zeroing].dropped = false;
  }
}

void Ledger::Fork::Keep() {
  for (Pending& pending : pending_) {
    const auto covers = [&](const Record& record) {
      return !record.dropped && std::ranges::count(record.covers, pending.zeroing) > 0;
    };
    pending.needed |=
        !ledger_.records_[pending.zeroing].dropped &&
        std::ranges::none_of(std::span(ledger_.records_).subspan(block_start_), covers);
  }
}

void Ledger::Fork::Join() {
  Begin();
  for (const Pending& pending : pending_) {
    pending.origin->zeroing.reset();
    ledger_.records_[pending.zeroing].dropped = !pending.needed;
  }
}

void Ledger::Sweep(ir::Block& block, std::vector<bool>& used) {
  std::vector<ir::Instruction> kept;
  for (ir::Instruction& instruction : std::views::reverse(block.instructions)) {
    if (instruction.op == ir::Op::kLaunch && records_[instruction.immediate].dropped) continue;
    if (ir::Info(instruction.op).form != ir::Form::kEffect && !used[instruction.results[0]]) {
      continue;
    }
    for (ir::Block& inner : instruction.blocks) Sweep(inner, used);
    for (const ir::Value operand : instruction.operands) used[operand] = true;
    kept.push_back(std::move(instruction));
  }
  std::ranges::reverse(kept);
  block.instructions = std::move(kept);
}

void Ledger::Finish() {
  for (const Record& record : std::views::reverse(records_)) {
    if (record.dropped) continue;
    for (const size_t earlier : record.covers) records_[earlier].dropped = true;
    for (const Origin* origin = record.zeroed; origin != nullptr; origin = origin->parent) {
      ForbidIdentical(*origin);
    }
  }
  std::vector<bool> used(plan_.types.size());
  Sweep(plan_.body, used);
  ir::Walk(plan_.body, [&](ir::Instruction& instruction) {
    if (instruction.op != ir::Op::kLaunch) return;
    Entry& entry = kernels_[records_[instruction.immediate].kernel];
    if (!entry.position) {
      entry.position = plan_.kernels.size();
      plan_.kernels.push_back(std::move(entry.kernel));
    }
    instruction.immediate = *entry.position;
  });
}

}  // namespace kiln::check
