// What a generated shader and the backend that runs it agree on.
#pragma once

#include <cstddef>
#include <cstdint>

namespace kiln::abi {

// The start of the push constants. The arguments follow it: a 64-bit address for each slot, then
// the scalars. If they do not fit, the 64-bit address of a buffer that holds them follows instead.
struct Header {
  // The address of the batch's Status.
  uint64_t status;
  // Added to the group's number, so that a grid can be split.
  uint64_t base_group;
  // Names the dispatch in a fault or a print.
  uint32_t tag;
  uint32_t phase;
};

constexpr bool FitsPushConstants(size_t slots, size_t scalar_bytes, size_t limit) {
  return sizeof(Header) + (8 * slots) + scalar_bytes <= limit;
}

// The `main` of a program for the CPU. It runs `groups` groups from the header's `base_group` on,
// one after another. The arguments always follow the header directly. `arena` has the program's
// `arena_bytes`, with any contents, and starts on a multiple of kArenaAlignment.
using CpuEntry = void(const Header* header, int64_t groups, std::byte* arena);
inline constexpr size_t kArenaAlignment = 64;

inline constexpr uint32_t kPrintWords = 8192;

// One for each batch, zero at its start, in memory that both the host and the device can reach.
struct Status {
  // Nonzero makes running kernels wind up. The host sets it, and so does a fault.
  uint32_t stop;
  // The first fault: its site plus one, the dispatch's tag, and for a failed check its operands.
  uint32_t fault_site;
  uint32_t fault_tag;
  // How many words of `prints` were asked for. A record that does not fit whole is dropped.
  uint32_t print_words;
  int64_t fault_index;
  int64_t fault_extent;
  // Records of one word, `tag << 32 | site + 1`, and then the bits of each value.
  uint64_t prints[kPrintWords];  // NOLINT(modernize-avoid-c-arrays): the shader's layout.
};

// WGSL has no addresses. Its programs bind these in group 0, and then Program::bindings.
inline constexpr uint32_t kArgumentsBinding = 0;
inline constexpr uint32_t kStatusBinding = 1;
inline constexpr uint32_t kFirstArrayBinding = 2;

// The start of the uniform buffer at kArgumentsBinding. The arguments follow it: for each slot its
// offset in its buffer, as 64 bits that count bytes, then the scalars.
struct WgslHeader {
  uint64_t base_group;
  // How many groups this dispatch runs. They are numbered along x, then y; any more do nothing.
  uint32_t groups;
  uint32_t tag;
  uint32_t phase;
  // The loop budget, in units of Target::poll_interval instructions: for one thread, and for all
  // that share the status.
  uint32_t thread_budget;
  uint32_t batch_budget;
  // The driver cannot know that it is.
  uint32_t zero = 0;
};

// The storage buffer at kStatusBinding.
struct WgslStatus {
  // Of WgslHeader::batch_budget.
  uint32_t spent;
  // A thread has claimed the first fault.
  uint32_t faulted;
  Status status;
};

// The `axis` of a fault's site that is a loop, whose budget ran out.
inline constexpr int kLoopSite = -2;

}  // namespace kiln::abi
