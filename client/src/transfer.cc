// Chooses the way that an upload or download goes.

#include <algorithm>
#include <utility>

#include "client/src/bulk.h"
#include "client/src/slice.h"
#include "client/src/wire.h"
#include "kiln/client.h"

namespace kiln {
namespace internal {
namespace {

ByteSource SourceOf(std::span<const std::byte> bytes) {
  return [bytes](uint64_t offset, std::span<std::byte> into) {
    std::ranges::copy(bytes.subspan(offset, into.size()), into.begin());
  };
}

CordSink SinkOf(std::span<std::byte> destination) {
  return [destination](uint64_t offset, const absl::Cord& bytes) {
    CopyBytes(bytes, destination.subspan(offset));
  };
}

TransferOptions TransferOptionsOf(const ArrayOptions& options) {
  return {options.timeout, options.stop, options.progress, options.connections, options.retries};
}

void ReportWhole(const Progress& progress, uint64_t bytes) {
  if (progress && bytes > 0) progress(bytes, bytes);
}

bool HasGaps(const AnyArray& array) {
  return array.view() != nullptr && !array.view()->Contiguous();
}

// For an array that has no gaps.
Stretch StretchOf(const AnyArray& array) {
  const uint64_t size = SizeOf(array.dtype());
  return {array.view() ? array.view()->offset * size : 0, array.size() * size};
}

// A slice with gaps travels through a packed copy. A kernel moves scattered elements far faster
// than any list of copies, and reads or writes the whole slice in one step.
AnyArray PackedLike(const AnyArray& slice) {
  return AnyArray(
      std::make_shared<ArrayState>(slice.state().connection, "", slice.dtype(), slice.shape()));
}

void CopyOnDevice(const AnyArray& from, const AnyArray& to, const Limits& limits) {
  const auto library = std::make_shared<ModuleState>();
  library->connection = from.state().connection;
  const Timeout left = limits.deadline - std::chrono::system_clock::now();
  Module(library).Run("std.cast", {{"x", from}, {"y", to}}, {.timeout = left, .stop = limits.stop});
}

void DownloadToSink(const AnyArray& array, const CordSink& sink, const TransferOptions& options,
                    const Limits& limits) {
  if (!HasGaps(array)) {
    DownloadInBulk(array.state(), StretchOf(array), sink, options, limits);
    return;
  }
  const AnyArray packed = PackedLike(array);
  packed.state().Zero(limits);
  CopyOnDevice(array, packed, limits);
  DownloadInBulk(packed.state(), StretchOf(packed), sink, options, limits);
}

}  // namespace

void ArrayState::Upload(std::span<const std::byte> bytes, const Limits& limits,
                        const TransferOptions& options) const {
  if (UploadIfSmall(bytes, limits)) {
    ReportWhole(options.progress, bytes.size());
  } else {
    UploadInBulk(*this, std::nullopt, SourceOf(bytes), options, limits);
  }
}

void ArrayState::Download(std::span<std::byte> destination, const Limits& limits) const {
  DownloadInBulk(*this, {0, destination.size()}, SinkOf(destination), {}, limits);
}

}  // namespace internal

std::optional<HostArray> AnyArray::DownloadIfSmall(const TransferOptions& options) const {
  if (view_ || options.accept_incomplete) {
    state_->AwaitType({options.timeout, options.stop});
    return std::nullopt;
  }
  std::optional<HostArray> small = state_->DownloadIfSmall({options.timeout, options.stop});
  if (small) internal::ReportWhole(options.progress, small->bytes().size());
  return small;
}

HostArray AnyArray::ToHost(const TransferOptions& options) const {
  if (std::optional<HostArray> small = DownloadIfSmall(options)) return *std::move(small);
  HostArray array(dtype(), shape());
  DownloadBytes(array.mutable_bytes(), options);
  return array;
}

void AnyArray::DownloadBytes(std::span<std::byte> destination,
                             const TransferOptions& options) const {
  const internal::Limits limits(options.timeout, options.stop);
  const std::optional<HostArray> small = DownloadIfSmall(options);
  internal::RequireBytes(destination.size(), dtype(), shape());
  if (small) {
    std::ranges::copy(small->bytes(), destination.begin());
  } else {
    internal::DownloadToSink(*this, internal::SinkOf(destination), options, limits);
  }
}

void AnyArray::DownloadInto(const ByteSink& sink, const TransferOptions& options) const {
  const internal::Limits limits(options.timeout, options.stop);
  if (const std::optional<HostArray> small = DownloadIfSmall(options)) {
    if (small->size() > 0) sink(0, small->bytes());
    return;
  }
  const auto flatten = [&](uint64_t offset, const absl::Cord& bytes) {
    // Unlike the cord's own memory, it is aligned for any element.
    thread_local std::vector<std::byte> flat;
    flat.resize(bytes.size());
    internal::CopyBytes(bytes, flat);
    sink(offset, flat);
  };
  internal::DownloadToSink(*this, flatten, options, limits);
}

void AnyArray::UploadFrom(const ByteSource& source, const TransferOptions& options) const {
  const internal::Limits limits(options.timeout, options.stop);
  state_->AwaitType(limits);
  if (!internal::HasGaps(*this)) {
    internal::UploadInBulk(*state_, internal::StretchOf(*this), source, options, limits);
    return;
  }
  const AnyArray packed = internal::PackedLike(*this);
  internal::UploadInBulk(packed.state(), std::nullopt, source, options, limits);
  internal::CopyOnDevice(packed, *this, limits);
}

void AnyArray::UploadBytes(std::span<const std::byte> bytes, const TransferOptions& options) const {
  state_->AwaitType({options.timeout, options.stop});
  internal::RequireBytes(bytes.size(), dtype(), shape());
  UploadFrom(internal::SourceOf(bytes), options);
}

void AnyArray::Upload(const HostArray& values, const TransferOptions& options) const {
  state_->AwaitType({options.timeout, options.stop});
  internal::RequireDtype(dtype(), values.dtype());
  if (values.shape() != shape()) {
    throw Error(Code::kInvalidArgument, "BAD_SHAPE",
                "cannot upload " + ToString(values.shape()) + " into " + ToString(shape()));
  }
  UploadBytes(values.bytes(), options);
}

AnyArray Client::UploadBytes(std::span<const std::byte> bytes, Dtype dtype, const Shape& shape,
                             const ArrayOptions& options) const {
  internal::RequireBytes(bytes.size(), dtype, shape);
  // The handle comes first, so that it deletes an array whose answer was lost.
  AnyArray array(std::make_shared<internal::ArrayState>(connection_, options.name, dtype, shape));
  array.state().Upload(bytes, {options.timeout, options.stop},
                       internal::TransferOptionsOf(options));
  return array;
}

AnyArray Client::UploadFrom(const ByteSource& source, Dtype dtype, const Shape& shape,
                            const ArrayOptions& options) const {
  AnyArray array(std::make_shared<internal::ArrayState>(connection_, options.name, dtype, shape));
  internal::UploadInBulk(array.state(), std::nullopt, source, internal::TransferOptionsOf(options),
                         {options.timeout, options.stop});
  return array;
}

}  // namespace kiln
