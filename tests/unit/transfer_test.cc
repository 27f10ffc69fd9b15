// libkiln's transfers and slices, against a real kilnd.

#include <algorithm>
#include <atomic>
#include <cstring>
#include <mutex>
#include <numeric>
#include <random>
#include <thread>

#include "tests/unit/client_fixture.h"
#include "tests/unit/relay.h"

namespace kiln {
namespace {

using ::testing::Each;
using ::testing::ElementsAre;
using Words = std::vector<uint32_t>;

// Several pieces, and no round number of bytes.
constexpr size_t kManyWords = (9 << 18) + 3;

constexpr std::string_view kTransferSource = R"(
kernel bump(x: mut [..s]u32) { parallel i in 0..s { x[i] += 1; } }
graph forever(x: mut [n]u32) { bump(x); emit x; while true { bump(x); } }
)";

Words RandomWords(size_t count, unsigned seed = 1) {
  Words words(count);
  std::ranges::generate(words, std::minstd_rand(seed));
  return words;
}

ByteSource From(const Words& words) {
  return [&words](uint64_t offset, std::span<std::byte> into) {
    std::memcpy(into.data(), &words.at(offset / 4), into.size());
  };
}

// Does something once, when the transfer is under way.
Progress Midway(std::function<void()> action) {
  return [action = std::move(action), acted = false](uint64_t, uint64_t) mutable {
    if (!std::exchange(acted, true)) action();
  };
}

class TransferTest : public DaemonTest {
 protected:
  Relay relay{daemon->address()};
  Client gpu{relay.address()};
  // The same workspace, past the relay.
  Client direct{daemon->address(), {.workspace = gpu.workspace()}};
  const Words words = RandomWords(kManyWords);
};

TEST_F(TransferTest, UsesCallbacksOverSeveralConnections) {
  std::vector<uint64_t> reports;
  const Progress progress = [&](uint64_t done, uint64_t total) {
    EXPECT_EQ(total, 4 * kManyWords);
    reports.push_back(done);
  };
  const AnyArray x = gpu.UploadFrom(From(words), Dtype::kU32, {kManyWords}, {.progress = progress});
  EXPECT_GT(relay.connections, 3);
  EXPECT_TRUE(std::ranges::is_sorted(reports));
  EXPECT_EQ(reports.back(), 4 * kManyWords);

  Words back(kManyWords);
  const ByteSink sink = [&](uint64_t offset, std::span<const std::byte> bytes) {
    EXPECT_EQ((offset | bytes.size()) % 4, 0);
    std::memcpy(&back.at(offset / 4), bytes.data(), bytes.size());
  };
  reports.clear();
  x.DownloadInto(sink, {.progress = progress});
  EXPECT_TRUE(back == words);
  EXPECT_EQ(reports.back(), 4 * kManyWords);
  EXPECT_THAT([&] { x.ToHost({.connections = 0}); }, Fails(Code::kInvalidArgument, "1 to 64"));
}

TEST_F(TransferTest, ResumesWhenEveryConnectionIsCut) {
  relay.allowance = 1'500'000;
  const Array<uint32_t> x = gpu.Upload(words);
  const int upload_cuts = relay.cuts;
  EXPECT_GT(upload_cuts, 3);
  uint64_t reported = 0;
  EXPECT_TRUE(x.Download({.progress = [&](uint64_t done, uint64_t) { reported = done; }}) == words);
  EXPECT_EQ(reported, 4 * kManyWords);
  EXPECT_GT(relay.cuts, upload_cuts + 3);

  // Streams that the daemon still holds open must not keep the array from the download.
  relay.cuts_silently = true;
  const Words other = RandomWords(kManyWords, 2);
  x.Upload(other);
  const Array<uint32_t> same(direct.Find(x.name()));
  EXPECT_TRUE(same.Download({.timeout = std::chrono::seconds(30)}) == other);
}

TEST_F(TransferTest, AMessageThatComesLateOverwritesNothing) {
  const std::string older = "the older text";
  const std::vector<uint8_t> newer(older.size(), 7);
  const Array<uint8_t> x = gpu.Zeros<uint8_t>({older.size()});
  relay.cuts_silently = true;
  relay.Delay("the older text");
  x.UploadBytes(std::as_bytes(std::span(older)));
  ASSERT_EQ(relay.cuts, 1);
  x.Upload(newer);
  relay.DeliverDelayed();
  // Nothing tells when the daemon has turned it down.
  std::this_thread::sleep_for(std::chrono::milliseconds(200));
  EXPECT_EQ(x.Download(), newer);
}

TEST_F(TransferTest, GivesUpAfterItsRetries) {
  const Array<uint32_t> x = gpu.Upload(words, {kManyWords}, {.connections = 1});
  const int before = relay.connections;
  relay.allowance = 0;
  EXPECT_THAT([&] { x.Download({.connections = 1, .retries = 2}); },
              Fails(Code::kUnavailable, "lost the connection"));
  EXPECT_LE(relay.connections, before + 3);
  EXPECT_THAT([&] { x.Download({.timeout = std::chrono::milliseconds(100), .retries = 1000}); },
              Fails(Code::kDeadlineExceeded, "deadline"));
  relay.allowance = INT64_MAX;
  EXPECT_TRUE(x.Download() == words);
}

TEST_F(TransferTest, AFailedUploadLosesNothing) {
  const Array<uint32_t> old = gpu.Upload(words, {kManyWords}, {.name = "x"});
  const uint64_t used = gpu.Devices().devices[0].memory_used_bytes;
  const Words other = RandomWords(kManyWords, 2);
  const std::stop_source stop;
  const Progress cancel = Midway([&] {
    EXPECT_TRUE(old.Download() == words);
    stop.request_stop();
  });
  EXPECT_THAT(
      [&] {
        gpu.Upload(other, {kManyWords},
                   {.name = "x", .stop = stop.get_token(), .progress = cancel});
      },
      Fails(Code::kCancelled, "cancelled"));
  std::atomic<int> calls = 0;
  const ByteSource broken = [&](uint64_t, std::span<std::byte>) {
    ++calls;
    throw Error(Code::kUnavailable, "CONNECTION_LOST", "the source's own");
  };
  EXPECT_THAT([&] { old.UploadFrom(broken, {.connections = 1}); },
              Fails(Code::kUnavailable, "the source's own"));
  EXPECT_EQ(calls, 1);
  EXPECT_TRUE(old.Download() == words);
  EXPECT_EQ(gpu.Devices().devices[0].memory_used_bytes, used);
}

TEST_F(TransferTest, AnUploadInPlaceThatFailsIsMarked) {
  const Array<uint32_t> y = gpu.Zeros<uint32_t>({kManyWords});
  const Progress fail = Midway([] { throw std::logic_error("enough"); });
  // One lane takes the first 4 MiB as a piece, and then hears of the failure.
  EXPECT_THROW(
      y.Slice({{0, 5 << 18}}).UploadFrom(From(words), {.progress = fail, .connections = 1}),
      std::logic_error);
  EXPECT_THAT([&] { y.Download(); }, Fails(Code::kFailedPrecondition, "has not finished"));
  EXPECT_EQ(y.Download({.accept_incomplete = true})[9], words[9]);
  EXPECT_THAT(y.Slice({{5 << 18, (5 << 18) + 2}}).Download(), ElementsAre(0, 0));
}

TEST_F(TransferTest, ADownloadIsNeverTorn) {
  const Words long_words = RandomWords(10 << 19);
  const Array<uint32_t> x = gpu.Upload(long_words, {long_words.size()}, {.name = "x"});
  const Array<uint32_t> same(direct.Find("x"));
  const Module module = direct.Compile(kTransferSource);
  // The last report of the first piece comes once the daemon has let go of the array.
  const auto download = [&](const Array<uint32_t>& part, const std::function<void()>& meddle) {
    const Progress between = [&](uint64_t done, uint64_t) {
      if (done == 16 << 20) meddle();
    };
    return part.Download({.progress = between, .connections = 1});
  };
  const auto bump_last = [&] {
    module.Run("bump", {{"x", same.Slice({{long_words.size() - 1, Range::kEnd}})}});
  };
  const Words front = download(x.Slice({{0, long_words.size() - 1}}), bump_last);
  EXPECT_TRUE(std::ranges::equal(front, std::span(long_words).first(front.size())));
  EXPECT_THAT([&] { download(x, bump_last); }, Fails(Code::kAborted, "was written while"));
  EXPECT_THAT([&] { download(x, [&] { same.Upload(long_words); }); },
              Fails(Code::kAborted, "was written while"));
  EXPECT_THAT([&] { download(x, [&] { direct.Zeros(Dtype::kU32, x.shape(), {.name = "x"}); }); },
              Fails(Code::kAborted, "was replaced while"));
}

TEST_F(TransferTest, GoesOnBesideRuns) {
  const Module module = gpu.Compile(kTransferSource);
  const Array<uint32_t> counter = gpu.Zeros<uint32_t>({1});
  Stream endless = module.Stream("forever", {{"x", gpu.Zeros<uint32_t>({1})}});
  endless.Next();
  const Progress run = Midway([&] { module.Run("bump", {{"x", counter}}); });
  const Array<uint32_t> x = gpu.Upload(words, {kManyWords}, {.progress = run});
  EXPECT_TRUE(x.Download({.progress = run}) == words);
  EXPECT_GT(counter.Download()[0], 0);
}

TEST_F(TransferTest, SlicesGoUpAndDownAndIntoRuns) {
  Words model(4 * 5 * 6);
  std::iota(model.begin(), model.end(), 0);
  const Array<uint32_t, 3> x = gpu.Upload(model, {4, 5, 6});
  const Module module = gpu.Compile(kTransferSource);
  // Each element starts as its own position, so `positions` is also what the slice first holds.
  const auto check = [&](const Array<uint32_t>& slice, const Shape& shape, const Words& positions) {
    x.Upload(model);
    EXPECT_EQ(slice.shape(), shape);
    EXPECT_EQ(slice.Download(), positions);
    const Words fresh = RandomWords(positions.size());
    slice.Upload(fresh);
    module.Launch("bump", {{"x", slice}});
    Words expected = model;
    for (size_t i = 0; i < fresh.size(); ++i) expected[positions[i]] = fresh[i] + 1;
    EXPECT_EQ(x.Download(), expected);
  };
  const Array<uint32_t, 1> row = x.At(2).At(1);
  check(row, {6}, {66, 67, 68, 69, 70, 71});
  check(row.Slice({{1, Range::kEnd, 2}}), {3}, {67, 69, 71});
  check(row.At(5), {}, {71});
  check(x.Slice({{}, {4, 5}, {0, 6, INT64_MAX}}), {4, 1, 1}, {24, 54, 84, 114});
  check(x.Slice({{1, 4, 2}, {0, 2}}).Slice({{}, {1, 2}, {2, 4}}), {2, 1, 2}, {38, 39, 98, 99});
  check(x.Slice({{4, 4}, {5, 5}, {6, 6}}), {0, 0, 0}, {});

  EXPECT_THAT([&] { x.Slice({{}, {2, 6}}); }, Fails(Code::kOutOfRange, "2..6 is no range"));
  EXPECT_THAT([&] { x.Slice({{0, 4, 0}}); }, Fails(Code::kInvalidArgument, "step"));
  EXPECT_THAT([&] { row.Slice({{}, {}}); }, Fails(Code::kInvalidArgument, "no axis 1"));
  EXPECT_THAT([&] { x.At(-1); }, Fails(Code::kOutOfRange, "index -1"));
  EXPECT_THAT([&] { row.Upload(Words(5)); }, Fails(Code::kInvalidArgument, "6 elements"));
}

TEST_F(TransferTest, ASliceWithGapsKeepsEveryBit) {
  std::vector<uint16_t> bits(1 << 16);
  std::iota(bits.begin(), bits.end(), 0);
  const auto bytes = std::as_bytes(std::span(bits));
  for (const Dtype dtype : {Dtype::kF16, Dtype::kBF16, Dtype::kF32}) {
    const AnyArray column = gpu.Zeros(dtype, {bytes.size() / SizeOf(dtype), 2}).Slice({{}, {1, 2}});
    column.UploadBytes(bytes);
    EXPECT_TRUE(std::ranges::equal(column.ToHost().bytes(), bytes)) << Name(dtype);
  }
}

TEST(TransferRestartTest, SaysThatTheWorkspaceIsGone) {
  const Folder folder;
  std::optional<Daemon> daemon(std::in_place, folder);
  const Client gpu(daemon->address());
  const Progress restart = Midway([&] {
    daemon->Kill();
    daemon.emplace(folder);
  });
  const Words words = RandomWords(kManyWords);
  EXPECT_THAT([&] { gpu.Upload(words, {kManyWords}, {.progress = restart}); },
              Fails(Code::kNotFound, "when the daemon restarts"));
}

}  // namespace
}  // namespace kiln
