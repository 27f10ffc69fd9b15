// The steps of a trace as expressions of the wire IR.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "client/src/dsl/trace.h"
#include "client/src/dsl/writer.h"

namespace kiln::dsl::internal {

class Speller {
 public:
  // How a literal is written: `f32(1.0)`, or `1.0` where its place gives it the same type.
  enum class Literals : uint8_t { kTyped, kBare };

  Speller(const Trace& trace, ModuleWriter& out)
      : trace_(trace), out_(out), names_(trace.steps().size()) {}

  // From now on the step is written as a name like `wanted`, which this gives.
  const std::string& GiveName(Id id, std::string_view wanted);
  bool HasName(Id id) const { return !names_[id].empty(); }

  // The step's name, placed at `user`, or if it has none its whole expression. 0 for no step.
  uint32_t Refer(Id id, Where user, Literals literals = Literals::kTyped);
  // The step's expression, which for a statement is its call.
  uint32_t Expand(Id id, Literals literals = Literals::kTyped);
  uint32_t CallOf(const Step& step, std::string_view callee);
  v1::Range RangeOf(Id id);

 private:
  Literals LiteralsOf(const Step& step, size_t operand) const;
  uint32_t Operand(const Step& step, size_t operand);
  uint32_t Subscripted(const Step& step);

  const Trace& trace_;
  ModuleWriter& out_;
  NamePool pool_;
  std::vector<std::string> names_;
};

// The operator that the language writes so, between its operands or before one.
v1::Operator OperatorOf(std::string_view text, bool prefix = false);
// The value that the block ends with.
Id YieldOf(const Trace& trace, Id block);

}  // namespace kiln::dsl::internal
