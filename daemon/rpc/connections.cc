#include "daemon/rpc/connections.h"

#include <utility>

#include "common/status.h"

namespace kiln::daemon {

absl::StatusOr<Connections::Seat> Connections::Enter(const std::string& peer) {
  const std::scoped_lock lock(mutex_);
  if (std::ssize(seats_) > 2 * cap_.used() + 16) {
    absl::erase_if(seats_, [](const auto& entry) { return entry.second.expired(); });
  }
  if (Seat seat = seats_[peer].lock()) return seat;
  KILN_ASSIGN_OR_RETURN(Charge charge, cap_.Take(1));
  Seat seat = std::make_shared<const Charge>(std::move(charge));
  seats_[peer] = seat;
  return seat;
}

}  // namespace kiln::daemon
