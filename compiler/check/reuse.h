// A kernel is lowered once for each way of calling it. Later launches that it could not tell apart
// from that one take the result, at the cost of their operands.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "compiler/check/value.h"

namespace kiln::check {

struct Context;
struct Launch;

// A `parallel` loop or a workgroup kernel, in the text.
struct LaunchSite {
  const void* text = nullptr;
  // The expressions that give the grid's size, and what messages call them.
  std::vector<uint32_t> sizes;
  std::string_view what;
};

// The kernels of one entry.
class KernelMemo {
 public:
  // Does all that lowering the site would do now. False if it has not been lowered in this way.
  bool Replay(Context& c, const LaunchSite& site);
  // Keeps a launch that has just been lowered with no error. `kernel` is the ledger's number for
  // it, if it went into the plan.
  void Record(Context& c, const LaunchSite& site, const Launch& launch,
              std::optional<size_t> kernel);

 private:
  // Scalars and arrays are given by their positions among those that the site can see.
  struct Lowered {
    std::optional<size_t> kernel;
    std::vector<size_t> scalars;
    std::vector<size_t> arrays;
    std::vector<std::pair<size_t, Op>> writes;
    // An assertion that always fails would have been an error.
    bool certain = false;
  };
  struct Ways {
    // Few kernels ask for strides, and calls differ in them more than in anything else.
    bool strides = false;
    absl::flat_hash_map<std::string, Lowered> lowered;
  };

  absl::flat_hash_map<const void*, Ways> sites_;
};

}  // namespace kiln::check
