#include "daemon/runtime/recorder.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <utility>

#include "backends/poll.h"
#include "daemon/runtime/values.h"
#include "daemon/runtime/views.h"

namespace kiln::daemon {
namespace {

constexpr double kBatchSeconds = 4e-3;
// One runs while the next is ready.
constexpr size_t kBatchesInFlight = 2;
constexpr int64_t kBatchTransferBytes = int64_t{8} << 20;
// A batch keeps the temporaries of its commands alive, and ends once this much is otherwise dead.
constexpr int64_t kBatchReleasedBytes = int64_t{256} << 20;
// A program may be far slower with this run's arguments than it was with the last one's, so a run's
// first batch is short, and the limit doubles with each.
constexpr int64_t kFirstBatchCommands = 32;
// The least that a dispatch is taken to cost until its program has been timed.
constexpr double kUntimedSeconds = kBatchSeconds / 8;

// A buffer's owner is the serial of a tenant, and below it that of a workspace or zero.
constexpr unsigned kWorkspaceBitCount = 44;
constexpr uint64_t kTenantBits = ~uint64_t{0} << kWorkspaceBitCount;

// A guess for a program that has not been timed.
double SecondsPerThread(const backend::DeviceInfo& device) { return device.gpu ? 2.5e-10 : 2e-8; }

// Fewer groups than this would leave part of the device idle. A multiple of it gives each processor
// the same number, in whole rounds whether it holds 1, 2, 3, 4, 6 or 8 groups of 256 at a time.
int64_t GroupsToFill(const backend::DeviceInfo& device, int threads) {
  // A core runs one group at a time, and a few for each even out their lengths.
  if (device.target.language == ir::Language::kLlvm) return int64_t{8} * device.processors;
  if (device.processors == 0) return (device.gpu ? 1 << 20 : 1 << 12) / threads;
  return int64_t{device.processors} * (6144 / std::bit_ceil<unsigned>(threads));
}

// A launch that fills the device for this long gains about a hundredth by overlapping, which is not
// worth the loss of its exact time.
constexpr double kAloneSeconds = 3e-4;

bool SameWork(const backend::Dispatch& a, const backend::Dispatch& b) {
  return a.pipeline == b.pipeline && a.phase == b.phase && a.base_group == b.base_group &&
         a.groups == b.groups && a.slots == b.slots && a.scalars == b.scalars;
}

}  // namespace

Recorder::Recorder(Job& job, Scheduler& scheduler, Metrics& metrics, Listener* listener, Lane* lane)
    : job_(job),
      scheduler_(scheduler),
      metrics_(metrics),
      listener_(listener),
      lane_(lane),
      account_{scheduler.info().name, job.tenant()},
      transfer_limit_(std::min(scheduler.info().max_transfer_bytes, kBatchTransferBytes)),
      owner_(uint64_t{job.owner().serial()} << kWorkspaceBitCount) {}

void Recorder::HideOthersData(uint64_t workspace) { owner_ = (owner_ & kTenantBits) | workspace; }

Task<absl::StatusOr<Storage>> Recorder::Allocate(std::string_view name, ir::DType dtype,
                                                 std::span<const int64_t> shape) {
  const absl::StatusOr<int64_t> elements = CountElements(shape);
  if (!elements.ok()) co_return InContext(name, elements.status());
  Storage storage = {.dtype = dtype, .elements = *elements};
  storage.buffer = TakeReleased(storage.bytes());
  if (storage.buffer != nullptr) co_return storage;
  auto buffer = scheduler_.Allocate(job_.owner(), storage.bytes());
  if (absl::IsResourceExhausted(buffer.status()) && (!released_.empty() || lane_ != nullptr)) {
    KILN_CO_RETURN_IF_ERROR(co_await Drain());
    if (lane_ != nullptr && awaits_memory_) KILN_CO_RETURN_IF_ERROR(co_await lane_->AwaitEarlier());
    buffer = scheduler_.Allocate(job_.owner(), storage.bytes());
  }
  if (!buffer.ok()) {
    co_return InContext(
        absl::StrCat("cannot allocate ", name, ", a ", ShapeText(shape), ir::Name(dtype), " array"),
        buffer.status());
  }
  storage.buffer = *std::move(buffer);
  // With no workspace to hide it from, any of the tenant's own data may stay.
  const uint64_t last = storage.buffer->owner;
  const bool harmless = last == owner_ || (last & kTenantBits) == owner_;
  storage.buffer->owner = harmless ? owner_ : 0;
  if (!harmless && storage.elements > 0) {
    open_.taken_over.push_back(storage.buffer);
    KILN_CO_RETURN_IF_ERROR(co_await Zero(storage));
  }
  co_return storage;
}

void Recorder::Release(const Storage& storage) {
  if (storage.buffer.use_count() <= 1) return;
  open_.released_bytes += storage.bytes();
  released_.emplace(storage.bytes(), Released{storage.buffer, batches_});
}

std::shared_ptr<backend::Buffer> Recorder::TakeReleased(int64_t bytes) {
  while (auto node = released_.extract(bytes)) {
    if (node.mapped().batch == batches_) open_.released_bytes -= bytes;
    if (auto buffer = node.mapped().buffer.lock()) return buffer;
  }
  return nullptr;
}

Task<> Recorder::Zero(const Storage& storage) {
  if (storage.elements == 0 || !Add(backend::Zero{storage.buffer}, {Note::Kind::kZero})) {
    co_return absl::OkStatus();
  }
  co_return co_await Flush();
}

Task<> Recorder::Copy(const Storage& from, const Storage& to, int64_t offset, int64_t bytes) {
  if (bytes == 0 ||
      !Add(backend::Copy{from.buffer, to.buffer, offset, bytes}, {Note::Kind::kCopy})) {
    co_return absl::OkStatus();
  }
  co_return co_await Flush();
}

Task<> Recorder::Upload(const Storage& storage, int64_t offset, absl::Cord data) {
  const int64_t size = std::ssize(data);
  for (int64_t done = 0; done < size;) {
    const int64_t bytes = std::min(size - done, transfer_limit_ - open_.transfer_bytes);
    backend::Upload upload = {storage.buffer, offset + done, data.Subcord(done, bytes)};
    done += bytes;
    open_.transfer_bytes += bytes;
    if (Add(std::move(upload), {Note::Kind::kUpload, bytes})) {
      KILN_CO_RETURN_IF_ERROR(co_await Flush());
    }
  }
  co_return absl::OkStatus();
}

Task<> Recorder::Download(const Storage& storage, int64_t offset, int64_t bytes,
                          Receiver receiver) {
  KILN_CO_ASSIGN_OR_RETURN(Charge unread, job_.owner().quota(Quota::kHostMemory).Take(bytes));
  open_.receivers.push_back(std::move(receiver));
  open_.unread.push_back(std::move(unread));
  open_.transfer_bytes += bytes;
  if (!Add(backend::Download{storage.buffer, offset, bytes}, {Note::Kind::kDownload, bytes})) {
    co_return absl::OkStatus();
  }
  co_return co_await Flush();
}

Task<> Recorder::SendElements(const Storage& storage, int64_t first, int64_t count,
                              v1::ArrayChunk header, bool raw,
                              std::function<Task<>(v1::ArrayChunk)> send) {
  header.set_dtype(EncodeDType(storage.dtype));
  if (count == 0) {
    KILN_CO_RETURN_IF_ERROR(co_await Drain());
    header.set_last(true);
    co_return co_await send(std::move(header));
  }
  const int64_t step = ChunkElements(storage.dtype, raw);
  const int size = ir::Bytes(storage.dtype);
  for (int64_t done = 0; done < count; done += step) {
    v1::ArrayChunk chunk = header;
    chunk.set_offset(header.offset() + done);
    chunk.set_last(done + step >= count);
    Receiver receiver = [chunk = std::move(chunk), raw, send](std::string data) mutable {
      SetElements(chunk, std::move(data), raw);
      return send(std::move(chunk));
    };
    KILN_CO_RETURN_IF_ERROR(co_await Download(
        storage, (first + done) * size, std::min(step, count - done) * size, std::move(receiver)));
  }
  co_return absl::OkStatus();
}

Task<> Recorder::Launch(const Program& program, backend::Dispatch dispatch,
                        std::span<const int64_t> phases, KernelTally* tally) {
  while (!phases.empty() && phases.back() == 0) phases = phases.first(phases.size() - 1);
  if (phases.empty() && tally != nullptr) {
    ++tally->launches;
    tally->meter.Observe(0);
  }
  const double guess = SecondsPerThread(scheduler_.info()) * program.code.threads;
  // A kernel that a later one's fault wound up could print what it never would have.
  const bool speaks = std::ranges::any_of(program.code.sites,
                                          [](const ir::Site& site) { return !site.text.empty(); });
  dispatch.pipeline = program.pipeline;
  for (int phase = 0; phase < phases.size(); ++phase) {
    std::atomic<float>& timing = program.SecondsPerGroup(phase, phases[phase]);
    for (int64_t base = 0; base < phases[phase];) {
      const double timed = timing.load(std::memory_order_relaxed);
      const int64_t groups = SizePiece(program, phases[phase] - base, timed > 0 ? timed : guess);
      const double seconds = timed > 0 ? timed * groups : std::max(guess * groups, kUntimedSeconds);
      const bool fills = groups >= GroupsToFill(scheduler_.info(), program.code.threads);
      dispatch.weight = static_cast<float>(seconds);
      dispatch.alone = timed == 0 || speaks || (fills && seconds >= kAloneSeconds);
      dispatch.phase = phase;
      dispatch.base_group = base;
      dispatch.groups = groups;
      base += groups;
      if (EndsRepeats(dispatch)) KILN_CO_RETURN_IF_ERROR(co_await Flush());
      open_.estimated_seconds += seconds;
      open_.leads |= speaks || program.code.may_run_long;
      if (program.code.may_fault && lane_ != nullptr) open_.may_fault.push_back(commands_.size());
      const bool last = base == phases[phase] && phase + 1 == phases.size();
      if (Add(last ? std::exchange(dispatch, {}) : dispatch,
              {Note::Kind::kDispatch, groups, &program, &timing, tally, last})) {
        KILN_CO_RETURN_IF_ERROR(co_await Flush());
      }
      // The rest is then cut by a time and not by a guess.
      if (timed == 0 && base < phases[phase]) KILN_CO_RETURN_IF_ERROR(co_await Drain());
    }
  }
  co_return absl::OkStatus();
}

int64_t Recorder::SizePiece(const Program& program, int64_t remaining,
                            double seconds_per_group) const {
  const backend::DeviceInfo& device = scheduler_.info();
  const auto fill = static_cast<double>(GroupsToFill(device, program.code.threads));
  const double worthwhile = fill * std::ceil(kBatchSeconds / seconds_per_group / fill);
  // The last piece takes the remainder too, so that none is too small to fill the device.
  const bool whole = static_cast<double>(remaining) < 2 * worthwhile;
  return std::min(whole ? remaining : static_cast<int64_t>(worthwhile), device.max_groups);
}

int64_t Recorder::MaxCommands() const {
  return std::min<int64_t>(kFirstBatchCommands << std::min<int64_t>(batches_, 16),
                           scheduler_.info().max_commands);
}

bool Recorder::EndsRepeats(const backend::Dispatch& next) {
  const auto* first =
      commands_.empty() ? nullptr : std::get_if<backend::Dispatch>(&commands_.front());
  if (first == nullptr || !SameWork(*first, next)) return false;
  // Only powers of two, so that the count stays the same while the times waver.
  return std::has_single_bit(++open_.repeats) &&
         (open_.repeats_when_polled > 0 || 2 * std::ssize(commands_) > MaxCommands() ||
          2 * open_.estimated_seconds > kBatchSeconds);
}

bool Recorder::Add(backend::Command command, const Note& note) {
  commands_.push_back(std::move(command));
  open_.notes.push_back(note);
  const backend::DeviceInfo& device = scheduler_.info();
  // A batch that is not full has room for any one download.
  return std::ssize(commands_) >= MaxCommands() || open_.estimated_seconds >= kBatchSeconds ||
         open_.transfer_bytes + kMaxChunkBytes > transfer_limit_ ||
         open_.released_bytes > std::min(kBatchReleasedBytes, device.memory_bytes / 8);
}

Task<> Recorder::Flush() {
  if (commands_.empty()) co_return absl::OkStatus();
  while (submitted_.size() >= kBatchesInFlight) KILN_CO_RETURN_IF_ERROR(co_await RetireOldest());
  open_.queued = Clock::now();
  if (lane_ != nullptr) {
    open_.submission = lane_->Submit(std::exchange(commands_, {}), open_);
  } else {
    KILN_CO_ASSIGN_OR_RETURN(open_.submission,
                             co_await scheduler_.Submit(job_, std::exchange(commands_, {})));
  }
  submitted_.push_back(std::exchange(open_, {}));
  ++batches_;
  std::erase_if(released_, [](const auto& entry) { return entry.second.buffer.expired(); });
  co_return absl::OkStatus();
}

Task<> Recorder::Poll() {
  while (!submitted_.empty() && submitted_.front().submission->done) {
    KILN_CO_RETURN_IF_ERROR(co_await RetireOldest());
  }
  if (!submitted_.empty()) co_return absl::OkStatus();
  // A loop that is still going ends the batch itself, where it can be replayed.
  if (std::exchange(open_.repeats_when_polled, open_.repeats) < open_.repeats) {
    co_return absl::OkStatus();
  }
  co_return co_await Flush();
}

Task<> Recorder::Wait() {
  while (!submitted_.empty()) KILN_CO_RETURN_IF_ERROR(co_await RetireOldest());
  co_return absl::OkStatus();
}

Task<> Recorder::Drain() {
  KILN_CO_RETURN_IF_ERROR(co_await Flush());
  co_return co_await Wait();
}

Task<> Recorder::Finish() {
  open_.last = true;
  KILN_CO_RETURN_IF_ERROR(co_await Flush());
  if (lane_ != nullptr) lane_->Recorded();
  co_return co_await Wait();
}

Task<> Recorder::Abandon() {
  commands_.clear();
  open_ = {};
  for (const Batch& batch : submitted_) {
    if (lane_ != nullptr) {
      lane_->Stop(*batch.submission);
    } else {
      scheduler_.device().Stop(batch.submission->ticket);
    }
  }
  for (const Batch& batch : submitted_) {
    while (!batch.submission->done) co_await job_.Park();
    Measure(batch, false);
  }
  submitted_.clear();
  EndLaunch();
  // The marks that the job is about to leave must come after those of earlier operations.
  if (lane_ != nullptr) (co_await lane_->Confirm()).IgnoreError();
  co_return absl::OkStatus();
}

Task<> Recorder::RetireOldest() {
  const Submission& oldest = *submitted_.front().submission;
  const auto done = [&] { return oldest.done.load(); };
  if (lane_ == nullptr && scheduler_.info().gpu &&
      submitted_.front().estimated_seconds < backend::kPollTime.count()) {
    backend::PollBriefly(done);
  }
  KILN_CO_RETURN_IF_ERROR(co_await job_.Until(done));
  backend::Outcome& outcome = submitted_.front().submission->outcome;
  if (lane_ != nullptr) outcome.status.Update(co_await lane_->Confirm());
  Batch batch = std::move(submitted_.front());
  submitted_.erase(submitted_.begin());
  const bool whole = outcome.status.ok() && !outcome.fault;
  Measure(batch, whole);
  // Delivering may wait for the client, and the next batch must not run on meanwhile.
  if (!whole) KILN_CO_RETURN_IF_ERROR(co_await Abandon());
  KILN_CO_RETURN_IF_ERROR(outcome.status);
  for (const auto& buffer : std::exchange(batch.taken_over, {})) {
    if (whole) buffer->owner = owner_;
  }
  co_return co_await Deliver(batch);
}

void Recorder::Measure(const Batch& batch, bool whole) {
  const Submission& submission = *batch.submission;
  const std::vector<double>& times = submission.outcome.seconds;
  double busy = 0;
  int64_t uploaded = 0;
  int64_t downloaded = 0;
  for (size_t i = 0; i < std::min(batch.notes.size(), times.size()); ++i) {
    const Note& note = batch.notes[i];
    busy += times[i];
    if (note.kind == Note::Kind::kCopy) continue;
    if (note.kind == Note::Kind::kUpload || note.kind == Note::Kind::kDownload) {
      (note.kind == Note::Kind::kUpload ? uploaded : downloaded) += note.amount;
      totals_.transfer_seconds += times[i];
      continue;
    }
    totals_.device_seconds += times[i];
    job_.AddFinished(note.ends_launch && note.tally != nullptr ? 1 : 0, times[i]);
    if (note.kind == Note::Kind::kZero) continue;
    if (whole) {
      const auto rate = static_cast<float>(std::max(times[i], 1e-6) / note.amount);
      const float before = note.seconds_per_group->load(std::memory_order_relaxed);
      note.seconds_per_group->store(before > 0 ? (before + rate) / 2 : rate,
                                    std::memory_order_relaxed);
    }
    launch_ = note.tally;
    launch_seconds_ += times[i];
    if (note.ends_launch) EndLaunch();
  }
  if (uploaded > 0) metrics_.CountTransfer(account_, "upload", uploaded);
  if (downloaded > 0) metrics_.CountTransfer(account_, "download", downloaded);
  // Time behind this job's own previous batch is not waiting.
  const double elapsed = Seconds(submission.finished - std::max(batch.queued, last_finished_));
  totals_.queue_seconds += std::max(elapsed - busy, 0.0);
  last_finished_ = std::max(last_finished_, submission.finished);
}

void Recorder::EndLaunch() {
  const double seconds = std::exchange(launch_seconds_, 0);
  if (KernelTally* tally = std::exchange(launch_, nullptr)) {
    ++tally->launches;
    tally->seconds += seconds;
    tally->meter.Observe(seconds);
  }
}

Task<> Recorder::Deliver(Batch& batch) {
  backend::Outcome& outcome = batch.submission->outcome;
  const auto site_at = [&](uint64_t command, uint64_t site) -> const ir::Site* {
    const Program* program = command < batch.notes.size() ? batch.notes[command].program : nullptr;
    return program && site < program->code.sites.size() ? &program->code.sites[site] : nullptr;
  };
  struct Line {
    uint64_t command;
    const ir::Site* site;
    std::span<const uint64_t> values;
  };
  std::vector<Line> lines;
  for (std::span<const uint64_t> rest = outcome.prints; !rest.empty();) {
    const uint64_t command = rest[0] >> 32U;
    const ir::Site* site = site_at(command, static_cast<uint32_t>(rest[0]) - 1U);
    if (site == nullptr || site->dtypes.size() >= rest.size()) {
      co_return absl::InternalError("the device returned a malformed print");
    }
    if (!outcome.fault || command <= outcome.fault->command) {
      lines.push_back({command, site, rest.subspan(1, site->dtypes.size())});
    }
    rest = rest.subspan(1 + site->dtypes.size());
  }
  std::ranges::stable_sort(lines, {}, &Line::command);
  for (const Line& line : lines) {
    KILN_CO_RETURN_IF_ERROR(co_await listener_->Print(*line.site, line.values));
  }
  if (outcome.prints_dropped) KILN_CO_RETURN_IF_ERROR(co_await listener_->PrintsDropped());

  if (const auto& fault = outcome.fault) {
    const ir::Site* site = site_at(fault->command, fault->site);
    if (site == nullptr) co_return absl::InternalError("the device returned a malformed fault");
    co_return listener_->Fault(*site, fault->index, fault->extent);
  }
  for (size_t i = 0; i < batch.receivers.size(); ++i) {
    batch.unread[i] = {};
    KILN_CO_RETURN_IF_ERROR(co_await batch.receivers[i](std::move(outcome.downloads[i])));
  }
  co_return absl::OkStatus();
}

}  // namespace kiln::daemon
