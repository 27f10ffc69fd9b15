// The queue's policy, on a simulated device whose time is exact.

#include "daemon/runtime/fair_queue.h"

#include <deque>
#include <vector>

#include "gtest/gtest.h"

namespace kiln::daemon {
namespace {

// Like a run, it keeps two batches with the device, and asks for a turn only when it has fewer.
struct Customer {
  std::shared_ptr<Job> job;
  double batch_seconds = 0;
  bool wants = true;
  bool waiting = false;
  int in_flight = 0;
  double served = 0;
};

class FairQueueTest : public testing::Test {
 protected:
  FairQueueTest() { tenants_.Configure({{"1", {1}}, {"one", {1}}, {"3", {3}}, {"10", {10}}}); }

  Customer& Add(const std::string& tenant, double batch_seconds) {
    return customers_.emplace_back(std::make_shared<Job>(pool_, tenants_.Get(tenant), ""),
                                   batch_seconds);
  }

  void Simulate(double seconds) {
    for (Customer& customer : customers_) customer.served = 0;
    while (seconds > 0) {
      for (Customer& customer : customers_) Ask(customer);
      ASSERT_FALSE(running_.empty()) << "the device was left idle";
      Customer& finished = *running_.front();
      running_.pop_front();
      --finished.in_flight;
      finished.served += finished.batch_seconds;
      seconds -= finished.batch_seconds;
      queue_.End(finished.job->owner(), finished.batch_seconds);
      // Those that are waiting already hear of it first.
      Grant();
    }
  }

 private:
  void Ask(Customer& customer) {
    while (customer.wants && !customer.waiting && customer.in_flight < 2) {
      customer.waiting = true;
      queue_.Join(*customer.job);
      Grant();
    }
  }

  void Grant() {
    while (Job* job = queue_.Next()) {
      Customer& next =
          *std::ranges::find(customers_, job, [](const Customer& each) { return each.job.get(); });
      queue_.Begin(*job);
      next.waiting = false;
      ++next.in_flight;
      running_.push_back(&next);
    }
  }

  ThreadPool pool_{0};
  Tenants tenants_{0};
  FairQueue queue_{2};
  std::deque<Customer> customers_;
  std::deque<Customer*> running_;
};

TEST_F(FairQueueTest, SharesFollowWeightsAndNotTheLengthOfBatches) {
  const Customer& one = Add("1", 0.05);
  const Customer& three = Add("3", 0.004);
  const Customer& ten = Add("10", 0.001);
  Simulate(100);
  EXPECT_NEAR(three.served / one.served, 3, 0.1);
  EXPECT_NEAR(ten.served / one.served, 10, 0.3);
}

TEST_F(FairQueueTest, ManyRunsGainATenantNothing) {
  const Customer& lone = Add("1", 0.004);
  for (int i = 0; i < 50; ++i) Add("one", 0.004);
  Simulate(10);
  EXPECT_NEAR(lone.served, 5, 0.05);
}

TEST_F(FairQueueTest, TimeAloneIsNeitherDebtNorCredit) {
  const Customer& early = Add("1", 0.004);
  Customer& late = Add("one", 0.004);
  late.wants = false;
  Simulate(100);
  EXPECT_NEAR(early.served, 100, 0.01);
  late.wants = true;
  Simulate(1);
  EXPECT_NEAR(late.served, 0.5, 0.02);
}

}  // namespace
}  // namespace kiln::daemon
