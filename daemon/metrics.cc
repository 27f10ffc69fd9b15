#include "daemon/metrics.h"

#include <exception>
#include <map>
#include <mutex>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_cat.h"
#include "daemon/errors.h"
#include "kiln/version.h"
#include "prometheus/counter.h"
#include "prometheus/exposer.h"
#include "prometheus/gauge.h"
#include "prometheus/histogram.h"
#include "prometheus/registry.h"

namespace kiln::daemon {
namespace {

// For each tenant. Clients choose kernel names, and each name costs about thirty series.
constexpr size_t kMaxKernelNames = 200;
constexpr size_t kMaxChoices = 500;
constexpr size_t kMaxKernelNameBytes = 100;

prometheus::Histogram& InSeconds(prometheus::Family<prometheus::Histogram>& family,
                                 const prometheus::Labels& labels) {
  return family.Add(
      labels, prometheus::Histogram::BucketBoundaries{
                  1e-6, 2e-6, 5e-6, 1e-5, 2e-5, 5e-5, 1e-4, 2e-4, 5e-4, 1e-3, 2e-3, 5e-3, 0.01,
                  0.02, 0.05, 0.1,  0.2,  0.5,  1,    2,    5,    10,   20,   50,   100});
}

prometheus::Labels LabelsOf(const Account& account, prometheus::Labels labels = {}) {
  labels.emplace("device", account.device);
  labels.emplace("tenant", account.tenant);
  return labels;
}

// Remembers where some series are. A family takes longer to find one than a small run takes in all.
template <typename Series>
class Shortcuts {
 public:
  // `labels` tell the series apart, and are few.
  template <typename Add>
  Series Find(std::initializer_list<std::string_view> labels, const Add& add) {
    const std::scoped_lock lock(mutex_);
    key_.clear();
    for (const std::string_view label : labels) key_.append(label).push_back('\0');
    const auto found = series_.find(key_);
    return (found != series_.end() ? found : series_.emplace(key_, add()).first)->second;
  }

 private:
  std::mutex mutex_;
  std::string key_;
  absl::flat_hash_map<std::string, Series> series_;
};

}  // namespace

struct Metrics::Families {
  using Counters = prometheus::Family<prometheus::Counter>;
  using Gauges = prometheus::Family<prometheus::Gauge>;
  using Histograms = prometheus::Family<prometheus::Histogram>;

  Counters& Counter(const char* name, const char* help) {
    return prometheus::BuildCounter().Name(name).Help(help).Register(registry);
  }
  Gauges& Gauge(const char* name, const char* help) {
    return prometheus::BuildGauge().Name(name).Help(help).Register(registry);
  }
  Histograms& Histogram(const char* name, const char* help) {
    return prometheus::BuildHistogram().Name(name).Help(help).Register(registry);
  }

  prometheus::Registry registry;
  Counters& launches = Counter("kiln_launches_total", "Parallel loops and workgroup kernels run.");
  Histograms& launch_duration = Histogram("kiln_launch_duration_seconds", "Device time a launch.");
  Counters& runs = Counter("kiln_runs_total", "Runs that have ended, by gRPC status.");
  Histograms& run_duration = Histogram("kiln_run_duration_seconds", "Wall time a run.");
  Histograms& queue_wait =
      Histogram("kiln_queue_wait_seconds", "Time a run waited for arrays and for the device.");
  Histograms& compile_duration =
      Histogram("kiln_compile_duration_seconds", "Time to make a module, plan or program.");
  Counters& lookups = Counter("kiln_cache_lookups_total", "Lookups of modules, plans, programs.");
  Counters& disk_lookups = Counter("kiln_disk_cache_lookups_total", "Lookups in --cache-dir.");
  Counters& tunings = Counter("kiln_tunings_total", "Constants chosen for tuned calls.");
  Counters& transfers = Counter("kiln_transfer_bytes_total", "Bytes moved to or from a device.");
  Counters& faults = Counter("kiln_faults_total", "Runs ended by a fault.");
  Counters& batches = Counter("kiln_batches_total", "Batches of commands that a device has run.");
  Counters& busy = Counter("kiln_device_busy_seconds_total", "Time a device spent on commands.");
  Counters& shares = Counter("kiln_tenant_device_seconds_total", "Device time a tenant has had.");
  Counters& losses = Counter("kiln_device_losses_total", "Times that a device has been lost.");
  Counters& refusals =
      Counter("kiln_quota_refusals_total", "Times that a quota or cap was passed.");
  Gauges& quota_used = Gauge("kiln_quota_used", "What is held of a quota or cap, in its unit.");
  Gauges& quota_limit = Gauge("kiln_quota_limit", "A quota or cap, in its unit.");
  Gauges& weight = Gauge("kiln_tenant_weight", "A tenant's weight in sharing device time.");
  Gauges& memory_used = Gauge("kiln_device_memory_used_bytes", "Device memory in use.");
  Gauges& memory_pooled = Gauge("kiln_device_memory_pooled_bytes", "Device memory kept for reuse.");
  Gauges& memory_capacity = Gauge("kiln_device_memory_capacity_bytes", "A device's budget.");
  Gauges& healthy = Gauge("kiln_device_healthy", "1 unless the device is lost.");
  Gauges& calls = Gauge("kiln_active_calls", "Calls in progress.");
  Gauges& workspaces = Gauge("kiln_workspaces", "Open workspaces.");
  Counters& strangers =
      Counter("kiln_unauthenticated_calls_total", "Calls with no good credential.");
  Counters& reloads = Counter("kiln_config_reloads_total", "Attempts to read --config again.");
  Gauges& reloaded = Gauge("kiln_config_last_reload_successful", "0 if the file is not in force.");
  Gauges& started = Gauge("kiln_start_time_seconds", "When the daemon started, in Unix time.");
  Gauges& build = Gauge("kiln_build_info", "Always 1; the label has the version.");

