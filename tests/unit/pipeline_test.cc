// libkiln's pipelined calls, against a real kilnd.

#include <numeric>
#include <thread>

#include "tests/unit/client_fixture.h"

namespace kiln {
namespace {

using ::testing::Each;
using ::testing::ElementsAre;
using namespace std::chrono_literals;  // NOLINT(google-build-using-namespace)

constexpr std::string_view kSteps = R"(
kernel add(a: i32, y: mut [n]i32) { parallel i in 0..n { y[i] += a; } }
kernel add_to(x: [n]i32, y: mut [n]i32) { parallel i in 0..n { y[i] += x[i]; } }
kernel next<T>(x: [n]T, y: out [n]T) { parallel i in 0..n { y[i] = x[i] + T(1); } }
kernel fetch(x: [n]i32, at: index, y: out [1]i32) { parallel i in 0..1 { y[i] = x[at]; } }
graph tell(x: [n]i32) { print("first", x[0]); emit x; return last = x[n - 1]; }
graph pair(x: [n]i32, y: out [n]i32, z: out [n]i32) { next(x, y); next(x, z); }
graph complain(x: [n]i32) { print("first", x[0]); assert(x[0] == 0); }
graph spin(y: mut [n]i32) { var k = 0; while k >= 0 { k = (k + 1) % 7; } }
)";
// Too many to travel with the calls.
constexpr int kLarge = 1 << 20;

std::vector<int> Read(const AnyArray& array) { return Array<int>(array).Download(); }

class PipelineTest : public DaemonTest {
 protected:
  Future Fault() { return steps.Launch("fetch", {{"x", x}, {"at", 9}}); }
  Future Next(const Argument& from) { return steps.Launch("next", {{"x", from}}); }

