// What a handle knows of its array, and the calls on it that are pipelined.

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "client/src/collector.h"
#include "client/src/pipeline.h"
#include "client/src/state.h"
#include "client/src/wire.h"

namespace kiln::internal {
namespace {

// About what a connection carries in the time that a call of its own would take to start.
constexpr size_t kSmallBytes = size_t{256} << 10;

}  // namespace

ArrayState::ArrayState(std::shared_ptr<Connection> connection, std::string_view name, Dtype dtype,
                       Shape shape)
    : connection(std::move(connection)),
      owned(name.empty()),
      name(owned ? this->connection->NewArrayName() : WireText(name)),
      dtype_(dtype),
      rank_(shape.rank()),
      type_({dtype, std::move(shape)}) {}

ArrayState::ArrayState(std::shared_ptr<Connection> connection, std::shared_ptr<Pending> origin,
                       std::optional<Dtype> dtype, std::optional<size_t> rank)
    : connection(std::move(connection)),
      owned(true),
      name(this->connection->NewArrayName()),
      origin_(std::move(origin)),
      dtype_(dtype),
      rank_(rank) {}

// NOLINTNEXTLINE(bugprone-exception-escape): a wait with no limits, for a kReplace, cannot fail.
ArrayState::~ArrayState() {
  if (!owned) return;
  for (const std::weak_ptr<Connection>& each : borrowers_) {
    if (const std::shared_ptr<Connection> borrower = each.lock()) {
      borrower->pipeline().Settle(name, Use::kReplace, {std::nullopt, {}});
    }
  }
  connection->pipeline().Delete(name);
}

void ArrayState::LendTo(const std::shared_ptr<Connection>& borrower) const {
  const std::scoped_lock lock(mutex_);
  std::erase_if(borrowers_, [](const std::weak_ptr<Connection>& each) { return each.expired(); });
  borrowers_.insert(borrower);
}

void ArrayState::AwaitType(const Limits& limits) const {
  if (origin_ != nullptr) connection->pipeline().Await(*origin_, limits);
}

const ArrayState::Described& ArrayState::Type() const {
  if (origin_ == nullptr) return *type_;
  AwaitType({std::nullopt, {}});
  const std::scoped_lock lock(mutex_);
  if (type_) return *type_;
  const auto& arrays = origin_->finished.arrays();
  const auto info = std::ranges::find(arrays, name, &v1::ArrayInfo::name);
  if (info == arrays.end()) throw ProtocolError("no array for an output");
  return type_.emplace(FromWire(info->dtype()), FromWire(info->shape()));
}

void ArrayState::RequireType(Dtype dtype, const Shape& shape) const {
  const Described& own = Type();
  if (dtype == own.dtype && shape == own.shape) return;
  throw Error(Code::kFailedPrecondition, "ARRAY_REPLACED",
              absl::StrCat(name, " was ", ToString(own.shape), Name(own.dtype),
                           ", but has been replaced by ", ToString(shape), Name(dtype)));
}

void ArrayState::Make(v1::Operation operation, const Limits& limits) const {
  const auto call = std::make_shared<Pending>();
  call->uses.push_back({name, Use::kReplace});
  connection->pipeline().Submit(std::move(operation), call, limits);
  if (!owned) connection->pipeline().Finish(*call, limits);
}

void ArrayState::Zero(const Limits& limits) const {
  // It throws for a shape that no array can have.
  shape().elements();
  v1::Operation operation;
  operation.mutable_create()->set_name(name);
  Describe(dtype(), shape(), *operation.mutable_create());
  Make(std::move(operation), limits);
}

bool ArrayState::UploadIfSmall(std::span<const std::byte> bytes, const Limits& limits) const {
  if (bytes.size() > kSmallBytes) return false;
  v1::Operation operation;
  operation.mutable_upload()->set_name(name);
  v1::Array& array = *operation.mutable_upload()->mutable_array();
  Describe(dtype(), shape(), array);
  array.set_data(bytes.data(), bytes.size());
  Make(std::move(operation), limits);
  return true;
}

std::optional<HostArray> ArrayState::DownloadIfSmall(const Limits& limits) const {
  const bool described = origin_ == nullptr || origin_->done;
  if (described && shape().elements() > kSmallBytes / SizeOf(dtype())) return std::nullopt;
  v1::Operation operation;
  v1::Operation::Download& download = *operation.mutable_download();
  download.set_name(name);
  download.set_raw(true);
  download.set_max_bytes(kSmallBytes);
  const auto call = std::make_shared<Pending>();
  call->uses.push_back({name, Use::kRead});
  connection->pipeline().Submit(std::move(operation), call, limits);
  connection->pipeline().Finish(*call, limits);

  if (call->finished.arrays().empty()) throw ProtocolError("no array for a download");
  const v1::ArrayInfo& info = call->finished.arrays(0);
  RequireType(FromWire(info.dtype()), FromWire(info.shape()));
  Collector collector;
  for (const v1::RunResponse& event : call->events) collector.Add(event);
  if (collector.result().arrays.empty()) return std::nullopt;
  return std::move(collector.result().arrays.front().array);
}

}  // namespace kiln::internal
