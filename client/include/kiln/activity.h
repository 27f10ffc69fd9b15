// What is going on in a daemon.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace kiln {

// All but the devices is the tenant's own.
struct Activity {
  struct Device {
    std::string name;
    std::string model;
    bool healthy = true;
    // Over the last several seconds.
    uint32_t busy_percent = 0;
    uint64_t memory_used_bytes = 0;
    uint64_t memory_capacity_bytes = 0;
  };
  struct Workspace {
    std::string name;
    std::string device;
    uint64_t arrays = 0;
    uint64_t bytes = 0;
    // While a call holds it, its lease does not run.
    uint64_t calls = 0;
    double lease_left_seconds = 0;
    // Its arrays went with their device.
    bool lost = false;
  };
  struct Run {
    uint64_t id = 0;
    std::string workspace;
    std::string entry;
    std::string device;
    double age_seconds = 0;
    // So far.
    uint64_t launches = 0;
    double device_seconds = 0;
  };
  // Since the daemon started.
  struct Kernel {
    std::string name;
    std::string device;
    uint64_t launches = 0;
    double device_seconds = 0;
  };

  std::string tenant;
  std::vector<Device> devices;
  std::vector<Workspace> workspaces;
  // The oldest first, and at most 1,000 of the `run_count` that there are.
  std::vector<Run> runs;
  uint64_t run_count = 0;
  // The one with the most device time first.
  std::vector<Kernel> kernels;
};

}  // namespace kiln
