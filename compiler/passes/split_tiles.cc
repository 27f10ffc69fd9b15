#include <algorithm>
#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "compiler/analysis/values.h"
#include "compiler/passes/lowered.h"
#include "compiler/passes/passes.h"

namespace kiln::codegen {

using ir::DType;
using ir::Instruction;
using ir::Op;
using ir::Value;

namespace {

using Use = ir::Tile::Use;
// The device's tile that each kind of the kernel's is made of.
using Grains = std::map<std::pair<DType, Use>, ir::Tile>;

// Splitting multiplies the code, which has a limit.
constexpr int64_t kMostAdded = 100'000;

bool IsTile(ir::Type type) { return type.kind == ir::Type::Kind::kTile; }

// All take one m and n, so that any two that meet in an operation are split alike.
std::optional<Grains> FindGrains(const std::vector<ir::Type>& tiles, const ir::Target& target,
                                 int m, int n) {
  Grains grains;
  for (const ir::Type& type : tiles) {
    const bool is_sum = type.tile.use == Use::kC;
    const auto shape = std::ranges::find_if(target.tiles, [&](const ir::TileShape& offered) {
      const auto fits = [&](const ir::Type& other) {
        const ir::Tile grain = offered.TileFor(other.tile.use);
        return other.dtype != type.dtype || (other.tile.use == Use::kC) != is_sum ||
               (other.tile.rows % grain.rows == 0 && other.tile.columns % grain.columns == 0);
      };
      return offered.m == m && offered.n == n &&
             (is_sum ? offered.sum : offered.input) == type.dtype &&
             std::ranges::all_of(tiles, fits);
    });
    if (shape == target.tiles.end()) return std::nullopt;
    grains[{type.dtype, type.tile.use}] = shape->TileFor(type.tile.use);
  }
  return grains;
}

class TileSplitter {
 public:
  TileSplitter(const ir::Kernel& kernel, Grains grains)
      : kernel_(kernel), grains_(std::move(grains)), pieces_(kernel.types.size()) {}

  // How many instructions splitting adds.
  int64_t Growth(const ir::Block& block) const {
    int64_t added = 0;
    ir::Walk(block, [&](const Instruction& instruction) {
      const std::optional<Value> tile = TileOf(instruction);
      if (!tile) return;
      int64_t each = instruction.op == Op::kTileMulAdd ? Columns(instruction.operands[0]) : 1;
      for (const ir::Block& inner : instruction.blocks) {
        ir::Walk(inner, [&](const Instruction& /*instruction*/) { ++each; });
      }
      added += (each * Rows(*tile) * Columns(*tile)) - each;
    });
    return added;
  }

  // A conversion works piece by piece, but a device's depth may differ from type to type.
  bool ConvertsAlike() const {
    return !analysis::Contains(kernel_.body, [&](const Instruction& instruction) {
      return (instruction.op == Op::kCast || instruction.op == Op::kBitcast) &&
             TileOf(instruction) && Grain(instruction.operands[0]) != Grain(instruction.results[0]);
    });
  }

  ir::Kernel Run() {
    // The same kernel, but that each tile has the type of its pieces.
    ir::Kernel retyped = kernel_;
    for (ir::Type& type : retyped.types) {
      if (IsTile(type)) type.tile = grains_.at({type.dtype, type.tile.use});
    }
    Rewriter rewriter(retyped);
    return rewriter.Run([&](const Instruction& instruction) {
      const std::optional<Value> tile = TileOf(instruction);
      if (!tile) return false;
      if (instruction.op == Op::kTileMulAdd) {
        Multiply(rewriter.builder(), instruction);
      } else if (instruction.op == Op::kTilePart) {
        TakePart(instruction);
      } else {
        CopyForEachPiece(rewriter, instruction, *tile);
      }
      return true;
    });
  }

 private:
  ir::Tile Grain(Value tile) const {
    return grains_.at({kernel_.types[tile].dtype, kernel_.types[tile].tile.use});
  }
  int Rows(Value tile) const { return kernel_.types[tile].tile.rows / Grain(tile).rows; }
  int Columns(Value tile) const { return kernel_.types[tile].tile.columns / Grain(tile).columns; }

