#include "compiler/ir/builder.h"

#include <algorithm>
#include <iterator>

#include "compiler/ir/evaluate.h"

namespace kiln::ir {
namespace {

bool Commutes(Op op, DType dtype) {
  return op == Op::kAdd || op == Op::kMul || op == Op::kAnd || op == Op::kOr || op == Op::kXor ||
         op == Op::kEqual || op == Op::kNotEqual ||
         ((op == Op::kMin || op == Op::kMax) && !IsFloat(dtype));
}

// `a op b` on integers or bools, where that is one of the two or a constant.
std::optional<Value> Identity(Builder& builder, Op op, Value a, Value b) {
  const DType dtype = builder.dtype(a);
  if (a == b) {
    if (op == Op::kAnd || op == Op::kOr || op == Op::kMin || op == Op::kMax) return a;
    if (op == Op::kSub || op == Op::kXor) return builder.Int(dtype, 0);
    if (Info(op).form == Form::kCompare) {
      return builder.Bool(op == Op::kEqual || op == Op::kLessEqual);
    }
  }
  const std::optional<Scalar> right = builder.AsConstant(b);
  if (!right) return std::nullopt;
  const bool divides = op == Op::kDiv || op == Op::kFloorDiv || op == Op::kCeilDiv;
  if (right->bits() == 0) {
    if (op == Op::kMul || op == Op::kAnd) return b;
    if (op == Op::kAdd || op == Op::kSub || op == Op::kOr || op == Op::kXor) return a;
    if (op == Op::kShl || op == Op::kShr) return a;
  } else if (*right == Scalar::FromInt(dtype, -1) && (op == Op::kAnd || op == Op::kOr)) {
    return op == Op::kAnd ? a : b;
  } else if (right->bits() == 1) {
    if (op == Op::kMul || divides) return a;
    if (op == Op::kRem || op == Op::kFloorMod) return builder.Int(dtype, 0);
  }
  return std::nullopt;
}

std::optional<Value> Simplify(Builder& builder, Op op, Type result,
                              const std::vector<Value>& operands) {
  std::vector<Scalar> constants;
  for (const Value operand : operands) {
    if (const auto constant = builder.AsConstant(operand)) constants.push_back(*constant);
  }
  if (constants.size() == operands.size()) {
    return builder.Constant(Evaluate(op, result.dtype, constants));
  }
  if (op == Op::kCast || op == Op::kBitcast) {
    if (builder.type(operands[0]) == result) return operands[0];
  } else if (op == Op::kWithin) {
    if (builder.AsConstant(operands[0])) return operands[0];
  } else if (op == Op::kSelect) {
    const std::optional<Scalar> condition = builder.AsConstant(operands[0]);
    if (condition) return operands[condition->bits() != 0 ? 1 : 2];
    if (operands[1] == operands[2]) return operands[1];
  } else if (operands.size() == 2 && !IsFloat(builder.dtype(operands[0])) &&
             result.kind == Type::Kind::kScalar) {
    return Identity(builder, op, operands[0], operands[1]);
  }
  return std::nullopt;
}

}  // namespace

Builder::Builder(Function& function, bool hoist) : function_(function), open_(1), hoist_(hoist) {}

void Builder::Finish() {
  function_.body = Close();
  std::vector<Instruction>& body = function_.body.instructions;
  body.insert(body.begin(), std::make_move_iterator(constants_.begin()),
              std::make_move_iterator(constants_.end()));
}

std::optional<Scalar> Builder::AsConstant(Value value) const { return known_[value]; }

Value Builder::NewValue(Type type) {
  function_.types.push_back(type);
  known_.emplace_back();
  at_launch_.push_back(false);
  return static_cast<Value>(function_.types.size() - 1);
}

Value Builder::Parameter(Type type) {
  const Value value = NewValue(type);
  at_launch_[value] = true;
  open_.front().block.arguments.push_back(value);
  return value;
}

uint64_t Builder::AddSite(Site site) {
  function_.sites.push_back(std::move(site));
  return function_.sites.size() - 1;
}

uint64_t Builder::AddTable(std::vector<Scalar> elements) {
  const auto found = std::ranges::find(function_.tables, elements);
  if (found != function_.tables.end()) return found - function_.tables.begin();
  function_.tables.push_back(std::move(elements));
  return function_.tables.size() - 1;
}

Value Builder::Constant(Scalar value) {
  const auto [entry, added] = constant_values_.try_emplace({value.dtype(), value.bits()});
  if (added) {
    entry->second = NewValue({value.dtype()});
    known_.back() = value;
    at_launch_.back() = true;
    constants_.push_back({.op = Op::kConstant,
                          .results = {entry->second},
                          .immediate = value.bits(),
                          .position = position_});
  }
  return entry->second;
}

Value Builder::Apply(Op op, std::vector<Value> operands) {
  const Form form = Info(op).form;
  const bool tests = form == Form::kCompare || form == Form::kPredicate;
  const Type result = tests ? Type{DType::kBool} : type(operands.back());
  return Emit(op, result, std::move(operands));
}

Value Builder::Cast(DType to, Value value) {
  Type result = type(value);
  result.dtype = to;
  return Emit(Op::kCast, result, {value});
}

Value Builder::Bitcast(DType to, Value value) { return Emit(Op::kBitcast, {to}, {value}); }

Value Builder::Emit(Op op, Type result, std::vector<Value> operands, uint64_t immediate) {
  if (op == Op::kConstant) return Constant(Scalar::FromBits(result.dtype, immediate));
  if (IsScalarOp(op)) {
    // One order for both spellings: constants last, and otherwise the older value first.
    const auto order = [&](Value value) { return std::pair(known_[value].has_value(), value); };
    if (Commutes(op, dtype(operands[0])) && order(operands[1]) < order(operands[0])) {
      std::swap(operands[0], operands[1]);
    }
    if (const std::optional<Value> simpler = Simplify(*this, op, result, operands)) return *simpler;
  }
  if (op == Op::kCheck && known_[operands[0]] && known_[operands[1]] &&
      known_[operands[0]]->AsInt() >= 0 &&
      known_[operands[0]]->AsInt() < known_[operands[1]]->AsInt()) {
    return Bool(true);
  }
  // A check that is repeated can only fail again, so it is shared like a pure instruction.
  const bool shared = (IsPure(op) && result.kind != Type::Kind::kTile) || op == Op::kCheck;
  Key key;
  if (shared) {
    key = {op, result.dtype, op == Op::kCheck ? 0 : immediate, operands};
    for (const OpenBlock& open : open_) {
      if (const auto found = open.pure.find(key); found != open.pure.end()) return found->second;
    }
  }
  const Value value = NewValue(result);
  at_launch_[value] =
      IsScalarOp(op) && std::ranges::all_of(operands, [&](Value in) { return at_launch_[in]; });
  const bool hoisted = hoist_ && at_launch_[value];
  if (shared) (hoisted ? open_.front() : open_.back()).pure.emplace(std::move(key), value);
  Instruction instruction = {op, {value}, std::move(operands), immediate, {}, position_};
  if (hoisted) {
    open_.front().block.instructions.push_back(std::move(instruction));
  } else {
    Append(std::move(instruction));
  }
  return value;
}

void Builder::Do(Op op, std::vector<Value> operands, uint64_t immediate,
                 std::vector<Block> blocks) {
  Append({op, {}, std::move(operands), immediate, std::move(blocks), position_});
}

void Builder::Append(Instruction instruction) {
  if (ended()) return;
  open_.back().block.instructions.push_back(std::move(instruction));
}

Value Builder::Variable(Value initial) {
  Type cell = type(initial);
  cell.cell = true;
  return Emit(Op::kVariable, cell, {initial});
}

Value Builder::Get(Value cell) {
  Type content = type(cell);
  content.cell = false;
  return Emit(Op::kGet, content, {cell});
}

void Builder::Open(std::vector<Value> arguments) {
  open_.emplace_back().block.arguments = std::move(arguments);
}

Block Builder::Close() {
  Block block = std::move(open_.back().block);
  open_.pop_back();
  return block;
}

Block Builder::Nest(std::vector<Value> arguments, absl::FunctionRef<void()> write) {
  const Position position = position_;
  Open(std::move(arguments));
  write();
  position_ = position;
  return Close();
}

bool Builder::ended() const {
  const std::vector<Instruction>& written = open_.back().block.instructions;
  return !written.empty() && IsExit(written.back().op);
}

void Builder::If(Value condition, absl::FunctionRef<void()> then) {
  If(condition, then, [] {});
}

void Builder::If(Value condition, absl::FunctionRef<void()> then,
                 absl::FunctionRef<void()> otherwise) {
  if (const std::optional<Scalar> known = AsConstant(condition)) {
    (known->bits() != 0 ? then : otherwise)();
    return;
  }
  std::vector<Block> blocks;
  blocks.push_back(Nest({}, then));
  blocks.push_back(Nest({}, otherwise));
  if (blocks[0].instructions.empty() && blocks[1].instructions.empty()) return;
  Do(Op::kIf, {condition}, 0, std::move(blocks));
}

void Builder::Loop(absl::FunctionRef<void(Value)> write) {
  const Value label = NewValue(kLabel);
  std::vector<Block> blocks;
  blocks.push_back(Nest({label}, [&] { write(label); }));
  Do(Op::kLoop, {}, 0, std::move(blocks));
}

void Builder::For(Value start, Value end, Value step, absl::FunctionRef<void(Value, Value)> write,
                  uint64_t immediate) {
  const Value label = NewValue(kLabel);
  const Value counter = NewValue(type(start));
  std::vector<Block> blocks;
  blocks.push_back(Nest({label, counter}, [&] { write(label, counter); }));
  Do(Op::kFor, {start, end, step}, immediate, std::move(blocks));
}

Value Builder::Outermost(absl::FunctionRef<Value()> write) {
  std::vector<OpenBlock> inner(std::make_move_iterator(open_.begin() + 1),
                               std::make_move_iterator(open_.end()));
  open_.resize(1);
  const Value value = write();
  std::ranges::move(inner, std::back_inserter(open_));
  return value;
}

}  // namespace kiln::ir
