#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "compiler/emit/llvm/frame.h"
#include "compiler/specialize.h"

namespace kiln::codegen::llvm_ir {

// Writes arrays and the accesses to them. Shared and local arrays lie in the arena. A varying local
// array has the lanes' copies of each element side by side, and any other has the first lane's.
class Memory {
 public:
  Memory(Frame& frame, const Specialization& facts)
      : frame_(frame), text_(frame.text()), facts_(facts) {}

  int64_t arena_bytes() const { return arena_bytes_; }
  // The definitions of the tables.
  const std::string& constants() const { return constants_; }

  void BindSlot(ir::Value slot, std::string address) { bases_[slot] = std::move(address); }
  // A kShared or kLocal.
  void Declare(const ir::Instruction& array);
  void DeclareTable(const ir::Instruction& table);
  Term Load(const ir::Instruction& load);
  void Store(const ir::Instruction& store);
  // A kAtomic or kCompareExchange.
  void Update(const ir::Instruction& atomic);

 private:
  // The lanes' subscripts are adjacent from `first` on, if `holds` turns out true.
  struct LikelyRun {
    Term holds;
    Term first;
  };

  bool IsLocal(const ir::Instruction& access) const;
  // For a local array, only where the subscript is uniform.
  std::string Address(const ir::Instruction& access, const Term& subscript);
  // The lanes' subscripts, as a vector.
  Term Subscripts(const ir::Instruction& access);
  // The access moves whole elements of a global or shared array, or of a table.
  bool MovesElements(const ir::Instruction& access, ir::DType moved) const;
  // How many elements lie from one lane's to the next one's, or 0 if that is not known.
  int64_t Stride(const ir::Instruction& access, ir::DType moved) const;
  std::optional<LikelyRun> FindLikelyRun(const ir::Instruction& access, ir::DType moved);
  // The processor can move a run of these under a mask.
  bool Masks(ir::DType dtype) const;

  Term LoadRun(const ir::Instruction& load, const Term& first, int64_t stride);
  Term LoadWholeRun(const ir::Instruction& load, Term first, int64_t stride);
  Term Gather(const ir::Instruction& load, ir::DType dtype);
  void StoreRun(const ir::Instruction& store, const Term& first, const Term& value);
  void Scatter(const ir::Instruction& store, Term value);
  Term UpdateLane(const ir::Instruction& atomic, const Term& lane);

  Frame& frame_;
  Text& text_;
  const Specialization& facts_;
  absl::flat_hash_map<ir::Value, std::string> bases_;
  // In the arena. A loop's body may be written twice, and its arrays keep their places.
  absl::flat_hash_map<ir::Value, int64_t> places_;
  int64_t arena_bytes_ = 0;
  absl::flat_hash_set<std::string> tables_;
  std::string constants_;
};

}  // namespace kiln::codegen::llvm_ir
