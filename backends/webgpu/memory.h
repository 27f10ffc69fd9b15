#pragma once

#include <cstdint>
#include <utility>

#include "backends/buffer_pool.h"
#include "backends/webgpu/api.h"

namespace kiln::backend::webgpu {

// Each is a WebGPU buffer of its own, as a dispatch may not bind one both to read and to write.
class ArrayBlock final : public Block {
 public:
  ArrayBlock(BufferHandle handle, int64_t bytes) : Block(bytes), handle_(std::move(handle)) {}

  static WGPUBuffer HandleOf(const Buffer& buffer) {
    return static_cast<const ArrayBlock&>(BufferPool::BlockOf(buffer)).handle_.get();
  }

 private:
  BufferHandle handle_;
};

}  // namespace kiln::backend::webgpu
