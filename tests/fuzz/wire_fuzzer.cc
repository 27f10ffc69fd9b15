// Any bytes as a serialised kiln.v1.Module.

#include <cstddef>
#include <cstdint>

#include "tests/fuzz/mutator.h"
#include "tests/fuzz/property.h"

namespace {

// One mutation in this many works on the bytes, for the decoder's and the validator's sake.
constexpr unsigned kByteMutationOdds = 10;

// Gives 0, which libFuzzer takes as no mutation, if the module does not fit.
size_t Serialize(const kiln::v1::Module& module, uint8_t* data, size_t capacity) {
  return module.SerializeToArray(data, capacity) ? module.ByteSizeLong() : 0;
}

}  // namespace

extern "C" {

size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t capacity);

int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  kiln::v1::Module module;
  if (module.ParseFromArray(data, size)) kiln::fuzz::TryModule(module);
  return 0;
}

size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t capacity, unsigned seed) {
  kiln::v1::Module module;
  if (seed % kByteMutationOdds == 0 || !module.ParseFromArray(data, size)) {
    return LLVMFuzzerMutate(data, size, capacity);
  }
  return Serialize(kiln::fuzz::Mutate(module, seed), data, capacity);
}

size_t LLVMFuzzerCustomCrossOver(const uint8_t* data, size_t size, const uint8_t* donor_data,
                                 size_t donor_size, uint8_t* out, size_t capacity, unsigned seed) {
  kiln::v1::Module module;
  kiln::v1::Module donor;
  if (!module.ParseFromArray(data, size) || !donor.ParseFromArray(donor_data, donor_size)) return 0;
  return Serialize(kiln::fuzz::Graft(module, donor, seed), out, capacity);
}

}  // extern "C"
