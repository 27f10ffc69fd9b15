#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "absl/status/statusor.h"
#include "backends/buffer_pool.h"

namespace kiln::backend::cpu {

// Bytes of the host's RAM, with any contents, that start on a cache line.
class Memory final : public Block {
 public:
  static absl::StatusOr<std::unique_ptr<Memory>> Create(int64_t bytes);
  using Block::Block;
  ~Memory() override;

  std::byte* data() const { return data_; }

  // `buffer` must have come from a pool of these.
  static std::byte* Of(const Buffer& buffer) {
    return static_cast<const Memory&>(BufferPool::BlockOf(buffer)).data();
  }

 private:
  std::byte* data_ = nullptr;
  // Null if it is from malloc.
  void* mapping_ = nullptr;
};

}  // namespace kiln::backend::cpu