  Client gpu{daemon->address()};
  Module steps = gpu.Compile(kSteps);
  Array<int> x = gpu.Upload(std::vector{1, 2, 3});
};

TEST_F(PipelineTest, PassesOutputsOnBeforeTheyExist) {
  const Future endless = steps.Launch("spin", {{"y", x}});
  const Future behind = Next(x);
  const Array<int, 1> last(Next(behind["y"])["y"]);
  EXPECT_FALSE(behind.ready());
  EXPECT_THAT([&] { behind.Wait({.timeout = 10ms}); }, Fails(Code::kDeadlineExceeded, "deadline"));
  EXPECT_THAT([&] { last.Download({.timeout = 10ms}); }, Fails(Code::kDeadlineExceeded, ""));
  EXPECT_THAT([&] { behind["z"]; }, Fails(Code::kNotFound, "'z'"));
  EXPECT_THAT(Read(Next(gpu.Zeros<int>({2}))["y"]), ElementsAre(1, 1));

  endless.Cancel();
  gpu.Wait();
  EXPECT_THAT([&] { last.shape(); }, Fails(Code::kCancelled, "depends on"));
  EXPECT_THAT([&] { last.Download(); }, Fails(Code::kCancelled, "depends on"));
  EXPECT_THAT(x.Download(), ElementsAre(1, 2, 3));
}

TEST_F(PipelineTest, RunsFarAheadAndFreesWhatItPassed) {
  const uint64_t before = gpu.Devices().devices[0].memory_used_bytes;
  AnyArray y = x;
  for (int i = 0; i < 5000; ++i) y = Next(y)["y"];
  EXPECT_THAT(Read(y), ElementsAre(5001, 5002, 5003));
  gpu.Wait();
  EXPECT_LT(gpu.Devices().devices[0].memory_used_bytes, before + 1000);
}

TEST_F(PipelineTest, GivesAllThatARunSent) {
  const Future future = steps.Launch("tell", {{"x", x}});
  const Result result = future.Get();
  EXPECT_THAT(result.prints, ElementsAre("first 1"));
  EXPECT_THAT(result.snapshots.at(0).array.values<int>(), ElementsAre(1, 2, 3));
  EXPECT_THAT(future.Get()["last"].values<int>(), ElementsAre(3));
  for (const int n : {0, 2, kLarge}) {
    const HostArray host(Dtype::kI32, {n});
    const Result added = steps.Launch("add", {{"a", 4}, {"y", host}}).Get();
    EXPECT_EQ(added["y"].ToVector<int>(), std::vector(n, 4));
  }
  EXPECT_EQ(Next(Literal{{1}, {2.5}})["y"].dtype(), Dtype::kF32);
}

TEST_F(PipelineTest, OrdersRunsAndLargeTransfersAfterLaunches) {
  const Array<int> y = gpu.Zeros<int>({kLarge}, {.name = "y"});
  for (int i = 0; i < 3; ++i) steps.Launch("add", {{"a", 1}, {"y", y}});
  const AnyArray after = Next(y)["y"];
  steps.Run("add", {{"a", 10}, {"y", ArrayName{"y"}}});
  EXPECT_EQ(Read(after), std::vector(kLarge, 4));
  const AnyArray old = Next(y)["y"];
  gpu.Upload(std::vector(kLarge, 7), {kLarge}, {.name = "y"});
  steps.Launch("add", {{"a", 1}, {"y", y}});
  EXPECT_EQ(y.Download(), std::vector(kLarge, 8));
  EXPECT_EQ(Read(old), std::vector(kLarge, 14));
}

TEST_F(PipelineTest, ThrowsAnErrorThatNobodyWaitedForOnce) {
  Next(Fault()["y"]);
  steps.Launch("add", {{"a", 1}, {"y", x}});
  EXPECT_THAT(x.Download(), ElementsAre(2, 3, 4));
  EXPECT_THAT([&] { gpu.Wait(); }, Fails(Code::kOutOfRange, "index 9"));
  gpu.Wait();

  const AnyArray dependent = Next(Fault()["y"])["y"];
  EXPECT_THAT([&] { Read(dependent); }, Fails(Code::kOutOfRange, "index 9"));
  EXPECT_THAT([&] { Next(dependent).Wait(); }, Fails(Code::kOutOfRange, "index 9"));
  gpu.Wait();
}

TEST_F(PipelineTest, KeepsTheArraysOfARefusedCall) {
  for (const int n : {2, kLarge}) {
    const Array<int> y = gpu.Zeros<int>({n});
    steps.Launch("add_to", {{"x", x}, {"y", y}});
    EXPECT_THAT([&] { y.Download(); }, Fails(Code::kInvalidArgument, "shape"));
    steps.Launch("add", {{"a", 1}, {"y", y}});
    EXPECT_EQ(y.Download(), std::vector(n, 1));
    gpu.Wait();
  }
}

TEST_F(PipelineTest, KeepsAFailureForTheOutputThatWasNotOverwritten) {
  const Array<int> y = gpu.Zeros<int>({2});
  const Array<int> z = gpu.Zeros<int>({2});
  steps.Launch("pair", {{"x", x}, {"y", y}, {"z", z}});
  y.Upload(std::vector{5, 6});
  EXPECT_THAT(Read(Next(y)["y"]), ElementsAre(6, 7));
  EXPECT_THAT([&] { z.Download(); }, Fails(Code::kInvalidArgument, "shape"));
}

TEST_F(PipelineTest, ReportsAFailureToARunThatReadsAndReplacesItsArray) {
  const Array<int> y = gpu.Zeros<int>({2});
  steps.Launch("add_to", {{"x", x}, {"y", y}});
  EXPECT_THAT([&] { steps.Run("next", {{"y", y}, {"x", y}}); },
              Fails(Code::kInvalidArgument, "add_to"));
}

TEST_F(PipelineTest, KeepsAFailureThatWasAnsweredAheadOfAnEarlierCall) {
  const Array<int> y = gpu.Zeros<int>({kLarge});
  const Future endless = steps.Launch("spin", {{"y", y}});
  const Future late = steps.Launch("add", {{"a", 1}, {"y", y}}, {.timeout = 10ms});
  while (!late.ready()) std::this_thread::sleep_for(1ms);
  endless.Cancel();
  EXPECT_THAT([&] { y.Download(); }, Fails(Code::kDeadlineExceeded, "deadline"));
}

TEST_F(PipelineTest, GivesThePrintsOfARunThatFailed) {
  std::vector<std::string> lines;
  const Future future =
      steps.Launch("complain", {{"x", x}},
                   {.on_print = [&](const std::string& line) { lines.push_back(line); }});
  for (int i = 0; i < 2; ++i) {
    EXPECT_THAT([&] { future.Get(); }, Fails(Code::kFailedPrecondition, "assert"));
  }
  EXPECT_THAT(lines, ElementsAre("first 1"));
}

TEST_F(PipelineTest, KeepsTheDeadlineOfATransferOfAnOutputToCome) {
  const Future endless = steps.Launch("spin", {{"y", x}}, {.timeout = 20s});
  const Array<int> y(Next(x)["y"]);
  EXPECT_THAT([&] { y.Upload(std::vector{1, 2, 3}, {.timeout = 10ms}); },
              Fails(Code::kDeadlineExceeded, ""));
  EXPECT_THAT([&] { y.Download({.timeout = 10ms, .accept_incomplete = true}); },
              Fails(Code::kDeadlineExceeded, ""));
  EXPECT_FALSE(endless.ready());
}

TEST_F(PipelineTest, EndsOneLaunchEarly) {
  const std::stop_source stop;
  const Future stopped =
      steps.Launch("spin", {{"y", gpu.Zeros<int>({1})}}, {.stop = stop.get_token()});
  const Future late = steps.Launch("spin", {{"y", gpu.Zeros<int>({1})}}, {.timeout = 20ms});
  EXPECT_THAT([&] { late.Wait(); }, Fails(Code::kDeadlineExceeded, "deadline"));
  EXPECT_FALSE(stopped.ready());
  stop.request_stop();
  EXPECT_THAT([&] { stopped.Wait(); }, Fails(Code::kCancelled, "cancelled"));
  EXPECT_THAT([&] { steps.Launch("add", {{"a", 1}, {"y", x}}, {.stop = stop.get_token()}).Wait(); },
              Fails(Code::kCancelled, "cancelled"));
  EXPECT_THAT(x.Download(), ElementsAre(1, 2, 3));
}

TEST_F(PipelineTest, WaitsForRoomAndStillGetsACancellationThrough) {
  const Future endless = steps.Launch("spin", {{"y", x}});
  const HostArray megabyte(Dtype::kI32, {1 << 18});
  int accepted = 0;
  const auto pile_up = [&] {
    for (; accepted < 100; ++accepted) {
      steps.Launch("add_to", {{"x", megabyte}, {"y", x}}, {.timeout = accepted < 16 ? 1h : 10ms});
    }
  };
  EXPECT_THAT(pile_up, Fails(Code::kDeadlineExceeded, "deadline"));
  EXPECT_EQ(accepted, 16);
  endless.Cancel();
  gpu.Wait();
}

TEST_F(PipelineTest, ServesManyThreads) {
  const Array<int> shared = gpu.Zeros<int>({2});
  std::vector<std::jthread> threads;
  threads.reserve(6);
  for (int t = 0; t < 6; ++t) {
    threads.emplace_back([&, t] {
      AnyArray own = gpu.Upload(std::vector{t});
      for (int i = 1; i <= 50; ++i) {
        own = Next(own)["y"];
        steps.Launch("add", {{"a", 1}, {"y", shared}});
        if (i % 10 != t) continue;
        EXPECT_THAT([&] { Fault().Wait(); }, Fails(Code::kOutOfRange, "index 9"));
        EXPECT_THAT(Read(own), ElementsAre(t + i));
      }
    });
  }
  threads.clear();
  EXPECT_THAT(shared.Download(), Each(300));
}

TEST_F(PipelineTest, FinishesItsCallsOnANamedWorkspace) {
  {
    const Client brief(daemon->address(), {.workspace = "lasting"});
    const Array<int> y = brief.Zeros<int>({2}, {.name = "y"});
    const Module module = brief.Compile(kSteps);
    for (int i = 0; i < 100; ++i) module.Launch("add", {{"a", 1}, {"y", y}});
  }
  EXPECT_THAT(Read(Client(daemon->address(), {.workspace = "lasting"}).Find("y")), Each(100));
}

TEST_F(PipelineTest, KeepsAnArrayForTheLaunchOfAnotherClient) {
  const Client lender(daemon->address(), {.workspace = "lent"});
  const Client borrower(daemon->address(), {.workspace = "lent"});
  const Module module = borrower.Compile(kSteps);
  const Array<int> y = borrower.Zeros<int>({3});
  for (int i = 0; i < 20; ++i) {
    // The launch is still in its queue when the handle is dropped.
    module.Launch("add_to", {{"x", lender.Upload(std::vector{1, 2, 3})}, {"y", y}});
    lender.Wait();
  }
  EXPECT_THAT(y.Download(), ElementsAre(20, 40, 60));
}

TEST_F(PipelineTest, RenewsItsLeaseWhileIdle) {
  const Client idle(daemon->address(), {.workspace = "idle", .lease = 1s});
  std::this_thread::sleep_for(1600ms);
  EXPECT_THAT([&] { idle.Find("x"); }, Fails(Code::kNotFound, "has no array"));
}

TEST_F(PipelineTest, GivesItsOwnWorkspaceAShortLease) {
  const Client own(daemon->address());
  own.List();
  const Activity activity = own.GetActivity();
  const auto found =
      std::ranges::find(activity.workspaces, own.workspace(), &Activity::Workspace::name);
  ASSERT_NE(found, activity.workspaces.end());
  EXPECT_LE(found->lease_left_seconds, 300);
}

TEST_F(PipelineTest, DoesNotMakeAgainAWorkspaceThatItWasNotToMake) {
  const Client guest(daemon->address(), {.workspace = gpu.workspace(), .create_workspace = false});
  const Array<int> y = guest.Zeros<int>({1}, {.name = "y"});
  gpu.CloseWorkspace();
  EXPECT_THROW(y.Download(), Error);
  EXPECT_THROW(guest.Zeros<int>({1}, {.name = "y"}), Error);
  EXPECT_THAT([&] { guest.List(); }, Fails(Code::kNotFound, "is gone"));
}

TEST(PipelineRestartTest, GoesOnWithRunsAndLargeTransfersAlone) {
  const Folder folder;
  std::optional<Daemon> daemon(std::in_place, folder);
  const Client gpu(daemon->address());
  const Module steps = gpu.Compile(kSteps);
  const Array<int> old = gpu.Upload(std::vector(kLarge, 1));
  daemon->Kill();
  daemon.reset();
  for (int i = 0; i < 3; ++i) {
    EXPECT_THAT([&] { gpu.Devices(); }, Fails(Code::kUnavailable, "lost the connection"));
  }

  daemon.emplace(folder);
  EXPECT_THAT(gpu.Devices().devices, Not(::testing::IsEmpty()));
  const Array<int> y = gpu.Upload(std::vector(kLarge, 1));
  steps.Run("add", {{"a", 1}, {"y", y}});
  EXPECT_EQ(y.Download(), std::vector(kLarge, 2));
  EXPECT_THAT([&] { old.Download(); }, Fails(Code::kNotFound, "is gone"));
}

TEST(PipelineRestartTest, FailsWhatWasPendingAndThenGoesOn) {
  const Folder folder;
  std::optional<Daemon> daemon(std::in_place, folder);
  const Client gpu(daemon->address());
  const Module steps = gpu.Compile(kSteps);
  const Array<int> kept = gpu.Zeros<int>({1}, {.name = "kept"});
  gpu.Zeros<int>({1}, {.name = "cut"});
  const Future endless = steps.Launch("spin", {{"y", gpu.Zeros<int>({1})}});
  steps.Launch("spin", {{"y", ArrayName{"cut"}}});
  daemon->Kill();
  EXPECT_THAT([&] { endless.Wait(); }, Fails(Code::kUnavailable, "lost the connection"));
  EXPECT_THAT([&] { kept.Download(); }, Fails(Code::kUnavailable, "lost the connection"));

  daemon.emplace(folder);
  const Array<int> y = gpu.Upload(std::vector{1});
  const AnyArray before = steps.Launch("next", {{"x", y}})["y"];
  steps.Launch("add", {{"a", 10}, {"y", y}});
  EXPECT_THAT(y.Download(), ElementsAre(11));
  EXPECT_THAT(Read(before), ElementsAre(2));
  steps.Launch("next", {{"x", y}, {"y", ArrayName{"cut"}}});
  EXPECT_THAT(Read(steps.Launch("next", {{"x", ArrayName{"cut"}}})["y"]), ElementsAre(13));
  EXPECT_THAT([&] { kept.Download(); }, Fails(Code::kNotFound, "is gone"));
}

}  // namespace
}  // namespace kiln
