// Compiled modules.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "kiln/call.h"
#include "kiln/dtype.h"
#include "kiln/export.h"
#include "kiln/future.h"
#include "kiln/run.h"
#include "kiln/value.h"

namespace kiln {

namespace internal {
struct ModuleState;
}  // namespace internal

struct Parameter {
  enum class Access : uint8_t { kRead, kMut, kOut };

  std::string name;
  Access access = Access::kRead;
  bool array = false;
  // Nothing where a generic type stands; `generic` then names it.
  std::optional<Dtype> dtype;
  std::string generic;
  // The number of axes, packs not counted. With a pack it takes any rank from that up.
  size_t rank = 0;
  bool any_rank = false;
  // It has a default, or is `out`.
  bool may_omit = false;
};

// What a kernel or graph takes.
struct KILN_API Signature {
  // Null if there is none of that name.
  const Parameter* Find(std::string_view parameter) const;

  std::string name;
  std::vector<Parameter> parameters;
  std::vector<std::string> generics;
  // `kernel saxpy(a: f32, x: [n]f32, y: mut [n]f32)`
  std::string text;
};

// NOLINTBEGIN(readability-redundant-member-init): so that any field may be left out unwarned.
struct RunOptions {
  Generics generics{};
  // As in `CallOptions`. They cover the whole run, with the transfers of its host arrays.
  Timeout timeout = std::nullopt;
  std::stop_token stop{};
  // Called with each line from `print`, on the thread that reads the run.
  std::function<void(const std::string&)> on_print{};
  // For `Run` and `Stream`, on that thread too. The first is called a few times a second while the
  // run hands the device work, and the second as the bytes of an array come back.
  std::function<void(const RunProgress&)> on_progress{};
  std::function<void(const std::string& name, uint64_t done, uint64_t total)> on_receive{};
};
// NOLINTEND(readability-redundant-member-init)

enum class CodeFormat : uint8_t { kIr = 1, kGlsl, kSpirv, kWgsl, kLlvm };

// The code of one kernel, or an entry's plan.
struct Artifact {
  std::string name;
  std::string content;
};

// A module that a program carries with it, for `Client::Load`. Cheap to copy.
class KILN_API ModuleImage {
 public:
  // `ir` is a serialised `kiln.v1.Module`.
  explicit ModuleImage(std::string ir);

  const std::string& ir() const { return *ir_; }
  size_t hash() const { return hash_; }

  friend bool operator==(const ModuleImage& a, const ModuleImage& b) {
    return a.ir_ == b.ir_ || *a.ir_ == *b.ir_;
  }

 private:
  std::shared_ptr<const std::string> ir_;
  size_t hash_;
};

// A handle to a module that the daemon has checked: thread-safe and cheap to copy. If the daemon
// forgets the module, the handle sends it again. Wherever an entry is named, "" stands for the
// module's only one, and "std.NAME" for one of the standard library.
class KILN_API Module {
 public:
  explicit Module(std::shared_ptr<const internal::ModuleState> state) : state_(std::move(state)) {}

  const std::string& id() const;
  // Rendered, each with its line and a caret.
  const std::vector<std::string>& warnings() const;
  const std::vector<Signature>& signatures() const;
  // Throws, listing the choices, if there is no such entry.
  const Signature& signature(std::string_view entry, const CallOptions& options = {}) const;

  // Starts a kernel or graph and returns at once. Calls that share an array take effect in order.
  // An `out` that is left out stays on the device, and the future has a handle to it.
  Future Launch(std::string_view entry, const Arguments& arguments = {},
                const RunOptions& options = {}) const;
  // Runs one to its end.
  Result Run(std::string_view entry, const Arguments& arguments = {},
             const RunOptions& options = {}) const;
  // Starts one, to read its snapshots as they come.
  [[nodiscard]] kiln::Stream Stream(std::string_view entry, const Arguments& arguments = {},
                                    const RunOptions& options = {}) const;

  // The code of `entry` as compiled for small contiguous arrays on the client's device.
  std::vector<Artifact> Emit(std::string_view entry, CodeFormat format,
                             const Generics& generics = {}, const CallOptions& options = {}) const;

 private:
  std::shared_ptr<const internal::ModuleState> state_;
};

}  // namespace kiln
