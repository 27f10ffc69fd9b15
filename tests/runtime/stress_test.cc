// Many threads use one Runtime at once, and check every result. It is meant for ThreadSanitizer.
// $KILN_STRESS_ROUNDS is how often each thread does each kind of work.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <atomic>
#include <cstdlib>
#include <fstream>
#include <thread>

#include "tests/runtime/fixture.h"
#include "tests/runtime/leftovers.h"

namespace kiln::daemon {
namespace {

using testing::Each;
using Numbers = std::vector<int32_t>;

constexpr int kClients = 6;
constexpr int kLength = 1000;

constexpr std::string_view kModule = R"(
kernel bump(x: mut [n]i32) { parallel i in 0..n { x[i] += 1; } }
kernel twice<const THREADS in [8, 16]>(x: [n]i32, y: out [n]i32)
    groups(ceil_div(n, THREADS)) threads(THREADS) {
  if global_id.x < n { y[global_id.x] = 2 * x[global_id.x]; }
}
graph count(turns: index, total: out [1000]i32) {
  for turn in 0..turns { bump(total); emit total; }
}
)";

std::string BytesOf(const Numbers& numbers) {
  return {reinterpret_cast<const char*>(numbers.data()), numbers.size() * sizeof(int32_t)};
}

void Append(const v1::ArrayChunk& chunk, Numbers& numbers) {
  const std::string bytes(chunk.data());
  const size_t old = numbers.size();
  numbers.resize(old + bytes.size() / sizeof(int32_t));
  std::ranges::copy(bytes, reinterpret_cast<char*>(numbers.data() + old));
}

// One thread's work. Each kind gives the first failure of its calls, and checks its results if
// there is none.
class Client {
 public:
  Client(Runtime& runtime, int number)
      : runtime_(runtime), number_(number), tenant_(number % 2 == 0 ? "even" : "odd") {}

  absl::Status Do(absl::Status (Client::*work)()) {
    ++value_;
    workspace_ = absl::StrCat("own", number_);
    KILN_ASSIGN_OR_RETURN(const auto compiled,
                          Ask<v1::CompileResponse>(FromText<v1::CompileRequest>(
                              "source: '$0'", absl::CEscape(kModule))));
    module_ = absl::StrCat("module_id: '", compiled.front().module_id(), "' raw: true");
    KILN_RETURN_IF_ERROR(Open());
    return (this->*work)();
  }

  absl::Status RunTuned() {
    auto request = FromText<v1::RunRequest>("$0 entry: 'twice'", module_);
    *(*request.mutable_args())["x"].mutable_array() = Filled();
    KILN_ASSIGN_OR_RETURN(const auto events, Ask<v1::RunResponse>(request));
    Numbers y;
    for (const v1::RunResponse& event : events) Append(event.array(), y);
    EXPECT_EQ(y, Numbers(kLength, 2 * value_));
    return absl::OkStatus();
  }

  absl::Status Pipeline() {
    constexpr int kBumps = 12;
    LocalCall call(runtime_, tenant_, workspace_, *v1::ExecuteRequest::descriptor());
    auto upload = FromText<v1::ExecuteRequest>("operations { id: 1 upload { name: 'x' } }");
    *upload.mutable_operations(0)->mutable_upload()->mutable_array() = Filled();
    call.Send(upload);
    call.Send(FromText<v1::ExecuteRequest>("operations { id: 2 run { $0 } }", Endless()));
    for (int i = 0; i < kBumps; ++i) {
      call.Send(FromText<v1::ExecuteRequest>("operations { id: $0 run { $1 } }", 3 + i, Bump()));
    }
    call.Send(
        FromText<v1::ExecuteRequest>("operations { id: 99 download { name: 'x' raw: true } } "));
    Numbers x;
    for (bool downloaded = false; !downloaded;) {
      v1::ExecuteResponse response;
      const std::optional<std::string> bytes = call.Receive();
      if (!bytes) return call.status().value();
      EXPECT_TRUE(response.ParseFromString(*bytes));
      for (const v1::Reply& reply : response.replies()) {
        if (reply.has_failed()) {
          return {static_cast<absl::StatusCode>(reply.failed().code()), reply.failed().message()};
        }
        Append(reply.event().array(), x);
        downloaded |= reply.id() == 99 && reply.has_finished();
      }
    }
    EXPECT_EQ(x, Numbers(kLength, value_ + kBumps));
    call.Send(FromText<v1::ExecuteRequest>("operations { id: 2 cancel {} }"));
    return Finish<v1::ExecuteResponse>(call).status();
  }

