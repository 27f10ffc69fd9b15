#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "compiler/plan/loop.h"
#include "compiler/plan/survey.h"

namespace kiln::plan {

// Loops that can run as one, each iteration passing through all of them in turn, provided that
// views which the plan cannot tell apart do not overlap.
class Group {
 public:
  struct Array : Usage {
    // The places in the block of the first and last loops that use it.
    size_t first = 0;
    size_t last = 0;
    // By loops other than zeroings.
    int uses = 0;
    // It exists only as variables of the fused kernel.
    bool in_registers = false;
  };
  struct Stage {
    const Loop* loop = nullptr;
    // Its one range runs through all of the group's, in row-major order.
    bool flat = false;
    // For each of its arrays, the group's.
    std::vector<size_t> arrays;
  };

  Group(Survey& survey, Numbers ranges) : survey_(&survey), ranges_(std::move(ranges)) {}

  // Gives false, and changes nothing, if the loop cannot follow the others. It outlives the group.
  bool Add(const Loop& loop);
  // Some loop is known to use this buffer.
  bool Uses(ir::Value buffer) const;
  // Sets `in_registers`, once all the loops of this block have been added.
  void ChooseRegisters(const ir::Block& block);

  const Numbers& ranges() const { return ranges_; }
  const std::vector<Stage>& stages() const { return stages_; }
  const std::vector<Array>& arrays() const { return arrays_; }

 private:
  bool Spans(const Loop& loop, const Usage& usage) const;
  std::optional<std::vector<Usage>> Unflatten(const Loop& loop) const;
  std::optional<size_t> Merge(const Loop& loop, const Usage& usage,
                              std::vector<Array>& arrays) const;

  Survey* survey_;
  Numbers ranges_;
  std::vector<Stage> stages_;
  std::vector<Array> arrays_;
  absl::flat_hash_set<Loop::Check> checked_;
  bool speaks_ = false;
  int64_t cost_ = 0;
  int partials_ = 0;
};

}  // namespace kiln::plan
