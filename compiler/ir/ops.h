#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

#include "compiler/ir/dtype.h"

namespace kiln::ir {

// Every operation of the core IR. Comments read `results = op operands #immediate`. A `guard` is
// a bool: where it is false the access does not happen and gives zero. Subscripts are `index`
// values, one for each axis. A `view` is a buffer, an offset, then extents and strides (ir.h).
// clang-format off
enum class Op : uint8_t {
  // Arithmetic. These mean what docs/language.md says; passes make devices agree.
  kAdd, kSub, kMul, kDiv, kRem, kNeg, kAbs, kMin, kMax, kFloorDiv, kFloorMod, kCeilDiv,
  kAnd, kOr, kXor, kNot, kShl, kShr,
  kEqual, kNotEqual, kLess, kLessEqual,
  kMulHi, kAddSat, kSubSat, kPopcount, kClz, kCtz, kReverseBits,
  kFma, kFmin, kFmax, kCopysign, kIsNan, kIsInf, kIsFinite,
  kFloor, kCeil, kRound, kTrunc, kSqrt, kRsqrt,
  // Written in Kiln, in std/math.kiln.
  kExp, kExp2, kExpm1, kLog, kLog2, kLog10, kLog1p, kPow, kCbrt, kHypot, kFmod,
  kSin, kCos, kTan, kAsin, kAcos, kAtan, kAtan2,
  kSinh, kCosh, kTanh, kAsinh, kAcosh, kAtanh, kErf, kErfc,
  // The device's own f32 instructions, as accurate as Vulkan promises and no more.
  kNativeExp2, kNativeLog2,
  kSelect,    // value = select condition, if_true, if_false
  kCast,      // To the result's type.
  kBitcast,   // To the result's type, which has the same size.
  kWithin,    // value = within value, lowest, highest: a pass's promise, true where it is used
  kConstant,  // value = constant #bits

  // Variables and arrays.
  kVariable,  // cell = variable initial_value
  kGet,       // value = get cell
  kSet,       // set cell, value
  kGlobal,    // array = global extents... #position in Kernel::arrays; outside the grid
  kShared,    // array = shared constant_extents...; zeroed, at the top of a kWorkgroup's block
  kLocal,     // array = local constant_extents...; zeroed each time it is reached
  kTable,     // array = table constant_extents... #position in Function::tables; read only
  kLoad,      // value = load array, guard, subscripts...
  kStore,     // store array, guard, subscripts..., value
  kUpdate,    // update array, guard, subscripts..., value #Op: the safe `+=` family
  kAtomic,    // old = atomic array, guard, subscripts..., value #Op; kStore exchanges
  kCompareExchange,  // old = compare_exchange array, guard, subscripts..., expected, value

  // Faults and output. In a plan a failure ends the run at once. On a device it is recorded, the
  // thread goes on, and the run fails afterwards.
  kCheck,    // ok = check index, extent #site: is 0 <= index < extent?
  kAssert,   // ok = assert condition #site; two integers may follow, for the site's text
  kPrint,    // print values... #site

  // Control flow. The first argument of a loop's or scope's block is its label.
  kIf,        // if condition {then} {else}
  kLoop,      // loop {label}: repeats until it is left
  kFor,       // for start, end, step {label, counter}; all `index`. With a negative step it counts
              // down while counter > end; with a zero step it runs no trips. It never wraps.
  kScope,     // scope {label}: runs once
  kBreak,     // break label: leaves that loop or scope, however far out; ends its block
  kContinue,  // continue label: ends this trip of that loop, or this thread's part of the grid

  // The grid: the last instruction of a kernel's body. What stands before it is the same for all
  // threads, and may load from arrays that the kernel does not write.
  kParallel,   // parallel (start, end)... {label, counters...}; with no ranges it runs once
  kWorkgroup,  // workgroup groups_x, _y, _z {label, group_x, _y, _z, thread_x, _y, _z}

  // Cooperation, inside a kWorkgroup.
  kBarrier,
  kLaneId,          // index = lane_id
  kSubgroupId,      // index = subgroup_id
  kBallot,          // u64 = ballot condition
  kShuffle,         // value = shuffle value, lane (an index, taken modulo the subgroup's size)
  kSubgroupReduce,  // value = subgroup_reduce value #Op
  kSubgroupScan,    // value = subgroup_scan value #Op; inclusive
  // Cooperative matrices. A tile covers the last two axes of its array from the subscripts on;
  // with #1 its rows run along the last axis instead. Arithmetic and kCast take tiles too.
  kTileFill,    // tile = tile_fill value
  kTilePart,    // tile = tile_part tile #number: a block of it, counting blocks in row-major order
  kTileLoad,    // tile = tile_load array, guard, subscripts... #transposed
  kTileStore,   // tile_store array, guard, subscripts..., tile #transposed
  kTileMulAdd,  // tile = tile_mul_add a, b, c
  kTileMap,     // tile = tile_map tiles... {elements...}; the block ends in kYield