  Shortcuts<LaunchMeter> launch_meters;
  Shortcuts<std::pair<prometheus::Counter*, prometheus::Histogram*>> run_meters;
  Shortcuts<prometheus::Histogram*> queue_waits;
  Shortcuts<prometheus::Counter*> lookup_counts;

  std::mutex mutex;
  // By tenant.
  std::map<std::string, absl::flat_hash_set<std::pair<std::string, std::string>>> choices;
  std::map<std::string, absl::flat_hash_set<std::string>> kernels;
};

void LaunchMeter::Observe(double seconds) const {
  count_->Increment();
  duration_->Observe(seconds);
}

Metrics::Metrics() : families_(std::make_unique<Families>()) {
  families_->build.Add({{"version", KILN_VERSION}}).Set(1);
  families_->reloaded.Add({}).Set(1);
  families_->started.Add({}).SetToCurrentTime();
}

Metrics::~Metrics() = default;

LaunchMeter Metrics::ForKernel(const Account& account, const std::string& kernel) {
  std::string name = Abridge(kernel, kMaxKernelNameBytes);
  {
    const std::scoped_lock lock(families_->mutex);
    auto& known = families_->kernels[account.tenant];
    if (known.size() < kMaxKernelNames) known.insert(name);
    if (!known.contains(name)) name = "other";
  }
  return families_->launch_meters.Find({account.device, account.tenant, name}, [&] {
    const prometheus::Labels labels = LabelsOf(account, {{"kernel", name}});
    return LaunchMeter(families_->launches.Add(labels),
                       InSeconds(families_->launch_duration, labels));
  });
}

std::vector<KernelTotal> Metrics::KernelTotals(const std::string& tenant) const {
  std::vector<KernelTotal> totals;
  for (const prometheus::MetricFamily& family : families_->launch_duration.Collect()) {
    for (const prometheus::ClientMetric& series : family.metric) {
      prometheus::Labels labels;
      for (const auto& [name, value] : series.label) labels[name] = value;
      if (labels["tenant"] != tenant || series.histogram.sample_count == 0) continue;
      totals.push_back({labels["kernel"], labels["device"], series.histogram.sample_count,
                        series.histogram.sample_sum});
    }
  }
  return totals;
}

void Metrics::CountRun(const std::string& tenant, absl::StatusCode code, double seconds) {
  const std::string status = absl::StatusCodeToString(code);
  const auto [count, duration] = families_->run_meters.Find({tenant, status}, [&] {
    return std::pair(&families_->runs.Add({{"tenant", tenant}, {"status", status}}),
                     &InSeconds(families_->run_duration, {{"tenant", tenant}}));
  });
  count->Increment();
  duration->Observe(seconds);
}

void Metrics::ObserveQueueWait(const Account& account, double seconds) {
  const auto add = [&] { return &InSeconds(families_->queue_wait, LabelsOf(account)); };
  families_->queue_waits.Find({account.device, account.tenant}, add)->Observe(seconds);
}

void Metrics::CountTransfer(const Account& account, const char* direction, int64_t bytes) {
  families_->transfers.Add(LabelsOf(account, {{"direction", direction}}))
      .Increment(static_cast<double>(bytes));
}

void Metrics::CountFault(const Account& account, const char* kind) {
  families_->faults.Add(LabelsOf(account, {{"kind", kind}})).Increment();
}

void Metrics::CountBatch(const Account& account, double seconds, bool replayed) {
  const std::string& device = account.device;
  families_->batches.Add({{"device", device}, {"recording", replayed ? "replayed" : "new"}})
      .Increment();
  families_->busy.Add({{"device", device}}).Increment(seconds);
  families_->shares.Add(LabelsOf(account)).Increment(seconds);
}

void Metrics::CountLoss(const std::string& device) {
  families_->losses.Add({{"device", device}}).Increment();
}

void Metrics::CountTuning(const Account& account, const std::string& kernel,
                          const std::string& constants, const char* basis) {
  std::pair choice(Abridge(kernel, kMaxKernelNameBytes), constants);
  {
    const std::scoped_lock lock(families_->mutex);
    auto& known = families_->choices[account.tenant];
    if (known.size() < kMaxChoices) known.insert(choice);
    if (!known.contains(choice)) choice = {"other", "other"};
  }
  const auto& [name, text] = choice;
  families_->tunings
      .Add(LabelsOf(account, {{"kernel", name}, {"constants", text}, {"basis", basis}}))
      .Increment();
}

void Metrics::CountLookup(const char* cache, bool hit) {
  const char* result = hit ? "hit" : "miss";
  const auto add = [&] { return &families_->lookups.Add({{"cache", cache}, {"result", result}}); };
  families_->lookup_counts.Find({cache, result}, add)->Increment();
}

void Metrics::CountDiskLookup(const char* kind, bool hit) {
  families_->disk_lookups.Add({{"kind", kind}, {"result", hit ? "hit" : "miss"}}).Increment();
}

void Metrics::ObserveCompile(const char* stage, double seconds) {
  InSeconds(families_->compile_duration, {{"stage", stage}}).Observe(seconds);
}

void Metrics::SetDevice(const std::string& device, int64_t used, int64_t pooled, int64_t capacity,
                        bool healthy) {
  const prometheus::Labels labels = {{"device", device}};
  families_->memory_used.Add(labels).Set(static_cast<double>(used));
  families_->memory_pooled.Add(labels).Set(static_cast<double>(pooled));
  families_->memory_capacity.Add(labels).Set(static_cast<double>(capacity));
  families_->healthy.Add(labels).Set(healthy ? 1 : 0);
  families_->busy.Add(labels);
  families_->losses.Add(labels);
}

void Metrics::SetQuota(const std::string& tenant, const std::string& quota, double used,
                       double limit, double refusals) {
  const prometheus::Labels labels = {{"tenant", tenant}, {"quota", quota}};
  families_->quota_used.Add(labels).Set(used);
  families_->quota_limit.Add(labels).Set(limit);
  const std::scoped_lock lock(families_->mutex);
  prometheus::Counter& counter = families_->refusals.Add(labels);
  counter.Increment(refusals - counter.Value());
}

void Metrics::SetWeight(const std::string& tenant, int weight) {
  families_->weight.Add({{"tenant", tenant}}).Set(weight);
}

void Metrics::CountUnauthenticated(const std::string& reason) {
  families_->strangers.Add({{"reason", reason}}).Increment();
}

void Metrics::CountReload(bool succeeded) {
  families_->reloaded.Add({}).Set(succeeded ? 1 : 0);
  families_->reloads.Add({{"result", succeeded ? "ok" : "failed"}}).Increment();
}

void Metrics::SetActivity(size_t calls, size_t workspaces) {
  families_->calls.Add({}).Set(static_cast<double>(calls));
  families_->workspaces.Add({}).Set(static_cast<double>(workspaces));
}

class MetricsServer::Page : public prometheus::Collectable {
 public:
  Page(const prometheus::Registry& registry, std::function<void()> sample)
      : registry_(registry), sample_(std::move(sample)) {}

  std::vector<prometheus::MetricFamily> Collect() const override {
    sample_();
    return registry_.Collect();
  }

 private:
  const prometheus::Registry& registry_;
  std::function<void()> sample_;
};

absl::StatusOr<std::unique_ptr<MetricsServer>> MetricsServer::Start(const std::string& address,
                                                                    Metrics& metrics,
                                                                    std::function<void()> sample,
                                                                    const Check& check) {
  auto server = std::make_unique<MetricsServer>();
  try {
    server->exposer_ = std::make_unique<prometheus::Exposer>(address);
  } catch (const std::exception&) {
    return absl::UnavailableError(
        absl::StrCat("cannot serve metrics on ", address,
                     ": the address is in use or is not this machine's; see --metrics-listen"));
  }
  if (check) {
    server->exposer_->RegisterAuth([check](const std::string& /*user*/,
                                           const std::string& password) { return check(password); },
                                   "kiln");
  }
  server->page_ = std::make_shared<Page>(metrics.families_->registry, std::move(sample));
  server->exposer_->RegisterCollectable(server->page_);
  return server;
}

MetricsServer::~MetricsServer() = default;

int MetricsServer::port() const { return exposer_->GetListeningPorts().front(); }

}  // namespace kiln::daemon
