// What a program may not exceed. docs/language.md lists the same numbers.
#pragma once

#include <cstdint>

namespace kiln::check {

// Work is counted as it is done, in expressions, statements and scalar operations after inlining
// and unrolling, so a program that would grow exponentially is refused early.
inline constexpr int64_t kMaxEntryWork = 1'000'000;
inline constexpr int64_t kMaxModuleWork = 4'000'000;
// The kernels of the library are counted apart, as its users do not decide how large they are.
inline constexpr int64_t kMaxLibraryWork = 8'000'000;
// Of all the tuned calls of an entry together. They multiply where one makes another.
inline constexpr int kMaxEntryCandidates = 4096;
// These three bound the stack, here and in every pass.
inline constexpr int kMaxCallDepth = 64;
inline constexpr int kMaxBlockDepth = 256;
inline constexpr int kMaxNesting = 1024;
inline constexpr int kMaxViewDepth = 64;

inline constexpr int kMaxParameters = 64;
inline constexpr int kMaxLaunchArrays = 64;
inline constexpr int kMaxLaunchScalars = 1024;
inline constexpr int kMaxPrintValues = 64;
inline constexpr int kMaxThreads = 1024;
inline constexpr int64_t kMaxSharedBytes = 256 << 10;
inline constexpr int64_t kMaxLocalBytes = 64 << 10;
inline constexpr int kMaxTableSize = 65536;
inline constexpr int kMaxVectorSize = 16;
inline constexpr int kMaxMatrixSize = 8;
inline constexpr int kMaxTileSize = 256;
inline constexpr int kMaxStructSize = 256;

}  // namespace kiln::check
