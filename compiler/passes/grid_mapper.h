#pragma once

#include <optional>
#include <vector>

#include "compiler/analysis/ranges.h"
#include "compiler/passes/rewriter.h"
#include "compiler/specialize.h"

namespace kiln::codegen {

// For the passes that replace a grid by a row of groups.
class GridMapper {
 public:
  struct Space {
    // The one that runs fastest is first.
    std::vector<Expr> extents;
    Expr total;
  };

  GridMapper(const ir::Kernel& kernel, const Specialization& facts)
      : kernel_(kernel),
        facts_(facts),
        ranges_(kernel),
        rewriter_(kernel),
        builder_(rewriter_.builder()) {}

  Rewriter& rewriter() { return rewriter_; }

  // The iterations of a kParallel, or the groups of a kWorkgroup.
  Space Measure(const ir::Instruction& grid);
  // The longest that one range of a kParallel can be.
  analysis::Wide MostTrips(const ir::Instruction& loop, size_t axis) const;
  // Splits `number` into digits with these extents, the first fastest. `total` is their product.
  std::vector<Expr> Digits(Expr number, const std::vector<Expr>& extents, Expr total);
  // Asks the host for this many groups, and gives the number of the one that is running.
  Expr Launch(Expr groups);
  // Writes the body of a kParallel for the iteration with these digits.
  void WriteIteration(const ir::Instruction& loop, const std::vector<Expr>& digits);
  // A hook for what follows the grid.
  bool ReplaceGroupCount(const ir::Instruction& instruction);

 private:
  Expr Index(int64_t value) { return {builder_, builder_.Index(value)}; }
  Expr Count(const std::vector<Expr>& extents, analysis::Wide most, int64_t per_unit);

  const ir::Kernel& kernel_;
  const Specialization& facts_;
  analysis::Ranges ranges_;
  Rewriter rewriter_;
  ir::Builder& builder_;
  std::optional<Expr> groups_;
};

}  // namespace kiln::codegen
