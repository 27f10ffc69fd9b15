// What GLSL and WGSL have in common: names, blocks, control flow and most operators.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/str_cat.h"
#include "compiler/analysis/values.h"
#include "compiler/ir/ir.h"

namespace kiln::codegen {

// `$0` and on are the operands, and `$T` is the result's type.
struct Spelling {
  ir::Op op;
  std::string_view text;
  std::string_view for_bools;
};

// A language's `own` spelling of the operation, or else the common one. An operation that a pass
// should have lowered comes out as its name, which no compiler takes.
std::string_view FindSpelling(std::span<const Spelling> own, ir::Op op, ir::DType operand);
std::string Spell(std::string_view text, std::span<const std::string> operands,
                  std::string_view result_type);
// `Add`, `Min` and so on, for an atomic or subgroup operation. Both languages end its name so.
std::string CombinerName(const ir::Instruction& instruction);

// Writes the body of a fully lowered kernel. Values are known by number.
class ShaderWriter {
 public:
  virtual ~ShaderWriter() = default;

 protected:
  struct Brackets {
    std::string_view loop;
    // Of a block that runs once, and that `break` leaves.
    std::string_view scope;
    std::string_view scope_end;
  };

  // The kernel must outlive it.
  ShaderWriter(const ir::Kernel& kernel, Brackets brackets);

  virtual std::string Literal(ir::Scalar value) const = 0;
  // What stands before the name of a loop's counter.
  virtual std::string CounterKeyword(ir::DType dtype) const = 0;
  // Any instruction of the device's but control flow and kSet.
  virtual void WriteOperation(const ir::Instruction& instruction,
                              std::span<const std::string> operands) = 0;

  void Write(const ir::Instruction& instruction);
  void WriteBlock(const ir::Block& block);

  template <typename... Pieces>
  void Line(const Pieces&... pieces) {
    absl::StrAppend(&body_, std::string(2 * depth_, ' '), pieces..., "\n");
  }
  void Indent(int levels) { depth_ += levels; }
  const std::string& body() const { return body_; }

  const std::string& NameOf(ir::Value value) const { return names_[value]; }
  void SetName(ir::Value value, std::string name) { names_[value] = std::move(name); }
  const std::string& NewName(ir::Value value);
  // For something that is not one of the kernel's values.
  std::string NewTemporary();

  const ir::Kernel& kernel() const { return kernel_; }
  const analysis::Values& values() const { return values_; }
  ir::Type TypeOf(ir::Value value) const { return kernel_.types[value]; }

 private:
  void WriteNested(const ir::Block& block, std::string_view open, std::string_view close);

  const ir::Kernel& kernel_;
  analysis::Values values_;
  Brackets brackets_;
  std::vector<std::string> names_;
  int next_name_ = 0;
  std::string body_;
  int depth_ = 1;
};

}  // namespace kiln::codegen
