#include "client/src/collector.h"

#include "client/src/wire.h"

namespace kiln::internal {
namespace {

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

}  // namespace

std::optional<Snapshot> Collector::Add(const v1::RunResponse& event) {
  if (event.has_snapshot()) {
    const v1::ArrayChunk& chunk = event.snapshot().array();
    if (std::optional<HostArray> array = Assemble(chunk)) {
      return Snapshot{chunk.name(), event.snapshot().sequence(), *std::move(array)};
    }
  } else if (event.has_array()) {
    if (std::optional<HostArray> array = Assemble(event.array())) {
      result_.arrays.push_back({event.array().name(), *std::move(array)});
    }
  } else if (event.has_print() && on_print_) {
    on_print_(event.print());
  } else if (event.has_print()) {
    result_.prints.push_back(event.print());
  } else if (event.has_done()) {
    Add(event.done());
  }
  return std::nullopt;
}

void Collector::Add(const v1::Done& done) { result_.done = DoneOf(done); }

void Collector::Add(const Staged& staged, const Limits& limits) {
  for (const auto& [name, resident] : staged) {
    HostArray array(resident.dtype(), resident.shape());
    resident.state().Download(array.mutable_bytes(), limits);
    result_.arrays.push_back({name, std::move(array)});
  }
}

std::optional<HostArray> Collector::Assemble(const v1::ArrayChunk& chunk) {
  if (!array_) {
    array_.emplace(FromWire(chunk.dtype()), FromWire(chunk.shape()));
    rest_ = array_->mutable_bytes();
  }
  TakeChunk(chunk, rest_);
  if (!chunk.last()) return std::nullopt;
  return std::exchange(array_, std::nullopt);
}

}  // namespace kiln::internal
