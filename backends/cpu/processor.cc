#include "backends/cpu/processor.h"

#include <cpuid.h>

#include <array>
#include <bit>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"

namespace kiln::backend::cpu {
namespace {

struct Registers {
  unsigned a = 0;
  unsigned b = 0;
  unsigned c = 0;
  unsigned d = 0;
};

// Zeros if the processor has no such leaf.
Registers Cpuid(unsigned leaf, unsigned subleaf = 0) {
  Registers result;
  __get_cpuid_count(leaf, subleaf, &result.a, &result.b, &result.c, &result.d);
  return result;
}

}  // namespace

Processor InspectProcessor() {
  const std::array brand = {Cpuid(0x80000002), Cpuid(0x80000003), Cpuid(0x80000004), Registers()};
  const auto letters = std::bit_cast<std::array<char, sizeof(brand)>>(brand);
  Processor processor = {.model = std::string(absl::StripAsciiWhitespace(letters.data()))};
  // These also ask whether the system saves the registers.
  processor.lanes = __builtin_cpu_supports("avx512f") ? 16 : __builtin_cpu_supports("avx2") ? 8 : 4;
  // The model's number, and every word of instruction sets. The others may vary from core to core.
  for (const unsigned word :
       {Cpuid(1).a, Cpuid(1).c, Cpuid(1).d, Cpuid(7).b, Cpuid(7).c, Cpuid(7).d, Cpuid(7, 1).a,
        Cpuid(7, 1).d, Cpuid(0x24).b, Cpuid(0x80000001).c}) {
    absl::StrAppend(&processor.features, absl::Hex(word), " ");
  }
  absl::StrAppend(&processor.features, processor.lanes);
  return processor;
}

}  // namespace kiln::backend::cpu
