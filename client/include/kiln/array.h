// Arrays that stay on the daemon's device between calls.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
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
#include "kiln/transfer.h"

namespace kiln {

namespace internal {
class ArrayState;
struct ArrayView;
// For a handle whose dtype and rank are known without asking it, which might wait.
struct Unchecked {};
}  // namespace internal

// The rank of an `Array` that may have any number of axes.
inline constexpr size_t kAnyRank = static_cast<size_t>(-1);

// Every `step`th position of an axis from `begin` up to, but without, `end`. `{}` is the whole
// axis.
struct Range {
  // The end of the axis.
  static constexpr int64_t kEnd = INT64_MAX;

  Range() = default;
  template <std::integral Begin, std::integral End, std::integral Step = int>
  Range(Begin begin, End end, Step step = 1)
      : begin(static_cast<int64_t>(begin)),
        end(static_cast<int64_t>(end)),
        step(static_cast<int64_t>(step)) {}

  int64_t begin = 0;
  int64_t end = kEnd;
  int64_t step = 1;
};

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

  HostArray ToHost(const TransferOptions& options = {}) const;
  // `destination` must be as large as the array.
  void DownloadBytes(std::span<std::byte> destination, const TransferOptions& options = {}) const;
  void DownloadInto(const ByteSink& sink, const TransferOptions& options = {}) const;

  // These overwrite its elements.
  void Upload(const HostArray& values, const TransferOptions& options = {}) const;
  void UploadBytes(std::span<const std::byte> bytes, const TransferOptions& options = {}) const;
  void UploadFrom(const ByteSource& source, const TransferOptions& options = {}) const;

  // Handles to some of the same elements, which keep the array alive and share its name. `ranges`
  // are for the first axes. `At` picks one position of the first axis, and drops that axis.
  AnyArray Slice(const std::vector<Range>& ranges) const;
  AnyArray At(int64_t index) const;

  const internal::ArrayState& state() const { return *state_; }
  // Null unless it is a slice.
  const internal::ArrayView* view() const { return view_.get(); }

 protected:
  // It need not wait to learn the shape first, which would cost a round trip.
  std::optional<HostArray> DownloadIfSmall(const TransferOptions& options) const;

 private:
  std::shared_ptr<const internal::ArrayState> state_;
  std::shared_ptr<const internal::ArrayView> view_;
};

template <Element T, size_t Rank = kAnyRank>
class Array;

// A handle to an array whose dtype is known at compile time.
template <Element T>
class Array<T, kAnyRank> : public AnyArray {
 public:
  using value_type = T;
  static constexpr size_t kRank = kAnyRank;

  // The copy constructor would do, but GCC 12 cannot choose between it and the one that checks.
  template <size_t Rank>
  Array(const Array<T, Rank>& ranked) : AnyArray(ranked) {}  // NOLINT(google-explicit-constructor)
  Array(internal::Unchecked /*tag*/, AnyArray array) : AnyArray(std::move(array)) {}
  // Throws unless T is the array's dtype.
  explicit Array(AnyArray array) : AnyArray(std::move(array)) {
    internal::RequireDtype(dtype(), DtypeOf<T>());
  }

  std::vector<T> Download(const TransferOptions& options = {}) const {
    if constexpr (std::same_as<T, bool>) {
      return ToHost(options).template ToVector<bool>();
    } else {
      if (const auto small = DownloadIfSmall(options)) return small->template ToVector<T>();
      std::vector<T> values(size());
      DownloadTo(values, options);
      return values;
    }
  }

  void DownloadTo(std::span<T> destination, const TransferOptions& options = {}) const {
    DownloadBytes(std::as_writable_bytes(destination), options);
  }

  using AnyArray::Upload;
  void Upload(std::span<const T> values, const TransferOptions& options = {}) const {
    UploadBytes(std::as_bytes(values), options);
  }

  // NOLINTBEGIN(bugprone-derived-method-shadowing-base-method): these keep the type.
  Array Slice(const std::vector<Range>& ranges) const {
    return {internal::Unchecked{}, AnyArray::Slice(ranges)};
  }
  Array At(int64_t index) const { return {internal::Unchecked{}, AnyArray::At(index)}; }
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

  Array Slice(const std::vector<Range>& ranges) const {
    return {internal::Unchecked{}, AnyArray::Slice(ranges)};
  }
  Array<T, Rank - 1> At(int64_t index) const
    requires(Rank > 0)
  {
    return {internal::Unchecked{}, AnyArray::At(index)};
  }
  // NOLINTEND(bugprone-derived-method-shadowing-base-method)
};

}  // namespace kiln
