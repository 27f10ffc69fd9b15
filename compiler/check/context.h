// The state of lowering one entry. Checking is lowering with the result thrown away, so the two
// cannot disagree.
#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/functional/function_ref.h"
#include "absl/strings/str_cat.h"
#include "compiler/check/ledger.h"
#include "compiler/check/reuse.h"
#include "compiler/check/unit.h"
#include "compiler/check/value.h"
#include "compiler/ir/builder.h"
#include "compiler/ir/target.h"
#include "compiler/lang/diagnostic.h"

namespace kiln::check {

// Gives a variable another value until the end of the scope.
template <typename T>
class Override {
 public:
  Override(T& variable, std::type_identity_t<T> value)
      : variable_(variable), old_(std::exchange(variable, std::move(value))) {}
  Override(const Override&) = delete;
  Override& operator=(const Override&) = delete;
  ~Override() { variable_ = std::move(old_); }

 private:
  T& variable_;
  T old_;
};

// A value, and the expression that gave it.
struct Operand {
  Value value;
  Position position;
  const Unit* unit = nullptr;
  uint32_t expression = 0;

  Operand With(Value other) const { return {std::move(other), position, unit, expression}; }
  // The expression as it would be written, or `...` if it is long.
  std::string Text() const;
};

// A function of the core IR that is being written.
struct Writer {
  explicit Writer(ir::Function& function) : builder(function) {}

  ir::Builder builder;
  // Positions in Function::tables, by contents, start, size and type.
  std::map<std::tuple<std::shared_ptr<const Table::Contents>, int64_t, int64_t, DType>, uint64_t>
      tables;
  int64_t local_bytes = 0;
};

// The kernel that is being written, and what it takes from the plan.
struct Launch {
  ir::Kernel kernel;
  Writer writer{kernel};
  // The plan's value for each parameter, and the other way round.
  Regs arguments;
  absl::flat_hash_map<Reg, Reg> parameters;
  // The plan's variables, each read once.
  absl::flat_hash_map<Reg, Reg> cells;
  // The plan's view and the kGlobal, for each of Kernel::arrays.
  std::vector<std::pair<Array, Reg>> arrays;

  // The grid, once its block is open.
  bool workgroup = false;
  Regs grid_operands;
  Regs grid_arguments;
  std::vector<ir::Instruction> shared;
  int64_t shared_bytes = 0;

  // Its text is the standard library's.
  bool library = false;
  // For KernelMemo: it depends on nothing but the values of the names around it; their strides are
  // among what it depends on; the ways in which it has written to the plan's arrays.
  bool reusable = true;
  bool takes_strides = false;
  absl::flat_hash_set<std::pair<Origin*, Op>> writes;
};

struct Binding {
  // A kSibling is the counter of an earlier range of the `parallel` loop whose bounds are read.
  enum class Role : uint8_t { kLet, kVar, kParameter, kCounter, kSibling, kDimension, kGeneric };
  Value value;
  Role role = Role::kLet;
  // The function that its values belong to.
  Writer* home = nullptr;
};

// Where a `break`, `continue` or `return` goes.
struct Exit {
  Reg label = 0;
  Op op = Op::kBreak;
  // The block whose end leads there anyway.
  int block = -1;
  // Some statement leaves by it, and some instruction does.
  bool reached = false;
  bool used = false;
};

// One inlined call, or one module-level definition.
struct Frame {
  struct Loop {
    // Null for a `parallel` loop.
    Exit* leave = nullptr;
    Exit* next = nullptr;
  };

  const Unit* unit = nullptr;
  const v1::Function* function = nullptr;
  Frame* caller = nullptr;
  Position call_site;
  // The kernel or graph that sites are put down to.
  std::string_view owner;
  // What its generics are, for messages.
  std::string generics;

  absl::flat_hash_map<std::string_view, std::vector<Binding>> names;
  std::vector<std::string_view> declared;
  std::vector<Loop> loops;

  Exit* exit = nullptr;
  Type result_type;
  // The result passes through these if a `return` is nested, and is `result` otherwise.
  Regs result_cells;
  Value result;
  // A branch depended on poison, so it is not known which statements are reached.
  bool uncertain = false;

  bool Is(v1::Function::Kind kind) const { return function != nullptr && function->kind() == kind; }
};

// What the entries of a module share.
struct Session {
  Session(const v1::Module& module, ir::Target device, bool library = false)
      : unit(module, library), target(std::move(device)) {}

  Unit unit;
  ir::Target target;
  // No arguments are at hand, and nothing will run.
  bool checking = false;
  // As Instance::tuning.
  bool tuning = false;
  // The module is std/math.kiln.
  bool math = false;

