// The core IR: concrete types, structured control flow, functions inlined, immutable values and
// explicit variables. One form serves for kernels, which a device runs, and for plans, which the
// daemon runs. ops.h says what each instruction takes.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "compiler/ir/dtype.h"
#include "compiler/ir/ops.h"
#include "compiler/ir/scalar.h"

namespace kiln::ir {

inline constexpr int kMaxRank = 8;

// Defined once, as an instruction's result or a block's argument, and visible from there to the
// end of that block. It indexes Function::types.
using Value = uint32_t;

// The shape of a cooperative matrix, and its place in `a * b + c`.
struct Tile {
  enum class Use : uint8_t { kNone, kA, kB, kC };
  Use use = Use::kNone;
  uint16_t rows = 0;
  uint16_t columns = 0;

  friend bool operator==(const Tile&, const Tile&) = default;
};

struct Type {
  enum class Kind : uint8_t { kScalar, kTile, kBuffer, kGlobal, kShared, kLocal, kTable, kLabel };
  // Of the value, or of its elements.
  DType dtype = DType::kBool;
  Kind kind = Kind::kScalar;
  // A variable that holds such a value: a scalar, tile or buffer.
  bool cell = false;
  Tile tile = {};

  friend bool operator==(const Type&, const Type&) = default;
};

inline constexpr Type kLabel = {.kind = Type::Kind::kLabel};

// A place in the source, as `kiln.v1.Position` counts it.
struct Position {
  uint32_t line = 0;
  uint32_t column = 0;
  uint32_t length = 0;
  uint32_t file = 0;

  friend auto operator<=>(const Position&, const Position&) = default;
};

struct Instruction;

struct Block {
  std::vector<Value> arguments;
  std::vector<Instruction> instructions;
};

struct Instruction {
  Op op = Op::kConstant;
  std::vector<Value> results;
  std::vector<Value> operands;
  uint64_t immediate = 0;
  std::vector<Block> blocks;
  Position position;
};

// What a message needs to know of an instruction that can fail or speak. No part of it reaches
// generated code, which knows a site by its number.
struct Site {
  // The kernel or graph that the line belongs to, or that inlined it.
  std::string owner;
  Position position;
  // The array that is indexed or allocated, or the name of what is emitted.
  std::string name;
  // For kCheck: the axis, or -1 if the array has only one.
  int axis = -1;
  // For kRequire and kPrint: the text before each value, then the text after the last.
  // For kAssert: its message, if it has one, in pieces likewise.
  std::vector<std::string> text;
  // For kPrint: the types of the values.
  std::vector<DType> dtypes;
  // For kAssert: what fails is a shape or a grid, not an `assert` of the program's.
  bool bad_shape = false;
  // In the standard library: the place there, as `std/sort.kiln:12:9`. `position` is then the
  // user's call, or in a kernel zeros, so that all calls share one program.
  std::string inside;
};

struct Function {
  // Its arguments are the function's parameters.
  Block body;
  std::vector<Type> types;
  std::vector<Site> sites;
  // The elements of each kTable, row-major.
  std::vector<std::vector<Scalar>> tables;
};

// An array that a kernel is launched with.
struct ArrayParameter {
  std::string name;
  DType dtype = DType::kF32;
  // For each subscript, how many axes of the view it stands for: one, or any number for a pack.
  std::vector<int> axes;
  bool written = false;
  // Iterations update elements that other iterations may update too (analysis/access.h).
  bool scattered = false;

  // The rank of the view.
  int rank() const;
};

// The code of one launch: one `parallel` loop or one workgroup kernel. Its body takes scalars,
// declares each array with a kGlobal whose extents are those scalars or constants, and ends in
// the grid. The plan sees to it that the extents are the view's own.
struct Kernel : Function {
  // The kernel or graph in whose text the loop stands.
  std::string name;
  Position position;
  std::vector<ArrayParameter> arrays;
  // The threads of a group, for a kWorkgroup.
  std::array<int, 3> threads = {1, 1, 1};
  // Work that the program did not spell out, such as zeroing an output. It takes device time but
  // does not count as a launch.
  bool implicit = false;

  int ThreadsInGroup() const { return threads[0] * threads[1] * threads[2]; }
};

// The arrays passed in one call, for the rule that a written one overlaps neither itself nor
// another.
struct Call {
  struct Array {
    std::string name;
    int rank = 0;
    bool written = false;
    // It may be the identical view as another argument. False if the call zeroes it first.
    bool may_be_identical = true;
  };
  std::string callee;
  std::vector<Array> arrays;
};

// A call of a kernel or graph whose constants the daemon chooses, by timing each candidate on
// copies of the arrays that the call writes.
struct Tuning {
  struct Array {
    int rank = 0;
    bool written = false;
    // The call depends on what it holds beforehand: it is not `out`.
    bool read = true;
  };
  struct Skipped {
    std::string constants;
    std::string reason;
  };
  std::string callee;
  // The arguments that are arrays. The blocks reach no other memory but their own temporaries.
  std::vector<Array> arrays;
  // For each block, its constants as text: `TILE = 8, UNROLL = 4`.
  std::vector<std::string> candidates;
  // The candidates that have no block, because they do not compile.
  std::vector<Skipped> skipped;
};

// What the daemon runs for one entry: scalar code, temporaries and launches.
//
// A view of rank R is 2 + 2R values: a buffer, the offset of its first element, R extents and
// R strides, all counted in elements. The body takes, in the signature's order, a value for each
// scalar and a view for each array that the caller gives. It matches their shapes, computes
// defaults, and allocates and zeroes outputs itself.
struct Plan : Function {
  std::string name;
  std::vector<Kernel> kernels;
  std::vector<Call> calls;
  // Where the user's text calls each `std.NAME`.
  std::vector<std::pair<std::string, Position>> library_calls;
  std::vector<Tuning> tunings;
};

// Calls `visit` on each instruction of the block and of the blocks inside it, in order.
template <typename BlockType, typename Visit>
void Walk(BlockType& block, const Visit& visit) {
  for (auto& instruction : block.instructions) {
    visit(instruction);
    for (auto& inner : instruction.blocks) Walk(inner, visit);
  }
}

}  // namespace kiln::ir
