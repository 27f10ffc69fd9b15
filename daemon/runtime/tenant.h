// Whose work it is, and how much each may hold. All of it is safe from any thread.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "daemon/runtime/allowance.h"

namespace kiln::daemon {

enum class Quota : uint8_t {
  kDeviceMemory,
  kHostMemory,
  kArrays,
  kWorkspaces,
  kModules,
  kRuns,
  kCompiles,
  // How long one batch may keep a device to itself. It is never taken, only compared with.
  kDeviceHold,
};

// In the order of `Quota`.
inline constexpr auto kQuotas = std::to_array<LimitInfo>({
    {"device_memory", Unit::kBytes},
    {"host_memory", Unit::kBytes},
    {"arrays"},
    {"workspaces"},
    {"modules"},
    {"runs"},
    {"compiles"},
    {"device_hold", Unit::kMilliseconds},
});

struct TenantSettings {
  static constexpr int kMaxWeight = 1000;

  // From 1 up.
  int weight = 1;
  // In the order of `kQuotas`, each above zero. One that is not given has its built-in default.
  std::array<std::optional<int64_t>, kQuotas.size()> quotas;
};

class Tenant {
 public:
  // `serial` is above zero, and no other tenant has it.
  Tenant(std::string name, uint32_t serial);

  const std::string& name() const { return name_; }
  uint32_t serial() const { return serial_; }
  int weight() const { return weight_; }
  Allowance& quota(Quota quota) { return quotas_[static_cast<size_t>(quota)]; }
  // In the order of `kQuotas`.
  const std::deque<Allowance>& quotas() const { return quotas_; }

  // On all devices, since the daemon started.
  double device_seconds() const { return device_seconds_; }
  void AddDeviceSeconds(double seconds) { device_seconds_ += seconds; }

 private:
  friend class Tenants;

  const std::string name_;
  const uint32_t serial_;
  std::atomic<int> weight_ = 1;
  std::deque<Allowance> quotas_;
  std::atomic<double> device_seconds_ = 0;
};

// A tenant stays for as long as the daemon does, so that what it holds outlasts a reload.
class Tenants {
 public:
  // `device_memory` is that of all devices together.
  explicit Tenants(int64_t device_memory) : device_memory_(device_memory) {}

  // Replaces all earlier settings, and takes effect at once. It is empty if no tenant is
  // configured.
  void Configure(std::map<std::string, TenantSettings> settings);
  // One that is not configured has the built-in defaults.
  Tenant& Get(const std::string& name);
  // By name: those that are or were configured, or have called.
  std::vector<Tenant*> List();

 private:
  // These need `mutex_`.
  Tenant& Add(const std::string& name);
  void Apply(Tenant& tenant) const;
  int64_t DefaultOf(Quota quota) const;

  const int64_t device_memory_;

  std::mutex mutex_;
  std::map<std::string, TenantSettings> settings_;
  std::map<std::string, Tenant> tenants_;
};

}  // namespace kiln::daemon
