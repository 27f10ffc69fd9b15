#include "compiler/emit/llvm/memory.h"

#include <algorithm>
#include <cstdlib>
#include <vector>

#include "absl/strings/str_join.h"
#include "compiler/emit/abi.h"
#include "compiler/passes/lowered.h"

namespace kiln::codegen::llvm_ir {

using absl::StrCat;
using ir::DType;
using ir::Instruction;
using ir::Op;
using ir::Value;

namespace {

// Up to here it pays to load all that lies between the lanes' elements too.
constexpr int64_t kLongestLoadedStride = 4;

// Enough for the offset of an element in a few axes.
constexpr int kDeepestTrace = 8;

struct Progression {
  Term first;
  Term stride;
};

// For a value that steps from lane to lane by an amount that only the running program knows.
std::optional<Progression> Trace(Frame& frame, Value value, int depth) {
  const analysis::Lanes& lanes = frame.lanes();
  if (!lanes[value].varying()) {
    return Progression{frame.Get(value), Integer(frame.dtype(value), lanes[value].stride)};
  }
  const Instruction& source = *frame.values().Source(value);
  const std::vector<Value>& in = source.operands;
  if (depth == 0) return std::nullopt;
  if (source.op == Op::kWithin) return Trace(frame, in[0], depth - 1);
  const bool scales = source.op == Op::kMul && (lanes[in[0]].uniform() || lanes[in[1]].uniform());
  if (!scales && source.op != Op::kAdd && source.op != Op::kSub) return std::nullopt;
  std::optional<Progression> a = Trace(frame, in[0], depth - 1);
  std::optional<Progression> b = a ? Trace(frame, in[1], depth - 1) : std::nullopt;
  if (!b) return std::nullopt;
  if (scales && lanes[in[0]].uniform()) std::swap(a, b);
  return Progression{frame.Apply(source.op, {a->first, b->first}),
                     frame.Apply(source.op, {a->stride, scales ? b->first : b->stride})};
}

std::string AtomicName(Op op, DType dtype) {
  if (op == Op::kStore) return "xchg";
  const bool by_order = op == Op::kMin || op == Op::kMax;
  return StrCat(ir::IsFloat(dtype)                 ? "f"
                : by_order && !ir::IsSigned(dtype) ? "u"
                                                   : "",
                ir::Name(op));
}

}  // namespace

void Memory::Declare(const Instruction& array) {
  const Value name = array.results[0];
  const int64_t bytes = *frame_.values().Constant(array.operands[0]) *
                        ir::Bytes(frame_.dtype(name)) * std::max(frame_.LanesOf(name), 1);
  const auto [place, added] = places_.try_emplace(name, arena_bytes_);
  constexpr int64_t kAlignment = abi::kArenaAlignment;
  if (added) arena_bytes_ += (bytes + kAlignment - 1) / kAlignment * kAlignment;
  bases_[name] = text_.Offset("%arena", DType::kU8, Integer(DType::kIndex, place->second));
  if (array.immediate != kUninitialized) {
    text_.Do("call void @llvm.memset(ptr ", bases_[name], ", i8 0, i64 ", bytes, ", i1 false)");
  }
}

void Memory::DeclareTable(const Instruction& table) {
  const DType bits = ir::UnsignedOfSize(ir::Bytes(frame_.dtype(table.results[0])));
  const std::string& name = bases_[table.results[0]] = StrCat("@table", table.immediate);
  if (!tables_.insert(name).second) return;
  std::vector<ir::Scalar> elements = frame_.kernel().tables[table.immediate];
  elements.resize(*frame_.values().Constant(table.operands[0]));
  const auto typed = [&](std::string* out, ir::Scalar element) {
    out->append(Constant(ir::Scalar::FromBits(bits, element.bits())).Typed());
  };
  absl::StrAppend(&constants_, name, " = private constant [", elements.size(), " x ",
                  TypeName(bits), "] [", absl::StrJoin(elements, ", ", typed), "]\n");
}

bool Memory::IsLocal(const Instruction& access) const {
  return frame_.kernel().types[access.operands[0]].kind == ir::Type::Kind::kLocal;
}

std::string Memory::Address(const Instruction& access, const Term& subscript) {
  const Value array = access.operands[0];
  Term element = subscript;
  if (frame_.LanesOf(array) != kScalar) {
    element = frame_.Apply(Op::kMul, {element, Integer(element.dtype, frame_.width())});
  }
  return text_.Offset(bases_.at(array), frame_.dtype(array), element);
}

Term Memory::Subscripts(const Instruction& access) {
  Term subscripts = frame_.Vector(access.operands[2]);
  if (!IsLocal(access)) return subscripts;
  const int width = frame_.width();
  const Term rows = frame_.Apply(
      Op::kMul, {Cast(text_, subscripts, DType::kI32), Integer(DType::kI32, width, width)});
  return frame_.Apply(Op::kAdd,
                      {rows, Integers(DType::kI32, width, [](int lane) { return lane; })});
}

bool Memory::MovesElements(const Instruction& access, DType moved) const {
  return !IsLocal(access) && moved != DType::kBool &&
         ir::Bytes(moved) == ir::Bytes(frame_.dtype(access.operands[0]));
}

int64_t Memory::Stride(const Instruction& access, DType moved) const {
  const Value subscript = access.operands[2];
  // A narrower subscript could wrap from one lane to the next, which an address does not.
  const bool steps = MovesElements(access, moved) && ir::Bits(frame_.dtype(subscript)) == 64;
  return steps ? frame_.lanes()[subscript].stride : 0;
}

// A view whose last axis is not contiguous often has another that is, as a transposed one does. The
// specialisation does not say which.
std::optional<Memory::LikelyRun> Memory::FindLikelyRun(const Instruction& access, DType moved) {
  const Instruction* slot = frame_.values().ResultOf(Op::kSlot, access.operands[0]);
  if (slot == nullptr || facts_.arrays[slot->immediate].unit_stride ||
      !MovesElements(access, moved) || !frame_.lanes()[access.operands[2]].varying()) {
    return std::nullopt;
  }
  const std::optional<Progression> subscripts = Trace(frame_, access.operands[2], kDeepestTrace);
  if (!subscripts) return std::nullopt;
  const DType dtype = subscripts->first.dtype;
  const Term last_start = Integer(dtype, ir::Scalar::Highest(dtype).AsInt() - frame_.width());
  const Term adjacent = frame_.Apply(Op::kEqual, {subscripts->stride, Integer(dtype, 1)});
  const Term unwrapped = frame_.Apply(Op::kLess, {subscripts->first, last_start});
  return LikelyRun{frame_.Apply(Op::kAnd, {adjacent, unwrapped}),
                   Cast(text_, subscripts->first, DType::kIndex)};
}

bool Memory::Masks(DType dtype) const {
  return frame_.has_mask_registers() || ir::Bytes(dtype) >= 4;
}

Term Memory::Load(const Instruction& load) {
  const DType dtype = frame_.dtype(load.results[0]);
  if (frame_.lanes()[load.operands[2]].uniform()) {
    return text_.Load(dtype, frame_.LanesOf(load.operands[0]),
                      Address(load, frame_.Get(load.operands[2])));
  }
  const int64_t stride = Stride(load, dtype);
  if (stride != 0 && std::abs(stride) <= kLongestLoadedStride) {
    return LoadRun(load, frame_.Get(load.operands[2]), stride);
  }
  const std::optional<LikelyRun> run = FindLikelyRun(load, dtype);
  if (!run) return Gather(load, dtype);
  return text_.Choose(
      run->holds, [&] { return LoadRun(load, run->first, 1); },
      [&] { return Gather(load, dtype); });
}

Term Memory::LoadRun(const Instruction& load, const Term& first, int64_t stride) {
  if (!frame_.mask()) return LoadWholeRun(load, first, stride);
  const DType dtype = frame_.dtype(load.results[0]);
  const Term mask = frame_.Bools(*frame_.mask());
  if (stride != 1 || !Masks(dtype)) {
    return text_.Choose(
        frame_.All(mask), [&] { return LoadWholeRun(load, first, stride); },
        [&] { return Gather(load, dtype); });
  }
  const Term zeros = Integer(dtype, 0, frame_.width());
  const std::string address = Address(load, first);
  return text_.Define(dtype, zeros.lanes, "call ", zeros.Type(), " @llvm.masked.load(ptr ", address,
                      ", i32 ", ir::Bytes(dtype), ", ", mask.Typed(), ", ", zeros.Typed(), ")");
}

Term Memory::LoadWholeRun(const Instruction& load, Term first, int64_t stride) {
  const int64_t reach = stride * (frame_.width() - 1);
  const int64_t lowest = std::min<int64_t>(reach, 0);
  if (lowest != 0) first = frame_.Apply(Op::kAdd, {first, Integer(first.dtype, lowest)});
  Term run = text_.Load(frame_.dtype(load.results[0]), std::abs(reach) + 1, Address(load, first));
  if (stride == 1) return run;
  return text_.Shuffle(run, run, frame_.width(), [&](int lane) { return lane * stride - lowest; });
}

// Without mask registers a mask would cost a branch for each lane. So lanes that are off read the
// array's first element, which is there since another lane reads some element.
Term Memory::Gather(const Instruction& load, DType dtype) {
  if (dtype == DType::kBool) return text_.Convert("trunc", Gather(load, DType::kU8), dtype);
  const Value array = load.operands[0];
  const int width = frame_.width();
  const Term subscripts = Subscripts(load);
  const std::string addresses =
      text_.Offset(bases_.at(array), frame_.dtype(array),
                   frame_.Blend(subscripts, Integer(subscripts.dtype, 0, width)));
  const Term zeros = Integer(dtype, 0, width);
  return text_.Define(dtype, width, "call ", zeros.Type(), " @llvm.masked.gather(<", width,
                      " x ptr> ", addresses, ", i32 ", ir::Bytes(dtype), ", ",
                      Integer(DType::kBool, 1, width).Typed(), ", ", zeros.Typed(), ")");
}

void Memory::Store(const Instruction& store) {
  const Value stored = store.operands[3];
  if (!frame_.lanes()[store.operands[2]].uniform()) {
    const Term value = frame_.Vector(stored);
    if (Stride(store, value.dtype) == 1) {
      StoreRun(store, frame_.Get(store.operands[2]), value);
    } else if (const std::optional<LikelyRun> run = FindLikelyRun(store, value.dtype)) {
      text_.IfElse(
          run->holds, [&] { StoreRun(store, run->first, value); }, [&] { Scatter(store, value); });
    } else {
      Scatter(store, value);
    }
    return;
  }
  const std::string address = Address(store, frame_.Get(store.operands[2]));
  if (!IsLocal(store)) {
    text_.Store(frame_.InFirstRunningLane(stored), address);
    return;
  }
  Term value = frame_.Get(stored, frame_.LanesOf(store.operands[0]));
  if (frame_.mask() && frame_.lanes().IsPartial(store)) {
    value = frame_.Blend(value, text_.Load(value.dtype, value.lanes, address));
  }
  text_.Store(value, address);
}

void Memory::StoreRun(const Instruction& store, const Term& first, const Term& value) {
  const std::string address = Address(store, first);
  const auto whole = [&] { text_.Store(value, address); };
  const auto masked = [&] {
    text_.Do("call void @llvm.masked.store(", value.Typed(), ", ptr ", address, ", i32 ",
             ir::Bytes(value.dtype), ", ", frame_.Bools(frame_.Running()).Typed(), ")");
  };
  if (!frame_.mask()) {
    whole();
  } else if (frame_.has_mask_registers()) {
    masked();
  } else {
    // Where AVX2 has a masked store, it may take ten times as long as a plain one.
    text_.IfElse(frame_.All(*frame_.mask()), whole,
                 [&] { Masks(value.dtype) ? masked() : Scatter(store, value); });
  }
}

void Memory::Scatter(const Instruction& store, Term value) {
  if (value.dtype == DType::kBool) value = Cast(text_, value, DType::kU8);
  const Value array = store.operands[0];
  const Term subscripts = Subscripts(store);
  if (frame_.mask() && (!frame_.has_mask_registers() || ir::Bytes(value.dtype) < 4)) {
    frame_.ForEachLane([&](const Term& lane) {
      const std::string address =
          text_.Offset(bases_.at(array), frame_.dtype(array), text_.Extract(subscripts, lane));
      text_.Store(text_.Extract(value, lane), address);
    });
    return;
  }
  const std::string addresses = text_.Offset(bases_.at(array), frame_.dtype(array), subscripts);
  text_.Do("call void @llvm.masked.scatter(", value.Typed(), ", <", frame_.width(), " x ptr> ",
           addresses, ", i32 ", ir::Bytes(value.dtype), ", ",
           frame_.Bools(frame_.Running()).Typed(), ")");
}

void Memory::Update(const Instruction& atomic) {
  const Value result = atomic.results[0];
  if (frame_.values().Uses(result) == 0) {
    frame_.ForEachLane([&](const Term& lane) { UpdateLane(atomic, lane); });
    return;
  }
  const Cell found = text_.NewCell(Integer(frame_.dtype(result), 0, frame_.width()));
  frame_.ForEachLane([&](const Term& lane) {
    const Term old = UpdateLane(atomic, lane);
    text_.Set(found, text_.Insert(text_.Get(found), old, lane));
  });
  frame_.Bind(result, text_.Get(found));
}

Term Memory::UpdateLane(const Instruction& atomic, const Term& lane) {
  const std::vector<Value>& in = atomic.operands;
  const Op op = static_cast<Op>(atomic.immediate);
  const std::string address = Address(atomic, frame_.InLane(in[2], lane));
  const Term value = frame_.InLane(in.back(), lane);
  const bool compares = atomic.op == Op::kCompareExchange;
  const Term expected = compares ? frame_.InLane(in[3], lane) : Term();
  // One core runs the whole group.
  if (frame_.kernel().types[in[0]].kind == ir::Type::Kind::kShared) {
    Term old = text_.Load(value.dtype, kScalar, address);
    text_.Store(compares ? text_.Select(frame_.Apply(Op::kEqual, {old, expected}), value, old)
                : op == Op::kStore ? value
                                   : frame_.Apply(op, {old, value}),
                address);
    return old;
  }
  if (!compares) {
    return text_.Define(value.dtype, kScalar, "atomicrmw ", AtomicName(op, value.dtype), " ptr ",
                        address, ", ", value.Typed(), " monotonic");
  }
  const std::string pair = text_.Name("cmpxchg ptr ", address, ", ", expected.Typed(), ", ",
                                      value.Typed(), " monotonic monotonic");
  return text_.Define(value.dtype, kScalar, "extractvalue {", value.Type(), ", i1} ", pair, ", 0");
}

}  // namespace kiln::codegen::llvm_ir
