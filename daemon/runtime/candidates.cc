#include "daemon/runtime/candidates.h"

#include <algorithm>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "compiler/encoding.h"
#include "compiler/passes/passes.h"
#include "daemon/disk_cache.h"

namespace kiln::daemon {
namespace {

// The code without its places in the source, and with its values numbered in order of appearance.
// Should two calls have one outline by chance, one of them merely runs with the other's choice.
class Outline {
 public:
  explicit Outline(const ir::Function& function) : function_(function) {}

  template <typename Describe>
  std::string Of(const ir::Block& block, const Describe& describe) && {
    ir::Walk(block, [&](const ir::Instruction& instruction) {
      writer_(instruction.op, describe(instruction));
      for (const ir::Value value : instruction.operands) Add(value);
      for (const ir::Value value : instruction.results) Add(value);
    });
    return Hash(writer_.bytes);
  }

 private:
  void Add(ir::Value value) {
    writer_(numbers_.try_emplace(value, numbers_.size()).first->second, function_.types[value]);
  }

  const ir::Function& function_;
  codegen::encoding::Writer writer_;
  absl::flat_hash_map<ir::Value, uint32_t> numbers_;
};

class Surveyor {
 public:
  Surveyor(const ir::Plan& plan, const ir::Target& target)
      : plan_(plan), target_(target), found_(plan.tunings.size()) {}

  std::vector<Candidates> Run() && {
    for (const ir::Instruction& instruction : plan_.body.instructions) {
      if (instruction.op != ir::Op::kConstant) continue;
      constants_[instruction.results[0]] = instruction.immediate;
    }
    ir::Walk(plan_.body, [&](const ir::Instruction& instruction) {
      if (instruction.op == ir::Op::kTune) Survey(instruction);
    });
    return std::move(found_);
  }

 private:
  const Candidates& Survey(const ir::Instruction& tune) {
    Candidates& candidates = found_[tune.immediate];
    if (!candidates.hash.empty()) return candidates;
    const ir::Tuning& tuning = plan_.tunings[tune.immediate];
    std::string text = codegen::Encode(tuning.callee, tuning.candidates);
    for (const ir::Block& block : tune.blocks) {
      text += Outline(plan_).Of(block, [&](const ir::Instruction& step) { return Describe(step); });
      candidates.refusals.push_back(Refusal(block));
    }
    candidates.hash = Hash(text);
    return candidates;
  }

  // A plan's other immediates are positions in its tables, which depend on the rest of it.
  std::string Describe(const ir::Instruction& instruction) const {
    std::string text;
    for (const ir::Value operand : instruction.operands) {
      const auto constant = constants_.find(operand);
      if (constant != constants_.end()) text += codegen::Encode(constant->second);
    }
    if (instruction.op != ir::Op::kLaunch) return text;
    const ir::Kernel& kernel = plan_.kernels[instruction.immediate];
    return text + codegen::Encode(kernel.threads) +
           Outline(kernel).Of(kernel.body, [](const auto& step) { return step.immediate; });
  }

  absl::Status Refusal(const ir::Block& block) {
    absl::Status status;
    for (const ir::Instruction& instruction : block.instructions) {
      if (instruction.op == ir::Op::kLaunch) {
        status.Update(codegen::CheckSupport(plan_.kernels[instruction.immediate], target_));
      } else if (instruction.op == ir::Op::kTune) {
        const std::vector<absl::Status>& inner = Survey(instruction).refusals;
        if (std::ranges::none_of(inner, &absl::Status::ok)) status.Update(inner[0]);
      } else {
        for (const ir::Block& inner : instruction.blocks) status.Update(Refusal(inner));
      }
    }
    return status;
  }

  const ir::Plan& plan_;
  const ir::Target& target_;
  absl::flat_hash_map<ir::Value, uint64_t> constants_;
  std::vector<Candidates> found_;
};

}  // namespace

std::vector<Candidates> SurveyCandidates(const ir::Plan& plan, const ir::Target& target) {
  return Surveyor(plan, target).Run();
}

}  // namespace kiln::daemon
