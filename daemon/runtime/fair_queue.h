#pragma once

#include <list>
#include <map>

#include "daemon/runtime/job.h"
#include "daemon/runtime/tenant.h"

namespace kiln::daemon {

// Decides whose batch a device gets next, so that tenants who all want more have its time in the
// ratio of their weights. Each tenant has a clock, which its batches advance by the time that they
// took over its weight, and the one whose clock is furthest behind goes first. Its own jobs go in
// the order in which they joined. Not thread-safe.
class FairQueue {
 public:
  // So many batches may be with the device at once.
  explicit FairQueue(int turns) : max_turns_(turns) {}

  void Join(Job& job);
  void Leave(Job& job);
  // The job that may begin a turn now, if there is one.
  Job* Next() const;
  // `job` is the next.
  void Begin(Job& job);
  void End(const Tenant& tenant, double seconds);

 private:
  struct Share {
    double clock = 0;
    int turns = 0;
    std::list<Job*> waiting;
  };

  const int max_turns_;
  int turns_ = 0;
  // The latest clock with which a turn has begun.
  double now_ = 0;
  // By the tenant's serial.
  std::map<uint32_t, Share> shares_;
};

}  // namespace kiln::daemon
