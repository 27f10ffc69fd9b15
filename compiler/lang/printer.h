#pragma once

#include <cstdint>
#include <string>

#include "kiln/v1/ir.pb.h"

namespace kiln::lang {

// Wire IR to text that parses back to the same module, positions aside.
std::string Print(const v1::Module& module);
std::string PrintExpression(const v1::Module& module, uint32_t expression);
std::string PrintType(const v1::Module& module, const v1::Type& type);
// `kernel saxpy(a: f32, x: [n]f32, y: mut [n]f32)`
std::string PrintSignature(const v1::Module& module, const v1::Function& function);

}  // namespace kiln::lang
