#include "daemon/runtime/tenant.h"

#include <utility>

namespace kiln::daemon {

Tenant::Tenant(std::string name, uint32_t serial) : name_(std::move(name)), serial_(serial) {
  for (const LimitInfo& info : kQuotas) quotas_.emplace_back(info, name_, kUnlimited);
}

void Tenants::Configure(std::map<std::string, TenantSettings> settings) {
  const std::scoped_lock lock(mutex_);
  settings_ = std::move(settings);
  for (const auto& [name, given] : settings_) Add(name);
  for (auto& [name, tenant] : tenants_) Apply(tenant);
}

Tenant& Tenants::Get(const std::string& name) {
  const std::scoped_lock lock(mutex_);
  return Add(name);
}

std::vector<Tenant*> Tenants::List() {
  const std::scoped_lock lock(mutex_);
  std::vector<Tenant*> list;
  list.reserve(tenants_.size());
  for (auto& [name, tenant] : tenants_) list.push_back(&tenant);
  return list;
}

Tenant& Tenants::Add(const std::string& name) {
  const auto [entry, added] = tenants_.try_emplace(name, name, tenants_.size() + 1);
  if (added) Apply(entry->second);
  return entry->second;
}

void Tenants::Apply(Tenant& tenant) const {
  const auto found = settings_.find(tenant.name());
  const TenantSettings settings = found == settings_.end() ? TenantSettings() : found->second;
  tenant.weight_ = settings.weight;
  for (size_t i = 0; i < kQuotas.size(); ++i) {
    tenant.quotas_[i].set_limit(settings.quotas[i].value_or(DefaultOf(static_cast<Quota>(i))));
  }
}

int64_t Tenants::DefaultOf(Quota quota) const {
  switch (quota) {
    case Quota::kDeviceMemory:
      return settings_.size() > 1 ? device_memory_ / 2 : kUnlimited;
    case Quota::kHostMemory:
      return int64_t{4} << 30;
    case Quota::kArrays:
      return 100'000;
    case Quota::kWorkspaces:
    case Quota::kModules:
    case Quota::kRuns:
      return 1024;
    case Quota::kCompiles:
      return 256;
    case Quota::kDeviceHold:
      return settings_.empty() ? kUnlimited : 5000;
  }
  return kUnlimited;
}

}  // namespace kiln::daemon
