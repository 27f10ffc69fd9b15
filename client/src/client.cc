// The client and its arrays.

#include "kiln/client.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "client/src/connection.h"
#include "client/src/pipeline.h"
#include "client/src/slice.h"
#include "client/src/state.h"
#include "client/src/wire.h"

namespace kiln {

const std::string& AnyArray::name() const { return state_->name; }
Dtype AnyArray::dtype() const { return state_->dtype(); }
size_t AnyArray::rank() const { return view_ ? view_->shape.rank() : state_->rank(); }
const Shape& AnyArray::shape() const { return view_ ? view_->shape : state_->shape(); }

Client::Client(std::string_view address, const ClientOptions& options)
    : connection_(std::make_shared<internal::Connection>(address, options)) {}

const std::string& Client::workspace() const { return connection_->workspace(); }

void Client::Wait(const CallOptions& options) const {
  connection_->pipeline().AwaitAll({options.timeout, options.stop});
}

DeviceList Client::Devices(const CallOptions& options) const {
  const v1::ListDevicesResponse response =
      connection_->ListDevices({options.timeout, options.stop});
  DeviceList list{.default_device = response.default_device(), .note = response.note()};
  for (const v1::Device& device : response.devices()) {
    list.devices.push_back({.name = device.name(),
                            .uuid = device.uuid(),
                            .model = device.model(),
                            .driver = device.driver(),
                            .gpu = device.gpu(),
                            .features = {device.features().begin(), device.features().end()},
                            .limits = {device.limits().begin(), device.limits().end()},
                            .memory_capacity_bytes = device.memory_capacity_bytes(),
                            .memory_used_bytes = device.memory_used_bytes(),
                            .lost = device.lost()});
  }
  return list;
}

AnyArray Client::Zeros(Dtype dtype, const Shape& shape, const ArrayOptions& options) const {
  AnyArray array(std::make_shared<internal::ArrayState>(connection_, options.name, dtype, shape));
  array.state().Zero({options.timeout, options.stop});
  return array;
}

AnyArray Client::Find(std::string_view name, const CallOptions& options) const {
  const internal::Limits limits(options.timeout, options.stop);
  connection_->pipeline().Settle(std::string(name), internal::Use::kRead, limits);
  const v1::ListArraysResponse response = connection_->ListArrays(limits);
  for (const v1::ArrayInfo& info : response.arrays()) {
    if (info.name() != name) continue;
    return AnyArray(std::make_shared<internal::ArrayState>(
        connection_, name, internal::FromWire(info.dtype()), internal::FromWire(info.shape())));
  }
  throw connection_->ErrorOf(
      Code::kNotFound, "ARRAY_NOT_FOUND",
      absl::StrCat("the workspace ", workspace(), " has no array '", name, "'"));
}

}  // namespace kiln
