// A call whose constants are left to the daemon is lowered once for each combination of them.
#include <algorithm>
#include <utility>

#include "compiler/check/limits.h"
#include "compiler/check/lower.h"

namespace kiln::check {
namespace {

// What errors leave behind, so that those of one candidate can be taken back.
class ErrorState {
 public:
  explicit ErrorState(const Context& c)
      : diagnostics_(c.session.diagnostics),
        reported_(c.session.reported),
        broken_(c.session.broken),
        items_(c.session.items),
        errors_(c.errors),
        partial_(c.partial),
        open_threads_(c.open_threads) {}

  size_t diagnostics() const { return diagnostics_.size(); }

  void Restore(Context& c) && {
    c.session.diagnostics = std::move(diagnostics_);
    c.session.reported = std::move(reported_);
    c.session.broken = std::move(broken_);
    c.session.items = std::move(items_);
    // The next candidate may have the same kernel, with the same error.
    c.session.reviewed.clear();
    ++c.retractions;
    c.errors = errors_;
    c.partial = partial_;
    c.open_threads = open_threads_;
  }

 private:
  lang::Diagnostics diagnostics_;
  decltype(Session::reported) reported_;
  decltype(Session::broken) broken_;
  decltype(Session::items) items_;
  int errors_;
  bool partial_;
  bool open_threads_;
};

// Steps to the next combination, the last list fastest. False after the last.
bool NextCombination(const Invocation& call, std::vector<int>& picks) {
  for (size_t i = picks.size(); i-- > 0;) {
    if (call.generics[i]) continue;
    if (++picks[i] < call.function->generics(i).candidates_size()) return true;
    picks[i] = 0;
  }
  return false;
}

bool SendsToClient(const ir::Block& block) {
  bool sends = false;
  ir::Walk(block, [&](const ir::Instruction& instruction) {
    sends = sends || instruction.op == Op::kEmit || instruction.op == Op::kResult;
  });
  return sends;
}

// Every candidate starts from the same point of the plan, with the same allowance of work.
ir::Block LowerCandidate(Context& c, Invocation call, Choice& choice) {
  call.choice = &choice;
  const Override exits(c.exits, c.exits);
  const Override work(c.work, c.work);
  // Checking knows neither the types nor the device, on which an assertion may depend.
  const Override certain(c.certain_region,
                         c.session.checking ? std::nullopt : std::optional(c.region));
  return c.b().Nest({}, [&] { c.Inside([&] { Inline(c, call); }, true); });
}

// Null if the error has been reported before, from another entry.
std::string* FirstErrorSince(Context& c, size_t count) {
  for (lang::Diagnostic& found : std::span(c.session.diagnostics).subspan(count)) {
    if (found.severity == lang::Diagnostic::Severity::kError) return &found.message;
  }
  return nullptr;
}

}  // namespace

bool HasCandidates(const Invocation& call) {
  for (int i = 0; i < call.function->generics_size(); ++i) {
    if (!call.generics[i] && !call.function->generics(i).candidates().empty()) return true;
  }
  return false;
}

Value InlineCandidates(Context& c, const Invocation& call) {
  const v1::Function& function = *call.function;
  ir::Tuning tuning = {.callee = function.name()};
  Regs views;
  std::vector<Origin*> origins;
  for (int i = 0; i < function.parameters_size(); ++i) {
    const Array* array = call.arguments[i] ? call.arguments[i]->value.As<Array>() : nullptr;
    if (array == nullptr || array->strided() == nullptr) continue;
    const v1::Access access = function.parameters(i).access();
    tuning.arrays.push_back({.rank = static_cast<int>(array->strided()->axes.size()),
                             .written = access != v1::ACCESS_UNSPECIFIED,
                             .read = access != v1::ACCESS_OUT});
    AppendView(*array->strided(), views);
    origins.push_back(array->origin);
  }

  std::vector<ir::Block> blocks;
  std::optional<ErrorState> first_failure;
  Ledger::Fork fork(c.ledger, origins);
  Choice choice = {.picks = std::vector(function.generics_size(), 0)};
  do {
    c.Spend(static_cast<int64_t>(c.session.items.size() + c.session.reported.size()) / 8);
    if (++c.candidates > kMaxEntryCandidates) {
      c.Stop(absl::StrCat("the calls of ", c.plan.name, " have more than ", kMaxEntryCandidates,
                          " candidates in all; fix some constants, or shorten their lists"));
      return {};
    }
    ErrorState before(c);
    fork.Begin();
    ir::Block block = LowerCandidate(c, call, choice);
    if (c.candidates > kMaxEntryCandidates) return {};
    if (c.failed()) {
      const std::string* error = FirstErrorSince(c, before.diagnostics());
      tuning.skipped.push_back({choice.constants, error ? *error : "it does not compile"});
      const bool spent =
          c.session.work > kMaxModuleWork || c.session.library_work > kMaxLibraryWork;
      if (spent && !blocks.empty()) return {};
      if (!first_failure) first_failure.emplace(c);
      std::move(before).Restore(c);
      c.stopped = spent;
    } else if (SendsToClient(block)) {
      return c.Error(c.position, function.name(),
                     " has candidates, so it is run many times over and can neither emit nor "
                     "return results; do that in a graph that calls it");
    } else if (std::ranges::count(tuning.candidates, choice.constants) == 0) {
      // They repeat where an argument's type fixes a constant.
      fork.Keep();
      tuning.candidates.push_back(choice.constants);
      blocks.push_back(std::move(block));
    }
  } while (!c.stopped && (c.session.tuning || blocks.empty()) &&
           NextCombination(call, choice.picks));
  fork.Join();

  if (blocks.empty()) {
    const size_t known = c.session.diagnostics.size();
    std::move(*first_failure).Restore(c);
    std::string* error = FirstErrorSince(c, known);
    if (error != nullptr && !c.session.checking && !error->ends_with(" is left")) {
      absl::StrAppend(error, "; no candidate of ", function.name(), " is left");
    }
    return {};
  }
  c.b().Do(Op::kTune, std::move(views), c.plan.tunings.size(), std::move(blocks));
  c.plan.tunings.push_back(std::move(tuning));
  return Nothing{};
}

}  // namespace kiln::check
