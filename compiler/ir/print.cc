#include "compiler/ir/print.h"

#include <array>
#include <string_view>
#include <vector>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

namespace kiln::ir {
namespace {

std::string TypeName(Type type) {
  if (type == kLabel) return "label";
  constexpr std::array<std::string_view, 7> kKinds = {"",        "tile ",  "buffer ", "global ",
                                                      "shared ", "local ", "table "};
  std::string name =
      absl::StrCat(type.cell ? "var " : "", kKinds[static_cast<int>(type.kind)], Name(type.dtype));
  if (type.kind == Type::Kind::kTile) {
    constexpr std::array<std::string_view, 4> kUses = {"", "a", "b", "c"};
    absl::StrAppend(&name, " ", type.tile.rows, "x", type.tile.columns,
                    kUses[static_cast<int>(type.tile.use)]);
  }
  return name;
}

bool HasSite(Op op) {
  return op == Op::kCheck || op == Op::kAssert || op == Op::kPrint || op == Op::kRequire ||
         op == Op::kAllocate || op == Op::kEmit || op == Op::kResult || op == Op::kFault;
}

std::string SiteText(const Site& site) {
  std::string text = absl::StrCat(site.owner, ":", site.position.line, ":", site.position.column);
  if (!site.inside.empty()) absl::StrAppend(&text, " (", site.inside, ")");
  if (site.bad_shape) text += " shape";
  if (!site.name.empty()) absl::StrAppend(&text, " ", site.name);
  if (site.axis >= 0) absl::StrAppend(&text, " axis ", site.axis);
  for (const std::string& piece : site.text) {
    absl::StrAppend(&text, " \"", absl::CEscape(piece), "\"");
  }
  return text;
}

class Printer {
 public:
  explicit Printer(const Function& function) : function_(function), names_(function.types.size()) {}

  std::string Run(std::string header) && {
    text_ = std::move(header);
    PrintBlock(function_.body, 0);
    for (const std::vector<Scalar>& table : function_.tables) {
      absl::StrAppend(&text_, "\ntable ", absl::StrJoin(table, ", ", [](auto* out, Scalar element) {
        out->append(element.ToString());
      }));
    }
    return std::move(text_) + "\n";
  }

 private:
  std::string Define(const std::vector<Value>& values) {
    return absl::StrJoin(values, ", ", [&](std::string* out, Value value) {
      names_[value] = absl::StrCat("%", next_++);
      absl::StrAppend(out, names_[value], ": ", TypeName(function_.types[value]));
    });
  }

  void PrintBlock(const Block& block, int depth) {
    if (!block.arguments.empty()) absl::StrAppend(&text_, " (", Define(block.arguments), ")");
    text_ += " {\n";
    for (const Instruction& instruction : block.instructions) PrintLine(instruction, depth + 1);
    absl::StrAppend(&text_, std::string(2 * depth, ' '), "}");
  }

  void PrintLine(const Instruction& instruction, int depth) {
    const Op op = instruction.op;
    // Constants read better where they are used.
    if (op == Op::kConstant) {
      const DType dtype = function_.types[instruction.results[0]].dtype;
      const Scalar value = Scalar::FromBits(dtype, instruction.immediate);
      std::string text = value.ToString();
      if (text == "nan") absl::StrAppend(&text, "#", absl::Hex(value.bits()));
      const bool plain = dtype == DType::kIndex || dtype == DType::kBool;
      names_[instruction.results[0]] = plain ? text : absl::StrCat(text, ":", Name(dtype));
      return;
    }
    text_.append(2 * depth, ' ');
    if (!instruction.results.empty()) absl::StrAppend(&text_, Define(instruction.results), " = ");
    text_ += Name(op);
    std::string_view separator = " ";
    for (const Value operand : instruction.operands) {
      absl::StrAppend(&text_, std::exchange(separator, ", "), names_[operand]);
    }
    if (HasSite(op)) {
      absl::StrAppend(&text_, " <", SiteText(function_.sites[instruction.immediate]), ">");
    } else if (op == Op::kUpdate || op == Op::kAtomic || op == Op::kSubgroupReduce ||
               op == Op::kSubgroupScan) {
      absl::StrAppend(&text_, " #", Name(static_cast<Op>(instruction.immediate)));
    } else if (instruction.immediate != 0 || op == Op::kGlobal || op == Op::kLaunch) {
      absl::StrAppend(&text_, " #", instruction.immediate);
    }
    for (size_t i = 0; i < instruction.blocks.size(); ++i) {
      if (i > 0 && op == Op::kIf && instruction.blocks[i].instructions.empty()) continue;
      if (i > 0) text_ += op == Op::kIf ? " else" : " or";
      PrintBlock(instruction.blocks[i], depth);
    }
    text_ += "\n";
  }

  const Function& function_;
  std::vector<std::string> names_;
  int next_ = 0;
  std::string text_;
};

}  // namespace

std::string Print(const Kernel& kernel) {
  std::string header = absl::StrCat(kernel.implicit ? "implicit " : "", "kernel ", kernel.name,
                                    " threads(", absl::StrJoin(kernel.threads, ", "), ")");
  for (const ArrayParameter& array : kernel.arrays) {
    absl::StrAppend(&header, " ", array.written ? "mut " : "", array.name, "[",
                    absl::StrJoin(array.axes, ","), "]");
  }
  return Printer(kernel).Run(std::move(header));
}

std::string Print(const Plan& plan) { return Printer(plan).Run(absl::StrCat("plan ", plan.name)); }

}  // namespace kiln::ir
