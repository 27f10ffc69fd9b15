#include "compiler/plan/group.h"

#include <algorithm>
#include <utility>

#include "compiler/check/limits.h"

namespace kiln::plan {
namespace {

constexpr size_t kMostStages = 32;
// A scalar costs 2, and 32 bytes of a local array 1.
static_assert(kMostCost <= 2 * check::kMaxLaunchScalars && 32 * kMostCost <= check::kMaxLocalBytes);

}  // namespace

// The array's first subscript is a pack with the shape of the group's grid, and the loop's one
// range is all of it.
bool Group::Spans(const Loop& loop, const Usage& usage) const {
  const size_t count = ranges_.size() / 2;
  const Number zero = survey_->numbering().Index(0);
  if (usage.owners != std::vector<Owner>(1) || usage.parameter.axes[0] != count ||
      loop.ranges != Numbers{zero, usage.extent}) {
    return false;
  }
  Numbers whole;
  for (const ir::Value extent : ShapeOf(usage.view).first(count)) {
    whole.insert(whole.end(), {zero, (*survey_)[extent]});
  }
  return whole == ranges_;
}

// `copy`, `fill` and kernels of any rank have one range. These are its arrays as a loop with the
// group's ranges would use them.
std::optional<std::vector<Usage>> Group::Unflatten(const Loop& loop) const {
  const auto spans = [&](const Usage& usage) { return Spans(loop, usage); };
  if (std::ranges::none_of(loop.arrays, spans)) return std::nullopt;
  std::vector<Usage> usages = loop.arrays;
  for (Usage& usage : usages) {
    const bool whole = spans(usage);
    // Passes would no longer see that its elements are the iteration's own.
    if (!whole && usage.parameter.written && !usage.parameter.scattered) return std::nullopt;
    usage.owners.clear();
    usage.few = usage.few && whole;
    if (!whole) continue;
    std::vector<int>& axes = usage.parameter.axes;
    axes.erase(axes.begin());
    for (size_t axis = 0; axis < ranges_.size() / 2; ++axis) {
      axes.insert(axes.begin(), 1);
      usage.owners.push_back({.axis = axis});
    }
  }
  return usages;
}

// Gives the array's position in `arrays`, unless some iteration might need another's work.
std::optional<size_t> Group::Merge(const Loop& loop, const Usage& usage,
                                   std::vector<Array>& arrays) const {
  const Survey& survey = *survey_;
  const auto same = std::ranges::find_if(arrays, [&](const Array& array) {
    return survey[array.view[0]] == survey[usage.view[0]] &&
           array.parameter.axes == usage.parameter.axes && survey[array.view] == survey[usage.view];
  });
  const size_t index = same - arrays.begin();
  // Two views of one buffer most likely overlap, unless a single loop has had both already.
  for (size_t i = 0; i < arrays_.size(); ++i) {
    const Array& other = arrays_[i];
    if (i == index || survey[other.view[0]] != survey[usage.view[0]]) continue;
    const bool met =
        index < arrays_.size() && (arrays_[index].parameter.written || other.parameter.written);
    if (!met && (usage.parameter.written || other.parameter.written)) return std::nullopt;
  }

  const bool again = index < arrays.size();
  Array& array = again ? arrays[index] : arrays.emplace_back(usage, loop.at);
  bool own = !array.owners.empty() && !usage.owners.empty();
  for (size_t i = 0; own && i < array.owners.size(); ++i) {
    own = array.owners[i].Absorb(usage.owners[i]);
  }
  array.parameter.written = array.parameter.written || usage.parameter.written;
  if (again && !own && array.parameter.written) return std::nullopt;
  if (!own) array.owners.clear();
  array.few = array.few && usage.few && own;
  array.last = loop.at;
  array.uses += IsZeroing(*loop.kernel) ? 0 : 1;
  return index;
}

bool Group::Add(const Loop& loop) {
  if (stages_.size() == kMostStages || cost_ + loop.cost > kMostCost) return false;
  if (partials_ > 0 && loop.partials > 0 && partials_ + loop.partials > kMostPartials) return false;
  // A run reports the fault of the first launch that has one, and prints in the order of launches.
  // So only one loop may do either. A check that an earlier loop makes would fail there first.
  const auto repeated = [&](const Loop::Check& check) { return checked_.contains(check); };
  const bool speaks = loop.speaks || !std::ranges::all_of(loop.doubtful, repeated);
  if (speaks && speaks_) return false;

  Stage stage = {.loop = &loop, .flat = loop.ranges != ranges_};
  const std::optional<std::vector<Usage>> usages = stage.flat ? Unflatten(loop) : loop.arrays;
  if (!usages) return false;
  std::vector<Array> arrays = arrays_;
  for (const Usage& usage : *usages) {
    const std::optional<size_t> index = Merge(loop, usage, arrays);
    if (!index || arrays.size() > check::kMaxLaunchArrays) return false;
    stage.arrays.push_back(*index);
  }
  arrays_ = std::move(arrays);
  stages_.push_back(std::move(stage));
  checked_.insert(loop.certain.begin(), loop.certain.end());
  speaks_ = speaks_ || speaks;
  cost_ += loop.cost;
  partials_ += loop.partials;
  return true;
}

bool Group::Uses(ir::Value buffer) const {
  return std::ranges::any_of(
      arrays_, [&](const Array& array) { return (*survey_)[array.view[0]] == (*survey_)[buffer]; });
}

// Variables start as zeros. That is right for a temporary that nothing else uses, unless it is
// declared outside a loop of the plan and carries values from one trip to the next.
void Group::ChooseRegisters(const ir::Block& block) {
  for (Array& array : arrays_) {
    if (!survey_->IsPrivate(array.view[0])) continue;
    const Temporary* temporary = survey_->Find(array.view[0]);
    if (!array.few || array.uses != temporary->uses) continue;
    const Numbers view = (*survey_)[array.view];
    const auto just_before = [&](const Temporary::Zeroing& zeroing) {
      return zeroing.block == &block && zeroing.at <= array.first && zeroing.view == view;
    };
    array.in_registers = array.assigns_all || (array.stores_first && array.single()) ||
                         std::ranges::any_of(temporary->zeroings, just_before);
  }
}

}  // namespace kiln::plan
