#include "compiler/emit/wgsl_manual.h"

#include <algorithm>
#include <cstddef>
#include <map>
#include <string_view>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "compiler/analysis/values.h"
#include "compiler/emit/abi.h"
#include "compiler/targets.h"

namespace kiln::codegen {
namespace {

using absl::StrCat;
using ir::DType;
using ir::Instruction;
using ir::Op;
using ir::Value;

// About ten seconds of one thread on a GPU, and of as many as a large one runs at once.
constexpr int kSuggestedThreadBudget = 1 << 15;
constexpr int kSuggestedBatchBudget = 1 << 30;

constexpr size_t kStatusAt = offsetof(abi::WgslStatus, status);

size_t Padded(size_t bytes) { return (bytes + 15) / 16 * 16; }

std::string DescribeSite(const ir::Site& site, Op op) {
  const std::string place = site.position.line != 0 ? StrCat("line ", site.position.line)
                            : site.inside.empty()   ? site.owner
                                                    : site.inside;
  if (op == Op::kStopRequested) return StrCat(place, ": the loop budget ran out");
  if (op == Op::kPrint) {
    std::string text = site.text[0];
    for (size_t i = 0; i < site.dtypes.size(); ++i) {
      absl::StrAppend(&text, "{", ir::Name(site.dtypes[i]), "}", site.text[i + 1]);
    }
    return StrCat(place, ": print ", text);
  }
  if (site.bad_shape) return StrCat(place, ": ", absl::StrJoin(site.text, "{}"));
  if (site.name.empty()) return StrCat(place, ": assertion failed");
  return StrCat(place, ": index out of range for ",
                site.axis >= 0 ? StrCat("axis ", site.axis, " of ") : "", site.name);
}

class ManualWriter {
 public:
  ManualWriter(const ir::Kernel& kernel, const Arguments& arguments, const LaunchFormulas& launch,
               Formulas& formulas)
      : kernel_(kernel),
        arguments_(arguments),
        launch_(launch),
        formulas_(formulas),
        known_(kernel.types.size()),
        mentioned_(launch.mentioned),
        scratch_bytes_(formulas.Constant(ir::Scalar::Index(0))) {}

  std::vector<std::string> Run(std::span<const Program::Binding> bindings) {
    Survey();
    Dispatches();
    Bindings(bindings);
    Uniforms();
    Limits(bindings.size());
    if (const std::vector<std::string> names = formulas_.Definitions(mentioned_); !names.empty()) {
      Heading("Where:");
      for (const std::string& line : names) Row(line);
    }
    Sites();
    return std::move(lines_);
  }

 private:
  void Heading(std::string text) { lines_.insert(lines_.end(), {"", std::move(text)}); }
  void Row(std::string_view text) { lines_.push_back(StrCat("  ", text)); }

  std::string Mention(Value formula) {
    mentioned_.push_back(formula);
    return formulas_.Text(formula);
  }

  void Survey() {
    const analysis::Values values(kernel_);
    for (size_t i = 0; i < launch_.parameters.size(); ++i) {
      known_[kernel_.body.arguments[i]] = launch_.parameters[i];
    }
    ir::Walk(kernel_.body, [&](const Instruction& instruction) {
      const Op op = instruction.op;
      if (op == Op::kFault || op == Op::kPrint || op == Op::kStopRequested) {
        sites_[instruction.immediate] = op;
      } else if (op == Op::kPhase) {
        phases_.push_back(known_[instruction.operands[0]]);
      } else if (op == Op::kSlot) {
        slot_offsets_.push_back(known_[instruction.operands[0]]);
      } else if (op == Op::kScratch) {
        slot_offsets_.push_back(scratch_bytes_);
        scratch_bytes_ = formulas_.Apply(Op::kAdd, DType::kIndex,
                                         {scratch_bytes_, known_[instruction.operands[0]]});
      } else if (!instruction.results.empty() && values.AtLaunch(instruction.results[0])) {
        known_[instruction.results[0]] =
            formulas_.Follow(instruction, kernel_.types[instruction.results[0]].dtype, known_);
      }
    });
  }

  bool Uses(Op op) const {
    return std::ranges::any_of(sites_, [op](const auto& site) { return site.second == op; });
  }

  void Dispatches() {
    Heading("Dispatch `main` once for each line, with that many workgroups:");
    for (size_t phase = 0; phase < phases_.size(); ++phase) {
      Row(StrCat(phases_.size() > 1 ? StrCat("$phase = ", phase, ", ") : "",
                 "$groups = ", Mention(phases_[phase])));
    }
  }

