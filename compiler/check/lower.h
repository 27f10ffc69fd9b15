// The steps of lowering, file by file. They call one another as the grammar does. One that gives
// poison or nothing has reported why, or was given poison.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "compiler/check/context.h"

namespace kiln::check {

using Arguments = google::protobuf::RepeatedPtrField<v1::Argument>;

// names.cc: what names and types stand for.
Value Lookup(Context& c, std::string_view name, const Arguments& generics);
Value EvaluateItem(Context& c, const Unit::Item& item);
// Case does not count.
size_t EditDistance(std::string_view a, std::string_view b);
bool IsBuiltinType(std::string_view name);
bool IsDerivedType(std::string_view name);
Type BuiltinType(Context& c, std::string_view name, const Arguments& generics);
Value UnknownName(Context& c, std::string_view name, bool called);
Type NamedType(Context& c, uint32_t id);
// An array can hold values of the type.
bool RequireUniform(Context& c, const Type& element, Position position);
// The type, or for an array that of its elements.
Type ElementType(Context& c, const v1::Type& type);

// convert.cc: from operands to typed values.
Data ScalarData(Context& c, Reg value);
Data Zeros(Context& c, const Type& type);
std::optional<ir::Scalar> Fit(Context& c, const Literal& literal, DType dtype, Position position);
// `what` names the place, as in "the argument x of f".
std::optional<Data> Convert(Context& c, const Operand& operand, const Type& type,
                            std::string_view what);
// A vector of literals as one of this scalar type, if they can be. Anything else stays as it is.
Value Retype(Context& c, const Operand& operand, DType dtype);
// With the type that it has, or i32 or f32.
std::optional<Data> Typed(Context& c, const Operand& operand, std::string_view what);
std::optional<Reg> ToBool(Context& c, const Operand& operand, std::string_view what);
// From any integer type.
std::optional<Reg> ToIndex(Context& c, const Operand& operand, std::string_view what);
std::optional<int64_t> ToConstant(Context& c, const Operand& operand, std::string_view what,
                                  int64_t low, int64_t high);
std::optional<Array> ToArray(Context& c, const Operand& operand, std::string_view what);

// construct.cc: `f32(x)`, `vec<f32, 3>(x, y, z)`, `Point(x = 1, y = 2)`.
Value Construct(Context& c, const Type& type, const Arguments& arguments);
Value LiteralVector(Context& c, std::vector<Literal> literals);
Value ConstructVector(Context& c, const Arguments& arguments);

// operators.cc. `spelling` is the operator or function, for messages.
Value Arithmetic(Context& c, Op op, std::vector<Operand> operands, std::string_view spelling);
Value Binary(Context& c, v1::Operator op, const Operand& left, const Operand& right);
Value Unary(Context& c, v1::Operator op, const Operand& operand);
Value Select(Context& c, const Operand& condition, const Operand& a, const Operand& b);

// A tile whose every element `compute` gives from `elements`, which stand for those of `tiles`.
Value MapTiles(Context& c, const Type& type, const Regs& tiles, const Regs& elements,
               absl::FunctionRef<std::optional<Reg>()> compute);

// expression.cc. `Refer` leaves a variable or element as a Place, where `Evaluate` reads it.
Operand Refer(Context& c, uint32_t id);
Operand Evaluate(Context& c, uint32_t id);

// place.cc
Value Load(Context& c, const Value& value);
void Store(Context& c, const Place& place, const Data& data);
// The safe `+=` family.
void Update(Context& c, const Place& place, Op op, const Data& data);
// Reports why the target cannot be written, or gives its place.
const Place* Writable(Context& c, const Operand& target);
bool RequireWritable(Context& c, const Array& array, Position position);
// Notes that the array is written by `op`, which is kStore for a plain store.
void NoteWrite(Context& c, const Array& array, Op op);
// That would be an error: `op` needs a value to start from, and an `out` array has none yet.
bool StartsFromZeros(const Array& array, Op op);
Value Member(Context& c, const Operand& base, std::string_view name);
// A component of a vector, or a row of a matrix.
Value Component(Context& c, const Operand& base, const Operand& subscript);
// `candidates[index]`, or zero if there is no such.
Reg Pick(Context& c, Reg index, const Regs& candidates);

// view.cc
struct Subscript {
  // An index, or else a range whose parts are all optional.
  std::optional<Reg> index;
  std::optional<Reg> start;
  std::optional<Reg> end;
  std::optional<Reg> step;
};
// Whether 0 <= index < extent; the run fails if not. `axis` is -1 if there is only one.
Reg Check(Context& c, std::string_view name, int axis, Reg index, Reg extent);
Reg Check(Context& c, const Array& array, int axis, Reg index);
// The element at subscripts that the guard vouches for.
Place ElementAt(Context& c, const Array& array, const Access& access);
Place CheckedElement(Context& c, const Array& array, const Regs& subscripts);
Access ToRoot(Context& c, const Mapped& mapped, Access access);
Array Slice(Context& c, Array array, std::span<const Subscript> subscripts);
Array Permute(Context& c, Array array, const std::vector<int>& order);
Array Reshape(Context& c, Array array, Regs extents);
// A view with these subscripts, which `apply` turns into those of `array`.
Array Remap(Context& c, Array array, Regs extents, std::vector<int> along,
            std::function<void(Access&)> apply);
Array RootArray(Context& c, Reg root, const Type& element, Regs extents);
// The subscripts of the element at this position in row-major order.
Regs Unflatten(Context& c, Reg position, const Regs& extents);

// packs.cc: subscripts that stand for several axes.
// The extents of the axes, with packs taken apart.
Regs Axes(const Array& array);
// How many of those each subscript stands for.
std::vector<int> Groups(const Array& array);
// Makes each subscript stand for so many of `Axes`.
Array Regroup(Context& c, Array array, const std::vector<int>& groups);
// All the subscripts as one.
Array Flatten(Context& c, const Array& array);

// table.cc
Value ListOf(Context& c, const v1::Expression::List& list);
std::optional<Table> TypedTable(Context& c, const Table& table, const Type& element);
// The operand as a table of the array type that is declared for it.
Value DeclaredTable(Context& c, std::string_view name, const v1::Type& type,
                    const Operand& operand);
// `element` is the type that an untyped table takes, if it is known.
std::optional<Array> TableArray(Context& c, const Table& table, const Type& element);
Value TableElement(Context& c, const Table& table, std::string_view name, const Regs& subscripts);

// storage.cc: making, filling and sending whole arrays.
struct Shape {
  Regs axes;
  std::vector<int> groups;
};
std::optional<Shape> EvaluateShape(Context& c, const v1::Shape& shape);
// A buffer in the plan, with any contents.
std::optional<Array> Allocate(Context& c, std::string_view name, const Type& element, Shape shape);
// Zeroed: a temporary in the plan, and elsewhere local or shared memory.
std::optional<Array> NewArray(Context& c, std::string_view name, const Type& element, Shape shape,
                              bool shared = false);
void Zero(Context& c, const Array& array);
void Fill(Context& c, const Array& array, const Data& value);
void Copy(Context& c, const Operand& source, const Array& to, bool implicit);
// kEmit or kResult.
void Send(Context& c, Op op, std::string_view name, const Operand& operand);

// A message with run-time numbers in it.
struct Message {
  std::vector<std::string> text = {""};
  Regs values;

