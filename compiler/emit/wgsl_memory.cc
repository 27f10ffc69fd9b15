#include "compiler/emit/wgsl_memory.h"

#include <map>
#include <numeric>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/substitute.h"
#include "compiler/emit/abi.h"
#include "compiler/passes/wgsl/passes.h"

namespace kiln::codegen::wgsl {
namespace {

// naga copies a constant array wherever it is read by a subscript, and a private one once for each
// thread. The math library's is smaller than this, and seldom read.
constexpr int64_t kLeastPrivateWords = 64;

// WGSL's compare-exchange may fail although it finds what was expected.
constexpr std::string_view kSwap = R"(fn $0_swap(at: u32, expected: $1, value: $1) -> $1 {
  var found = expected;
  while (found == expected) {
    let result = atomicCompareExchangeWeak(&$0[at], expected, value);
    if (result.exchanged) { break; }
    found = result.old_value;
  }
  return found;
}
)";

constexpr std::string_view kPut = R"(fn $0_put(at: u32, mask: u32, bits: u32) {
  var word = atomicLoad(&$0[at]);
  while ((word & mask) != bits) {
    let result = atomicCompareExchangeWeak(&$0[at], word, (word & ~mask) | bits);
    if (result.exchanged) { break; }
    word = result.old_value;
  }
}
)";

}  // namespace

std::string Memory::ElementType() const {
  if (atomic) return absl::StrCat("atomic<", ir::Name(dtype), ">");
  return width == 1 ? std::string(ir::Name(dtype))
                    : absl::StrCat("vec", width, "<", ir::Name(dtype), ">");
}

std::string Memory::Type() const {
  return absl::StrCat("array<", ElementType(), words == 0 ? "" : absl::StrCat(", ", words / width),
                      ">");
}

Memories::Memories(const ir::Kernel& kernel, const analysis::Values& values,
                   const Arguments& arguments, const Specialization& specialization)
    : kernel_(kernel) {
  Bind(arguments, specialization);
  std::map<uint64_t, Memory*> tables;
  ir::Walk(kernel.body, [&](const ir::Instruction& instruction) {
    const ir::Op op = instruction.op;
    if (analysis::IsAccess(op)) NoteAccess(instruction);
    if (op != ir::Op::kShared && op != ir::Op::kLocal && op != ir::Op::kTable) return;
    Memory* own = nullptr;
    Memory*& memory = op == ir::Op::kTable ? tables[instruction.immediate] : own;
    if (memory == nullptr) {
      all_.push_back({.name = absl::StrCat(ir::Name(op), all_.size() - bindings_.size()),
                      .declaration = &instruction,
                      .dtype = kernel.types[instruction.results[0]].dtype,
                      .words = *values.Constant(instruction.operands[0]),
                      .width = op == ir::Op::kShared ? 4 : 1});
      memory = &all_.back();
    }
    by_array_[instruction.results[0]] = memory;
  });
}

// A buffer that is written may be bound only once, so its slots share a binding.
void Memories::Bind(const Arguments& arguments, const Specialization& specialization) {
  std::map<int, size_t> by_buffer;
  for (size_t number = 0; number < arguments.slots.size(); ++number) {
    const ir::Instruction& slot = *arguments.slots[number];
    const ir::DType dtype = kernel_.types[slot.results[0]].dtype;
    int buffer = Launch::kScratch;
    if (slot.op == ir::Op::kSlot) {
      const int first = specialization.arrays[slot.immediate].bound_with;
      buffer = first >= 0 ? first : static_cast<int>(slot.immediate);
    }
    const auto [entry, added] = by_buffer.try_emplace(buffer, bindings_.size());
    if (added) {
      all_.push_back(
          {absl::StrCat("buffer", abi::kFirstArrayBinding + bindings_.size()), &slot, dtype});
      bindings_.push_back({.slot = static_cast<int>(number)});
    }
    Memory& memory = all_[entry->second];
    if (memory.dtype != dtype) memory.dtype = ir::DType::kU32;
    bindings_[entry->second].written |=
        slot.op == ir::Op::kScratch || kernel_.arrays[slot.immediate].written;
    by_array_[slot.results[0]] = &memory;
  }
}

void Memories::NoteAccess(const ir::Instruction& access) {
  Memory& memory = *by_array_.at(access.operands[0]);
  if (access.op == ir::Op::kLoad) {
    memory.width = std::gcd(memory.width, static_cast<int>(access.results.size()));
  } else if (access.op == ir::Op::kStore && access.immediate != kMasked) {
    memory.width = std::gcd(memory.width, static_cast<int>(access.operands.size() - 3));
  } else {
    memory.width = 1;
    memory.atomic = true;
    memory.swaps |= access.op == ir::Op::kCompareExchange;
    memory.puts |= access.op == ir::Op::kStore;
    if (memory.dtype == ir::DType::kF32) memory.dtype = ir::DType::kU32;
  }
}

std::string Memories::Declarations() const {
  std::string text;
  for (size_t i = 0; i < all_.size(); ++i) {
    const Memory& memory = all_[i];
    const std::string named = absl::StrCat(memory.name, ": ", memory.Type(), ";\n");
    if (i < bindings_.size()) {
      absl::StrAppend(&text, "@group(0) @binding(", abi::kFirstArrayBinding + i, ") var<storage, ",
                      bindings_[i].written ? "read_write" : "read", "> ", named);
    } else if (memory.declaration->op == ir::Op::kShared) {
      absl::StrAppend(&text, "var<workgroup> ", named);
    } else if (memory.declaration->op == ir::Op::kTable) {
      const auto word = [](std::string* out, ir::Scalar element) {
        absl::StrAppend(out, element.bits());
      };
      absl::StrAppend(&text, memory.words < kLeastPrivateWords ? "const " : "var<private> ",
                      memory.name, " = ", memory.Type(), "(",
                      absl::StrJoin(kernel_.tables[memory.declaration->immediate], ", ", word),
                      ");\n");
    }
    if (memory.swaps) text += absl::Substitute(kSwap, memory.name, ir::Name(memory.dtype));
    if (memory.puts) text += absl::Substitute(kPut, memory.name);
  }
  return text;
}

}  // namespace kiln::codegen::wgsl
