#include "compiler/passes/rewriter.h"

#include <algorithm>
#include <utility>

namespace kiln::codegen {

using ir::Instruction;
using ir::Op;
using ir::Value;

Rewriter::Rewriter(const ir::Kernel& source)
    : kernel_(source),
      source_(&source),
      target_{{.sites = source.sites, .tables = source.tables},
              source.name,
              source.position,
              source.arrays,
              source.threads,
              source.implicit},
      builder_(target_, /*hoist=*/true),
      map_(source.types.size()) {
  builder_.set_position(source.position);
  for (const Value parameter : source.body.arguments) {
    map_[parameter] = builder_.Parameter(source.types[parameter]);
  }
}

ir::Kernel Rewriter::Run(Hook hook) {
  return Run(hook, [&] { Inline(kernel_.body); });
}

ir::Kernel Rewriter::Run(Hook hook, absl::FunctionRef<void()> write_body) {
  hook_ = &hook;
  write_body();
  hook_ = nullptr;
  builder_.Finish();
  return std::move(target_);
}

std::vector<Value> Rewriter::operator[](std::span<const Value> old) const {
  std::vector<Value> values(old.size());
  std::ranges::transform(old, values.begin(), [&](Value value) { return map_[value]; });
  return values;
}

bool Rewriter::Replace(const Instruction& instruction, Value value) {
  map_[instruction.results[0]] = value;
  return true;
}

void Rewriter::Rewrite(const Instruction& instruction) {
  if (source_ == &kernel_) builder_.set_position(instruction.position);
  const bool at_launch = (ir::IsScalarOp(instruction.op) || instruction.op == Op::kConstant) &&
                         std::ranges::all_of(instruction.operands, [&](Value old) {
                           return builder_.IsKnownAtLaunch(map_[old]) &&
                                  builder_.type(map_[old]) == source_->types[old];
                         });
  if (at_launch || !(*hook_)(instruction)) Copy(instruction);
}

void Rewriter::Inline(const ir::Block& block) {
  for (const Instruction& instruction : block.instructions) {
    if (builder_.ended()) return;
    Rewrite(instruction);
  }
}

void Rewriter::InlineTrip(const ir::Block& block) {
  Scope(builder_, [&](Value label) {
    trip_of_[block.arguments[0]] = label;
    Inline(block);
    trip_of_.erase(block.arguments[0]);
  });
}

void Rewriter::Copy(const Instruction& instruction) {
  const auto trip =
      instruction.op == Op::kContinue ? trip_of_.find(instruction.operands[0]) : trip_of_.end();
  if (trip != trip_of_.end()) {
    builder_.Do(Op::kBreak, {trip->second});
  } else {
    Copy(instruction, (*this)[instruction.operands]);
  }
}

void Rewriter::Copy(const Instruction& instruction, std::vector<Value> operands) {
  const auto define = [&](const std::vector<Value>& old) {
    for (const Value value : old) map_[value] = builder_.NewValue(source_->types[value]);
    return (*this)[old];
  };
  if (instruction.op == Op::kIf) {
    builder_.If(
        operands[0], [&] { Inline(instruction.blocks[0]); },
        [&] { Inline(instruction.blocks[1]); });
  } else if (instruction.results.size() == 1 && instruction.blocks.empty()) {
    Replace(instruction, builder_.Emit(instruction.op, source_->types[instruction.results[0]],
                                       std::move(operands), instruction.immediate));
  } else {
    std::vector<ir::Block> blocks;
    blocks.reserve(instruction.blocks.size());
    for (const ir::Block& block : instruction.blocks) {
      blocks.push_back(builder_.Nest(define(block.arguments), [&] { Inline(block); }));
    }
    builder_.Append({instruction.op, define(instruction.results), std::move(operands),
                     instruction.immediate, std::move(blocks), builder_.position()});
  }
}

Value Rewriter::Call(const ir::Function& function, std::span<const Value> arguments) {
  const ir::Function* caller = std::exchange(source_, &function);
  std::vector<Value> callers_map = std::exchange(map_, std::vector<Value>(function.types.size()));
  for (size_t i = 0; i < arguments.size(); ++i) map_[function.body.arguments[i]] = arguments[i];
  const std::span<const Instruction> body = function.body.instructions;
  for (const Instruction& instruction : body.first(body.size() - 1)) Rewrite(instruction);
  const Value result = map_[body.back().operands[0]];
  map_ = std::move(callers_map);
  source_ = caller;
  return result;
}

void Scope(ir::Builder& builder, absl::FunctionRef<void(Value)> write) {
  const Value label = builder.NewValue(ir::kLabel);
  std::vector<ir::Block> blocks;
  blocks.push_back(builder.Nest({label}, [&] { write(label); }));
  builder.Do(Op::kScope, {}, 0, std::move(blocks));
}

Expr ToBits(Expr value) {
  const ir::DType bits = ir::UnsignedOfSize(ir::Bytes(value.dtype()));
  return ir::IsFloat(value.dtype()) ? value.BitsAs(bits) : value.As(bits);
}

Expr FromBits(ir::DType dtype, Expr bits) {
  const Expr low = bits.As(ir::UnsignedOfSize(ir::Bytes(dtype)));
  return ir::IsFloat(dtype) ? low.BitsAs(dtype) : low.As(dtype);
}

}  // namespace kiln::codegen