  Message& Add(std::string_view piece);
  Message& Add(Reg value);
  Message& Add(const Regs& shape);
};
// A compile error if the condition is known to be false, and otherwise a test at run time. Gives
// what must guard the accesses that rely on it.
Reg Require(Context& c, Reg condition, const Message& message);
// Requires two shapes to be the same. A kernel's fault has no room for them whole, so it gives the
// message for one axis.
Reg RequireEqual(Context& c, const Regs& a, const Regs& b, const Message& all,
                 absl::FunctionRef<Message(size_t)> one);
Reg AllEqual(Context& c, const Regs& a, const Regs& b);

// launch.cc: kernels, and what they take from the plan.
// The binding's value in the function that is being written.
Value Import(Context& c, const Value& value, const Writer& home);
// A value that no name holds, as a scalar or as an extent, needs a note in Launch for KernelMemo.
Reg Capture(Context& c, Reg value);
// The size as a value of the plan, if it is the extent of some array there.
std::optional<Reg> ExtentInPlan(Context& c, uint32_t id, std::string_view what);
// A launch takes the two views of the plan as one array.
bool SameView(const Array& a, const Array& b);
// `kernel` is the ledger's number.
void EmitLaunch(Context& c, size_t kernel, Regs scalars, std::span<const Array* const> arrays,
                Origin* zeroed = nullptr);
void AppendView(const Strided& view, Regs& operands);
// A kernel that the compiler writes. `body` gets the position in 0..count, or runs once.
void Generate(Context& c, std::string_view name, bool implicit, std::optional<Reg> count,
              absl::FunctionRef<void(Reg)> body, Origin* zeroed = nullptr);
void LowerParallel(Context& c, const v1::Statement::Parallel& loop);
void LowerWorkgroup(Context& c, const v1::Function& function);
// Runs `body` as if in a workgroup kernel, and discards its code.
void Rehearse(Context& c, absl::FunctionRef<void()> body);

// generics.cc and signature.cc
// One combination of a function's candidates.
struct Choice {
  // For each generic, a position in its list.
  std::vector<int> picks;
  // What `BindGenerics` made of them: `TILE = 8, UNROLL = 4`.
  std::string constants;
};
struct Invocation {
  const Unit* unit = nullptr;
  const v1::Function* function = nullptr;
  // One for each generic and each parameter; nothing where the caller leaves it out.
  std::vector<std::optional<Operand>> generics;
  std::vector<std::optional<Operand>> arguments;
  // The arguments come from outside the module.
  bool entry = false;
  // Without it, each list gives its first.
  Choice* choice = nullptr;
};
// Each declares names in the callee's frame, which is the current one.
bool BindGenerics(Context& c, const Invocation& call);
bool BindParameters(Context& c, const Invocation& call);
// An array of the plan as one call sees it.
Array Receive(Context& c, Array array, std::string_view name, bool writable);
// An array that the plan takes as a parameter.
Array PlanArray(Context& c, std::string_view name, const Type& element, int rank);
// Refuses at run time a written array that overlaps another of the call, or with `itself`, itself.
void RequireDisjoint(Context& c, std::string_view callee, std::span<const Array> arrays,
                     bool itself);

// call.cc
Value Call(Context& c, const v1::Expression::Call& call);
// The rules of a signature that hold whatever its types are. `Inline` relies on them.
bool CheckDeclaration(Context& c, const Unit& unit, const v1::Function& function);
Value Inline(Context& c, const Invocation& call);

// candidates.cc
// The caller leaves out some constant that has a list.
bool HasCandidates(const Invocation& call);
Value InlineCandidates(Context& c, const Invocation& call);

// builtins.cc. Each gives nothing if there is no built-in of that name.
std::optional<Value> CallBuiltin(Context& c, const v1::Expression::Call& call);
std::optional<Value> BuiltinValue(Context& c, std::string_view name);
std::vector<std::string_view> BuiltinNames();

// statement.cc and control.cc. Those that give a bool say whether a run can reach their end.
bool LowerBlock(Context& c, const v1::Block& block);
bool LowerIf(Context& c, const v1::Statement::If& statement);
bool LowerSwitch(Context& c, const v1::Statement::Switch& statement);
bool LowerFor(Context& c, const v1::Statement::For& loop);
bool LowerWhile(Context& c, const v1::Statement::While& loop);
void Leave(Context& c, Exit& exit);
// Runs `write` with an exit to its end, which costs a kScope only if it is used. Without
// `needed`, it may be taken only from the block that is open now.
void WithExit(Context& c, bool needed, absl::FunctionRef<void(Exit&)> write);
struct Bounds {
  Reg start = 0;
  Reg end = 0;
  Reg step = 0;
};
// 1 if there is none.
std::optional<Reg> EvaluateStep(Context& c, uint32_t id);

}  // namespace kiln::check
