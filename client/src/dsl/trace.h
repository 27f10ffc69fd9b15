// The record of what one lambda did.
#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "kiln/dsl/builder.h"
#include "kiln/dsl/entry.h"

namespace kiln::dsl::internal {

class Trace;

// Steps and blocks count from 1; 0 means none.
using Id = uint32_t;
using Ids = std::vector<Id>;

struct Step {
  enum class Kind : uint8_t {
    // Leaves, which are written out wherever they are used.
    kLiteral,
    kCount,
    kText,
    kType,
    kBuiltin,
    kParameter,
    kDimension,
    kCounter,
    // Parts of the one step that follows them.
    kRange,
    kList,
    kPlace,
    // Values and views, which get a name if they need one.
    kUnary,
    kBinary,
    kLogical,
    kMath,
    kCall,
    kCollective,
    kConvert,
    kRead,
    kIndex,
    // The value of the block that it ends.
    kYield,
    // Statements.
    kEffect,
    kDeclare,
    kAssign,
    kIf,
    kFor,
    kParallel,
    kWhile,
    kBreak,
    kContinue,
    kReturn,
    kEmit,
    kAssert,
    kPrint,
    kLaunch,
  };
  enum class Form : uint8_t { kPlain, kComponent, kArray, kSharedArray, kTable };

  bool IsValue() const { return kind >= Kind::kUnary && kind <= Kind::kIndex; }
  bool IsStatement() const { return kind >= Kind::kEffect; }

  Kind kind = Kind::kLiteral;
  Where where;
  // An operator, a callee, a message or the name that the user asked for.
  std::string text;
  Ids operands;
  // A call's generics, a loop's counters, or what a dimension was stated to be.
  Ids extras;
  // Of a call's generics, or of a return's operands.
  std::vector<std::string> names;
  Ids blocks;
  // What sort of subscript or declaration it is.
  Form form = Form::kPlain;
  Type type;
  Scalar number;
  std::shared_ptr<const Trace> callee;

  // The block that it is in.
  Id scope = 0;
  // Between two steps of one epoch, nothing is written and no block begins or ends.
  uint32_t epoch = 0;
  // The steps of its expression if nothing in it had a name, up to a bound.
  uint32_t weight = 1;
  // It depends only on the signature.
  bool fixed = false;
  bool trusted = false;
  // For `&&` and `||`: the right side holds a statement.
  bool acts = false;
};

using Kind = Step::Kind;

struct TracedParameter {
  Formal formal;
  Id step = 0;
  Ids dimensions;
  bool shaped = false;
  bool uninit = false;
};

[[noreturn]] void Refuse(Where where, std::string_view message);
// Unless the language could have it as a name.
void RequireIdentifier(std::string_view name, Where where);

class Trace {
 public:
  static constexpr Id kBody = 1;
  // Of an extent or a size of the grid, which the signature spells out in full.
  static constexpr uint32_t kMaxWeight = 500;

  // Makes `trace` the one that this thread adds to, for as long as it lives.
  class Activation {
   public:
    explicit Activation(Trace& trace);
    Activation(const Activation&) = delete;
    Activation& operator=(const Activation&) = delete;
    ~Activation();

   private:
    Trace* outer_;
  };

  Trace(bool graph, std::string_view name, Where where);

  // Refuses if this thread traces nothing.
  static Trace& Current(Where where);

  // The term's step, or 0 for an absent one. Refuses one of another trace or of an ended block.
  Id Use(const Term& term) const;
  Ids Use(std::span<const Term> terms) const;
  Node NodeOf(Id id) const { return {serial_, id}; }

  // Appends to the current block. A statement belongs to the epoch in which it began, `since`.
  Id Add(Step step) { return Add(std::move(step), epoch_); }
  Id Add(Step step, uint32_t since);
  // A new block that holds what was traced since `from`, and then what `body` traces.
  Id Nest(const Mark& from, Where where, absl::FunctionRef<void()> body);
  // The same for a block that may act or repeat, so that no value moves into or out of it.
  Id Enclose(Where where, absl::FunctionRef<void()> body);
  void NextEpoch() { ++epoch_; }

  Mark Here() const { return {current_, blocks_[current_].steps.size(), epoch_}; }
  const Step& operator[](Id id) const { return steps_[id]; }
  Step& operator[](Id id) { return steps_[id]; }
  const std::deque<Step>& steps() const { return steps_; }
  const std::vector<Id>& block(Id id) const { return blocks_[id].steps; }

  // Null unless the step is a parameter.
  TracedParameter* FindParameter(Id id);
  // For a dimension what it was stated to be, and for any other step itself.
  Id Resolve(Id id) const;

  const bool graph;
  const std::string name;
  const Where where;
  std::vector<TracedParameter> parameters;
  Ids groups;
  Ids threads;
  bool trusting = false;

 private:
  struct Block {
    std::vector<Id> steps;
    bool open = false;
  };

  const uint64_t serial_;
  std::deque<Step> steps_{1};
  std::vector<Block> blocks_{{}, {.open = true}};
  Id current_ = kBody;
  int depth_ = 0;
  uint32_t epoch_ = 0;
};

// Adds the step, with those operands, to the current trace.
Node Append(Step step, Terms operands = {}, Terms extras = {});

// Declares the parameters in the current trace, and gives their nodes.
std::vector<Node> DeclareParameters(std::span<const std::string_view> names,
                                    std::span<const Formal> formals, Where where);
// Gives each output whose shape was not stated that of the first input of its rank.
void DefaultShapes(Trace& trace);

}  // namespace kiln::dsl::internal
