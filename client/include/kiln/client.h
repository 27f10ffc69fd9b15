// The connection to a daemon.
#pragma once

#include <chrono>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <stop_token>
#include <string>
#include <string_view>
#include <vector>

#include "kiln/activity.h"
#include "kiln/array.h"
#include "kiln/call.h"
#include "kiln/credentials.h"
#include "kiln/export.h"
#include "kiln/host_array.h"
#include "kiln/module.h"

namespace kiln {

namespace internal {
class Admin;
class Connection;
struct LoadedModules;

// A shape that is written in braces is an array of these, so its rank can be deduced.
struct Extent {
  template <std::integral T>
  Extent(T extent) : value(static_cast<int64_t>(extent)) {}  // NOLINT(google-explicit-constructor)
  int64_t value;
};
template <size_t Rank>
using Extents = Extent[Rank];  // NOLINT(modernize-avoid-c-arrays)
// `{}`, as no array is empty.
struct NoExtents {};

template <size_t Rank>
Shape ShapeOf(const Extents<Rank>& extents) {
  std::vector<int64_t> values;
  for (const Extent& extent : extents) values.push_back(extent.value);
  return values;
}
}  // namespace internal

// Where `kilnd` listens unless it is told otherwise.
inline constexpr std::string_view kDefaultAddress = "127.0.0.1:7450";

// NOLINTBEGIN(readability-redundant-member-init): so that any field may be left out unwarned.
struct ClientOptions {
  // A name such as `vulkan:0`, or a UUID. The daemon's default if empty.
  std::string device{};
  // A workspace to open, which outlives the client. If empty the client has one of its own, which
  // is closed when the last handle goes.
  std::string workspace{};
  // If false, a named workspace that is not there is an error, now or later.
  bool create_workspace = true;
  // How long the workspace outlives the connection. If not given, the daemon's default for a named
  // one, and five minutes for the client's own.
  std::optional<std::chrono::seconds> lease = std::nullopt;
  // `Credentials::FromEnvironment()` if not given.
  std::optional<Credentials> credentials = std::nullopt;
  // These end the constructor's wait for the daemon.
  std::chrono::duration<double> connect_timeout = std::chrono::seconds(5);
  std::stop_token stop{};
};

struct CompileOptions {
  // What messages call the source.
  std::string file_name{};
  Timeout timeout = std::nullopt;
  std::stop_token stop{};
};

struct ArrayOptions {
  // An array that is given a name replaces any of that name, and lives as long as the workspace.
  std::string name{};
  // As in `TransferOptions`.
  Timeout timeout = std::nullopt;
  std::stop_token stop{};
  Progress progress{};
  int connections = kDefaultConnections;
  int retries = kDefaultRetries;
};
// NOLINTEND(readability-redundant-member-init)

struct Device {
  std::string name;
  std::string uuid;
  std::string model;
  std::string driver;
  bool gpu = false;
  std::vector<std::string> features;
  std::map<std::string, uint64_t> limits;
  uint64_t memory_capacity_bytes = 0;
  uint64_t memory_used_bytes = 0;
  // It has been lost, and the daemon is reopening it.
  bool lost = false;
};

struct ListedArray {
  // A handle that does not delete it.
  AnyArray array;
  // Why it cannot be used as it is; empty if it can.
  std::string incomplete;
};

struct DeviceList {
  std::vector<Device> devices;
  std::string default_device;
  // When the default is not a GPU: why no GPU is used.
  std::string note;
};

// A handle to a daemon and to a workspace on it: thread-safe and cheap to copy. Modules, arrays
// and streams keep both open, so they may outlive the client.
class KILN_API Client {
 public:
  // `address` is HOST:PORT, HOST or unix:PATH. Throws kUnavailable if no daemon answers there.
  explicit Client(std::string_view address, const ClientOptions& options = {});

  const std::string& workspace() const;

  DeviceList Devices(const CallOptions& options = {}) const;
  Activity GetActivity(const CallOptions& options = {}) const;

