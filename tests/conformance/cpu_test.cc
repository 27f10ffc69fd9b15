// What is particular to the device `cpu`, with programs written by hand in LLVM IR.
#include <dlfcn.h>

#include <chrono>
#include <csignal>
#include <fstream>
#include <iostream>
#include <thread>

#include "absl/strings/substitute.h"
#include "backends/cpu/pipeline.h"
#include "tests/conformance/fixture.h"

namespace kiln::backend {
namespace {

using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;

// `body` runs once for each %group. %data is the first slot, and %mine its word for that group.
codegen::Program ForEachGroup(std::string_view body, std::string_view declarations = "",
                              std::string_view locals = "") {
  constexpr std::string_view kText = R"(
    $1
    define void @main(ptr %header, i64 %groups, ptr %arena) {
    start:
      $2
      %base.at = getelementptr i8, ptr %header, i64 8
      %base = load i64, ptr %base.at
      %end = add i64 %base, %groups
      %data.at = getelementptr i8, ptr %header, i64 24
      %data = load ptr, ptr %data.at
      br label %each
    each:
      %group = phi i64 [%base, %start], [%next, %each]
      %mine = getelementptr i32, ptr %data, i64 %group
      $0
      %next = add i64 %group, 1
      %more = icmp slt i64 %next, %end
      br i1 %more, label %each, label %done
    done:
      ret void
    })";
  return {.source = absl::Substitute(kText, body, declarations, locals)};
}

codegen::Program Count() { return ForEachGroup("atomicrmw add ptr %mine, i32 1 monotonic"); }

// Each group fills that much of the stack with ones, and stores a word of it.
codegen::Program FillStack(int64_t bytes) {
  return ForEachGroup(absl::Substitute(R"(
      call void @llvm.memset.p0.i64(ptr %frame, i8 1, i64 $0, i1 true)
      %word = load volatile i32, ptr %frame
      store i32 %word, ptr %mine)",
                                       bytes),
                      "", absl::Substitute("%frame = alloca [$0 x i8], align 64", bytes));
}

// As in `r-xp`. Empty if nothing is mapped there.
std::string Permissions(const void* place) {
  std::ifstream maps("/proc/self/maps");
  const auto address = reinterpret_cast<uintptr_t>(place);
  uintptr_t first = 0;
  uintptr_t end = 0;
  char dash = 0;
  std::string permissions;
  for (std::string rest;
       std::getline(maps >> std::hex >> first >> dash >> end >> permissions, rest);) {
    if (first <= address && address < end) return permissions;
  }
  return "";
}

TEST_P(CpuTest, RunsEachGroupOnceWhateverTheSize) {
  const BufferPtr counts = Allocate(4 << 18);
  Dispatch count = Call(Count(), {counts});
  count.base_group = 3;
  // Each is planned by the time of the one before.
  for (const int groups : {1, 2, 2, 63, 65, 65, 250'000, 3, 3, 1000}) {
    count.groups = groups;
    Execute({Zero{counts}, count});
    Words expected(1 << 18);
    std::fill_n(expected.begin() + 3, groups, 1);
    EXPECT_TRUE(Get(counts) == expected) << groups;
  }
}

TEST_P(CpuTest, StopsBetweenGroups) {
  const BufferPtr total = Put({0});
  Dispatch endless = Call(ForEachGroup("atomicrmw or ptr %data, i32 1 monotonic"), {total});
  endless.groups = info().max_groups;
  while (Get(total)[0] == 0) {
    Pending pending = Start({endless});
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
    device().Stop(pending.ticket);
    ASSERT_EQ(pending.outcome.get().status, absl::OkStatus());
  }
}

TEST_P(CpuTest, TransfersWhileAnUnrelatedKernelRuns) {
  const BufferPtr busy = Put({0});
  Dispatch endless = Call(ForEachGroup("store volatile i32 1, ptr %data"), {busy});
  endless.groups = info().max_groups;
  Pending running = Start({endless});
  Pending related = Start({Download{busy, 0, 4}});
  const BufferPtr other = Allocate(8 << 20);
  Execute({Zero{other}, Upload{other, 4, absl::Cord(BytesOf({7}))}});
  EXPECT_THAT(Execute({Download{other, 0, 8}}).downloads, ElementsAre(BytesOf({0, 7})));
  EXPECT_EQ(related.outcome.wait_for(std::chrono::seconds(0)), std::future_status::timeout);
  device().Stop(running.ticket);
  related.outcome.wait();
}

TEST_P(CpuTest, ShowsNoProgramWhatAnotherLeftInTheArena) {
  codegen::Program writer =
      ForEachGroup("call void @llvm.memset(ptr %arena, i8 9, i64 4096, i1 1)");
  writer.arena_bytes = 4096;
  codegen::Program reader = ForEachGroup(R"(
      %at = getelementptr i32, ptr %arena, i64 %group
      %seen = load i32, ptr %at
      store i32 %seen, ptr %mine)");
  reader.arena_bytes = 4096;
  const BufferPtr seen = Put(Iota(1024));
  std::array both = {Call(writer, {seen}), Call(reader, {seen})};
  both[0].groups = 100'000;
  both[1].groups = 1024;
  for (int i = 0; i < 3; ++i) {
    Execute({both[0], both[1]});
    EXPECT_THAT(Get(seen), Each(0));
  }
}

TEST_P(CpuTest, RefusesAnArenaPastItsLimit) {
  codegen::Program program = Count();
  program.arena_bytes = cpu::kMaxArenaBytes + 1;
  EXPECT_EQ(device().Load(program, nullptr).status().code(), absl::StatusCode::kResourceExhausted);
}

TEST_P(CpuTest, HasStackForEveryFrameThatItAccepts) {
  const BufferPtr words = Put(Words(32));
  Dispatch deep = Call(FillStack(cpu::kMaxFrameBytes - 4096), {words});
  deep.groups = 32;
  Execute({deep});
  EXPECT_THAT(Get(words), Each(0x01010101));
  const absl::Status refusal = device().Load(FillStack(cpu::kMaxFrameBytes + 1), nullptr).status();
  EXPECT_EQ(refusal.code(), absl::StatusCode::kResourceExhausted);
  EXPECT_THAT(refusal.message(), HasSubstr("bytes of stack"));
}

void ProvokeFailures(Device& device) {
  const auto failure = [&](const codegen::Program& program, std::string compiled = "") {
    const absl::Status status = device.Load(program, &compiled).status();
    std::cerr << status << "\n";
    EXPECT_EQ(status.code(), absl::StatusCode::kInternal);
    return std::string(status.message());
  };
  EXPECT_THAT(failure(ForEachGroup("nonsense")), HasSubstr("expected instruction opcode"));
  EXPECT_THAT(failure(ForEachGroup("%own = add i32 %own, 1")), HasSubstr("own value"));
  EXPECT_THAT(failure(ForEachGroup("call void @llvm.nvvm.membar.gl()")),
              HasSubstr("Cannot select"));
  EXPECT_THAT(failure(ForEachGroup("call void @no()", R"(declare void @no() "dontcall-error")")),
              HasSubstr("dontcall-error"));
  EXPECT_THAT(failure(ForEachGroup("call i32 @getpid()", "declare i32 @getpid()")),
              HasSubstr("getpid"));
  EXPECT_THAT(failure({.source = ""}), HasSubstr("main"));
  EXPECT_THAT(failure(Count(), "no object file"), HasSubstr("LLVM failed"));
}

// In a process that ends with no check for leaks, as LLVM leaves behind what it had allocated.
TEST_P(CpuTest, SurvivesEveryFailureOfLlvm) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto survive = [&] {
    ProvokeFailures(device());
    const BufferPtr count = Put({0});
    Execute({Call(Count(), {count})});
    EXPECT_THAT(Get(count), ElementsAre(1));
    std::_Exit(HasFailure() ? 1 : 42);
  };
  EXPECT_EXIT(survive(), testing::ExitedWithCode(42), "");
}

