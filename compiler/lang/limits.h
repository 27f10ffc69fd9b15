// What the parser and `ValidateModule` refuse. Code that walks a module may recurse on these.
#pragma once

#include <cstddef>

namespace kiln::lang {

inline constexpr size_t kMaxSourceBytes = size_t{4} << 20;
// Expressions and statements together. No source within its limit has more.
inline constexpr size_t kMaxNodes = kMaxSourceBytes;
// The height of an expression's tree, in which a sum of n terms is n high.
inline constexpr int kMaxExpressionDepth = 600;
// Statements within statements. An `else if` is no deeper than its `if`.
inline constexpr int kMaxStatementDepth = 100;
inline constexpr size_t kMaxNameBytes = 128;
// A string, or the name of a file.
inline constexpr size_t kMaxTextBytes = 4096;
// The product of the lengths of one function's lists of candidates.
inline constexpr size_t kMaxCandidates = 256;
// After these, one more says that the rest are left out.
inline constexpr size_t kMaxDiagnostics = 1000;

}  // namespace kiln::lang
