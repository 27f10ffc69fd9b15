// Launches, and their futures.

#include "kiln/future.h"

#include <algorithm>
#include <mutex>
#include <optional>
#include <utility>

#include "absl/strings/str_cat.h"
#include "client/src/collector.h"
#include "client/src/pipeline.h"
#include "client/src/request.h"

namespace kiln {

struct internal::FutureState {
  FutureState() = default;
  FutureState(const FutureState&) = delete;
  ~FutureState() { pipeline().Abandon(*call); }

  Pipeline& pipeline() const { return module->connection->pipeline(); }

  std::shared_ptr<const ModuleState> module;
  const std::shared_ptr<Pending> call = std::make_shared<Pending>();
  // The parameters are the module's.
  absl::InlinedVector<std::pair<const Parameter*, AnyArray>, 2> outputs;
  std::function<void(const std::string&)> on_print;

  std::mutex mutex;
  Staged staged;
  std::optional<Result> result;
};

namespace {

// As far as the call itself tells. The daemon settles an open type by the same rules, and by more.
std::optional<Dtype> DtypeOfOutput(const Signature& signature, const Parameter& output,
                                   const Arguments& arguments, const Generics& generics) {
  if (output.dtype) return output.dtype;
  if (const auto given = generics.find(output.generic); given != generics.end()) {
    const Dtype* dtype = std::get_if<Dtype>(&given->second);
    return dtype != nullptr ? std::optional(*dtype) : std::nullopt;
  }
  for (const auto& [name, argument] : arguments) {
    if (signature.Find(name)->generic != output.generic) continue;
    if (const auto* host = std::get_if<HostArray>(&argument.variant())) return host->dtype();
    const auto* array = std::get_if<AnyArray>(&argument.variant());
    if (array != nullptr && array->state().known_dtype()) return array->dtype();
  }
  return std::nullopt;
}

}  // namespace

Future Module::Launch(std::string_view entry, const Arguments& arguments,
                      const RunOptions& options) const {
  const internal::Limits limits(options.timeout, options.stop);
  const Signature& signature = state_->Find(entry, limits);
  v1::Operation operation;
  operation.set_can_send_module(true);
  internal::RunBuilder builder(*state_, signature, arguments, options.generics, limits,
                               *operation.mutable_run());
  auto future = std::make_shared<internal::FutureState>();
  future->module = state_;
  future->on_print = options.on_print;
  for (const Parameter& parameter : signature.parameters) {
    const auto names_it = [&](const auto& argument) { return argument.first == parameter.name; };
    if (parameter.access != Parameter::Access::kOut || std::ranges::any_of(arguments, names_it)) {
      continue;
    }
    AnyArray output(std::make_shared<internal::ArrayState>(
        state_->connection, future->call,
        DtypeOfOutput(signature, parameter, arguments, options.generics),
        parameter.any_rank ? std::nullopt : std::optional(parameter.rank)));
    builder.Bind(parameter, output);
    future->outputs.emplace_back(&parameter, std::move(output));
  }
  future->staged = std::move(builder.staged());
  future->call->uses = std::move(builder.uses());
  future->call->module = state_->definition;
  future->pipeline().Submit(std::move(operation), future->call, limits);
  return Future(std::move(future));
}

AnyArray Future::operator[](std::string_view name) const {
  for (const auto& [parameter, array] : state_->outputs) {
    if (parameter->name == name) return array;
  }
  throw Error(Code::kNotFound, "ARRAY_NOT_FOUND",
              absl::StrCat("the launch left out no output called '", name, "'"));
}

bool Future::ready() const { return state_->call->done; }

void Future::Wait(const CallOptions& options) const {
  state_->pipeline().Await(*state_->call, {options.timeout, options.stop});
}

Result Future::Get(const CallOptions& options) const {
  const internal::Limits limits(options.timeout, options.stop);
  internal::Pending& call = *state_->call;
  try {
    state_->pipeline().Await(call, limits);
  } catch (const Error&) {
    if (!call.done || call.failure == nullptr || !state_->on_print) throw;
    const std::scoped_lock lock(state_->mutex);
    for (const v1::RunResponse& event : std::exchange(call.events, {})) {
      if (event.has_print()) state_->on_print(event.print());
    }
    throw;
  }
  const std::scoped_lock lock(state_->mutex);
  if (state_->result) return *state_->result;
  internal::Collector collector(state_->on_print);
  for (const v1::RunResponse& event : call.events) {
    if (std::optional<Snapshot> snapshot = collector.Add(event)) {
      collector.result().snapshots.push_back(*std::move(snapshot));
    }
  }
  collector.Add(call.finished.done());
  collector.Add(state_->staged, limits);
  call.events = {};
  state_->staged.clear();
  return state_->result.emplace(std::move(collector.result()));
}

void Future::Cancel() const { state_->pipeline().Cancel(*state_->call); }

}  // namespace kiln
