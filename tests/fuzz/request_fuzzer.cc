// Any bytes as a serialised kiln.fuzz.Script. With --seeds=FOLDER, it first writes its seeds there.

#include <cstddef>
#include <cstdint>
#include <fstream>

#include "absl/log/check.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "daemon/rpc/parsed_size.h"
#include "tests/fuzz/player.h"
#include "tests/fuzz/script_mutator.h"

namespace {

using kiln::fuzz::Script;

// One mutation in this many works on the bytes, for the sake of ParsedSize.
constexpr unsigned kOddsOfBytes = 8;

// A script can hold every request. Parsing one, even if that fails midway, may take no more memory
// than the daemon would have charged for it. What the daemon would refuse unparsed must be invalid.
bool ParseWithinEstimate(const uint8_t* data, size_t size, Script& script) {
  const std::array halves = {grpc::Slice(data, size / 2),
                             grpc::Slice(data + size / 2, size - size / 2)};
  grpc::ByteBuffer bytes(halves.data(), halves.size());
  const auto estimate = kiln::daemon::ParsedSize(bytes, *Script::descriptor(), INT64_MAX);
  const bool parsed = script.ParseFromArray(data, size);
  constexpr size_t kSlack = 1024;
  if (estimate) {
    CHECK_LE(script.SpaceUsedLong(), *estimate + kSlack);
  } else {
    CHECK(!parsed);
  }
  return parsed;
}

size_t Emit(const Script& script, uint8_t* data, size_t capacity) {
  return script.SerializeToArray(data, capacity) ? script.ByteSizeLong() : 0;
}

}  // namespace

extern "C" {

size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t capacity);

// NOLINTNEXTLINE(readability-non-const-parameter): the signature is libFuzzer's.
int LLVMFuzzerInitialize(int* count, char*** arguments) {
  for (std::string_view folder : std::span(*arguments, *count)) {
    if (!absl::ConsumePrefix(&folder, "--seeds=")) continue;
    int number = 0;
    for (const Script& seed : kiln::fuzz::SeedScripts()) {
      std::ofstream(absl::StrCat(folder, "/", ++number)) << seed.SerializeAsString();
    }
  }
  // This also compiles their kernels, for which other scripts do not wait.
  for (const Script& seed : kiln::fuzz::SeedScripts()) kiln::fuzz::Play(seed, true);
  return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  Script script;
  if (ParseWithinEstimate(data, size, script)) kiln::fuzz::Play(script, false);
  return 0;
}

size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t capacity, unsigned seed) {
  Script script;
  if (seed % kOddsOfBytes == 0 || !script.ParseFromArray(data, size)) {
    return LLVMFuzzerMutate(data, size, capacity);
  }
  kiln::fuzz::MutateScript(script, seed);
  return Emit(script, data, capacity);
}

size_t LLVMFuzzerCustomCrossOver(const uint8_t* data, size_t size, const uint8_t* donor_data,
                                 size_t donor_size, uint8_t* out, size_t capacity, unsigned seed) {
  Script script;
  Script donor;
  if (!script.ParseFromArray(data, size) || !donor.ParseFromArray(donor_data, donor_size)) return 0;
  return Emit(kiln::fuzz::Interleave(script, donor, seed), out, capacity);
}

}  // extern "C"
