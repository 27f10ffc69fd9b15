#include "tests/fuzz/player.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <ctime>
#include <iostream>
#include <list>
#include <ranges>
#include <thread>

#include "absl/log/globals.h"
#include "tests/runtime/leftovers.h"
#include "tests/runtime/local_call.h"

namespace kiln::fuzz {
namespace {

using daemon::Clock;
using google::protobuf::Message;
using std::chrono::milliseconds;

constexpr std::string_view kModuleSource =
#include "tests/fuzz/requests.kiln.inc"
    ;
constexpr std::array<const char*, 2> kTenants = {"first", "second"};
constexpr std::array<std::string_view, 2> kMarkers = {"\x9d\x31\xe7\x58\xc2\x6b\xaf\x14",
                                                      "\x47\xf3\x8a\x2c\xd9\x65\x1e\xb0"};
constexpr size_t kSecretBytes = 256;

// For a call to end before the next step. It is brief where an open stream may be in its way.
constexpr milliseconds kPatience(30);
constexpr milliseconds kBriefPatience(3);
// Calls that go on after the last step are cancelled once they have had this much of the CPU. If
// they neither end nor work, they hang.
constexpr std::clock_t kCpuAfterwards = CLOCKS_PER_SEC / 20;
constexpr std::chrono::seconds kHang(10);
// For what must end, however busy the machine is.
constexpr std::chrono::seconds kLongest(60);

// On standard output, as run.sh closes the other.
template <typename... Pieces>
void Require(bool holds, const Pieces&... pieces) {
  if (holds) return;
  (std::cout << ... << pieces) << '\n' << std::flush;
  std::abort();
}

daemon::Runtime& TheRuntime() {
  static daemon::Runtime* const runtime = [] {
    absl::SetMinLogLevel(absl::LogSeverityAtLeast::kError);
    auto discovery = backend::Discover({.memory_limit_bytes = 3 << 20});
    Require(discovery.ok(), discovery.status());
    Require(!discovery->devices.front()->info().gpu,
            "scripts run kernels that do not end, so hide ", "the GPU with VK_DRIVER_FILES");
    return new daemon::Runtime(*std::move(discovery), *new daemon::Metrics,
                               *new daemon::DiskCache("", 0), false);
  }();
  return *runtime;
}

std::string Marked(bool second, size_t bytes) {
  std::string data;
  while (data.size() < bytes) data += kMarkers[second ? 1 : 0];
  return data.substr(0, bytes);
}

// Carries out what script.proto says of "*" and of `m`.
void Expand(Message& message, bool second, const std::string& module_id) {
  const auto& reflection = *message.GetReflection();
  std::vector<const google::protobuf::FieldDescriptor*> fields;
  reflection.ListFields(message, &fields);
  for (const auto* field : fields) {
    if (field->message_type() != nullptr && field->is_repeated()) {
      for (int i = 0; i < reflection.FieldSize(message, field); ++i) {
        Expand(*reflection.MutableRepeatedMessage(&message, field, i), second, module_id);
      }
    } else if (field->message_type() != nullptr) {
      Expand(*reflection.MutableMessage(&message, field), second, module_id);
    } else if (field->name() == "data") {
      const std::string data = reflection.GetString(message, field);
      if (data.starts_with('m')) reflection.SetString(&message, field, Marked(second, data.size()));
    } else if ((field->name() == "source" || field->name() == "module_id") &&
               reflection.GetString(message, field) == "*") {
      reflection.SetString(&message, field,
                           field->name() == "source" ? std::string(kModuleSource) : module_id);
    }
  }
}

class Player {
 public:
  explicit Player(bool seed) : seed_(seed) {}

  void Play(const Script& script) {
    // Lavapipe compiles a program while it holds the device for its first launch.
    const int64_t hold = seed_ ? daemon::kUnlimited : 100;
    // In the order of kQuotas.
    runtime_.tenants().Configure({{kTenants[0], {1, {2 << 20, 1 << 20, 24, 3, 32, 8, 4, hold}}},
                                  {kTenants[1], {3, {2 << 20, 80 << 10, 8, 2, 32, 3, 2, hold}}}});
    for (const bool second : {false, true}) Prepare(second);
    for (const Step& step : script.steps()) Take(step);
    for (Ongoing& each : calls_) each.call.EndRequests();
    const std::clock_t start = std::clock();
    Require(
        Pump(seed_ ? kLongest : kHang,
             [&] { return calls_.empty() || (!seed_ && std::clock() - start > kCpuAfterwards); }),
        "a call hangs");
    for (Ongoing& each : calls_) each.call.Cancel();
    Require(Pump(kLongest, [&] { return calls_.empty(); }), "a cancelled call hangs");
    for (const v1::WorkspaceUsage& workspace : runtime_.workspaces().Describe(nullptr)) {
      Clear(workspace.tenant() == kTenants[1], workspace.name());
    }
    const std::string leftover = daemon::AwaitLeftovers(runtime_);
    Require(leftover.empty(), leftover);
  }

 private:
  struct Ongoing {
    Ongoing(daemon::Runtime& runtime, const Step& first, const Message& request)
        : step(first),
          open(first.more()),
          call(runtime, kTenants[first.second() ? 1 : 0],
               first.has_workspace() ? first.workspace() : "w", *request.GetDescriptor()) {}

    const Step& step;
    bool open;
    daemon::LocalCall call;
  };

