#pragma once

#include <algorithm>
#include <cstddef>
#include <functional>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "daemon/metrics.h"
#include "daemon/runtime/accompany.h"
#include "daemon/runtime/compile_pool.h"
#include "daemon/runtime/job.h"

namespace kiln::daemon {

// Keeps the most recently used values, up to a sum of `Value::bytes`. Room is made at the cost of
// the tenant that has most. Each value is made once, on a thread of `pool`, however many jobs ask
// for it meanwhile. Failures are not kept. No two tenants may use one key. A value that is dropped
// while in use counts as its tenant's host memory from then on.
template <typename Value>
class Cache {
 public:
  using Pointer = std::shared_ptr<const Value>;
  using Result = absl::StatusOr<Pointer>;
  using Make = absl::AnyInvocable<Result()>;

  // What a tenant's values count against, one each, for as long as they live. Those that are only
  // cached give way to new ones.
  using Counted = std::function<Allowance&(Tenant&)>;

  Cache(const char* name, size_t capacity, CompilePool& pool, Metrics& metrics,
        Counted counted = nullptr)
      : name_(name),
        capacity_(capacity),
        pool_(pool),
        metrics_(metrics),
        counted_(std::move(counted)) {}

  // Null if the value is not there.
  Pointer Find(const std::string& key) {
    const std::scoped_lock lock(mutex_);
    Pointer value = Touch(key);
    metrics_.CountLookup(name_, value != nullptr);
    return value;
  }

  // `make` may outlive the job, so it must own what it uses. `on_miss`, if there is one, is called
  // once this call has set it going.
  Task<Result> Get(Job& job, std::string key, Make make,
                   absl::AnyInvocable<void()> on_miss = nullptr) {
    std::shared_ptr<Order> order;
    bool known = true;
    {
      const std::scoped_lock lock(mutex_);
      Pointer value = Touch(key);
      known = value != nullptr || orders_.contains(key);
      metrics_.CountLookup(name_, known);
      if (value != nullptr) co_return value;
      Tenant& tenant = job.owner();
      order = known ? orders_[key] : std::make_shared<Order>(key, tenant, std::move(make));
      if (order->make && !order->compiling) {
        KILN_CO_ASSIGN_OR_RETURN(order->compiling, tenant.quota(Quota::kCompiles).Take(1));
        if (!known && counted_) {
          MakeRoom(tenant);
          KILN_CO_ASSIGN_OR_RETURN(order->count, counted_(tenant).Take(1));
        }
        pool_.Post(tenant, [this, order] { Fill(*order); });
      }
      orders_[key] = order;
      order->waiters.push_back(job.weak_from_this());
    }
    if (!known && on_miss) on_miss();
    KILN_CO_RETURN_IF_ERROR(co_await job.Until([&] {
      const std::scoped_lock lock(mutex_);
      return order->result.has_value();
    }));
    co_return *order->result;
  }

  // Has the value made if a core is spare before the job asks for it, or ends.
  void Anticipate(Job& job, const std::string& key, Make make) {
    const std::scoped_lock lock(mutex_);
    if (index_.contains(key) || orders_.contains(key)) return;
    Tenant& tenant = job.owner();
    if (counted_ && !MakeRoom(tenant)) return;
    metrics_.CountLookup(name_, false);
    const auto order = orders_[key] = std::make_shared<Order>(key, tenant, std::move(make));
    if (counted_) order->count = counted_(tenant).Take(1).value_or(Charge());
    order->waiters.push_back(job.weak_from_this());
    pool_.PostAhead(tenant, [this, order] { Fill(*order); });
  }

  // Drops every value whose key starts so.
  void DropAll(std::string_view prefix) {
    const std::scoped_lock lock(mutex_);
    for (auto& [tenant, shelf] : shelves_) {
      for (auto entry = shelf.entries.begin(); entry != shelf.entries.end();) {
        if (const auto each = entry++; each->key.starts_with(prefix)) Evict(shelf, each);
      }
    }
  }

 private:
  // It may be posted both ahead and awaited. The first thread to get to it takes `make`.
  struct Order {
    std::string key;
    Tenant& tenant;
    Make make;
    // From when a job first waits for it until it is made, whatever becomes of the job.
    std::optional<Charge> compiling;
    Charge count;
    std::vector<std::weak_ptr<Job>> waiters;
    std::optional<Result> result;
  };
  struct Entry {
    std::string key;
    Pointer value;
    // Of host memory. It ends with the value.
    Charge* uncached = nullptr;
  };
  using Entries = std::list<Entry>;