  lang::Diagnostics diagnostics;
  absl::flat_hash_set<std::string> reported;
  // The kernels that have been reviewed, as text.
  absl::flat_hash_set<std::string> reviewed;
  // Functions in whose body an error has been met. Calls of them are not inlined again.
  absl::flat_hash_set<const v1::Function*> broken;
  int64_t work = 0;
  int64_t library_work = 0;

  // Module-level constants and types, by their definition; nothing while it is being evaluated.
  absl::flat_hash_map<const Unit::Item*, std::optional<Value>> items;
  std::deque<StructType> structs;
  ir::Function scratch;
  Writer constants{scratch};
};

// A place in the standard library, or none.
struct LibraryPlace {
  const Unit* unit = nullptr;
  const v1::Position* position = nullptr;

  // `std/sort.kiln:12:9`, or an empty string.
  std::string Text() const;
};

struct Context {
  explicit Context(Session& shared) : session(shared) {}

  // The builder of the plan or of the open kernel.
  ir::Builder& b() const;
  // Statements here run in the daemon and may launch kernels.
  bool InPlan() const { return writer == &host && !frame->Is(v1::Function::KIND_FN); }
  // The text being lowered is the standard library's, and not the module's.
  bool InLibrary() const {
    return frame != nullptr && frame->unit->library() && frame->unit != &session.unit;
  }
  bool failed() const { return errors > 0; }
  Point point() const { return {region, exits}; }
  // Every run of the candidate that is being lowered comes here.
  bool certain() const { return certain_region == region; }

  // Reports once for each place, and gives poison.
  template <typename... Pieces>
  Value Error(Position where, const Pieces&... pieces) {
    Report(lang::Diagnostic::Severity::kError, where, absl::StrCat(pieces...));
    return {};
  }
  void Report(lang::Diagnostic::Severity severity, Position where, std::string message);
  // Counts work. Once it is false everything is poison and nothing more is reported.
  bool Spend(int64_t amount = 1);
  // Ends the lowering for a limit that was passed.
  void Stop(std::string message);
  Position Locate(const v1::Position& where) const;
  uint64_t Site(ir::Site site);

  void Declare(std::string_view name, Value value, Binding::Role role) const;
  const Binding* Find(std::string_view name) const;

  Reg Apply(Op op, Regs operands);
  Reg Index(int64_t value) const { return b().Index(value); }
  Reg Product(const Regs& factors);
  std::optional<int64_t> Known(Reg value) const;
  // Runs `write` as the contents of a block that the caller has opened. A run may pass it by or
  // repeat it unless it is `straight`.
  void Inside(absl::FunctionRef<void()> write, bool straight = false);
  void If(Reg condition, absl::FunctionRef<void()> then, absl::FunctionRef<void()> otherwise);

  Session& session;
  ir::Plan plan;
  Writer host{plan};
  Ledger ledger{plan};
  KernelMemo memo;
  // The plan's values that are the extent of some array.
  absl::flat_hash_set<Reg> extents;

  Writer* writer = &host;
  Launch* launch = nullptr;
  Frame* frame = nullptr;
  Position position;
  LibraryPlace inside;
  // The statement is `trusted`; the places that have been lowered as part of one.
  bool trusting = false;
  std::set<Position> trusted;

  // A `fn` is checked by itself, so a value that is not constant here may be where it is called.
  bool lone_fn = false;
  // The entry has packs, and how many axes they hold is not known.
  bool open_ranks = false;
  // The size of a group is not known.
  bool open_threads = false;
  // Code was left out for poison.
  bool partial = false;
  // The errors met so far, repeats included.
  int errors = 0;
  bool stopped = false;
  int64_t work = 0;
  int nesting = 0;
  int block_depth = 0;
  int blocks = 0;
  int block = 0;
  int region = 0;
  int exits = 0;
  // While a candidate is lowered: the region that all its runs reach, if one is open.
  std::optional<int> certain_region;
  int candidates = 0;
  // How often a failed candidate's diagnostics have been taken back.
  int retractions = 0;
};

// Ends the names that are declared during its life.
class NameScope {
 public:
  explicit NameScope(Frame& frame) : frame_(frame), size_(frame.declared.size()) {}
  NameScope(const NameScope&) = delete;
  NameScope& operator=(const NameScope&) = delete;
  ~NameScope();

 private:
  Frame& frame_;
  size_t size_;
};

// One level of recursion into the text at `position`.
class Visit {
 public:
  Visit(Context& c, const v1::Position& position);
  Visit(const Visit&) = delete;
  Visit& operator=(const Visit&) = delete;
  ~Visit();

 private:
  Context& c_;
  Position outer_;
  LibraryPlace outer_inside_;
};

}  // namespace kiln::check