  // Leaves the tenant's marker in an array, and in memory that it has freed.
  void Prepare(bool second) {
    v1::CompileRequest compile;
    compile.set_source(kModuleSource);
    module_ids_[second ? 1 : 0] = Ask<v1::CompileResponse>(second, "", compile).module_id();
    Ask<v1::OpenWorkspaceResponse>(second, "w", v1::OpenWorkspaceRequest());
    for (const size_t bytes : {size_t{64}, kSecretBytes, kSecretBytes}) {
      v1::UploadRequest upload;
      upload.set_name("secret");
      upload.set_dtype(v1::DTYPE_U8);
      upload.add_shape(bytes);
      upload.set_data(Marked(second, bytes));
      Require(Ask<v1::UploadResponse>(second, "w", upload).has_array(), "the marker was refused");
    }
  }

  // Reads all that the script has left in a workspace, and closes it.
  void Clear(bool second, const std::string& workspace) {
    const auto listed = Ask<v1::ListArraysResponse>(second, workspace, v1::ListArraysRequest());
    for (const v1::ArrayInfo& array : listed.arrays()) {
      v1::DownloadRequest download;
      download.set_name(array.name());
      download.set_raw(true);
      download.set_accept_incomplete(true);
      Ask<v1::DownloadResponse>(second, workspace, download);
    }
    Ask<v1::CloseWorkspaceResponse>(second, workspace, v1::CloseWorkspaceRequest());
  }

  // Gives the last response, if there is any.
  template <typename Response>
  Response Ask(bool second, const std::string& workspace, const Message& request) {
    daemon::LocalCall call(runtime_, kTenants[second ? 1 : 0], workspace, *request.GetDescriptor());
    call.Send(request);
    call.EndRequests();
    Response response;
    while (const std::optional<std::string> bytes = call.Receive(kLongest)) {
      CheckSecrecy(second, *bytes);
      Require(response.ParseFromString(*bytes), "a response is malformed");
    }
    Require(call.status().has_value(), request.GetTypeName(), " hangs");
    CheckStatus(*call.status(), true);
    return response;
  }

  void Take(const Step& step) {
    if (step.has_pause_microseconds()) {
      Pump(std::chrono::microseconds(step.pause_microseconds() % 4096), [] { return false; });
    } else if (step.has_cancel() && !calls_.empty()) {
      std::next(calls_.rbegin(), step.cancel() % calls_.size())->call.Cancel();
    }
    const auto* field = Step::descriptor()->FindFieldByNumber(step.action_case());
    if (field == nullptr || field->message_type() == nullptr) return;
    Step expanded = step;
    Message& request = *Step::GetReflection()->MutableMessage(&expanded, field);
    Expand(request, step.second(), module_ids_[step.second() ? 1 : 0]);

    auto ongoing = std::ranges::find_if(calls_, [&](const Ongoing& each) {
      return each.open && each.step.second() == step.second() && each.step.lane() == step.lane() &&
             each.step.action_case() == step.action_case();
    });
    if (ongoing == calls_.end()) ongoing = calls_.emplace(ongoing, runtime_, step, request);
    ongoing->call.Send(request);
    ongoing->open = step.more() && (step.has_upload() || step.has_execute());
    if (!ongoing->open) ongoing->call.EndRequests();
    if (step.overlap()) return;

    const bool brief = ongoing->open || (!seed_ && std::ranges::any_of(calls_, &Ongoing::open));
    const Step* const first = &ongoing->step;
    Pump(brief   ? kBriefPatience
         : seed_ ? kLongest
                 : kPatience,
         [&] {
           return std::ranges::none_of(calls_,
                                       [&](const Ongoing& each) { return &each.step == first; });
         });
  }

  // Reads responses until `done`. False if the time is up first.
  bool Pump(Clock::duration most, absl::FunctionRef<bool()> done) {
    const Clock::time_point start = Clock::now();
    Clock::time_point heard = start;
    while (!done()) {
      const Clock::duration waited = Clock::now() - start;
      if (waited > most) return false;
      // Ever longer while all is quiet, so that a hang takes next to none of the CPU.
      Clock::duration wait = std::max<Clock::duration>((Clock::now() - heard) / 8, milliseconds(1));
      if (calls_.empty()) std::this_thread::sleep_for(most - waited);
      for (Ongoing& each : std::views::reverse(calls_)) {
        const auto bytes = each.call.Receive(std::exchange(wait, {}));
        if (!bytes) continue;
        heard = Clock::now();
        Check(each.step, *bytes);
      }
      calls_.remove_if([&](const Ongoing& each) {
        const std::optional<absl::Status> status = each.call.status();
        if (status) CheckStatus(*status, each.step.may_fail());
        return status.has_value();
      });
    }
    return true;
  }

  void Check(const Step& step, const std::string& bytes) const {
    CheckSecrecy(step.second(), bytes);
    if (!step.has_execute()) return;
    v1::ExecuteResponse response;
    Require(response.ParseFromString(bytes), "a response is malformed");
    for (const v1::Reply& reply : response.replies()) {
      CheckStatus({static_cast<absl::StatusCode>(reply.failed().code()), reply.failed().message()},
                  step.may_fail());
    }
  }

  // A byte at a time, since libFuzzer would learn the marker from memcmp or memmem.
  static void CheckSecrecy(bool second, std::string_view bytes) {
    Require(std::ranges::search(bytes, kMarkers[second ? 0 : 1]).empty(),
            "a tenant has read the other's marker");
  }

  void CheckStatus(const absl::Status& status, bool may_fail) const {
    Require(!absl::IsInternal(status) && !absl::IsUnknown(status), status);
    Require(status.ok() || may_fail || !seed_, "a step of a seed failed: ", status);
  }

  daemon::Runtime& runtime_ = TheRuntime();
  const bool seed_;
  std::array<std::string, 2> module_ids_;
  // Those that have not ended, the oldest first.
  std::list<Ongoing> calls_;
};

}  // namespace

void Play(const Script& script, bool seed) { Player(seed).Play(script); }

}  // namespace kiln::fuzz