TEST_P(CpuTest, LeavesNoSignalHandlerOfLlvmInPlace) {
  const auto handler = [] {
    struct sigaction action = {};
    sigaction(SIGABRT, nullptr, &action);
    Dl_info place = {.dli_fname = ""};
    dladdr(reinterpret_cast<void*>(action.sa_handler), &place);
    return std::string(place.dli_fname);
  };
  ValueOf(device().Load(Count(), nullptr));
  EXPECT_THAT(handler(), testing::Not(HasSubstr("libkiln-jit")));
}

TEST_P(CpuTest, LinksStoredCodeWithoutCompiling) {
  std::string compiled;
  ValueOf(device().Load(Count(), &compiled));
  const BufferPtr count = Put({0});
  Execute({Dispatch{.pipeline = ValueOf(device().Load({.source = "nonsense"}, &compiled)),
                    .slots = {{count, 0, true}},
                    .groups = 1}});
  EXPECT_THAT(Get(count), ElementsAre(1));
}

TEST_P(CpuTest, KeepsCodeReadOnlyAndFreesIt) {
  std::shared_ptr<Pipeline> pipeline = ValueOf(device().Load(Count(), nullptr));
  const auto* code = reinterpret_cast<void*>(static_cast<cpu::NativePipeline&>(*pipeline).entry());
  EXPECT_EQ(Permissions(code), "r-xp");
  pipeline.reset();
  EXPECT_NE(Permissions(code), "r-xp");
}

TEST_P(CpuTest, CompilesOnManyThreads) {
  const BufferPtr count = Put({0});
  std::array<std::jthread, 8> threads;
  for (std::jthread& thread : threads) {
    thread = std::jthread([&] { Execute({Call(Count(), {count})}); });
  }
  threads = {};
  EXPECT_THAT(Get(count), ElementsAre(8));
}

// Memory that is never touched costs nothing.
TEST_P(CpuTest, SharesTheRamWithOtherDevicesOnTheCpu) {
  const Discovery other = ValueOf(Discover({.devices = {"cpu"}}));
  Device& second = *other.devices.at(0);
  const int64_t most = info().memory_bytes / 3 * 2;
  BufferPtr first = Allocate(most);
  EXPECT_THAT(second.Allocate(most).status().message(), HasSubstr("devices that run on the CPU"));
  first.reset();
  EXPECT_GE(device().memory_pooled(), most);
  EXPECT_TRUE(second.Allocate(most).ok());
  EXPECT_EQ(device().memory_pooled(), 0);
}

}  // namespace
}  // namespace kiln::backend
