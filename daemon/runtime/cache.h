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

  Cache(const char* name, size_t capacity, ThreadPool& pool, Metrics& metrics)
      : name_(name), capacity_(capacity), pool_(pool), metrics_(metrics) {}

  // Null if the value is not there.
  Pointer Find(const std::string& key) {
    const std::scoped_lock lock(mutex_);
    Pointer value = Touch(key);
    metrics_.CountLookup(name_, value != nullptr);
    return value;
  }

  // `make` may outlive the job, so it must own what it uses.
  Task<Result> Get(Job& job, std::string key, Make make) {
    std::shared_ptr<Order> order;
    {
      const std::scoped_lock lock(mutex_);
      Pointer value = Touch(key);
      const bool known = value != nullptr || orders_.contains(key);
      metrics_.CountLookup(name_, known);
      if (value != nullptr) co_return value;
      if (!known) {
        orders_[key] = std::make_shared<Order>();
        pool_.Post([this, key, make = std::move(make)]() mutable { Fill(key, make); });
      }
      order = orders_[key];
      order->waiters.push_back(job.shared_from_this());
    }
    KILN_CO_RETURN_IF_ERROR(co_await job.Until([&] {
      const std::scoped_lock lock(mutex_);
      return order->result.has_value();
    }));
    co_return *order->result;
  }

 private:
  struct Order {
    std::vector<std::shared_ptr<Job>> waiters;
    std::optional<Result> result;
  };
  using Entries = std::list<std::pair<std::string, Pointer>>;

  Pointer Touch(const std::string& key) {
    const auto found = index_.find(key);
    if (found == index_.end()) return nullptr;
    entries_.splice(entries_.begin(), entries_, found->second);
    return found->second->second;
  }

  void Fill(const std::string& key, Make& make) {
    {
      const std::scoped_lock lock(mutex_);
      if (std::ranges::all_of(orders_[key]->waiters, &Job::cancelled)) {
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
    metrics_.ObserveCompile(name_, Seconds(Clock::now() - start));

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
    const std::shared_ptr<Order> order = std::move(orders_.extract(key).mapped());
    order->result = std::move(result);
    for (const std::shared_ptr<Job>& waiter : order->waiters) waiter->Wake();
  }

  const char* const name_;
  const size_t capacity_;
  ThreadPool& pool_;
  Metrics& metrics_;

  std::mutex mutex_;
  // The most recently used is first.
  Entries entries_;
  absl::flat_hash_map<std::string, typename Entries::iterator> index_;
  size_t bytes_ = 0;
  absl::flat_hash_map<std::string, std::shared_ptr<Order>> orders_;
};

}  // namespace kiln::daemon
