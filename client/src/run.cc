// One run: its request, and the stream of what comes back.

#include "kiln/run.h"

#include <algorithm>
#include <exception>
#include <functional>
#include <utility>

#include "absl/strings/str_cat.h"
#include "client/src/state.h"
#include "client/src/wire.h"

namespace kiln {
namespace internal {
namespace {

// Host arrays travel in the request up to this many bytes in all. The rest go through the
// workspace, in chunks, so that neither end holds a huge message.
constexpr size_t kInlineBytes = size_t{2} << 20;

Done DoneOf(const v1::Done& wire) {
  Done done{.device = wire.device(),
            .launches = wire.launches(),
            .batches = wire.batches(),
            .queue_seconds = wire.queue_seconds(),
            .compile_seconds = wire.compile_seconds(),
            .transfer_seconds = wire.transfer_seconds(),
            .device_seconds = wire.device_seconds(),
            .tune_seconds = wire.tune_seconds()};
  for (const v1::Done::Kernel& kernel : wire.kernels()) {
    done.kernels.push_back({kernel.name(), kernel.launches(), kernel.device_seconds()});
  }
  for (const v1::Tuning& tuning : wire.tunings()) {
    Done::Tuning& added = done.tunings.emplace_back(
        tuning.name(), tuning.constants(), static_cast<Done::Tuning::Basis>(tuning.basis()));
    for (const v1::Tuning::Candidate& one : tuning.candidates()) {
      added.candidates.push_back({one.constants(), one.device_seconds(), one.skipped()});
    }
  }
  return done;
}

// Puts arrays together from their chunks, which come in order.
class Assembler {
 public:
  // Gives the array with its last chunk.
  std::optional<HostArray> Add(const v1::ArrayChunk& chunk) {
    if (!array_) {
      array_.emplace(FromWire(chunk.dtype()), FromWire(chunk.shape()));
      rest_ = array_->mutable_bytes();
    }
    TakeChunk(chunk, rest_);
    if (!chunk.last()) return std::nullopt;
    return std::exchange(array_, std::nullopt);
  }

 private:
  std::optional<HostArray> array_;
  std::span<std::byte> rest_;
};

}  // namespace

class RunState {
 public:
  RunState(std::shared_ptr<const ModuleState> module, const Signature& signature,
           const Arguments& arguments, const RunOptions& options)
      : module_(std::move(module)),
        connection_(*module_->connection),
        forward_stop_(options.stop, [this] { Cancel(); }),
        limits_(options.timeout, stop_.get_token()),
        on_print_(options.on_print) {
    request_.set_module_id(module_->id);
    request_.set_entry(signature.name);
    request_.set_device(WireText(connection_.device()));
    request_.set_raw(true);
    *request_.mutable_generics() = ToWire(options.generics);
    for (const auto& [name, value] : arguments) {
      const Parameter* parameter = signature.Find(name);
      if (parameter == nullptr) {
        throw Error(Code::kInvalidArgument, "UNKNOWN_ARGUMENT",
                    absl::StrCat("there is no parameter '", name, "' in ", signature.text));
      }
      if (request_.args().contains(name) || request_.values().contains(name)) {
        throw Error(Code::kInvalidArgument, "BAD_ARGUMENT",
                    absl::StrCat(signature.name, ": ", name, " is given twice"));
      }
      std::visit([&](const auto& given) { Bind(*parameter, given); }, value.variant());
    }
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
      result_.snapshots.push_back(*std::move(snapshot));
    }
    return result_;
  }

 private:
  v1::Operand& OperandOf(const Parameter& parameter) {
    return (*request_.mutable_args())[parameter.name];
  }

  void Bind(const Parameter& parameter, const Scalar& scalar) {
    *OperandOf(parameter).mutable_scalar() = ToWire(scalar);
  }

  void Bind(const Parameter& parameter, const Literal& literal) {
    (*request_.mutable_values())[parameter.name] = ToWire(literal);
  }

  void Bind(const Parameter& parameter, const ArrayName& array) {
    connection_.OpenWorkspace(limits_);
    OperandOf(parameter).mutable_ref()->set_name(WireText(array.name));
  }

  void Bind(const Parameter& parameter, const AnyArray& array) {
    if (array.state().connection->workspace() != connection_.workspace()) {
      throw Error(Code::kInvalidArgument, "BAD_ARGUMENT",
                  absl::StrCat(request_.entry(), ": ", parameter.name,
                               " is an array of another client's workspace"));
    }
    held_.push_back(array);
    Bind(parameter, ArrayName{array.name()});
  }

  void Bind(const Parameter& parameter, const HostArray& array) {
    const std::span<const std::byte> bytes = array.bytes();
    if (bytes.size() <= inline_room_) {
      inline_room_ -= bytes.size();
      v1::Array& wire = *OperandOf(parameter).mutable_array();
      Describe(array.dtype(), array.shape(), wire);
      wire.set_data(bytes.data(), bytes.size());
      return;
    }
    const AnyArray staged(
        std::make_shared<ArrayState>(module_->connection, "", array.dtype(), array.shape()));
    staged.state().Upload(bytes, limits_);
    Bind(parameter, staged);
    if (parameter.access != Parameter::Access::kRead)
      to_fetch_.emplace_back(parameter.name, staged);
  }

  std::optional<Snapshot> ReadSnapshot() {
    for (v1::RunResponse response; responses_ != nullptr;) {
      if (!Read(response)) {
        Conclude();
      } else if (response.has_snapshot()) {
        const v1::ArrayChunk& chunk = response.snapshot().array();
        if (std::optional<HostArray> array = assembler_.Add(chunk)) {
          return Snapshot{chunk.name(), response.snapshot().sequence(), *std::move(array)};
        }
      } else if (response.has_array()) {
        if (std::optional<HostArray> array = assembler_.Add(response.array())) {
          result_.arrays.push_back({response.array().name(), *std::move(array)});
        }
      } else if (response.has_print() && on_print_) {
        on_print_(response.print());
      } else if (response.has_print()) {
        result_.prints.push_back(response.print());
      } else if (response.has_done()) {
        result_.done = DoneOf(response.done());
        done_ = true;
      }
    }
    return std::nullopt;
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
    for (const auto& [name, staged] : to_fetch_) {
      HostArray array(staged.dtype(), staged.shape());
      staged.state().Download(array.mutable_bytes(), limits_);
      result_.arrays.push_back({name, std::move(array)});
    }
    to_fetch_.clear();
    held_.clear();
  }

  std::shared_ptr<const ModuleState> module_;
  Connection& connection_;
  std::stop_source stop_;
  std::stop_callback<std::function<void()>> forward_stop_;
  Limits limits_;
  std::function<void(const std::string&)> on_print_;

  v1::RunRequest request_;
  size_t inline_room_ = kInlineBytes;
  // The run's resident arrays, which must not be deleted under it.
  std::vector<AnyArray> held_;
  // Host arrays that went through the workspace and that the run may write, by parameter.
  std::vector<std::pair<std::string, AnyArray>> to_fetch_;

  // Null once the run has ended. Declared after the arrays, so it is cancelled before they go.
  std::unique_ptr<Responses<v1::RunResponse>> responses_;
  bool started_ = false;
  bool done_ = false;
  Assembler assembler_;
  Result result_;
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
