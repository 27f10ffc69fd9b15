// What a program does with its batch's abi::Status, which it finds in `%status`.
#pragma once

#include <string>

#include "compiler/emit/llvm/frame.h"

namespace kiln::codegen::llvm_ir {

// A bool: nobody has asked for a stop.
Term MayGoOn(Frame& frame);
void WriteFault(Frame& frame, const ir::Instruction& fault);
void WritePrint(Frame& frame, const ir::Instruction& print);

// The definitions of the functions that the kernel's faults and prints call.
std::string StatusFunctions(const ir::Kernel& kernel);

}  // namespace kiln::codegen::llvm_ir