  std::optional<Value> TileOf(const Instruction& instruction) const {
    for (const std::vector<Value>* values : {&instruction.results, &instruction.operands}) {
      if (!values->empty() && IsTile(kernel_.types[values->back()])) return values->back();
    }
    return std::nullopt;
  }

  void CopyForEachPiece(Rewriter& rewriter, const Instruction& instruction, Value tile) {
    const bool access = instruction.op == Op::kTileLoad || instruction.op == Op::kTileStore;
    std::vector<Value> results;
    for (int piece = 0; piece < Rows(tile) * Columns(tile); ++piece) {
      std::vector<Value> operands;
      operands.reserve(instruction.operands.size());
      for (const Value old : instruction.operands) {
        operands.push_back(IsTile(kernel_.types[old]) ? pieces_[old][piece] : rewriter[old]);
      }
      if (access) {
        const auto corner = operands.end() - (instruction.op == Op::kTileLoad ? 2 : 3);
        Value& row = corner[instruction.immediate != 0 ? 1 : 0];
        Value& column = corner[instruction.immediate != 0 ? 0 : 1];
        row = Expr(rewriter.builder(), row) + piece / Columns(tile) * Grain(tile).rows;
        column = Expr(rewriter.builder(), column) + piece % Columns(tile) * Grain(tile).columns;
      }
      rewriter.Copy(instruction, std::move(operands));
      if (!instruction.results.empty()) results.push_back(rewriter[instruction.results[0]]);
    }
    if (!instruction.results.empty()) pieces_[instruction.results[0]] = std::move(results);
  }

  void TakePart(const Instruction& instruction) {
    const Value whole = instruction.operands[0];
    const Value part = instruction.results[0];
    const uint64_t across = Columns(whole) / Columns(part);
    const uint64_t top = instruction.immediate / across * Rows(part);
    const uint64_t left = instruction.immediate % across * Columns(part);
    for (int row = 0; row < Rows(part); ++row) {
      for (int column = 0; column < Columns(part); ++column) {
        pieces_[part].push_back(pieces_[whole][((top + row) * Columns(whole)) + left + column]);
      }
    }
  }

  void Multiply(ir::Builder& builder, const Instruction& product) {
    const Value a = product.operands[0];
    const Value b = product.operands[1];
    std::vector<Value> sums = pieces_[product.operands[2]];
    for (int k = 0; k < Columns(a); ++k) {
      for (int row = 0; row < Rows(a); ++row) {
        for (int column = 0; column < Columns(b); ++column) {
          Value& sum = sums[(row * Columns(b)) + column];
          sum = builder.Emit(
              Op::kTileMulAdd, builder.type(sum),
              {pieces_[a][(row * Columns(a)) + k], pieces_[b][(k * Columns(b)) + column], sum});
        }
      }
    }
    pieces_[product.results[0]] = std::move(sums);
  }

  const ir::Kernel& kernel_;
  Grains grains_;
  // By old value, in row-major order.
  std::vector<std::vector<Value>> pieces_;
};

}  // namespace

ir::Kernel SplitTiles(const ir::Kernel& kernel, const Context& context) {
  std::vector<ir::Type> tiles;
  for (ir::Type type : kernel.types) {
    type.cell = false;
    if (IsTile(type) && std::ranges::find(tiles, type) == tiles.end()) tiles.push_back(type);
    // No real kernel has so many kinds, and each is compared with every other.
    if (tiles.size() > 64) return kernel;
  }
  if (tiles.empty()) return kernel;
  for (const ir::TileShape& shape : context.target.tiles) {
    std::optional<Grains> grains = FindGrains(tiles, context.target, shape.m, shape.n);
    if (!grains) continue;
    TileSplitter splitter(kernel, *std::move(grains));
    if (splitter.ConvertsAlike() && splitter.Growth(kernel.body) <= kMostAdded)
      return splitter.Run();
  }
  return kernel;
}

}  // namespace kiln::codegen
