#include "daemon/doctor.h"

#include <cstring>
#include <future>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "daemon/runtime/calls.h"

namespace kiln::daemon {
namespace {

// It moves an array both ways, over several groups, and has a loop and a reduction.
constexpr std::string_view kCheckUp = R"(
kernel check_up(x: [n]u32, y: out [n]u32, total: out []u32) {
  parallel i in 0..n {
    var sum: u32 = 0;
    for k in 0..x[i] % 16 { sum += x[i]; }
    y[i] = sum;
    total[] += sum;
  }
})";
constexpr uint32_t kCheckUpElements = 100'003;

// Joins the data of all the arrays that come back.
class ResultBytes : public Sink<v1::RunResponse> {
 public:
  Task<> Send(v1::RunResponse event) override {
    bytes.Append(event.array().data());
    co_return absl::OkStatus();
  }

  absl::Cord bytes;
};

// The coroutine owns the promise, as the waiter may be gone the moment that it is kept.
Detached RunApart(Runtime& runtime, v1::RunRequest& request, ResultBytes& results,
                  std::promise<absl::Status> outcome) {
  const std::shared_ptr<Job> job = runtime.StartJob("default", "");
  co_await job->Yield();
  Call call = {runtime, *job, runtime.workspaces().Find(*job)};
  const absl::Status status = co_await Run(call, request, results);
  runtime.EndJob(job);
  outcome.set_value(status);
}

std::string_view BytesOf(const std::vector<uint32_t>& words) {
  return {reinterpret_cast<const char*>(words.data()), words.size() * sizeof(uint32_t)};
}

absl::Status CheckUp(Runtime& runtime, const std::string& device) {
  std::vector<uint32_t> x;
  std::vector<uint32_t> wanted;
  uint32_t total = 0;
  for (uint32_t i = 0; i < kCheckUpElements; ++i) {
    x.push_back(i * 2'654'435'761U);
    total += wanted.emplace_back(x[i] % 16 * x[i]);
  }
  wanted.push_back(total);

  v1::RunRequest request;
  request.set_source(kCheckUp);
  request.set_device(device);
  request.set_raw(true);
  v1::Array& array = *(*request.mutable_args())["x"].mutable_array();
  array.set_dtype(v1::DTYPE_U32);
  array.add_shape(kCheckUpElements);
  array.set_data(BytesOf(x));

  ResultBytes results;
  std::promise<absl::Status> promise;
  std::future<absl::Status> outcome = promise.get_future();
  RunApart(runtime, request, results, std::move(promise));
  KILN_RETURN_IF_ERROR(outcome.get());
  if (results.bytes == BytesOf(wanted)) return absl::OkStatus();
  return absl::DataLossError("the kernel ran, and gave a wrong result");
}

void WriteLine(std::ostream& report, std::string_view good, std::string_view problem) {
  report << (problem.empty() ? "  ok    " : "  FAIL  ") << (problem.empty() ? good : problem)
         << '\n'
         << std::flush;
}

}  // namespace

absl::Status Examine(backend::Discovery discovery, bool revalidate, std::ostream& report) {
  std::vector<std::string> failures;
  for (const backend::Diagnosis& diagnosis : discovery.unusable) {
    report << "This machine has " << diagnosis.gpu << " that is not in use.\n";
    for (const auto& [name, problem] : diagnosis.needs) WriteLine(report, name, problem);
    failures.push_back(absl::StrCat(diagnosis.gpu, " is not in use"));
  }
  if (!discovery.note.empty()) report << "Note: " << discovery.note << '\n';

  DiskCache nowhere({}, 0);
  Metrics metrics;
  Runtime runtime(std::move(discovery), metrics, nowhere, revalidate);
  const std::vector<Scheduler*> devices = runtime.devices().List();
  for (const Scheduler* device : devices) {
    const backend::DeviceInfo& info = device->info();
    report << info.name << (device == devices.front() ? " (default)" : "") << ": " << info.model
           << ", " << info.driver << '\n'
           << std::flush;
    const absl::Status status = CheckUp(runtime, info.name);
    WriteLine(report, "a kernel gave the right result", status.message());
    if (!status.ok()) failures.push_back(absl::StrCat(info.name, " does not work"));
  }
  if (failures.empty()) return absl::OkStatus();
  return absl::FailedPreconditionError(absl::StrJoin(failures, "; "));
}

}  // namespace kiln::daemon
