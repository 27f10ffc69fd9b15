#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "backends/device.h"
#include "backends/diagnosis.h"

namespace kiln::backend {

inline constexpr int64_t kDefaultLoopBudget = 4'000'000'000;

struct DiscoverOptions {
  // Names or UUIDs. If there are any, only those devices are opened, and they come in this order.
  std::vector<std::string> devices;
  // The size of `cpu`'s subgroups: 4, 8 or 16. Zero is what the processor's vectors hold.
  int cpu_lanes = 0;
  // Offer each Vulkan device as `webgpu:N` too. Naming one in `devices` does as much for that one.
  bool webgpu = false;
  // About how many instructions one thread's loops may run there. Above zero.
  int64_t loop_budget = kDefaultLoopBudget;
  // Run under Vulkan's validation layers, synchronisation included. Any message from them is
  // logged and aborts the process.
  bool validate = false;
  // Lowers each device's memory budget, if above zero.
  int64_t memory_limit_bytes = 0;
  // How long after its last batch an NVIDIA card's clocks are held up, and for that a command which
  // passes the UUID that is added to it to HoldClocks.
  std::chrono::milliseconds hold_clocks = {};
  std::vector<std::string> clock_holder;
};

struct Discovery {
  using Reopen = std::function<absl::StatusOr<std::unique_ptr<Device>>(const DeviceInfo& lost)>;

  // The first is the default. Unless the options say otherwise, GPUs come first, then `cpu`, then
  // Vulkan's software drivers, then WebGPU's devices.
  std::vector<std::unique_ptr<Device>> devices;
  // If the first is no GPU: why, with the likely cause where a card is present but unusable.
  std::string note;
  // The GPUs that the machine has and Vulkan cannot use. Beside one that works, only NVIDIA's
  // count: the other may be a processor's own, which nobody meant to compute on.
  std::vector<Diagnosis> unusable;
  // Opens anew a device that has been lost, with the same name and budget.
  Reopen reopen;
};

// The part of Discover that touches the environment. A program calls it before it starts a thread.
void PrepareToDiscover(const DiscoverOptions& options);

// Opens every usable device, and the bundled software driver where there is no GPU. Having no
// device at all, or lacking one that the options name, is an error that says why.
absl::StatusOr<Discovery> Discover(const DiscoverOptions& options);

}  // namespace kiln::backend