  absl::Status UploadInHalves() {
    const auto step = [&](std::string_view rest) {
      return FromText<v1::UploadRequest>("name: 'u' session: '$0' $1", value_, rest);
    };
    KILN_RETURN_IF_ERROR(
        Ask(step(absl::StrCat("step: STEP_BEGIN dtype: DTYPE_I32 shape: ", kLength))).status());
    std::deque<LocalCall> streams;
    for (const int half : {0, 1}) {
      v1::UploadRequest piece = step(absl::StrCat("offset: ", half * kLength * 2));
      piece.set_data(BytesOf(Numbers(kLength / 2, value_)));
      streams.emplace_back(runtime_, tenant_, workspace_, *v1::UploadRequest::descriptor())
          .Send(piece);
    }
    for (LocalCall& stream : streams) {
      KILN_RETURN_IF_ERROR(Finish<v1::UploadResponse>(stream).status());
    }
    KILN_RETURN_IF_ERROR(Ask(step("step: STEP_COMMIT")).status());
    KILN_ASSIGN_OR_RETURN(const Numbers u, Fetch("u"));
    EXPECT_EQ(u, Numbers(kLength, value_));
    return absl::OkStatus();
  }

  // By a cancel, or by closing its workspace.
  absl::Status Interrupt() {
    LocalCall call(runtime_, tenant_, workspace_, *v1::RunRequest::descriptor());
    call.Send(FromText<v1::RunRequest>(Endless()));
    if (!call.Receive()) return call.status().value();
    const bool closes = (value_ / 5 + number_) % 2 == 0;
    if (closes) {
      KILN_RETURN_IF_ERROR(Ask(v1::CloseWorkspaceRequest()).status());
    } else {
      call.Cancel();
    }
    absl::Status status = Finish<v1::RunResponse>(call).status();
    EXPECT_FALSE(status.ok());
    return (closes ? absl::IsAborted(status) : absl::IsCancelled(status)) ? absl::OkStatus()
                                                                          : status;
  }

  // The tenant's other threads replace and bump the same array, and close its workspace.
  absl::Status Share() {
    workspace_ = "shared";
    const absl::Status status = [&] {
      KILN_RETURN_IF_ERROR(Open());
      KILN_RETURN_IF_ERROR(
          Ask(FromText<v1::CreateArrayRequest>("name: 'x' dtype: DTYPE_I32 shape: $0", kLength))
              .status());
      KILN_RETURN_IF_ERROR(Ask(FromText<v1::RunRequest>(Bump())).status());
      KILN_ASSIGN_OR_RETURN(const Numbers x, Fetch("x"));
      EXPECT_EQ(x, Numbers(kLength, x.at(0)));
      EXPECT_THAT(x.at(0), testing::AllOf(testing::Ge(0), testing::Le(kClients / 2)));
      KILN_ASSIGN_OR_RETURN(const auto activity,
                            Ask<v1::GetActivityResponse>(v1::GetActivityRequest()));
      EXPECT_THAT(activity.front().workspaces(),
                  Each(testing::Property(&v1::WorkspaceUsage::tenant, tenant_)));
      return number_ < 2 ? Ask(v1::CloseWorkspaceRequest()).status() : absl::OkStatus();
    }();
    return absl::IsNotFound(status) || absl::IsAborted(status) ? absl::OkStatus() : status;
  }

  void CloseAll() {
    for (const std::string& name : {absl::StrCat("own", number_), std::string("shared")}) {
      workspace_ = name;
      const absl::Status status = Ask(v1::CloseWorkspaceRequest()).status();
      EXPECT_TRUE(status.ok() || absl::IsNotFound(status)) << status;
    }
  }

 private:
  // By default it keeps the responses as unknown fields.
  template <typename Response = v1::CloseWorkspaceResponse>
  absl::StatusOr<std::vector<Response>> Ask(const google::protobuf::Message& request) {
    LocalCall call(runtime_, tenant_, workspace_, *request.GetDescriptor());
    call.Send(request);
    return Finish<Response>(call);
  }

  absl::Status Open() { return Ask(v1::OpenWorkspaceRequest()).status(); }

