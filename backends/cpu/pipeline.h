#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "backends/reports.h"
#include "compiler/emit/abi.h"

namespace kiln::backend::cpu {

// Enough for the largest group in which every thread has as much local memory as it may.
inline constexpr int64_t kMaxArenaBytes = 80 << 20;
inline constexpr int64_t kMaxFrameBytes = 8 << 20;
// For every thread that runs kernels.
inline constexpr int64_t kStackBytes = kMaxFrameBytes + (4 << 20);

// A program as machine code in this process.
class NativePipeline final : public ReportingPipeline {
 public:
  // As Device::Load.
  static absl::StatusOr<std::shared_ptr<Pipeline>> Create(const codegen::Program& program,
                                                          std::string* compiled);
  NativePipeline(const codegen::Program& program, std::shared_ptr<void> code)
      : ReportingPipeline(program), code_(std::move(code)), arena_bytes_(program.arena_bytes) {}

  abi::CpuEntry* entry() const { return reinterpret_cast<abi::CpuEntry*>(code_.get()); }
  int64_t arena_bytes() const { return arena_bytes_; }
  // No other pipeline of the process has had it.
  uint64_t serial() const { return serial_; }
  // How long one core took over a group lately. For the thread that runs dispatches.
  double& seconds_per_group(int phase) { return seconds_per_group_[phase == 0 ? 0 : 1]; }

 private:
  static inline std::atomic<uint64_t> serials_ = 0;

  std::shared_ptr<void> code_;
  int64_t arena_bytes_;
  uint64_t serial_ = ++serials_;
  // Until they are known, groups count as long.
  std::array<double, 2> seconds_per_group_ = {1, 1};
};

}  // namespace kiln::backend::cpu