  void Bindings(std::span<const Program::Binding> bindings) {
    const auto bind = [&](size_t number, std::string_view type, std::string_view what) {
      Row(absl::StrFormat("%-2d %-17s  %s", number, type, what));
    };
    Heading(
        "Bindings of group 0. Arrays are row-major and padded to 16 bytes; new ones hold zeros.");
    const size_t uniform =
        sizeof(abi::WgslHeader) + (8 * arguments_.slots.size()) + arguments_.scalar_bytes;
    bind(abi::kArgumentsBinding, "uniform", StrCat("the arguments: [", Padded(uniform), "]u8"));
    const size_t status =
        Uses(Op::kPrint) ? sizeof(abi::WgslStatus) : kStatusAt + offsetof(abi::Status, prints) + 8;
    bind(abi::kStatusBinding, "storage", StrCat("the status: [", Padded(status), "]u8, new"));
    for (size_t i = 0; i < bindings.size(); ++i) {
      const Instruction& slot = *arguments_.slots[bindings[i].slot];
      bind(abi::kFirstArrayBinding + i, bindings[i].written ? "storage" : "read-only-storage",
           slot.op == Op::kScratch ? StrCat("the scratch: [", Mention(scratch_bytes_), "]u8, new")
                                   : launch_.buffers[slot.immediate]);
    }
  }

  void Uniforms() {
    const auto field = [&](size_t at, DType dtype, std::string_view value) {
      Row(absl::StrFormat("%-4d %-4s %s", at, ir::Name(dtype), value));
    };
    Heading("The arguments, by byte offset. The rest is zeros.");
    field(offsetof(abi::WgslHeader, groups), DType::kU32, "$groups");
    if (phases_.size() > 1) field(offsetof(abi::WgslHeader, phase), DType::kU32, "$phase");
    if (Uses(Op::kStopRequested)) {
      field(offsetof(abi::WgslHeader, thread_budget), DType::kU32,
            StrCat(kSuggestedThreadBudget, " (the loop budget of a thread)"));
      field(offsetof(abi::WgslHeader, batch_budget), DType::kU32,
            StrCat(kSuggestedBatchBudget, " (the loop budget of all threads)"));
    }
    size_t at = sizeof(abi::WgslHeader);
    for (const Value offset : slot_offsets_) {
      if (formulas_.AsConstant(offset) != ir::Scalar::Index(0)) {
        field(at, DType::kU32, Mention(offset));
      }
      at += 8;
    }
    for (const Value scalar : arguments_.scalars) {
      field(at, kernel_.types[scalar].dtype, Mention(formulas_.BeforeWrapping(known_[scalar])));
      at += 4;
    }
  }

  void Limits(size_t arrays) {
    const ir::Target usual = WgslTarget();
    std::vector<std::string> raised;
    const auto need = [&](std::string_view limit, int64_t wanted, int64_t most) {
      if (wanted > most) raised.push_back(StrCat(limit, " = ", wanted));
    };
    need("maxComputeInvocationsPerWorkgroup", kernel_.threads[0], usual.max_threads);
    need("maxComputeWorkgroupSizeX", kernel_.threads[0], usual.max_threads);
    need("maxComputeWorkgroupStorageSize", analysis::SharedBytes(kernel_), usual.shared_bytes);
    need("maxStorageBuffersPerShaderStage", static_cast<int64_t>(arrays) + 1, usual.max_bindings);
    if (!raised.empty()) Heading("Request a device with these limits:");
    for (const std::string& limit : raised) Row(limit);
  }

  void Sites() {
    for (const bool prints : {false, true}) {
      bool first = true;
      for (const auto& [site, op] : sites_) {
        if ((op == Op::kPrint) != prints) continue;
        if (std::exchange(first, false)) {
          Heading(prints
                      ? "Records of prints, by their first u32:"
                      : StrCat("Faults, by the u32 at byte ",
                               kStatusAt + offsetof(abi::Status, fault_site), " of the status:"));
        }
        Row(absl::StrFormat("%-4d %s", site + 1, DescribeSite(kernel_.sites[site], op)));
      }
    }
  }

  const ir::Kernel& kernel_;
  const Arguments& arguments_;
  const LaunchFormulas& launch_;
  Formulas& formulas_;
  // The formula for each value that is known at launch.
  std::vector<Value> known_;
  std::vector<Value> mentioned_;
  std::vector<Value> phases_;
  std::vector<Value> slot_offsets_;
  Value scratch_bytes_;
  std::map<uint64_t, Op> sites_;
  std::vector<std::string> lines_;
};

}  // namespace

std::vector<std::string> WriteManual(const ir::Kernel& kernel, const Arguments& arguments,
                                     std::span<const Program::Binding> bindings,
                                     const LaunchFormulas& launch, Formulas& formulas) {
  return ManualWriter(kernel, arguments, launch, formulas).Run(bindings);
}

}  // namespace kiln::codegen
