#pragma once

#include <memory>
#include <mutex>
#include <string>

#include "absl/container/flat_hash_map.h"
#include "daemon/runtime/allowance.h"

namespace kiln::daemon {

// Counts the connections that have a call in progress. Safe from any thread.
class Connections {
 public:
  // A connection counts for as long as one of these lives.
  using Seat = std::shared_ptr<const Charge>;

  explicit Connections(Allowance& cap) : cap_(cap) {}

  // `peer` is gRPC's name for the other end.
  absl::StatusOr<Seat> Enter(const std::string& peer);

 private:
  Allowance& cap_;
  std::mutex mutex_;
  absl::flat_hash_map<std::string, std::weak_ptr<const Charge>> seats_;
};

}  // namespace kiln::daemon
