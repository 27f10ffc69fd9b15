// The functions that the compiler itself provides. Each is one row.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "compiler/check/lower.h"

namespace kiln::check {

struct Builtin;

// One call of a built-in, with as many generics and arguments as its row allows.
struct Request {
  const Builtin& builtin;
  const v1::Expression::Call& call;
  std::vector<Operand> generics;
  std::vector<Operand> arguments;

  // "the first argument of clamp"
  std::string What(size_t argument) const;
};

struct Builtin {
  enum class Where : uint8_t { kAnywhere, kPlan, kDevice, kWorkgroup };
  // How arguments are passed. Where they are evaluated, poison in one skips the call.
  enum class Takes : uint8_t { kValues, kPlaceFirst, kText };

  // A call of it, which gives its name, its number of generics and of arguments, and serves as the
  // example in messages. `...` stands for any number of arguments.
  std::string_view usage;
  Value (*lower)(Context&, const Request&);
  Where where = Where::kAnywhere;
  // For rows that share their code.
  Op op = Op::kAdd;
  Takes takes = Takes::kValues;

  std::string_view name() const { return usage.substr(0, usage.find_first_of("<(")); }
};

// array_builtins.cc
std::span<const Builtin> ArrayBuiltins();
std::optional<Array> ArrayArgument(Context& c, const Request& request, size_t argument);
std::optional<Array> WrittenArgument(Context& c, const Request& request, size_t argument);
// The `count` arguments that follow the first.
std::optional<Regs> SubscriptArguments(Context& c, const Request& request, size_t count);
// cooperative.cc
std::span<const Builtin> CooperativeBuiltins();
// partition.cc
Value Partition(Context& c, const Request& request);

// The generic as a scalar type.
std::optional<DType> ScalarGeneric(Context& c, const Request& request, size_t generic);

}  // namespace kiln::check
