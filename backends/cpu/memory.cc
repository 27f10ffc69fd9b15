#include "backends/cpu/memory.h"

#include <sys/mman.h>

#include <atomic>
#include <cstdlib>

#include "absl/strings/str_cat.h"
#include "compiler/emit/abi.h"

namespace kiln::backend::cpu {
namespace {

constexpr int64_t kCacheLine = abi::kArenaAlignment;
constexpr int64_t kHugePage = 2 << 20;
// From this size a block has a mapping of its own.
constexpr int64_t kMappedBytes = 2 * kHugePage;
// Arrays that all began on a huge page would have element i in the same set of every cache.
constexpr int64_t kStaggerStep = 4096 + (4 * kCacheLine);
constexpr unsigned kStaggerSteps = 16;

// What is never touched of it takes no memory.
constexpr int64_t MappingBytes(int64_t bytes) {
  return bytes + kHugePage + (kStaggerSteps * kStaggerStep);
}

}  // namespace

absl::StatusOr<std::unique_ptr<Memory>> Memory::Create(int64_t bytes) {
  auto memory = std::make_unique<Memory>(bytes);
  if (bytes < kMappedBytes) {
    memory->data_ =
        static_cast<std::byte*>(std::aligned_alloc(kCacheLine, RoundUp(bytes, kCacheLine)));
  } else if (void* mapping = mmap(nullptr, MappingBytes(bytes), PROT_READ | PROT_WRITE,
                                  MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
             mapping != MAP_FAILED) {
    static std::atomic<unsigned> count = 0;
    const auto address = reinterpret_cast<intptr_t>(mapping);
    std::byte* first = static_cast<std::byte*>(mapping) + (RoundUp(address, kHugePage) - address);
    const int64_t stagger = count++ % kStaggerSteps * kStaggerStep;
    // Only whole huge pages, so that the block takes no more than it is charged for.
    madvise(first, (stagger + bytes) / kHugePage * kHugePage, MADV_HUGEPAGE);
    memory->mapping_ = mapping;
    memory->data_ = first + stagger;
  }
  if (memory->data_ != nullptr) return memory;
  return absl::ResourceExhaustedError(
      absl::StrCat("could not allocate ", bytes, " bytes on cpu: the host is out of memory"));
}

Memory::~Memory() {
  if (mapping_ != nullptr) {
    munmap(mapping_, MappingBytes(bytes()));
  } else {
    std::free(data_);
  }
}

}  // namespace kiln::backend::cpu
