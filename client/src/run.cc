// A run on a call of its own, and the stream of what comes back.

#include "kiln/run.h"

#include <algorithm>
#include <exception>
#include <functional>
#include <utility>

#include "absl/strings/str_cat.h"
#include "client/src/collector.h"
#include "client/src/pipeline.h"
#include "client/src/state.h"
#include "client/src/wire.h"

namespace kiln {
namespace internal {

class RunState {
 public:
  RunState(std::shared_ptr<const ModuleState> module, const Signature& signature,
           const Arguments& arguments, const RunOptions& options)
      : module_(std::move(module)),
        connection_(*module_->connection),
        forward_stop_(options.stop, [this] { Cancel(); }),
        limits_(options.timeout, stop_.get_token()),
        collector_(options.on_print),
        on_progress_(options.on_progress),
        on_receive_(options.on_receive) {
    RunBuilder builder(*module_, signature, arguments, options.generics, limits_, request_);
    request_.set_device(WireText(connection_.device()));
    request_.set_progress(on_progress_ != nullptr);
    held_ = std::move(builder.held());
    staged_ = std::move(builder.staged());
    // Replacing an array forgets its failure, which must first reach any other use of it.
    std::ranges::sort(builder.uses(), {}, &NamedUse::use);
    for (const auto& [name, use] : builder.uses()) {
      connection_.pipeline().Settle(name, use, limits_);
    }
    connection_.pipeline().AwaitDeletions(limits_);
    responses_ = connection_.Run(request_, limits_);
  }

  void Cancel() { stop_.request_stop(); }

  std::optional<Snapshot> Next() {
    if (failure_) std::rethrow_exception(failure_);
    try {
      return ReadSnapshot();
    } catch (...) {
      failure_ = std::current_exception();
      responses_.reset();
      throw;
    }
  }

  Result Finish() {
    while (std::optional<Snapshot> snapshot = Next()) {
      collector_.result().snapshots.push_back(*std::move(snapshot));
    }
    return collector_.result();
  }

 private:
  std::optional<Snapshot> ReadSnapshot() {
    for (v1::RunResponse response; responses_ != nullptr;) {
      if (!Read(response)) {
        Conclude();
        break;
      }
      done_ |= response.has_done();
      std::optional<Snapshot> snapshot = collector_.Add(response);
      Report(response);
      if (snapshot) return snapshot;
    }
    return std::nullopt;
  }

  void Report(const v1::RunResponse& event) const {
    if (event.has_progress() && on_progress_) {
      const v1::Progress& now = event.progress();
      on_progress_({now.launches(), now.device_seconds(), now.turns_done(), now.turns()});
    } else if ((event.has_array() || event.has_snapshot()) && on_receive_) {
      const v1::ArrayChunk& chunk = event.has_array() ? event.array() : event.snapshot().array();
      const size_t size = SizeOf(FromWire(chunk.dtype()));
      on_receive_(chunk.name(), chunk.offset() * size + chunk.data().size(),
                  FromWire(chunk.shape()).elements() * size);
    }
  }

  bool Read(v1::RunResponse& response) {
    if (std::exchange(started_, true)) return responses_->Next(response);
    try {
      return responses_->Next(response);
    } catch (const Error& error) {
      if (error.reason() != "MODULE_NOT_FOUND") throw;
    }
    // Nothing has run, so it is safe to ask again.
    module_->Attach(request_);
    responses_ = connection_.Run(request_, limits_);
    return responses_->Next(response);
  }

  void Conclude() {
    responses_.reset();
    if (!done_) throw ProtocolError("no `done` at the end of a run");
    collector_.Add(std::exchange(staged_, {}), limits_);
    held_.clear();
  }

  std::shared_ptr<const ModuleState> module_;
  Connection& connection_;
  std::stop_source stop_;
  std::stop_callback<std::function<void()>> forward_stop_;
  Limits limits_;
  Collector collector_;
  decltype(RunOptions::on_progress) on_progress_;
  decltype(RunOptions::on_receive) on_receive_;

  v1::RunRequest request_;
  // The run's resident arrays, which must not be deleted under it.
  absl::InlinedVector<AnyArray, 3> held_;
  Staged staged_;

  // Null once the run has ended. Declared after the arrays, so it is cancelled before they go.
  std::unique_ptr<Responses<v1::RunResponse>> responses_;
  bool started_ = false;
  bool done_ = false;
  std::exception_ptr failure_;
};

}  // namespace internal

const HostArray& Result::operator[](std::string_view name) const {
  const auto found = std::ranges::find(arrays, name, &Output::name);
  if (found != arrays.end()) return found->array;
  throw Error(Code::kNotFound, "ARRAY_NOT_FOUND",
              absl::StrCat("the run sent back no array called '", name, "'"));
}

Stream::Stream(std::unique_ptr<internal::RunState> state) : state_(std::move(state)) {}
Stream::Stream(Stream&&) noexcept = default;
Stream& Stream::operator=(Stream&&) noexcept = default;
Stream::~Stream() = default;

std::optional<Snapshot> Stream::Next() { return state_->Next(); }
Result Stream::Finish() { return state_->Finish(); }
void Stream::Cancel() { state_->Cancel(); }

Stream Module::Stream(std::string_view entry, const Arguments& arguments,
                      const RunOptions& options) const {
  return kiln::Stream(std::make_unique<internal::RunState>(
      state_, signature(entry, {options.timeout, options.stop}), arguments, options));
}

Result Module::Run(std::string_view entry, const Arguments& arguments,
                   const RunOptions& options) const {
  return Stream(entry, arguments, options).Finish();
}

}  // namespace kiln