  // If the source has errors, the message of what this throws is every diagnostic, rendered.
  Module Compile(std::string_view source, const CompileOptions& options = {}) const;
  // The first call with an image of this content sends it; later ones are a look-up.
  Module Load(const ModuleImage& image, const CallOptions& options = {}) const;
  // The standard library, whose entries are called "std.NAME".
  Module Library(const CallOptions& options = {}) const;

  // `values` is a span, a vector or the like.
  template <std::ranges::contiguous_range Values, std::convertible_to<Shape> AnyShape,
            typename T = std::ranges::range_value_t<Values>>
  Array<T> Upload(const Values& values, const AnyShape& shape,
                  const ArrayOptions& options = {}) const {
    return Array<T>(UploadBytes(std::as_bytes(std::span(values)), DtypeOf<T>(), shape, options));
  }
  // A shape in braces gives the array a rank.
  template <std::ranges::contiguous_range Values, size_t Rank>
  Array<std::ranges::range_value_t<Values>, Rank> Upload(const Values& values,
                                                         const internal::Extents<Rank>& shape,
                                                         const ArrayOptions& options = {}) const {
    return {internal::Unchecked{}, Upload(values, internal::ShapeOf(shape), options)};
  }
  template <std::ranges::contiguous_range Values>
  Array<std::ranges::range_value_t<Values>, 0> Upload(const Values& values,
                                                      internal::NoExtents /*shape*/,
                                                      const ArrayOptions& options = {}) const {
    return {internal::Unchecked{}, Upload(values, Shape(), options)};
  }
  // With one axis.
  template <std::ranges::contiguous_range Values>
  Array<std::ranges::range_value_t<Values>, 1> Upload(const Values& values) const {
    return Upload(values, {std::ranges::size(values)});
  }
  AnyArray Upload(const HostArray& array, const ArrayOptions& options = {}) const {
    return UploadBytes(array.bytes(), array.dtype(), array.shape(), options);
  }
  AnyArray UploadBytes(std::span<const std::byte> bytes, Dtype dtype, const Shape& shape,
                       const ArrayOptions& options = {}) const;
  AnyArray UploadFrom(const ByteSource& source, Dtype dtype, const Shape& shape,
                      const ArrayOptions& options = {}) const;

  // Makes the array on the device, with no transfer.
  template <Element T, std::convertible_to<Shape> AnyShape>
  Array<T> Zeros(const AnyShape& shape, const ArrayOptions& options = {}) const {
    return Array<T>(Zeros(DtypeOf<T>(), shape, options));
  }
  template <Element T, size_t Rank>
  Array<T, Rank> Zeros(const internal::Extents<Rank>& shape,
                       const ArrayOptions& options = {}) const {
    return {internal::Unchecked{}, Zeros<T>(internal::ShapeOf(shape), options)};
  }
  template <Element T>
  Array<T, 0> Zeros(internal::NoExtents /*shape*/, const ArrayOptions& options = {}) const {
    return {internal::Unchecked{}, Zeros<T>(Shape(), options)};
  }
  AnyArray Zeros(Dtype dtype, const Shape& shape, const ArrayOptions& options = {}) const;

  // An array that is in the workspace already. This handle does not delete it.
  AnyArray Find(std::string_view name, const CallOptions& options = {}) const;
  // The workspace's arrays as they are now, by name. It does not wait for calls in progress.
  std::vector<ListedArray> List(const CallOptions& options = {}) const;
  void Remove(std::string_view name, const CallOptions& options = {}) const;
  // Frees all its arrays, and ends the calls that use them, other clients' too.
  void CloseWorkspace(const CallOptions& options = {}) const;

  // Waits for every call made so far. Then it throws the oldest error that no call has thrown yet.
  void Wait(const CallOptions& options = {}) const;

 private:
  friend internal::Admin;

  static std::shared_ptr<internal::LoadedModules> NoModules();

  std::shared_ptr<internal::Connection> connection_;
  // Not the connection's, as modules keep that alive.
  std::shared_ptr<internal::LoadedModules> loaded_ = NoModules();
};

}  // namespace kiln
