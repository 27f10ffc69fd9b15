// The untyped builder under the DSL's templates. Each function adds a step to the kernel that this
// thread is tracing, or throws kiln::Error with the reason TRACE_ERROR. Names of operators and
// functions are those of the Kiln language.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <source_location>
#include <span>
#include <string_view>

#include "kiln/dtype.h"
#include "kiln/export.h"
#include "kiln/value.h"

namespace kiln::dsl::internal {

using Where = std::source_location;

struct Type {
  enum class Kind : uint8_t { kScalar, kVector, kTileA, kTileB, kTileC };

  Dtype dtype = Dtype::kBool;
  Kind kind = Kind::kScalar;
  // A vector has only rows.
  int rows = 0;
  int columns = 0;
};

// A step of a trace. It holds no pointer, so one that outlives its trace can be told and refused.
struct Node {
  uint64_t trace = 0;
  uint32_t number = 0;
};

// A node as an operand, with the place in the user's code that uses it. `{}` is an absent one.
struct Term {
  Node node;
  Where where;
};
using Terms = std::initializer_list<Term>;

// A reference to the code that traces a block. It may take the block's counters or parameters.
class Body {
 public:
  template <typename F>
  // NOLINTNEXTLINE(google-explicit-constructor)
  Body(const F& f) : object_(&f), call_(&Invoke<F>) {}

  void operator()(const Node* nodes = nullptr) const { call_(object_, nodes); }

 private:
  template <typename F>
  static void Invoke(const void* object, [[maybe_unused]] const Node* nodes) {
    if constexpr (std::invocable<const F&>) {
      (*static_cast<const F*>(object))();
    } else {
      (*static_cast<const F*>(object))(nodes);
    }
  }

  const void* object_;
  void (*call_)(const void*, const Node*);
};

// A point in the trace.
struct Mark {
  uint32_t block = 0;
  size_t steps = 0;
  uint32_t epoch = 0;
};

// Leaves.
KILN_API Term Constant(Dtype dtype, Scalar value, Where where);
// A subscript, axis or count, which needs no type.
KILN_API Term Count(Scalar value, Where where);
KILN_API Term Text(std::string_view text, Where where);
KILN_API Term TypeName(Type type, Where where);
KILN_API Node Builtin(std::string_view name, Where where);

// Expressions. One whose value is never used is left out.
KILN_API Node Unary(std::string_view op, Term operand);
KILN_API Node Binary(std::string_view op, Term left, Term right);
KILN_API Mark Here(Where where);
// `&&` or `||`. What was traced since `mark` runs only if `left` does not settle the answer.
KILN_API Node Logical(std::string_view op, Term left, Mark mark, Term right);
// A function whose operands all have one type, but for the condition of `select`.
KILN_API Node Math(std::string_view name, Terms operands);
KILN_API Node Call(std::string_view name, Terms generics, Terms operands, Where where);
// A call that threads make together, and which therefore stays just where it was traced.
KILN_API Node Collective(std::string_view name, Terms operands);
KILN_API Node Convert(Type type, Terms operands);
KILN_API Node Read(Term variable);
KILN_API Node Subscript(Term array, Terms subscripts);
KILN_API Node ComponentAt(Term vector, Term position);
KILN_API Term MakeRange(Term start, Term end, Term step, Where where);
KILN_API Node ExtentOf(Term array, int axis);
KILN_API Node LengthOf(Term array);

// Storage.
enum class Storage : uint8_t { kVar, kShared };
KILN_API Node DeclareVariable(Type type, Term initial);
KILN_API Node DeclareArray(Storage storage, Dtype dtype, Terms extents, Where where);
KILN_API Node DeclareTable(Dtype dtype, std::span<const Scalar> values, Where where);
KILN_API void Rename(Term array, std::string_view name);
// `place` is a variable, or the load of an element or a component. `op` is empty for a plain store.
KILN_API void Assign(Term place, std::string_view op, Term value);
KILN_API Node Atomic(std::string_view name, Term place, Terms operands);
KILN_API void Effect(std::string_view name, Terms operands, Where where);

// Control.
struct Branches {
  // The `if` that an `else` would belong to.
  Node last;
  // Just after the whole chain.
  Mark end;
};
KILN_API Branches Branch(Term condition, Body body);
// What was traced since the chain's end belongs to `condition`. With none this is `else`.
KILN_API Branches BranchAgain(Branches branches, Term condition, Body body);
KILN_API void CountedLoop(bool parallel, std::span<const Term> ranges, Body body);
// `test` must end with `Yield`.
KILN_API void ConditionalLoop(Body test, Body body, Where where);
KILN_API void Yield(Term condition);
KILN_API void Jump(bool leaves_loop, Where where);
KILN_API void Trust(Body body, Where where);
KILN_API void Assertion(Term condition, std::string_view message);
KILN_API void PrintLine(Terms values);

// Graphs.
struct Named {
  std::string_view name;
  Term value;
};
KILN_API void Leave(std::span<const Named> results, Where where);
KILN_API void Send(Named snapshot);
KILN_API void CallLibrary(std::string_view name, const Generics& generics, Terms operands,
                          Where where);

// The signature. An absent extent is left to the caller.
KILN_API void StateShape(Term array, std::span<const Term> extents);
KILN_API void StateUninit(Term array);
KILN_API void StateGrid(std::span<const Term> groups, std::span<const Term> threads, Where where);

}  // namespace kiln::dsl::internal
