// Arithmetic on 64-bit integers, written with 32-bit ones.
#pragma once

#include "compiler/passes/rewriter.h"

namespace kiln::codegen {

// Both are u32.
struct WordPair {
  Expr low;
  Expr high;
};

namespace pairs {

// From any integer, bool or f32, as kCast converts it. An f32 must be in range.
WordPair From(Expr value);
Expr ToFloat(WordPair a, bool is_signed);

WordPair Select(Expr condition, WordPair then, WordPair otherwise);
Expr Equal(WordPair a, WordPair b);
Expr Less(WordPair a, WordPair b, bool is_signed);

WordPair Add(WordPair a, WordPair b);
WordPair Subtract(WordPair a, WordPair b);
WordPair Negate(WordPair a);
WordPair Multiply(WordPair a, WordPair b);
// The divisor is not zero.
WordPair Divide(ir::Builder& builder, WordPair a, WordPair b, bool is_signed);
// The count is a u32 under 64.
WordPair ShiftLeft(WordPair a, Expr count);
WordPair ShiftRight(WordPair a, Expr count, bool is_signed);

}  // namespace pairs
}  // namespace kiln::codegen