  // Plans only.
  kRequire,    // require condition, values... #site: INVALID_ARGUMENT unless it holds
  kAllocate,   // buffer = allocate extents... #site; contents undefined. Refuses a negative or
               // overflowing shape. The buffer lives while a value or cell refers to it.
  kBufferLen,  // index = buffer_len buffer
  kRead,       // value = read buffer, offset: waits for the device
  kWrite,      // write buffer, offset, value
  kLaunch,     // launch scalars..., views... #position in Plan::kernels
  kDisjoint,   // [ok =] disjoint views... #position in Plan::calls: refuses, unless it gives ok
  kTune,       // tune views... #position in Plan::tunings {candidate}...: runs one of the blocks,
               // which the daemon chooses. No label leads out of one, nor does any value.
  kOutput,     // output buffer, extents... #parameter: what the plan allocated for that `out`
  kEmit,       // emit buffer, offset, extents... #site, for row-major elements; or emit value #site
  kResult,     // As kEmit, for a graph's named result.

  kYield,  // yield value: the result of a function or of a kTileMap's block; ends it

  // Made by passes (compiler/passes/lowered.h).
  kAssume, kPhase, kScratch, kSlot, kBuiltin, kFault, kStopRequested,
};
// clang-format on

// The immediate of a kBuiltin.
enum class Builtin : uint8_t {
  kGroup,
  // Within the group.
  kThread,
  kPhase,
  // The groups of phase 0. MapToThreads replaces it.
  kGroupCount,
  // A zero that the driver cannot know for one.
  kHiddenZero,
};

// The types that an operation takes and gives. T is one type from the operation's set.
enum class Form : uint8_t {
  kUnary,      // T -> T
  kBinary,     // T, T -> T
  kTernary,    // T, T, T -> T
  kCompare,    // T, T -> bool
  kPredicate,  // T -> bool
  kPure,       // Its own rule; the result depends only on the operands and the immediate.
  kRead,       // Its own rule; no effect, but the result depends on when it runs.
  kEffect,     // Its own rule; it must run even if nothing uses its results.
};

struct OpInfo {
  Op op;
  std::string_view name;
  Form form;
  TypeSet types = kAnyType;
  // Programs call it by this name.
  bool callable = false;
};

// clang-format off
inline constexpr auto kOps = std::to_array<OpInfo>({
    {Op::kAdd,             "add",              Form::kBinary,    kNumbers},
    {Op::kSub,             "sub",              Form::kBinary,    kNumbers},
    {Op::kMul,             "mul",              Form::kBinary,    kNumbers},
    {Op::kDiv,             "div",              Form::kBinary,    kNumbers},
    {Op::kRem,             "rem",              Form::kBinary,    kNumbers},
    {Op::kNeg,             "neg",              Form::kUnary,     kNumbers},
    {Op::kAbs,             "abs",              Form::kUnary,     kNumbers, true},
    {Op::kMin,             "min",              Form::kBinary,    kNumbers, true},
    {Op::kMax,             "max",              Form::kBinary,    kNumbers, true},
    {Op::kFloorDiv,        "floor_div",        Form::kBinary,    kIntegers, true},
    {Op::kFloorMod,        "floor_mod",        Form::kBinary,    kIntegers, true},
    {Op::kCeilDiv,         "ceil_div",         Form::kBinary,    kIntegers, true},
    {Op::kAnd,             "and",              Form::kBinary,    kBitwise},
    {Op::kOr,              "or",               Form::kBinary,    kBitwise},
    {Op::kXor,             "xor",              Form::kBinary,    kBitwise},
    {Op::kNot,             "not",              Form::kUnary,     kBitwise},
    {Op::kShl,             "shl",              Form::kBinary,    kIntegers},
    {Op::kShr,             "shr",              Form::kBinary,    kIntegers},
    {Op::kEqual,           "equal",            Form::kCompare,   kAnyType},
    {Op::kNotEqual,        "not_equal",        Form::kCompare,   kAnyType},
    {Op::kLess,            "less",             Form::kCompare,   kNumbers},
    {Op::kLessEqual,       "less_equal",       Form::kCompare,   kNumbers},
    {Op::kMulHi,           "mul_hi",           Form::kBinary,    kIntegers, true},
    {Op::kAddSat,          "add_sat",          Form::kBinary,    kIntegers, true},
    {Op::kSubSat,          "sub_sat",          Form::kBinary,    kIntegers, true},
    {Op::kPopcount,        "popcount",         Form::kUnary,     kIntegers, true},
    {Op::kClz,             "clz",              Form::kUnary,     kIntegers, true},
    {Op::kCtz,             "ctz",              Form::kUnary,     kIntegers, true},
    {Op::kReverseBits,     "reverse_bits",     Form::kUnary,     kIntegers, true},
    {Op::kFma,             "fma",              Form::kTernary,   kFloats, true},
    {Op::kFmin,            "fmin",             Form::kBinary,    kFloats, true},
    {Op::kFmax,            "fmax",             Form::kBinary,    kFloats, true},
    {Op::kCopysign,        "copysign",         Form::kBinary,    kFloats, true},
    {Op::kIsNan,           "isnan",            Form::kPredicate, kFloats, true},
    {Op::kIsInf,           "isinf",            Form::kPredicate, kFloats, true},
    {Op::kIsFinite,        "isfinite",         Form::kPredicate, kFloats, true},
    {Op::kFloor,           "floor",            Form::kUnary,     kFloats, true},
    {Op::kCeil,            "ceil",             Form::kUnary,     kFloats, true},
    {Op::kRound,           "round",            Form::kUnary,     kFloats, true},
    {Op::kTrunc,           "trunc",            Form::kUnary,     kFloats, true},
    {Op::kSqrt,            "sqrt",             Form::kUnary,     kFloats, true},
    {Op::kRsqrt,           "rsqrt",            Form::kUnary,     kFloats, true},
    {Op::kExp,             "exp",              Form::kUnary,     kFloats, true},
    {Op::kExp2,            "exp2",             Form::kUnary,     kFloats, true},
    {Op::kExpm1,           "expm1",            Form::kUnary,     kFloats, true},
    {Op::kLog,             "log",              Form::kUnary,     kFloats, true},
    {Op::kLog2,            "log2",             Form::kUnary,     kFloats, true},
    {Op::kLog10,           "log10",            Form::kUnary,     kFloats, true},
    {Op::kLog1p,           "log1p",            Form::kUnary,     kFloats, true},
    {Op::kPow,             "pow",              Form::kBinary,    kFloats, true},
    {Op::kCbrt,            "cbrt",             Form::kUnary,     kFloats, true},
    {Op::kHypot,           "hypot",            Form::kBinary,    kFloats, true},
    {Op::kFmod,            "fmod",             Form::kBinary,    kFloats, true},
    {Op::kSin,             "sin",              Form::kUnary,     kFloats, true},
    {Op::kCos,             "cos",              Form::kUnary,     kFloats, true},
    {Op::kTan,             "tan",              Form::kUnary,     kFloats, true},
    {Op::kAsin,            "asin",             Form::kUnary,     kFloats, true},
    {Op::kAcos,            "acos",             Form::kUnary,     kFloats, true},
    {Op::kAtan,            "atan",             Form::kUnary,     kFloats, true},
    {Op::kAtan2,           "atan2",            Form::kBinary,    kFloats, true},
    {Op::kSinh,            "sinh",             Form::kUnary,     kFloats, true},
    {Op::kCosh,            "cosh",             Form::kUnary,     kFloats, true},
    {Op::kTanh,            "tanh",             Form::kUnary,     kFloats, true},
    {Op::kAsinh,           "asinh",            Form::kUnary,     kFloats, true},
    {Op::kAcosh,           "acosh",            Form::kUnary,     kFloats, true},
    {Op::kAtanh,           "atanh",            Form::kUnary,     kFloats, true},
    {Op::kErf,             "erf",              Form::kUnary,     kFloats, true},
    {Op::kErfc,            "erfc",             Form::kUnary,     kFloats, true},
    {Op::kNativeExp2,      "native_exp2",      Form::kUnary,     kFloats, true},
    {Op::kNativeLog2,      "native_log2",      Form::kUnary,     kFloats, true},
    {Op::kSelect,          "select",           Form::kPure},
    {Op::kCast,            "cast",             Form::kPure},
    {Op::kBitcast,         "bitcast",          Form::kPure},
    {Op::kWithin,          "within",           Form::kPure},
    {Op::kConstant,        "constant",         Form::kPure},
    {Op::kVariable,        "variable",         Form::kRead},
    {Op::kGet,             "get",              Form::kRead},
    {Op::kSet,             "set",              Form::kEffect},
    {Op::kGlobal,          "global",           Form::kPure},
    {Op::kShared,          "shared",           Form::kRead},
    {Op::kLocal,           "local",            Form::kRead},
    {Op::kTable,           "table",            Form::kPure},
    {Op::kLoad,            "load",             Form::kRead},
    {Op::kStore,           "store",            Form::kEffect},
    {Op::kUpdate,          "update",           Form::kEffect},
    {Op::kAtomic,          "atomic",           Form::kEffect},
    {Op::kCompareExchange, "compare_exchange", Form::kEffect},
    {Op::kCheck,           "check",            Form::kEffect},
    {Op::kAssert,          "assert",           Form::kEffect},
    {Op::kPrint,           "print",            Form::kEffect},
    {Op::kIf,              "if",               Form::kEffect},
    {Op::kLoop,            "loop",             Form::kEffect},
    {Op::kFor,             "for",              Form::kEffect},
    {Op::kScope,           "scope",            Form::kEffect},
    {Op::kBreak,           "break",            Form::kEffect},
    {Op::kContinue,        "continue",         Form::kEffect},
    {Op::kParallel,        "parallel",         Form::kEffect},
    {Op::kWorkgroup,       "workgroup",        Form::kEffect},
    {Op::kBarrier,         "barrier",          Form::kEffect},
    {Op::kLaneId,          "lane_id",          Form::kPure},
    {Op::kSubgroupId,      "subgroup_id",      Form::kPure},
    {Op::kBallot,          "ballot",           Form::kRead},
    {Op::kShuffle,         "shuffle",          Form::kRead},
    {Op::kSubgroupReduce,  "subgroup_reduce",  Form::kRead},
    {Op::kSubgroupScan,    "subgroup_scan",    Form::kRead},
    {Op::kTileFill,        "tile_fill",        Form::kPure},
    {Op::kTilePart,        "tile_part",        Form::kPure},
    {Op::kTileLoad,        "tile_load",        Form::kRead},
    {Op::kTileStore,       "tile_store",       Form::kEffect},
    {Op::kTileMulAdd,      "tile_mul_add",     Form::kRead},
    {Op::kTileMap,         "tile_map",         Form::kEffect},
    {Op::kRequire,         "require",          Form::kEffect},
    {Op::kAllocate,        "allocate",         Form::kEffect},
    {Op::kBufferLen,       "buffer_len",       Form::kPure},
    {Op::kRead,            "read",             Form::kEffect},
    {Op::kWrite,           "write",            Form::kEffect},
    {Op::kLaunch,          "launch",           Form::kEffect},
    {Op::kDisjoint,        "disjoint",         Form::kEffect},
    {Op::kTune,            "tune",             Form::kEffect},
    {Op::kOutput,          "output",           Form::kEffect},
    {Op::kEmit,            "emit",             Form::kEffect},
    {Op::kResult,          "result",           Form::kEffect},
    {Op::kYield,           "yield",            Form::kEffect},
    {Op::kAssume,          "assume",           Form::kEffect},
    {Op::kPhase,           "phase",            Form::kEffect},
    {Op::kScratch,         "scratch",          Form::kRead},
    {Op::kSlot,            "slot",             Form::kRead},
    {Op::kBuiltin,         "builtin",          Form::kPure},
    {Op::kFault,           "fault",            Form::kEffect},
    {Op::kStopRequested,   "stop_requested",   Form::kRead},
});
// clang-format on

constexpr bool ListsEveryOpInOrder(const decltype(kOps)& ops) {
  for (size_t i = 0; i < ops.size(); ++i) {
    if (static_cast<size_t>(ops[i].op) != i) return false;
  }
  return ops.back().op == Op::kStopRequested;
}
static_assert(ListsEveryOpInOrder(kOps));

constexpr const OpInfo& Info(Op op) { return kOps[static_cast<size_t>(op)]; }
constexpr std::string_view Name(Op op) { return Info(op).name; }
// Its types follow from its row alone.
constexpr bool IsArithmetic(Op op) { return Info(op).form < Form::kPure; }
// `Evaluate` computes it.
constexpr bool IsScalarOp(Op op) { return op < Op::kConstant; }
constexpr bool IsPure(Op op) { return Info(op).form <= Form::kPure; }
// It leaves its block for a label.
constexpr bool IsExit(Op op) { return op == Op::kBreak || op == Op::kContinue; }
constexpr bool IsLibraryMath(Op op) { return op >= Op::kExp && op <= Op::kErfc; }

constexpr int Arity(Form form) {
  if (form == Form::kTernary) return 3;
  return form == Form::kBinary || form == Form::kCompare ? 2 : 1;
}

constexpr std::optional<Op> FindCallable(std::string_view name) {
  for (const OpInfo& info : kOps) {
    if (info.callable && info.name == name) return info.op;
  }
  return std::nullopt;
}

}  // namespace kiln::ir
