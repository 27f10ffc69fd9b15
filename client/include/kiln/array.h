// Arrays that stay on the daemon's device between calls.
#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "kiln/call.h"
#include "kiln/dtype.h"
#include "kiln/export.h"
#include "kiln/host_array.h"

namespace kiln {

namespace internal {
struct ArrayState;
}  // namespace internal

// A handle to an array of any dtype: thread-safe and cheap to copy. Unless the array was given a
// name, it is deleted when its last handle goes.
class KILN_API AnyArray {
 public:
  explicit AnyArray(std::shared_ptr<const internal::ArrayState> state) : state_(std::move(state)) {}

  // In the client's workspace.
  const std::string& name() const;
  Dtype dtype() const;
  const Shape& shape() const;
  size_t size() const { return shape().elements(); }

  HostArray ToHost(const CallOptions& options = {}) const;
  // `destination` must be as large as the array.
  void DownloadBytes(std::span<std::byte> destination, const CallOptions& options = {}) const;

  const internal::ArrayState& state() const { return *state_; }

 private:
  std::shared_ptr<const internal::ArrayState> state_;
};

// A handle to an array whose dtype is known at compile time.
template <Element T>
class Array : public AnyArray {
 public:
  // Throws unless T is the array's dtype.
  explicit Array(AnyArray array) : AnyArray(std::move(array)) {
    internal::RequireDtype(dtype(), DtypeOf<T>());
  }

  std::vector<T> Download(const CallOptions& options = {}) const {
    if constexpr (std::same_as<T, bool>) {
      return ToHost(options).template ToVector<bool>();
    } else {
      std::vector<T> values(size());
      DownloadTo(values, options);
      return values;
    }
  }

  void DownloadTo(std::span<T> destination, const CallOptions& options = {}) const {
    DownloadBytes(std::as_writable_bytes(destination), options);
  }
};

}  // namespace kiln
