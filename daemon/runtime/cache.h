#pragma once

#include <algorithm>
#include <cstddef>
#include <list>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "daemon/metrics.h"
#include "daemon/runtime/compile_pool.h"
#include "daemon/runtime/job.h"

namespace kiln::daemon {

// Keeps the most recently used values, up to a sum of `Value::bytes`. Each is made once, on a
// thread of `pool`, however many jobs ask for it meanwhile. Failures are not kept.
template <typename Value>
class Cache {
 public:
  using Pointer = std::shared_ptr<const Value>;
  using Result = absl::StatusOr<Pointer>;
  using Make = absl::AnyInvocable<Result()>;

  Cache(const char* name, size_t capacity, CompilePool& pool, Metrics& metrics)
      : name_(name), capacity_(capacity), pool_(pool), metrics_(metrics) {}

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
      if (!known) orders_[key] = std::make_shared<Order>(key, std::move(make));
      order = orders_[key];
      order->waiters.push_back(job.weak_from_this());
      if (order->make && !std::exchange(order->awaited, true)) {
        pool_.Post([this, order] { Fill(*order); });
      }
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
    metrics_.CountLookup(name_, false);
    const auto order = orders_[key] = std::make_shared<Order>(key, std::move(make));
    order->waiters.push_back(job.weak_from_this());
    pool_.PostAhead([this, order] { Fill(*order); });
  }

 private:
  // It may be posted both ahead and awaited. The first thread to get to it takes `make`.
  struct Order {
    std::string key;
    Make make;
    bool awaited = false;
    std::vector<std::weak_ptr<Job>> waiters;
    std::optional<Result> result;
  };
  using Entries = std::list<std::pair<std::string, Pointer>>;

  Pointer Touch(const std::string& key) {
    const auto found = index_.find(key);
    if (found == index_.end()) return nullptr;
    entries_.splice(entries_.begin(), entries_, found->second);
    return found->second->second;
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
    if (result.ok()) {
      bytes_ += (*result)->bytes;
      while (bytes_ > capacity_ && !entries_.empty()) {
        bytes_ -= entries_.back().second->bytes;
        index_.erase(entries_.back().first);
        evicted.splice(evicted.end(), entries_, std::prev(entries_.end()));
      }
      index_[key] = entries_.emplace(entries_.begin(), key, *result);
    }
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

  std::mutex mutex_;
  // The most recently used is first.
  Entries entries_;
  absl::flat_hash_map<std::string, typename Entries::iterator> index_;
  size_t bytes_ = 0;
  absl::flat_hash_map<std::string, std::shared_ptr<Order>> orders_;
};

}  // namespace kiln::daemon