  // One tenant's values. The most recently used is first.
  struct Shelf {
    Entries entries;
    size_t bytes = 0;
  };

  Pointer Touch(const std::string& key) {
    const auto found = index_.find(key);
    if (found == index_.end()) return nullptr;
    const auto [shelf, entry] = found->second;
    shelf->entries.splice(shelf->entries.begin(), shelf->entries, entry);
    return entry->value;
  }

  Entries Evict(Shelf& shelf, Entries::iterator entry) {
    const size_t bytes = entry->value->bytes;
    bytes_ -= bytes;
    shelf.bytes -= bytes;
    if (entry->value.use_count() > 1) entry->uncached->Resize(bytes);
    index_.erase(entry->key);
    Entries evicted;
    evicted.splice(evicted.end(), shelf.entries, entry);
    return evicted;
  }

  // Drops values that nothing uses until the tenant may have another. False if there are too few.
  bool MakeRoom(Tenant& tenant) {
    const Allowance& allowance = counted_(tenant);
    while (!allowance.HasRoom(1)) {
      Shelf* fullest = nullptr;
      typename Entries::iterator oldest;
      for (auto& [other, shelf] : shelves_) {
        if (&counted_(*other) != &allowance || (fullest && fullest->bytes > shelf.bytes)) continue;
        const auto unused =
            std::find_if(shelf.entries.rbegin(), shelf.entries.rend(),
                         [](const auto& entry) { return entry.value.use_count() == 1; });
        if (unused == shelf.entries.rend()) continue;
        fullest = &shelf;
        oldest = std::prev(unused.base());
      }
      if (fullest == nullptr) return false;
      Evict(*fullest, oldest);
    }
    return true;
  }

  Pointer Shelve(Order& order, Pointer value, Entries& evicted) {
    auto memory = std::make_unique<Charge>(order.tenant.quota(Quota::kHostMemory).Overdraw(0));
    Charge* const uncached = memory.get();
    value = Accompany(std::move(value), std::pair(std::move(order.count), std::move(memory)));
    Shelf& shelf = shelves_[&order.tenant];
    shelf.entries.push_front({order.key, value, uncached});
    index_[order.key] = {&shelf, shelf.entries.begin()};
    bytes_ += value->bytes;
    shelf.bytes += value->bytes;
    while (bytes_ > capacity_) {
      Shelf& fullest = std::ranges::max_element(shelves_, {}, [](const auto& each) {
                         return each.second.bytes;
                       })->second;
      // The new value stays until the next one comes, and takes nothing from those who have less.
      if (&fullest == &shelf && shelf.entries.size() == 1) break;
      evicted.splice(evicted.end(), Evict(fullest, std::prev(fullest.entries.end())));
    }
    return value;
  }

  void Fill(Order& order) {
    const std::string& key = order.key;
    Make make;
    {
      const std::scoped_lock lock(mutex_);
      make = std::exchange(order.make, nullptr);
      if (!make) return;
      const auto gone = [](const std::weak_ptr<Job>& waiter) {
        const std::shared_ptr<Job> job = waiter.lock();
        return job == nullptr || job->cancelled();
      };
      if (std::ranges::all_of(order.waiters, gone)) {
        order.compiling.reset();
        order.count = {};
        orders_.erase(key);
        return;
      }
    }
    const Clock::time_point start = Clock::now();
    Result result;
    try {
      result = make();
    } catch (...) {
      result = CurrentException();
    }
    const char* stage = name_;
    if constexpr (requires { (*result)->from_disk; }) {
      if (result.ok() && (*result)->from_disk) stage = "load";
    }
    metrics_.ObserveCompile(stage, Seconds(Clock::now() - start));

    // Declared before the lock, so that they are freed after it is released.
    Entries evicted;
    const std::scoped_lock lock(mutex_);
    if (result.ok()) result = Shelve(order, *std::move(result), evicted);
    order.compiling.reset();
    order.count = {};
    orders_.erase(key);
    order.result = std::move(result);
    for (const std::weak_ptr<Job>& waiter : order.waiters) {
      if (const std::shared_ptr<Job> job = waiter.lock()) job->Wake();
    }
  }

  const char* const name_;
  const size_t capacity_;
  CompilePool& pool_;
  Metrics& metrics_;
  const Counted counted_;

  std::mutex mutex_;
  std::map<Tenant*, Shelf> shelves_;
  absl::flat_hash_map<std::string, std::pair<Shelf*, typename Entries::iterator>> index_;
  size_t bytes_ = 0;
  absl::flat_hash_map<std::string, std::shared_ptr<Order>> orders_;
};

}  // namespace kiln::daemon
