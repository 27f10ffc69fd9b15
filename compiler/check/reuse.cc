#include "compiler/check/reuse.h"

#include <algorithm>
#include <bit>
#include <span>

#include "compiler/check/lower.h"

namespace kiln::check {
namespace {

// Each launch pays for all the names of its function, so a long function would pay quadratically.
constexpr size_t kMostNamesToReuse = 256;

// All that the lowering of a site can learn from outside it. Of a run-time value that is only its
// type, and which of the others it is.
class Surroundings {
 public:
  Surroundings(Context& c, const LaunchSite& site, bool strides) : c_(c), strides_(strides) {
    AddText(c.frame->owner);
    // Warnings are taken back with the candidate that had them, and the library has none.
    Add(c.failed(), c.trusting, c.open_ranks, c.open_threads, strides,
        c.InLibrary() ? 0 : c.retractions);
    absl::flat_hash_set<std::string_view> seen;
    for (const std::string_view name : c.frame->declared) {
      if (!seen.insert(name).second) continue;
      AddText(name);
      AddValue(c.Find(name)->value);
    }
    for (const uint32_t size : site.sizes) {
      const std::optional<Reg> extent = ExtentInPlan(c, size, site.what);
      AddRegs(extent ? Regs{*extent} : Regs{});
    }
    c.Spend(static_cast<int64_t>(key_.size()) / 64);
  }

  // The key leaves nothing out.
  bool complete() const { return complete_; }
  const std::string& key() const { return key_; }
  Reg scalar(size_t position) const { return scalars_[position]; }
  const Array& array(size_t position) const { return *arrays_[position]; }

  std::optional<size_t> FindScalar(Reg value) const {
    const auto found = positions_.find(value);
    return found == positions_.end() ? std::nullopt : std::optional(found->second);
  }

  std::optional<size_t> FindArray(absl::FunctionRef<bool(const Array&)> matches) const {
    for (size_t i = 0; i < arrays_.size(); ++i) {
      if (matches(*arrays_[i])) return i;
    }
    return std::nullopt;
  }

 private:
  template <typename... Numbers>
  void Add(Numbers... numbers) {
    (absl::StrAppend(&key_, static_cast<uint64_t>(numbers), " "), ...);
  }

  void AddText(std::string_view text) { absl::StrAppend(&key_, text.size(), ":", text); }

  void AddType(const Type& type) {
    Add(type.kind, type.dtype, type.rows, type.columns, type.use,
        std::bit_cast<uintptr_t>(type.structure));
  }

  void AddRegs(std::span<const Reg> values) {
    Add(values.size());
    for (const Reg value : values) {
      if (const std::optional<ir::Scalar> constant = c_.host.builder.AsConstant(value)) {
        key_ += '=';
        Add(constant->dtype(), constant->bits());
        continue;
      }
      const auto [found, added] = positions_.try_emplace(value, scalars_.size());
      if (added) scalars_.push_back(value);
      Add(found->second);
    }
  }

  void AddLiteral(const Literal& literal) {
    Add(literal.real, literal.integer, literal.integer >> 64,
        std::bit_cast<uint64_t>(literal.number), literal.pattern, literal.truncated);
  }

  void AddArray(const Array& array, const Strided& view) {
    arrays_.push_back(&array);
    AddText(array.name);
    AddType(array.element);
    Add(array.writable, array.whole, view.cell.has_value(), view.groups.size(),
        *FindArray([&](const Array& other) { return other.origin == array.origin; }),
        *FindArray([&](const Array& other) { return SameView(other, array); }));
    for (const int count : view.groups) Add(count);
    AddRegs(array.extents);
    for (const Strided::Axis& axis : view.axes) {
      AddRegs({&axis.extent, 1});
      if (strides_) AddRegs({&axis.stride, 1});
    }
  }

  void AddValue(const Value& value) {
    if (const auto* data = value.As<Data>()) {
      key_ += 'd';
      AddType(data->type);
      AddRegs(data->parts);
      Add(data->literals.size());
      for (const Literal& literal : data->literals) AddLiteral(literal);
    } else if (const auto* array = value.As<Array>(); array != nullptr && array->strided()) {
      key_ += 'a';
      AddArray(*array, *array->strided());
    } else if (const auto* literal = value.As<Literal>()) {
      key_ += 'l';
      AddLiteral(*literal);
    } else if (const auto* type = value.As<Type>()) {
      key_ += 't';
      AddType(*type);
    } else if (const auto* pack = value.As<Pack>()) {
      key_ += 'p';
      AddRegs(pack->extents);
      AddRegs({&pack->product, 1});
    } else if (value.As<Place>() != nullptr) {
      // A launch that reads a variable takes a new value of the plan's, and so is not kept.
      key_ += 'v';
    } else {
      complete_ = false;
    }
  }

  Context& c_;
  const bool strides_;
  bool complete_ = true;
  std::string key_;
  Regs scalars_;
  absl::flat_hash_map<Reg, size_t> positions_;
  std::vector<const Array*> arrays_;
};

// An entry's own text is met only once.
bool WorthKeeping(const Frame& frame) {
  return frame.caller != nullptr && frame.declared.size() <= kMostNamesToReuse;
}

}  // namespace

bool KernelMemo::Replay(Context& c, const LaunchSite& site) {
  const auto ways = sites_.find(site.text);
  if (ways == sites_.end() || !WorthKeeping(*c.frame)) return false;
  const Surroundings now(c, site, ways->second.strides);
  const auto found = ways->second.lowered.find(now.key());
  if (!now.complete() || found == ways->second.lowered.end()) return false;
  const Lowered& lowered = found->second;
  // Only a lowering can put these errors in their places.
  if (c.certain() && !lowered.certain) return false;
  for (const auto& [array, op] : lowered.writes) {
    if (StartsFromZeros(now.array(array), op)) return false;
  }

  for (const auto& [array, op] : lowered.writes) NoteWrite(c, now.array(array), op);
  if (!lowered.kernel) return true;
  Regs scalars;
  for (const size_t position : lowered.scalars) scalars.push_back(now.scalar(position));
  std::vector<const Array*> arrays;
  arrays.reserve(lowered.arrays.size());
  for (const size_t position : lowered.arrays) arrays.push_back(&now.array(position));
  EmitLaunch(c, *lowered.kernel, std::move(scalars), arrays);
  return true;
}

void KernelMemo::Record(Context& c, const LaunchSite& site, const Launch& launch,
                        std::optional<size_t> kernel) {
  if (!launch.reusable || !WorthKeeping(*c.frame)) return;
  Ways& ways = sites_[site.text];
  ways.strides = ways.strides || launch.takes_strides;
  const Surroundings now(c, site, ways.strides);
  if (!now.complete()) return;
  Lowered lowered = {.kernel = kernel, .certain = c.certain()};
  for (const Reg argument : launch.arguments) {
    const std::optional<size_t> position = now.FindScalar(argument);
    if (!position) return;
    lowered.scalars.push_back(*position);
  }
  for (const auto& [array, global] : launch.arrays) {
    const std::optional<size_t> position = now.FindArray(
        [&](const Array& other) { return SameView(other, array) && other.whole == array.whole; });
    if (!position) return;
    lowered.arrays.push_back(*position);
  }
  for (const auto& [origin, op] : launch.writes) {
    const std::optional<size_t> position =
        now.FindArray([&](const Array& other) { return other.origin == origin; });
    if (!position) return;
    lowered.writes.emplace_back(*position, op);
  }
  ways.lowered.insert_or_assign(now.key(), std::move(lowered));
}

}  // namespace kiln::check
