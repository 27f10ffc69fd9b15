#pragma once

#include <optional>
#include <vector>

#include "absl/functional/function_ref.h"
#include "compiler/emit/llvm/frame.h"

namespace kiln::codegen::llvm_ir {

// Writes control flow. Where the lanes agree it is plain branches. Where they may not, those that
// take the other way are switched off, and wait at the end of the construct or of the trip. When
// none is left running, control skips to the nearest place where some may be waiting.
class Control {
 public:
  // `write` is for the instructions that are not control flow. A stop leads to `stopped`.
  Control(Frame& frame, absl::FunctionRef<void(const ir::Instruction&)> write, Label stopped)
      : frame_(frame), text_(frame.text()), write_(write), stopped_(std::move(stopped)) {}

  void WriteBlock(const ir::Block& block);

 private:
  // An `if`, loop or scope that is being written.
  struct Construct {
    const ir::Instruction* instruction = nullptr;
    analysis::Parting parting;
    Mask entered;
    Label end;
    // Where the next trip starts, or the next arm.
    Label next;
    // Where control goes when all of its lanes are waiting.
    Label idle;
    // The lanes that have reached its end, unless all will, and likewise the next trip.
    std::optional<Cell> finished;
    std::optional<Cell> repeating;
  };

  Construct Open(const ir::Instruction& instruction, analysis::Parting parting);
  void Close(const Construct& construct);
  void WriteInside(const Construct& construct, const ir::Block& block);
  void WriteIf(const ir::Instruction& branch);
  void WriteScope(const ir::Instruction& scope);
  void WriteFor(const ir::Instruction& loop);
  // `test` says whether a trip is to run, for all lanes or for each. A kLoop has no test or
  // counter.
  void WriteLoop(const ir::Instruction& loop, analysis::Parting parting,
                 const std::optional<Cell>& counter, absl::FunctionRef<std::optional<Term>()> test);
  void WriteExit(const ir::Instruction& exit);

  bool PaysToRunFullTripsApart(const ir::Instruction& loop) const;
  Term IsBelowEnd(const ir::Instruction& loop);
  const Label& Idle() const;
  void AddLanes(const std::optional<Cell>& cell, const Term& lanes);

  Frame& frame_;
  Text& text_;
  absl::FunctionRef<void(const ir::Instruction&)> write_;
  Label stopped_;
  std::vector<const Construct*> open_;
};

}  // namespace kiln::codegen::llvm_ir
