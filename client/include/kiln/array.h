// Arrays that stay on the daemon's device between calls.
#pragma once

#include <cstddef>
#include <memory>
#include <optional>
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
class ArrayState;
// For a handle whose dtype and rank are known without asking it, which might wait.
struct Unchecked {};
}  // namespace internal

// The rank of an `Array` that may have any number of axes.
inline constexpr size_t kAnyRank = static_cast<size_t>(-1);

// A handle to an array of any dtype: thread-safe and cheap to copy. Unless the array was given a
// name, it is deleted when its last handle goes.
class KILN_API AnyArray {
 public:
  explicit AnyArray(std::shared_ptr<const internal::ArrayState> state) : state_(std::move(state)) {}

  // In the client's workspace.
  const std::string& name() const;
  // For an output of `Module::Launch`, these wait for the run unless its signature tells.
  Dtype dtype() const;
  size_t rank() const;
  const Shape& shape() const;
  size_t size() const { return shape().elements(); }

  HostArray ToHost(const CallOptions& options = {}) const;
  // `destination` must be as large as the array.
  void DownloadBytes(std::span<std::byte> destination, const CallOptions& options = {}) const;

  const internal::ArrayState& state() const { return *state_; }

 protected:
  // It need not wait to learn the shape first, which would cost a round trip.
  std::optional<HostArray> DownloadIfSmall(const CallOptions& options) const;

 private:
  std::shared_ptr<const internal::ArrayState> state_;
};

template <Element T, size_t Rank = kAnyRank>
class Array;

// A handle to an array whose dtype is known at compile time.
template <Element T>
class Array<T, kAnyRank> : public AnyArray {
 public:
  using value_type = T;
  static constexpr size_t kRank = kAnyRank;

  Array(internal::Unchecked /*tag*/, AnyArray array) : AnyArray(std::move(array)) {}
  // Throws unless T is the array's dtype.
  explicit Array(AnyArray array) : AnyArray(std::move(array)) {
    internal::RequireDtype(dtype(), DtypeOf<T>());
  }

  std::vector<T> Download(const CallOptions& options = {}) const {
    if constexpr (std::same_as<T, bool>) {
      return ToHost(options).template ToVector<bool>();
    } else {
      if (const auto small = DownloadIfSmall(options)) return small->template ToVector<T>();
      std::vector<T> values(size());
      DownloadTo(values, options);
      return values;
    }
  }

  void DownloadTo(std::span<T> destination, const CallOptions& options = {}) const {
    DownloadBytes(std::as_writable_bytes(destination), options);
  }
};

// One whose number of axes is known too.
template <Element T, size_t Rank>
class Array : public Array<T> {
 public:
  static constexpr size_t kRank = Rank;

  Array(internal::Unchecked tag, AnyArray array) : Array<T>(tag, std::move(array)) {}
  // Throws unless these are the array's dtype and rank.
  explicit Array(AnyArray array) : Array<T>(std::move(array)) {
    if (this->rank() != Rank) internal::RequireRank(this->shape(), Rank);
  }
};

}  // namespace kiln
