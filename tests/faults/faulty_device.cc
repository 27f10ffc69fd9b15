#include "tests/faults/faulty_device.h"

#include <atomic>
#include <chrono>
#include <filesystem>
#include <thread>
#include <utility>

#include "absl/strings/str_cat.h"
#include "common/status.h"

namespace kiln {
namespace {

class Orders {
 public:
  Orders(std::string folder, std::string device)
      : folder_(std::move(folder)), device_(std::move(device)) {}

  bool Stands(std::string_view order) const { return std::filesystem::exists(File(order)); }
  bool Take(std::string_view order) const { return std::filesystem::remove(File(order)); }
  void WaitWhile(std::string_view order) const {
    while (Stands(order)) std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }

 private:
  std::string File(std::string_view order) const {
    return absl::StrCat(folder_, "/", order, ".", device_);
  }

  std::string folder_;
  std::string device_;
};

class FaultyDevice final : public backend::Device {
 public:
  FaultyDevice(std::unique_ptr<backend::Device> device, const std::string& folder,
               const std::string& name)
      : info_(device->info()), orders_(folder, name), device_(std::move(device)) {
    info_.name = name;
  }

  const backend::DeviceInfo& info() const override { return info_; }
  int64_t memory_in_use() const override { return device_->memory_in_use(); }
  int64_t memory_pooled() const override { return device_->memory_pooled(); }

  absl::StatusOr<std::shared_ptr<backend::Buffer>> Allocate(int64_t bytes) override {
    KILN_RETURN_IF_ERROR(Health("lose-allocating"));
    if (orders_.Take("exhaust")) return absl::ResourceExhaustedError("injected shortage");
    return device_->Allocate(bytes);
  }

  absl::StatusOr<std::shared_ptr<backend::Pipeline>> Load(const codegen::Program& program,
                                                          std::string* compiled) override {
    orders_.WaitWhile("hang-loading");
    KILN_RETURN_IF_ERROR(Health("lose-loading"));
    return device_->Load(program, compiled);
  }

  Ticket Submit(std::vector<backend::Command> batch, Done done) override {
    return device_->Submit(std::move(batch),
                           [this, done = std::move(done)](backend::Outcome outcome) mutable {
                             orders_.WaitWhile("hang-finishing");
                             if (absl::Status status = Health("lose"); !status.ok()) {
                               outcome = {.status = std::move(status),
                                          .seconds = std::vector(outcome.seconds.size(), 0.0)};
                             }
                             if (!outcome.downloads.empty() && orders_.Take("corrupt")) {
                               outcome.downloads.back().back() ^= 1;
                             }
                             std::move(done)(std::move(outcome));
                           });
  }

  void Stop(Ticket ticket) override { device_->Stop(ticket); }

 private:
  absl::Status Health(std::string_view order) {
    if (!lost_ && !orders_.Take(order)) return absl::OkStatus();
    lost_ = true;
    return absl::UnavailableError(absl::StrCat(info_.name, " is lost: injected fault"));
  }

  backend::DeviceInfo info_;
  const Orders orders_;
  std::atomic<bool> lost_ = false;
  std::unique_ptr<backend::Device> device_;
};

}  // namespace

absl::StatusOr<backend::Discovery> DiscoverFaulty(const backend::DiscoverOptions& options,
                                                  const std::string& folder, int devices) {
  backend::Discovery faulty;
  for (int i = 0; i < devices; ++i) {
    KILN_ASSIGN_OR_RETURN(backend::Discovery real, backend::Discover(options));
    faulty.devices.push_back(std::make_unique<FaultyDevice>(std::move(real.devices.front()), folder,
                                                            absl::StrCat("vulkan:", i)));
    faulty.note = real.note;
    faulty.reopen =
        [reopen = real.reopen, folder](
            const backend::DeviceInfo& lost) -> absl::StatusOr<std::unique_ptr<backend::Device>> {
      const Orders orders(folder, lost.name);
      orders.WaitWhile("hang-opening");
      if (orders.Stands("fail-opening")) return absl::UnavailableError("injected failure");
      KILN_ASSIGN_OR_RETURN(std::unique_ptr<backend::Device> device, reopen(lost));
      return std::make_unique<FaultyDevice>(std::move(device), folder, lost.name);
    };
  }
  return faulty;
}

}  // namespace kiln
