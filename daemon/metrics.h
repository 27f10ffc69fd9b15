// The daemon's Prometheus metrics; docs/metrics.md lists them. Safe from any thread.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace prometheus {
class Counter;
class Exposer;
class Histogram;
}  // namespace prometheus

namespace kiln::daemon {

// Whose work it is, and where it runs.
struct Account {
  std::string device;
  std::string tenant;
};

// The series of one kernel, looked up once so that a launch costs little.
class LaunchMeter {
 public:
  LaunchMeter(prometheus::Counter& count, prometheus::Histogram& duration)
      : count_(&count), duration_(&duration) {}

  void Observe(double seconds) const;

 private:
  prometheus::Counter* count_;
  prometheus::Histogram* duration_;
};

struct KernelTotal {
  std::string kernel;
  std::string device;
  uint64_t launches = 0;
  double seconds = 0;
};

class Metrics {
 public:
  Metrics();
  ~Metrics();

  LaunchMeter ForKernel(const Account& account, const std::string& kernel);
  // What those meters have observed for a tenant.
  std::vector<KernelTotal> KernelTotals(const std::string& tenant) const;
  void CountRun(const std::string& tenant, absl::StatusCode code, double seconds);
  void ObserveQueueWait(const Account& account, double seconds);
  void CountTransfer(const Account& account, const char* direction, int64_t bytes);
  void CountFault(const Account& account, const char* kind);
  void CountBatch(const Account& account, double seconds, bool replayed);
  void CountLoss(const std::string& device);
  void CountTuning(const Account& account, const std::string& kernel, const std::string& constants,
                   const char* basis);
  void CountLookup(const char* cache, bool hit);
  void CountDiskLookup(const char* kind, bool hit);
  void ObserveCompile(const char* stage, double seconds);
  void SetDevice(const std::string& device, int64_t used, int64_t pooled, int64_t capacity,
                 bool healthy);
  // With no tenant, it is one of the daemon's caps. `refusals` is their total so far.
  void SetQuota(const std::string& tenant, const std::string& quota, double used, double limit,
                double refusals);
  void SetWeight(const std::string& tenant, int weight);
  void CountUnauthenticated(const std::string& reason);
  void CountReload(bool succeeded);
  void SetActivity(size_t calls, size_t workspaces);

 private:
  friend class MetricsServer;
  struct Families;

  std::unique_ptr<Families> families_;
};

// Serves /metrics for as long as it lives.
class MetricsServer {
 public:
  using Check = std::function<bool(const std::string& password)>;

  // `sample` is called before each scrape, to set the gauges. With a `check`, a scrape needs HTTP
  // basic authentication.
  static absl::StatusOr<std::unique_ptr<MetricsServer>> Start(const std::string& address,
                                                              Metrics& metrics,
                                                              std::function<void()> sample,
                                                              const Check& check);
  ~MetricsServer();

  int port() const;

 private:
  class Page;

  std::shared_ptr<Page> page_;
  std::unique_ptr<prometheus::Exposer> exposer_;
};

}  // namespace kiln::daemon
