#include <fstream>

#include "tests/runtime/fixture.h"

namespace kiln::daemon {
namespace {

// The arrays that the stream was to make were never cleared, so they could show anybody's data.
TEST_F(RuntimeTest, CancelledReplacementsLeaveTheArrayThatWasThere) {
  const auto ask = [&](const google::protobuf::Message& request) {
    auto call = std::make_unique<LocalCall>(*runtime_, "tenant", "w", *request.GetDescriptor());
    call->Send(request);
    return call;
  };
  ASSERT_TRUE(Finish<v1::OpenWorkspaceResponse>(
                  *ask(FromText<v1::OpenWorkspaceRequest>("device: 'vulkan:0'")))
                  .ok());
  ASSERT_TRUE(Finish<v1::UploadResponse>(*ask(FromText<v1::UploadRequest>(
                                             "name: 'a' dtype: DTYPE_U8 shape: 4 data: 'kept'")))
                  .ok());

  const std::string order = folder_ + "/hang-finishing.vulkan:0";
  std::ofstream(order).close();
  // The first two take the device's turns, so the rest never reach it.
  const auto create = [](int id, std::string_view name) {
    return FromText<v1::ExecuteRequest>(
        "operations { id: $0 create { name: '$1' dtype: DTYPE_U8 shape: 64 } }", id, name);
  };
  const auto stream = ask(create(1, "p"));
  int id = 1;
  for (const char* name : {"q", "a", "a", "a", "last"}) stream->Send(create(++id, name));
  for (int arrays = 0; arrays < 4;) {
    arrays = Finish<v1::ListArraysResponse>(*ask(v1::ListArraysRequest()))->front().arrays_size();
  }
  stream->Cancel();
  EXPECT_TRUE(stream->Receive());
  std::filesystem::remove(order);
  EXPECT_TRUE(absl::IsCancelled(Finish<v1::ExecuteResponse>(*stream).status()));

  const auto chunks = Finish<v1::DownloadResponse>(
      *ask(FromText<v1::DownloadRequest>("name: 'a' raw: true accept_incomplete: true")));
  ASSERT_TRUE(chunks.ok()) << chunks.status();
  EXPECT_EQ(std::string(chunks->front().array().data()), "kept");
}

}  // namespace
}  // namespace kiln::daemon
