// Numbered arrays of a file as one array.

#include <algorithm>
#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "client/src/files/formats.h"

namespace kiln::internal {
namespace {

class Stacked final : public Bytes {
 public:
  explicit Stacked(std::vector<StoredArray> layers) : layers_(std::move(layers)) {}

  void Read(uint64_t offset, std::span<std::byte> to) const override {
    const uint64_t each = layers_.front().size_bytes();
    while (!to.empty()) {
      const size_t count = std::min<uint64_t>(to.size(), each - offset % each);
      layers_[offset / each].ReadBytes(offset % each, to.first(count));
      offset += count;
      to = to.subspan(count);
    }
  }

 private:
  std::vector<StoredArray> layers_;
};

// What each `*` stands for, if `name` fits the pattern; or unless `whole`, if its start does.
using Numbers = std::vector<uint64_t>;
std::optional<Numbers> MatchNumbers(std::string_view name, std::string_view pattern,
                                    bool whole = true) {
  Numbers numbers;
  for (const char wanted : pattern) {
    if (wanted != '*') {
      if (!absl::ConsumePrefix(&name, std::string_view(&wanted, 1))) return std::nullopt;
      continue;
    }
    const std::string_view digits = name.substr(0, name.find_first_not_of("0123456789"));
    if (!absl::SimpleAtoi(digits, &numbers.emplace_back())) return std::nullopt;
    name.remove_prefix(digits.size());
  }
  return name.empty() || !whole ? std::optional(numbers) : std::nullopt;
}

std::string NameWith(const Numbers& numbers, std::string_view pattern) {
  std::string name;
  auto number = numbers.begin();
  for (const char c : pattern) name += c == '*' ? std::to_string(*number++) : std::string(1, c);
  return Shown(name);
}

using Matches = std::map<Numbers, const Members::value_type*>;

// For each `*`, 0 if the file has a layer 0 there, whatever tensors that holds; or else 1.
Numbers FirstLayers(const FileIndex& index, std::string_view pattern) {
  Numbers first;
  for (size_t star = 0; star < pattern.size(); ++star) {
    if (pattern[star] != '*') continue;
    const auto in_layer_zero = [&](const Members::value_type& member) {
      const auto numbers = MatchNumbers(member.first, pattern.substr(0, star + 2),
                                        /*whole=*/star + 1 == pattern.size());
      return numbers && (*numbers)[first.size()] == 0;
    };
    first.push_back(std::ranges::any_of(index.members, in_layer_zero) ? 0 : 1);
  }
  return first;
}

// One extent for each `*`. Throws unless the matches fill that box.
std::vector<int64_t> NewAxes(const Matches& matches, const Numbers& first,
                             std::string_view pattern) {
  Numbers last(first.size(), 0);
  for (const auto& [numbers, member] : matches) {
    for (size_t axis = 0; axis < first.size(); ++axis) {
      last[axis] = std::max(last[axis], numbers[axis]);
    }
  }
  for (Numbers next = first;;) {
    if (!matches.contains(next)) {
      throw BadFile(absl::StrCat("the numbers have a gap: there is no ", NameWith(next, pattern)));
    }
    if (next == last) break;
    size_t axis = next.size() - 1;
    for (; next[axis] == last[axis]; --axis) next[axis] = first[axis];
    ++next[axis];
  }
  std::vector<int64_t> extents(first.size());
  for (size_t axis = 0; axis < first.size(); ++axis) extents[axis] = last[axis] - first[axis] + 1;
  return extents;
}

}  // namespace

StoredArray Stack(const FileIndex& index, std::string_view pattern) {
  const std::string origin = index.OriginOf(pattern);
  Matches matches;
  for (const auto& member : index.members) {
    const std::optional<Numbers> numbers = MatchNumbers(member.first, pattern);
    if (!numbers) continue;
    if (const auto [other, is_new] = matches.emplace(*numbers, &member); !is_new) {
      throw BadFile(absl::StrCat(origin, ": ", Shown(other->second->first), " and ",
                                 Shown(member.first), " have the same number"));
    }
  }
  if (matches.empty()) throw NoSuchArray(index, pattern);

  return NamingFile(origin, [&]() -> StoredArray {
    std::vector<int64_t> extents = NewAxes(matches, FirstLayers(index, pattern), pattern);
    std::vector<StoredArray> layers;
    for (const auto& [numbers, member] : matches) {
      const std::string name = Shown(member->first);
      const auto& open = member->second;
      const StoredArray& layer = layers.emplace_back(NamingFile(name, [&] { return open(name); }));
      const StoredArray& model = layers.front();
      if (layer.dtype() == model.dtype() && layer.shape() == model.shape()) continue;
      throw BadFile(absl::StrCat("cannot stack ", layer.origin(), ", which is ",
                                 ToString(layer.shape()), Name(layer.dtype()), ", on ",
                                 model.origin(), ", which is ", ToString(model.shape()),
                                 Name(model.dtype())));
    }
    const Dtype dtype = layers.front().dtype();
    extents.insert(extents.end(), layers.front().shape().begin(), layers.front().shape().end());
    return {origin, dtype, extents, std::make_shared<Stacked>(std::move(layers))};
  });
}

}  // namespace kiln::internal
