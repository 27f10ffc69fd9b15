#include "daemon/runtime/tuner.h"

#include <algorithm>
#include <bit>

#include "daemon/runtime/lookahead.h"
#include "daemon/runtime/views.h"

namespace kiln::daemon {
namespace {

// These keep `done` within one message.
constexpr size_t kMaxReports = 32;
constexpr size_t kMaxReportBytes = 512 << 10;
constexpr size_t kMaxReportedText = 400;

// For each axis: the power of two that its extent rounds up to, whether tiles of 16 divide it, and
// whether its elements lie side by side.
std::string SizeClass(std::span<const RunView> views) {
  std::string key;
  for (const RunView& view : views) {
    for (size_t axis = 0; axis < view.layout.shape.size(); ++axis) {
      const uint64_t extent = view.layout.shape[axis];
      key.push_back(static_cast<char>(extent == 0 ? 0 : 1 + std::bit_width(extent - 1)));
      key.push_back(static_cast<char>((extent % 16 == 0 ? 1 : 0) +
                                      (extent > 1 && view.layout.strides[axis] == 1 ? 2 : 0)));
    }
  }
  return key;
}

// Buffers are copied at their full size, so that every view of one keeps its offset and strides.
Task<absl::StatusOr<std::vector<Tuner::StandIn>>> MakeStandIns(const ir::Tuning& tuning,
                                                               std::span<const RunView> views,
                                                               Recorder& recorder) {
  absl::flat_hash_map<const RunBuffer*, std::shared_ptr<RunBuffer>> copies;
  for (size_t i = 0; i < views.size(); ++i) {
    const RunBuffer* buffer = views[i].buffer;
    if (!tuning.arrays[i].written || copies.contains(buffer)) continue;
    KILN_CO_ASSIGN_OR_RETURN(
        Storage storage,
        co_await recorder.Allocate("a copy", buffer->dtype, std::span(&buffer->elements, 1)));
    copies[buffer] = std::make_shared<RunBuffer>(std::move(storage));
  }
  std::vector<Tuner::StandIn> stand_ins;
  for (size_t i = 0; i < views.size(); ++i) {
    const RunBuffer* buffer = views[i].buffer;
    if (!copies.contains(buffer)) continue;
    const Reach reach = ReachOf(views[i].layout);
    const int size = ir::Bytes(buffer->dtype);
    const Tuner::StandIn& stand_in =
        stand_ins.emplace_back(buffer, copies[buffer], reach.begin * size,
                               (reach.end - reach.begin) * size, tuning.arrays[i].read);
    // Once even for an output, which need not be zeroed: new memory may hold another client's data.
    if (stand_in.read) continue;
    KILN_CO_RETURN_IF_ERROR(
        co_await recorder.Copy(*buffer, *stand_in.copy, stand_in.offset, stand_in.bytes));
  }
  co_return stand_ins;
}

bool IsOutOfMemory(const absl::Status& status) {
  return ReasonOf(status) == "OUT_OF_DEVICE_MEMORY" ||
         DetailsOf(status)["quota"] == kQuotas[static_cast<size_t>(Quota::kDeviceMemory)].key;
}

// A fault, a refusal or a limit, which another candidate may escape.
bool IsCandidatesOwn(const absl::Status& status) {
  return absl::IsOutOfRange(status) || absl::IsFailedPrecondition(status) ||
         absl::IsInvalidArgument(status) || absl::IsUnimplemented(status) ||
         absl::IsResourceExhausted(status);
}

void AddCandidate(v1::Tuning& report, std::string_view constants, std::string_view skipped) {
  v1::Tuning::Candidate& candidate = *report.add_candidates();
  candidate.set_constants(Abridge(constants, kMaxReportedText));
  candidate.set_skipped(Abridge(skipped, kMaxReportedText));
}

}  // namespace

Task<absl::StatusOr<size_t>> Tuner::Choose(const Caller& caller) {
  const ir::Tuning& tuning = plan_->ir.tunings[caller.instruction.immediate];
  std::vector<RunView> views;
  std::span<const ir::Value> operands = caller.instruction.operands;
  for (const ir::Tuning::Array& array : tuning.arrays) {
    std::optional<RunView> view = caller.interpreter.TakeView(operands, array.rank);
    if (!view) co_return absl::InternalError("the plan made a view that leaves its buffer");
    views.push_back(*std::move(view));
  }
  const std::string_view hash = plan_->candidates[caller.instruction.immediate].hash;
  std::pair key(hash, SizeClass(views));
  if (const auto known = choices_.find(key); known != choices_.end()) co_return known->second;

  v1::Tuning report;
  KILN_CO_ASSIGN_OR_RETURN(const size_t choice, co_await Decide(caller, views, key.second, report));
  choices_[std::move(key)] = choice;
  report.set_name(tuning.callee);
  report.set_constants(Abridge(tuning.candidates[choice], kMaxReportedText));
  const char* basis = report.basis() == v1::Tuning::BASIS_TIMED     ? "timed"
                      : report.basis() == v1::Tuning::BASIS_DEFAULT ? "default"
                                                                    : "remembered";
  runtime_.metrics().CountTuning(caller.recorder.account(), tuning.callee, report.constants(),
                                 basis);
  if (reports_.size() < kMaxReports) reports_.push_back(std::move(report));
  co_return choice;
}

Task<absl::StatusOr<size_t>> Tuner::Decide(const Caller& caller, std::span<const RunView> views,
                                           const std::string& size_class, v1::Tuning& report) {
  const ir::Tuning& tuning = plan_->ir.tunings[caller.instruction.immediate];
  const Candidates& survey = plan_->candidates[caller.instruction.immediate];
  std::vector<size_t> possible;
  for (size_t i = 0; i < survey.refusals.size(); ++i) {
    if (survey.refusals[i].ok()) possible.push_back(i);
  }
  if (possible.empty()) {
    co_return InContext(
        absl::StrCat("no candidate of ", tuning.callee, " is left; with ", tuning.candidates[0]),
        survey.refusals[0]);
  }

  // A trial that tunes calls of its own has added to both by the time that this one does.
  const Clock::time_point start = Clock::now();
  const Clock::duration counted = tuning_ + compiling_;
  Winners::Claim claim(runtime_.programs().winners(), job_,
                       DeviceKey(job_, scheduler_, "winner", survey.hash + size_class));
  std::optional<size_t> winner;
  if (possible.size() > 1) {
    KILN_CO_ASSIGN_OR_RETURN(winner, co_await claim.Wait());
  }
  if (winner && std::ranges::count(possible, *winner) > 0) {
    report.set_basis(v1::Tuning::BASIS_REMEMBERED);
  } else {
    for (size_t i = 0; i < tuning.candidates.size(); ++i) {
      AddCandidate(report, tuning.candidates[i], survey.refusals[i].message());
    }
    for (const auto& [constants, reason] : tuning.skipped) AddCandidate(report, constants, reason);
    KILN_CO_ASSIGN_OR_RETURN(winner, co_await Time(caller, views, possible, report));
    report.set_basis(winner ? v1::Tuning::BASIS_TIMED : v1::Tuning::BASIS_DEFAULT);
    if (winner) claim.Keep(*winner);
  }
  tuning_ = counted + (Clock::now() - start) - compiling_;
  co_return winner.value_or(possible[0]);
}

Task<absl::StatusOr<std::optional<size_t>>> Tuner::Time(const Caller& caller,
                                                        std::span<const RunView> views,
                                                        const std::vector<size_t>& candidates,
                                                        v1::Tuning& report) {
  if (candidates.size() == 1) co_return std::nullopt;
  // What went before may fail, and what it has released makes room.
  KILN_CO_RETURN_IF_ERROR(co_await caller.recorder.Drain());
  const absl::StatusOr<std::vector<StandIn>> stand_ins = co_await MakeStandIns(
      plan_->ir.tunings[caller.instruction.immediate], views, caller.recorder);
  KILN_CO_RETURN_IF_ERROR(co_await caller.recorder.Drain());
  if (IsOutOfMemory(stand_ins.status())) co_return std::nullopt;
  KILN_CO_RETURN_IF_ERROR(stand_ins.status());

  for (const size_t candidate : candidates) {
    Interpreter ahead = caller.interpreter;
    ahead.Confine(caller.interpreter, candidate);
    CompileAhead(runtime_.programs(), job_, scheduler_, plan_, std::move(ahead));
    co_await job_.Yield();
  }
  Race race(candidates, scheduler_.info().gpu ? Race::kOnGpu : Race::kOnCpu);
  while (const std::optional<Race::Trial> trial = race.Next()) {
    const Clock::time_point start = Clock::now();
    Timing timing;
    const absl::Status status = co_await caller.run_trial(*trial, *stand_ins, timing);
    compiling_ += timing.compiling;
    if (job_.cancelled()) co_return job_.status();
    if (status.ok()) {
      race.Record(timing.device_seconds, Seconds(Clock::now() - start));
      continue;
    }
    if (!IsCandidatesOwn(status)) co_return status;
    // The default might have fitted but for the stand-ins.
    if (IsOutOfMemory(status) && trial->candidate == candidates[0]) co_return std::nullopt;
    race.Drop();
    report.mutable_candidates(trial->candidate)
        ->set_skipped(Abridge(status.message(), kMaxReportedText));
  }
  for (const size_t candidate : candidates) {
    report.mutable_candidates(candidate)->set_device_seconds(race.Seconds(candidate));
  }
  co_return race.Winner();
}

void Tuner::Report(v1::Done& done) {
  size_t bytes = 0;
  for (v1::Tuning& report : reports_) {
    bytes += report.ByteSizeLong();
    if (bytes > kMaxReportBytes) report.clear_candidates();
    *done.add_tunings() = std::move(report);
  }
  done.set_tune_seconds(Seconds(tuning_));
  done.set_compile_seconds(done.compile_seconds() + Seconds(compiling_));
}

}  // namespace kiln::daemon