  absl::StatusOr<Numbers> Fetch(std::string_view name) {
    KILN_ASSIGN_OR_RETURN(
        const auto chunks,
        Ask<v1::DownloadResponse>(FromText<v1::DownloadRequest>("name: '$0' raw: true", name)));
    Numbers numbers;
    for (const v1::DownloadResponse& chunk : chunks) Append(chunk.array(), numbers);
    return numbers;
  }

  v1::Array Filled() const {
    auto array = FromText<v1::Array>("dtype: DTYPE_I32 shape: $0", kLength);
    array.set_data(BytesOf(Numbers(kLength, value_)));
    return array;
  }

  std::string Bump() const {
    return module_ + " entry: 'bump' values { key: 'x' value { string_value: '@x' } }";
  }
  std::string Endless() const {
    return module_ + " entry: 'count' values { key: 'turns' value { number_value: 1e12 } }" +
           " values { key: 'total' value { string_value: '@total' } }";
  }

  Runtime& runtime_;
  const int number_;
  const std::string tenant_;
  std::string workspace_;
  // The fields of a run that name the module.
  std::string module_;
  // No two pieces of work have the same.
  int32_t value_ = number_ * 1'000'000;
};

constexpr std::array kWork = {&Client::RunTuned, &Client::Pipeline, &Client::UploadInHalves,
                              &Client::Interrupt, &Client::Share};

// The parameter is how often a device is lost.
class Stress : public RuntimeTest, public testing::WithParamInterface<int> {
 protected:
  void Work(int number) {
    Client client(*runtime_, number);
    for (size_t i = 0; i < rounds_ * kWork.size() || changes_ < 2 * GetParam();) {
      const absl::Status status = client.Do(kWork[(i + number) % kWork.size()]);
      if (GetParam() > 0 && (absl::IsUnavailable(status) || absl::IsDataLoss(status))) {
        std::this_thread::sleep_for(std::chrono::milliseconds(5));
        continue;
      }
      EXPECT_TRUE(status.ok()) << "work " << (i + number) % kWork.size() << ": " << status;
      if (!status.ok()) break;
      ++i;
      ++finished_;
    }
    client.CloseAll();
  }

  // What an operator and bad luck do meanwhile.
  void Meddle(const std::stop_token& stop) {
    const size_t all = rounds_ * kWork.size() * kClients;
    for (int turn = 0, losses = 0; !stop.stop_requested(); ++turn) {
      TenantSettings settings = {.weight = 1 + turn % 7};
      settings.quotas[static_cast<size_t>(Quota::kDeviceHold)] = 600'000 + turn;
      runtime_->tenants().Configure({{"even", settings}, {"odd", {.quotas = settings.quotas}}});
      runtime_->caps().Configure(kDefaultCaps);
      runtime_->SampleMetrics();
      runtime_->active_runs().List(nullptr, 100);
      runtime_->workspaces().Describe(nullptr);
      if (losses < GetParam() && changes_ == 2 * losses &&
          finished_ > all * (losses + 1) / (GetParam() + 1)) {
        Lose(losses++);
      }
      std::this_thread::sleep_for(std::chrono::milliseconds(10));
    }
  }

  // It takes a device that some workspace is on, as the order waits for the device to be used.
  void Lose(int number) {
    const auto device = std::ranges::max(runtime_->devices().List(), {}, [&](Scheduler* each) {
      return runtime_->workspaces().CountOn(*each);
    });
    const std::ofstream order(absl::StrCat(
        folder_, number % 2 == 0 ? "/lose." : "/lose-allocating.", device->info().name));
  }

  static size_t Rounds() {
    const char* text = std::getenv("KILN_STRESS_ROUNDS");  // NOLINT(concurrency-mt-unsafe)
    return text != nullptr ? std::stoul(text) : 10;
  }

  const size_t rounds_ = Rounds();
  std::atomic<size_t> finished_ = 0;
};

TEST_P(Stress, ResultsAreRightAndNothingIsLeft) {
  {
    const std::jthread meddler([&](const std::stop_token& stop) { Meddle(stop); });
    std::array<std::jthread, kClients> clients;
    for (int i = 0; i < kClients; ++i) clients[i] = std::jthread([this, i] { Work(i); });
  }
  EXPECT_EQ(changes_, 2 * GetParam());
  EXPECT_EQ(AwaitLeftovers(*runtime_), "");
}

INSTANTIATE_TEST_SUITE_P(Losses, Stress, testing::Values(0, 4), testing::PrintToStringParamName());

}  // namespace
}  // namespace kiln::daemon
