#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "compiler/ir/builder.h"
#include "compiler/ir/ir.h"

namespace kiln::codegen {

// Scalar code as expressions of the Kiln language, for a person to read. Equal expressions are one
// value, and what is constant is folded.
class Formulas {
 public:
  // It stands for something that `meaning` explains, if the name does not. A size is not negative.
  ir::Value Symbol(ir::DType dtype, std::string name, bool size, std::string meaning = "");
  ir::Value Constant(ir::Scalar value) { return builder_.Constant(value); }
  // Any operation that `Evaluate` computes.
  ir::Value Apply(ir::Op op, ir::DType result, const std::vector<ir::Value>& operands);
  // The same for such an instruction or a constant, given the formula for each earlier value.
  ir::Value Follow(const ir::Instruction& instruction, ir::DType result,
                   std::span<const ir::Value> known);
  // Without the conversions between integers that leave its low 32 bits as they are.
  ir::Value BeforeWrapping(ir::Value value) const;

  std::optional<ir::Scalar> AsConstant(ir::Value value) const { return builder_.AsConstant(value); }
  std::string Text(ir::Value value) const;
  // A line `name = ...` for each name that the texts of these values need, in order.
  std::vector<std::string> Definitions(std::span<const ir::Value> values) const;

 private:
  struct Term {
    ir::Op op = ir::Op::kConstant;
    std::vector<ir::Value> operands;
    std::string text;
    // If `text` is a name that was given to it here.
    std::string definition;
    bool needs_brackets = false;
    bool size = false;
  };

  bool IsSize(ir::Value value) const;
  Term Describe(ir::Op op, ir::DType result, const std::vector<ir::Value>& operands) const;

  ir::Function function_;
  ir::Builder builder_{function_};
  absl::flat_hash_map<ir::Value, Term> terms_;
  int names_ = 0;
};

}  // namespace kiln::codegen
