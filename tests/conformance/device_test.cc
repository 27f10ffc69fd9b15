// Memory, transfers, order, timing and stopping.
#include <atomic>
#include <chrono>
#include <ctime>
#include <numeric>
#include <random>
#include <thread>

#include "tests/conformance/fixture.h"

namespace kiln::backend {
namespace {

using namespace std::chrono_literals;  // NOLINT(google-build-using-namespace)
using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;

TEST_P(DeviceTest, DescribesItself) {
  EXPECT_THAT(info().name, testing::MatchesRegex("cpu|(vulkan|webgpu):[0-9]+"));
  EXPECT_THAT(info().uuid, testing::MatchesRegex("[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"));
  EXPECT_NE(info().model, "");
  EXPECT_GE(info().memory_bytes, info().max_buffer_bytes);
  EXPECT_GE(info().max_groups, 65535);
  EXPECT_GE(info().target.max_threads, 128);
}

TEST_P(DeviceTest, CountsMemoryUntilTheLastHandleGoes) {
  BufferPtr empty = Allocate(0);
  EXPECT_EQ(empty->bytes(), 0);
  Execute({Zero{empty}});
  const int64_t before = device().memory_in_use();
  BufferPtr odd = Allocate(1001);
  EXPECT_EQ(odd->bytes(), 1001);
  EXPECT_EQ(device().memory_in_use(), before + 1008);
  odd.reset();
  EXPECT_EQ(device().memory_in_use(), before);
}

TEST_P(DeviceTest, RefusesWhatIsPastTheBudget) {
  EXPECT_EQ(device().Allocate(INT64_MAX).status().code(), absl::StatusCode::kResourceExhausted);
  DiscoverOptions options = TestOptions();
  options.memory_limit_bytes = 4096;
  Reopen(options);
  EXPECT_EQ(info().max_buffer_bytes, 4096);
  BufferPtr most = Allocate(4000);
  const absl::Status refusal = device().Allocate(97).status();
  EXPECT_EQ(refusal.code(), absl::StatusCode::kResourceExhausted);
  EXPECT_THAT(refusal.message(), HasSubstr("97 bytes are needed, and 96 of 4096 are free"));
  EXPECT_TRUE(device().Allocate(96).ok());
  most.reset();
  EXPECT_TRUE(device().Allocate(4096).ok());
}

TEST_P(DeviceTest, LetsGoOfBuffersBeforeTheCallback) {
  std::vector<Command> batch;
  batch.emplace_back(Zero{Allocate(64 << 20)});
  std::promise<int64_t> in_use;
  device().Submit(std::move(batch),
                  [&](const Outcome&) { in_use.set_value(device().memory_in_use()); });
  EXPECT_EQ(in_use.get_future().get(), 0);
}

TEST_P(DeviceTest, TransfersAnyRange) {
  const BufferPtr buffer = Allocate(11);
  const Outcome outcome =
      Execute({Upload{buffer, 0, absl::Cord("hello world")}, Upload{buffer, 1, absl::Cord("ipp")},
               Download{buffer, 3, 5}, Upload{buffer, 10, absl::Cord("k")}, Download{buffer, 0, 11},
               Zero{buffer}, Download{buffer, 10, 1}});
  EXPECT_THAT(outcome.downloads, ElementsAre("po wo", "hippo worlk", std::string(1, '\0')));
}

TEST_P(DeviceTest, CopiesAnyRange) {
  const BufferPtr from = Allocate(7);
  const BufferPtr to = Allocate(7);
  const Outcome outcome =
      Execute({Upload{from, 0, absl::Cord("abcdefg")}, Upload{to, 0, absl::Cord("1234567")},
               Copy{from, to, 1, 5}, Zero{from}, Download{to, 0, 7}});
  EXPECT_THAT(outcome.downloads, ElementsAre("1bcdef7"));
}

TEST_P(DeviceTest, LeavesTheBytesAroundARangeAlone) {
  const std::string letters = "abcdefghijklmn";
  const std::string blank(letters.size(), '.');
  const BufferPtr from = Allocate(letters.size());
  const BufferPtr to = Allocate(letters.size());
  std::vector<Command> batch = {Upload{from, 0, absl::Cord(letters)}};
  std::vector<std::string> expected;
  for (int offset = 0; offset < 5; ++offset) {
    for (int bytes = 1; bytes < 10; ++bytes) {
      const std::string part = letters.substr(offset, bytes);
      for (const Command& write : {Command(Upload{to, offset, absl::Cord(part)}),
                                   Command(Copy{from, to, offset, bytes})}) {
        batch.insert(batch.end(), {Upload{to, 0, absl::Cord(blank)}, write,
                                   Download{to, 0, to->bytes()}, Download{to, offset, bytes}});
        expected.insert(expected.end(), {std::string(blank).replace(offset, bytes, part), part});
      }
    }
  }
  EXPECT_EQ(Execute(std::move(batch)).downloads, expected);
}

TEST_P(DeviceTest, ReachesTheEndOfALargeBuffer) {
  const int64_t bytes =
      std::min<int64_t>(info().max_buffer_bytes, info().gpu ? 5LL << 30 : 64LL << 20);
  const BufferPtr buffer = Allocate(bytes);
  const BufferPtr result = Allocate(4);
  const Outcome outcome =
      Execute({Upload{buffer, bytes - 8, absl::Cord(BytesOf({1, 21}))},
               Affine(buffer, result, 2, 0, (bytes / 4) - 1), Download{result, 0, 4}, Zero{buffer},
               Download{buffer, bytes - 8, 8}});
  EXPECT_THAT(outcome.downloads, ElementsAre(BytesOf({42}), BytesOf({0, 0})));
}

TEST_P(DeviceTest, TakesBatchesOfEverySize) {
  Execute({});
  // Each transfer is one byte past a multiple of the alignment, which wastes the most room.
  const int64_t bytes = info().max_transfer_bytes;
  std::string data = BytesOf(Iota(bytes / 4));
  const BufferPtr buffer = Allocate(bytes);
  std::vector<Command> batch;
  const int pieces = info().max_commands - 1;
  batch.reserve(pieces + 1);
  for (int i = 0; i < pieces; ++i)
    batch.emplace_back(Upload{buffer, i, absl::Cord(data.substr(i, 1))});
  batch.emplace_back(Upload{buffer, pieces, absl::Cord(data.substr(pieces))});
  Execute(std::move(batch));
  EXPECT_TRUE(Execute({Download{buffer, 0, bytes}}).downloads.at(0) == data);
}

// Random batches, all in flight at once, against the same commands run one at a time on the host.
TEST_P(DeviceTest, RunsCommandsAsIfInOrder) {
  const int count = info().gpu ? 1 << 17 : 1 << 10;
  std::vector<Words> model(4, Iota(count));
  std::vector<BufferPtr> buffers(model.size());
  for (BufferPtr& buffer : buffers) buffer = Put(model[0]);
  std::mt19937 random(count);
  std::vector<std::vector<Command>> batches(150);
  std::vector<std::vector<std::string>> expected(batches.size());
  for (size_t b = 0; b < batches.size(); ++b) {
    const int kinds = random() % 2 == 0 ? 2 : 9;
    for (int commands = 1 + (random() % 6); commands > 0; --commands) {
      const int from = random() % model.size();
      const int to = random() % model.size();
      const uint32_t value = random() % 1000;
      const int kind = random() % kinds;
      if (kind == 0) {
        model[to].assign(count, value);
        batches[b].emplace_back(Upload{buffers[to], 0, absl::Cord(BytesOf(model[to]))});
      } else if (kind == 1) {
        expected[b].push_back(BytesOf(model[from]));
        batches[b].emplace_back(Download{buffers[from], 0, buffers[from]->bytes()});
      } else if (kind == 2) {
        model[to].assign(count, 0);
        batches[b].emplace_back(Zero{buffers[to]});
      } else {
        for (int i = 0; i < count; ++i) model[to][i] = (3 * model[from][i]) + value;
        batches[b].emplace_back(Affine(buffers[from], buffers[to], 3, value));
      }
    }
  }
  std::vector<Pending> pending;
  pending.reserve(batches.size());
  for (auto& batch : batches) pending.push_back(Start(std::move(batch)));
  for (size_t b = 0; b < pending.size(); ++b) {
    EXPECT_TRUE(pending[b].outcome.get().downloads == expected[b]) << "batch " << b;
  }
  for (size_t i = 0; i < model.size(); ++i) EXPECT_TRUE(Get(buffers[i]) == model[i]);
}

TEST_P(DeviceTest, FinishesBatchesThatShareABufferInOrder) {
  const BufferPtr shared = Put(Iota(1 << 16));
  const Dispatch read = Affine(shared, Allocate(shared->bytes()), 1, 0);
  std::vector<uint32_t> order;
  for (int i = 0; i < 40; ++i) {
    device().Submit({i % 2 == 0 ? Command(read) : Download{shared, 0, 4}},
                    [&order, i](const Outcome&) { order.push_back(i); });
  }
  Execute({read});
  EXPECT_EQ(order, Iota(40));
}

TEST_P(DeviceTest, ServesManyThreads) {
  const BufferPtr total = Put({0});
  const Dispatch increment = Affine(total, total, 1, 1);
  std::vector<std::jthread> threads;
  threads.reserve(4);
  for (uint32_t t = 0; t < 4; ++t) {
    threads.emplace_back([&, t] {
      for (uint32_t i = 0; i < 25; ++i) {
        EXPECT_THAT(Get(Put({t, i})), ElementsAre(t, i));
        Start({increment});
      }
    });
  }
  threads.clear();
  EXPECT_THAT(Get(total), ElementsAre(100));
}

TEST_P(DeviceTest, TakesABatchFromACallback) {
  const BufferPtr buffer = Put({7});
  std::promise<Pending> next;
  device().Submit({Affine(buffer, buffer, 2, 0)},
                  [&](const Outcome&) { next.set_value(Start({Download{buffer, 0, 4}})); });
  EXPECT_THAT(next.get_future().get().outcome.get().downloads, ElementsAre(BytesOf({14})));
}

TEST_P(DeviceTest, StopsARunningKernel) {
  if (info().target.language == ir::Language::kWgsl) GTEST_SKIP() << "WebGPU has no way to";
  EXPECT_TRUE(info().stops_running_kernels);
  const BufferPtr result = Put({0});
  const Dispatch spin = Spin(result);
  // A stop that comes before the kernel has begun leaves the zero.
  for (auto delay = 2ms; delay < 60s && Get(result)[0] == 0; delay *= 2) {
    Pending pending = Start({spin});
    std::this_thread::sleep_for(delay);
    device().Stop(pending.ticket);
    const Outcome outcome = pending.outcome.get();
    EXPECT_EQ(outcome.status, absl::OkStatus());
    EXPECT_FALSE(outcome.fault);
  }
  EXPECT_THAT(Get(result), ElementsAre(kStopped));
}

TEST_P(DeviceTest, QueuesBehindABusyDeviceAndSkipsWhatIsStopped) {
  const BufferPtr result = Put({0});
  const BufferPtr total = Put({0});
  const BufferPtr secret = Put({42});
  const Dispatch increment = Affine(total, total, 1, 1);
  // Its use of `total` keeps the later batches from overtaking it.
  Pending busy = Start({Spin(result), Download{result, 0, 4}, Zero{result}, Zero{total}});
  std::vector<Pending> waiting;
  waiting.reserve(20);
  for (int i = 0; i < 20; ++i) waiting.push_back(Start({increment}));
  const Pending fill = Start({increment, Zero{secret}});
  for (int i = 0; i < 20; i += 2) device().Stop(waiting[i].ticket);
  device().Stop(fill.ticket);
  device().Stop(busy.ticket);

  const bool held = busy.outcome.get().downloads.at(0) != BytesOf({kGaveUp});
  for (Pending& pending : waiting) EXPECT_EQ(pending.outcome.get().status, absl::OkStatus());
  EXPECT_THAT(Get(secret), ElementsAre(0));
  const Words increments = Get(total);
  if (!held) GTEST_SKIP() << "the device came free before the batches were stopped";
  EXPECT_THAT(increments, ElementsAre(10));
}

TEST_P(DeviceTest, ALateStopTouchesNoOtherBatch) {
  const BufferPtr total = Put({0});
  for (int i = 0; i < 12; ++i) {
    Pending pending = Start({Affine(total, total, 1, 1)});
    pending.outcome.wait();
    device().Stop(pending.ticket);
  }
  EXPECT_THAT(Get(total), ElementsAre(12));
}

TEST_P(DeviceTest, AStopIsOverBeforeItsFrameIsReused) {
  const BufferPtr total = Put({0});
  const Dispatch increment = Affine(total, total, 1, 1);
  const Dispatch other = Affine(Put({0}), Put({0}), 1, 1);
  // Three batches to a round, so that each frame serves both kinds in turn.
  for (int i = 0; i < 100; ++i) {
    device().Stop(Start({other}).ticket);
    Start({increment});
    Execute({increment});
  }
  EXPECT_THAT(Get(total), ElementsAre(200));
}

TEST_P(DeviceTest, FinishesABatchWhileALaterOneRuns) {
  const BufferPtr buffer = Allocate(4);
  const Dispatch spin = Spin(buffer);
  Pending first = Start({Zero{buffer}});
  Pending second = Start({spin});
  EXPECT_EQ(first.outcome.get().status, absl::OkStatus());
  device().Stop(second.ticket);
  EXPECT_EQ(second.outcome.get().status, absl::OkStatus());
}

TEST_P(DeviceTest, ClosingStopsAndFinishesEveryBatch) {
  Reopen();
  std::atomic<int> finished = 0;
  {
    const Dispatch spin = Spin(Allocate(4));
    for (int i = 0; i < 10; ++i) device().Submit({spin}, [&](const Outcome&) { ++finished; });
  }
  Close();
  EXPECT_EQ(finished, 10);
}

TEST_P(DeviceTest, CountsNoMomentTwice) {
  const BufferPtr buffer = Put({0});
  const Dispatch spin = Spin(buffer);
  const Dispatch dependent = Affine(buffer, buffer, 1, 1);
  const BufferPtr other = Put({0});
  const Dispatch independent = Affine(other, other, 1, 1);
  const auto start = std::chrono::steady_clock::now();
  std::array pending = {Start({spin}), Start({independent, dependent, Zero{other}}),
                        Start({dependent}), Start({Download{buffer, 0, 4}})};
  std::this_thread::sleep_for(50ms);
  device().Stop(pending[0].ticket);
  double busy = 0;
  for (Pending& batch : pending) {
    const std::vector<double> seconds = batch.outcome.get().seconds;
    EXPECT_THAT(seconds, Each(testing::Ge(0)));
    busy = std::accumulate(seconds.begin(), seconds.end(), busy);
  }
  EXPECT_GT(busy, 0);
  EXPECT_LE(busy, std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
}

TEST_P(DeviceTest, UsesNoProcessorWhenIdle) {
  Get(Put({0}));
  const std::clock_t before = std::clock();
  std::this_thread::sleep_for(300ms);
  EXPECT_LT(std::clock() - before, CLOCKS_PER_SEC / 20);
}

}  // namespace
}  // namespace kiln::backend
