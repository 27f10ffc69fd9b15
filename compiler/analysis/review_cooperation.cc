#include <algorithm>

#include "absl/strings/str_cat.h"
#include "compiler/analysis/review.h"
#include "compiler/analysis/uniformity.h"
#include "compiler/analysis/values.h"

namespace kiln::analysis {
namespace {

using ir::Instruction;
using ir::Op;

std::string Explain(const Instruction& cause) {
  const uint32_t line = cause.position.line;
  if (cause.op == Op::kIf) {
    return absl::StrCat("the condition at line ", line,
                        " differs between threads; move it out of that `if`");
  }
  if (cause.blocks.empty()) {
    return absl::StrCat("some leave early at line ", line,
                        "; put their work under an `if` instead, and let all go on");
  }
  return absl::StrCat("the loop at line ", line,
                      " runs a different number of times for each; give all the same bounds, ",
                      "and test for the end with an `if` inside");
}

}  // namespace

std::vector<Finding> ReviewCooperation(const ir::Kernel& kernel) {
  if (Grid(kernel).op != Op::kWorkgroup) return {};
  const Uniformity uniformity(kernel);
  std::vector<Finding> findings;
  ir::Walk(kernel.body, [&](const Instruction& instruction) {
    const Op op = instruction.op;
    if (op != Op::kBarrier && (op < Op::kBallot || op > Op::kTileMap)) return;
    const bool tile = op >= Op::kTileFill;
    const auto varies = [&](ir::Value operand) {
      return uniformity.Of(operand) == Agreement::kNone;
    };
    if (uniformity.Reaches(instruction) >
        (op == Op::kBarrier ? Agreement::kGroup : Agreement::kSubgroup)) {
      findings.push_back(
          {true, instruction.position,
           absl::StrCat(op == Op::kBarrier ? "every thread of the group must reach this barrier"
                        : tile ? "every thread of a subgroup must reach this tile operation"
                               : "every thread of a subgroup must reach this subgroup operation",
                        ", but ", Explain(*uniformity.Cause(instruction)))});
    } else if (tile && std::ranges::any_of(instruction.operands, varies)) {
      findings.push_back(
          {true, instruction.position,
           "a tile belongs to a whole subgroup, but its position or value here differs between the "
           "subgroup's threads; compute it from subgroup_id and group_id, not from thread_id or "
           "lane_id"});
    }
  });
  return findings;
}

}  // namespace kiln::analysis
