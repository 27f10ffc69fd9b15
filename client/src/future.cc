// A launch is a run that has ended by the time its future exists.

#include "kiln/future.h"

#include "absl/strings/str_cat.h"
#include "client/src/state.h"
#include "client/src/wire.h"

namespace kiln {

struct internal::FutureState {
  Result result;
  std::map<std::string, AnyArray, std::less<>> outputs;
};

AnyArray Future::operator[](std::string_view name) const {
  const auto found = state_->outputs.find(name);
  if (found != state_->outputs.end()) return found->second;
  throw Error(Code::kNotFound, "ARRAY_NOT_FOUND",
              absl::StrCat("the launch left out no output called '", name, "'"));
}

bool Future::ready() const { return true; }
void Future::Wait(const CallOptions& /*options*/) const {}
Result Future::Get(const CallOptions& /*options*/) const { return state_->result; }
void Future::Cancel() const {}
void Client::Wait(const CallOptions& /*options*/) const {}

Future Module::Launch(std::string_view entry, const Arguments& arguments,
                      const RunOptions& options) const {
  Arguments all = arguments;
  std::map<std::string, std::shared_ptr<internal::ArrayState>> created;
  for (const Parameter& parameter : signature(entry, {options.timeout, options.stop}).parameters) {
    const auto names = [&](const auto& argument) { return argument.first == parameter.name; };
    if (parameter.access != Parameter::Access::kOut || std::ranges::any_of(arguments, names)) {
      continue;
    }
    const auto array = created[parameter.name] =
        std::make_shared<internal::ArrayState>(state_->connection, "", Dtype::kF32, Shape());
    all.emplace_back(parameter.name, ArrayName{array->name});
  }
  auto future = std::make_shared<internal::FutureState>(Run(entry, all, options));
  if (created.empty()) return Future(future);
  const v1::ListArraysResponse list = state_->connection->ListArrays({options.timeout, {}});
  for (const auto& [name, array] : created) {
    const auto info = std::ranges::find(list.arrays(), array->name, &v1::ArrayInfo::name);
    if (info == list.arrays().end()) throw internal::ProtocolError("no array for an output");
    array->dtype = internal::FromWire(info->dtype());
    array->shape = internal::FromWire(info->shape());
    future->outputs.emplace(name, AnyArray(array));
  }
  return Future(future);
}

}  // namespace kiln
