#pragma once

#include <gtest/gtest.h>

#include <atomic>
#include <cstdlib>
#include <filesystem>

#include "absl/log/globals.h"
#include "absl/strings/substitute.h"
#include "google/protobuf/text_format.h"
#include "tests/faults/faulty_device.h"
#include "tests/runtime/local_call.h"

namespace kiln::daemon {

template <typename Type, typename... Values>
Type FromText(std::string_view text, const Values&... values) {
  Type message;
  EXPECT_TRUE(
      google::protobuf::TextFormat::ParseFromString(absl::Substitute(text, values...), &message));
  return message;
}

template <typename Response>
absl::StatusOr<std::vector<Response>> Finish(LocalCall& call) {
  call.EndRequests();
  std::vector<Response> responses;
  while (const std::optional<std::string> bytes = call.Receive()) {
    EXPECT_TRUE(responses.emplace_back().ParseFromString(*bytes));
  }
  KILN_RETURN_IF_ERROR(call.status().value());
  return responses;
}

// A Runtime on faulty devices, which take their orders from `folder_`.
class RuntimeTest : public testing::Test {
 protected:
  static constexpr int kDevices = 2;

  void SetUp() override {
    absl::SetMinLogLevel(absl::LogSeverityAtLeast::kWarning);
    // protobuf builds these on first use, under locks that ThreadSanitizer cannot see.
    std::ignore = v1::RunRequest::descriptor();
    std::ignore = google::protobuf::Value::descriptor();
    std::ignore = v1::Array::descriptor();
    ASSERT_NE(mkdtemp(folder_.data()), nullptr);
    auto discovery = DiscoverFaulty({}, folder_, kDevices);
    ASSERT_TRUE(discovery.ok()) << discovery.status();
    disk_.emplace(folder_ + "/cache", 1 << 24);
    runtime_.emplace(*std::move(discovery), metrics_, *disk_, false);
    runtime_->recovery().Start({.changed = [&] { ++changes_; },
                                .gave_up = [] { ADD_FAILURE() << "no device came back"; }});
  }

  void TearDown() override {
    runtime_.reset();
    std::filesystem::remove_all(folder_);
  }

  std::string folder_ = testing::TempDir() + "kiln-stress-XXXXXX";
  // Losses and reopenings.
  std::atomic<int> changes_ = 0;
  Metrics metrics_;
  std::optional<DiskCache> disk_;
  std::optional<Runtime> runtime_;
};

}  // namespace kiln::daemon
