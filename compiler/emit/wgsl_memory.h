// The arrays of a kernel in WGSL, where each has one type of element for all its accesses.
#pragma once

#include <cstdint>
#include <deque>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "compiler/analysis/values.h"
#include "compiler/codegen.h"
#include "compiler/emit/arguments.h"
#include "compiler/ir/ir.h"
#include "compiler/specialize.h"

namespace kiln::codegen::wgsl {

// A binding, or a shared, local or constant array.
struct Memory {
  std::string name;
  // Its first kSlot, kScratch, kShared, kLocal or kTable.
  const ir::Instruction* declaration = nullptr;
  ir::DType dtype = ir::DType::kU32;
  // Zero for a binding.
  int64_t words = 0;
  // The words of one element: as many as every access moves.
  int width = 4;
  bool atomic = false;
  // It needs the function `NAME_swap(at, expected, value)`, which gives the old word, or
  // `NAME_put(at, mask, bits)`.
  bool swaps = false;
  bool puts = false;

  std::string ElementType() const;
  std::string Type() const;
};

class Memories {
 public:
  // The kernel must outlive it.
  Memories(const ir::Kernel& kernel, const analysis::Values& values, const Arguments& arguments,
           const Specialization& specialization);

  const Memory& Of(ir::Value array) const { return *by_array_.at(array); }
  const std::vector<Program::Binding>& bindings() const { return bindings_; }
  // All but the local arrays, with their functions.
  std::string Declarations() const;

 private:
  void Bind(const Arguments& arguments, const Specialization& specialization);
  void NoteAccess(const ir::Instruction& access);

  const ir::Kernel& kernel_;
  // The bindings come first.
  std::deque<Memory> all_;
  std::vector<Program::Binding> bindings_;
  absl::flat_hash_map<ir::Value, Memory*> by_array_;
};

}  // namespace kiln::codegen::wgsl
