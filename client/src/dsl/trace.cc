#include "client/src/dsl/trace.h"

#include <algorithm>
#include <atomic>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "compiler/lang/limits.h"
#include "compiler/lang/text.h"
#include "kiln/error.h"

namespace kiln::dsl::internal {
namespace {

// Twice the operations that the daemon takes in one entry.
constexpr size_t kMaxSteps = 2'000'000;
// Leaves room for the number that makes a name unique.
constexpr size_t kMaxGivenNameBytes = lang::kMaxNameBytes - 8;

// Neither needs a constructor to have run, so a kernel may be traced during static initialisation.
constinit thread_local Trace* active_trace = nullptr;
constinit std::atomic<uint64_t> traces_begun = 0;

std::string PlaceText(Where where) {
  return absl::StrCat(lang::Escape(where.file_name()), ":", where.line(), ":", where.column());
}

}  // namespace

void Refuse(Where where, std::string_view message) {
  throw Error(Code::kInvalidArgument, "TRACE_ERROR",
              absl::StrCat(PlaceText(where), ": error: ", message));
}

void RequireIdentifier(std::string_view name, Where where) {
  const auto plain = [](char c) { return absl::ascii_isalnum(c) || c == '_'; };
  if (name.empty() || name.size() > kMaxGivenNameBytes || absl::ascii_isdigit(name.front()) ||
      !std::ranges::all_of(name, plain)) {
    Refuse(where,
           absl::StrCat(lang::Quote(name), " cannot be a name; use up to ", kMaxGivenNameBytes,
                        " ASCII letters, digits and underscores, with no digit first"));
  }
}

Node Append(Step step, Terms operands, Terms extras) {
  Trace& trace = Trace::Current(step.where);
  step.operands = trace.Use(operands);
  step.extras = trace.Use(extras);
  return trace.NodeOf(trace.Add(std::move(step)));
}

Trace::Activation::Activation(Trace& trace) : outer_(std::exchange(active_trace, &trace)) {}
Trace::Activation::~Activation() { active_trace = outer_; }

Trace::Trace(bool graph, std::string_view name, Where where)
    : graph(graph), name(name), where(where), serial_(++traces_begun) {}

Trace& Trace::Current(Where where) {
  if (active_trace == nullptr) {
    Refuse(where,
           "this thread is tracing no kernel; the DSL's values and statements exist only while the "
           "lambda of a kiln::Kernel or kiln::Graph runs, and on its thread");
  }
  return *active_trace;
}

Id Trace::Use(const Term& term) const {
  if (term.node.number == 0) return 0;
  if (term.node.trace != serial_) {
    Refuse(term.where,
           absl::StrCat("this belongs to another kernel than ", name, "; pass it as a parameter"));
  }
  const Step& step = steps_[term.node.number];
  if (!blocks_[step.scope].open) {
    Refuse(term.where, absl::StrCat("this was made at ", PlaceText(step.where),
                                    ", in a block that has ended; declare a Var before that block, "
                                    "and assign it there"));
  }
  return term.node.number;
}

Ids Trace::Use(std::span<const Term> terms) const {
  Ids ids;
  for (const Term& term : terms) ids.push_back(Use(term));
  return ids;
}

Id Trace::Add(Step step, uint32_t since) {
  if (steps_.size() > kMaxSteps) {
    Refuse(step.where,
           absl::StrCat(name, " grows past ", kMaxSteps,
                        " steps; a C++ loop repeats its body in the kernel, so use For"));
  }
  step.scope = current_;
  step.epoch = since;
  step.trusted = trusting;
  const auto is_fixed = [&](Id operand) { return steps_[operand].fixed; };
  if (step.IsValue()) {
    const bool arithmetic = step.kind == Kind::kUnary || step.kind == Kind::kBinary ||
                            step.kind == Kind::kMath || step.kind == Kind::kConvert;
    step.fixed = arithmetic && std::ranges::all_of(step.operands, is_fixed);
  }
  if (step.IsStatement()) {
    NextEpoch();
  } else {
    for (const Id operand : step.operands) {
      step.weight = std::min(step.weight + steps_[operand].weight, kMaxWeight);
    }
  }
  const Id id = steps_.size();
  steps_.push_back(std::move(step));
  blocks_[current_].steps.push_back(id);
  return id;
}

Id Trace::Nest(const Mark& from, Where where, absl::FunctionRef<void()> body) {
  if (from.block != current_ || from.steps > blocks_[current_].steps.size()) {
    Refuse(where, "this continues a statement of another block");
  }
  if (depth_ + 1 >= lang::kMaxStatementDepth) {
    Refuse(where, absl::StrCat("blocks nest more than ", lang::kMaxStatementDepth - 1, " deep"));
  }
  const Id inner = blocks_.size();
  blocks_.push_back({.open = true});
  std::vector<Id>& outer = blocks_[current_].steps;
  blocks_[inner].steps.assign(outer.begin() + from.steps, outer.end());
  outer.resize(from.steps);
  for (const Id id : blocks_[inner].steps) steps_[id].scope = inner;

  current_ = inner;
  ++depth_;
  // The lambda around may catch what `body` throws, and go on.
  const absl::Cleanup close = [&, around = from.block] {
    blocks_[inner].open = false;
    current_ = around;
    --depth_;
  };
  body();
  return inner;
}

Id Trace::Enclose(Where where, absl::FunctionRef<void()> body) {
  NextEpoch();
  return Nest(Here(), where, body);
}

TracedParameter* Trace::FindParameter(Id id) {
  const auto found = std::ranges::find(parameters, id, &TracedParameter::step);
  return found == parameters.end() ? nullptr : &*found;
}

Id Trace::Resolve(Id id) const {
  while (steps_[id].kind == Step::Kind::kDimension && !steps_[id].extras.empty()) {
    id = steps_[id].extras.front();
  }
  return id;
}

}  // namespace kiln::dsl::internal
