#include "client/src/bulk.h"

#include <algorithm>
#include <format>
#include <memory>
#include <mutex>
#include <random>
#include <utility>
#include <vector>

#include "client/src/convoy.h"
#include "client/src/pipeline.h"
#include "client/src/wire.h"

namespace kiln::internal {
namespace {

constexpr uint64_t kUploadMessageBytes = uint64_t{2} << 20;
// An upload learns only at the end of a call what has arrived, so a lane's calls get four times
// shorter with each break, down to this.
constexpr uint64_t kShortestUploadCall = uint64_t{64} << 10;
constexpr std::chrono::seconds kAbortTimeout{2};

// Memory for messages, which goes round so that its pages are faulted in only once. gRPC is never
// lent the caller's own: it may keep a message long after a cancelled call has returned.
class MessageBlocks : public std::enable_shared_from_this<MessageBlocks> {
 public:
  explicit MessageBlocks(size_t bytes) : bytes_(bytes) {}

  absl::Cord Fill(const ByteSource& source, uint64_t offset, size_t bytes) {
    Block block = Take();
    CallBack(source, offset, std::span(block.get(), bytes));
    const std::string_view data(reinterpret_cast<const char*>(block.get()), bytes);
    return absl::MakeCordFromExternal(
        data, [self = shared_from_this(), block = std::move(block)]() mutable {
          const std::scoped_lock lock(self->mutex_);
          self->spare_.push_back(std::move(block));
        });
  }

 private:
  using Block = std::unique_ptr<std::byte[]>;  // NOLINT(modernize-avoid-c-arrays)

  Block Take() {
    const std::scoped_lock lock(mutex_);
    // NOLINTNEXTLINE(modernize-avoid-c-arrays)
    if (spare_.empty()) return std::make_unique_for_overwrite<std::byte[]>(bytes_);
    Block block = std::move(spare_.back());
    spare_.pop_back();
    return block;
  }

  const size_t bytes_;
  std::mutex mutex_;
  std::vector<Block> spare_;
};

class Uploader {
 public:
  Uploader(const ArrayState& array, std::optional<Stretch> stretch, const ByteSource& source,
           const TransferOptions& options, const Limits& limits)
      : connection_(*array.connection),
        stretch_(stretch.value_or(Stretch{0, array.shape().elements() * SizeOf(array.dtype())})),
        source_(source),
        convoy_(connection_, stretch_.bytes, options, limits),
        blocks_(std::make_shared<MessageBlocks>(std::min(stretch_.bytes, kUploadMessageBytes))) {
    description_.set_name(array.name);
    Describe(array.dtype(), array.shape(), description_);
    description_.set_offset(stretch_.offset);
    if (stretch) description_.set_overwrite(stretch->bytes);
  }

  // Even the smallest has a session. A message that was given up for lost could otherwise still
  // arrive, after its repeat and whatever the caller wrote next.
  void Run() {
    convoy_.Persist([&] { connection_.OpenWorkspace(convoy_.limits()); });
    std::random_device random;
    session_ = std::format("{:08x}{:08x}{:08x}", random(), random(), random());
    try {
      convoy_.Persist([&] { Step(v1::UploadRequest::STEP_BEGIN, convoy_.limits()); });
      convoy_.Run([&](Convoy::Piece& piece) { Send(piece); });
      convoy_.Persist([&] { Step(v1::UploadRequest::STEP_COMMIT, convoy_.limits()); });
    } catch (...) {
      Abort();
      throw;
    }
  }

 private:
  void Send(Convoy::Piece& piece) {
    const uint64_t most =
        std::max(kShortestUploadCall, (uint64_t{1} << 24U) >> std::min(2 * piece.setbacks, 24));
    const uint64_t end = piece.setbacks == 0 ? piece.end : std::min(piece.end, piece.begin + most);
    uint64_t next = piece.begin;
    const auto fill = [&](v1::UploadRequest& message) {
      if (next == end) return false;
      const uint64_t bytes = std::min(end - next, kUploadMessageBytes);
      message.set_name(description_.name());
      message.set_session(session_);
      message.set_offset(stretch_.offset + next);
      message.set_data(blocks_->Fill(source_, next, bytes));
      next += bytes;
      return true;
    };
    connection_.Upload(piece.lane, fill, convoy_.limits());
    convoy_.Report(end - std::exchange(piece.begin, end));
  }

  void Step(v1::UploadRequest::Step step, const Limits& limits) {
    bool sent = false;
    const auto fill = [&](v1::UploadRequest& message) {
      message = description_;
      message.set_session(session_);
      message.set_step(step);
      return !std::exchange(sent, true);
    };
    connection_.Upload(0, fill, limits);
  }

  void Abort() {
    try {
      Step(v1::UploadRequest::STEP_ABORT, Limits(kAbortTimeout, {}));
    } catch (const Error&) {
      // The daemon drops the session by itself in time. The channel may be left in a back-off.
      connection_.DropLane(0);
    }
  }

  Connection& connection_;
  const Stretch stretch_;
  const ByteSource& source_;
  Convoy convoy_;
  const std::shared_ptr<MessageBlocks> blocks_;
  v1::UploadRequest description_;
  std::string session_;
};

}  // namespace

void UploadInBulk(const ArrayState& array, std::optional<Stretch> stretch, const ByteSource& source,
                  const TransferOptions& options, const Limits& limits) {
  Uploader uploader(array, stretch, source, options, limits);
  const bool whole = !stretch || stretch->bytes == array.shape().elements() * SizeOf(array.dtype());
  Pipeline& pipeline = array.connection->pipeline();
  pipeline.Settle(array.name, whole ? Use::kReplace : Use::kWrite, limits);
  if (!stretch) pipeline.AwaitDeletions(limits);
  uploader.Run();
}

void DownloadInBulk(const ArrayState& array, Stretch stretch, const CordSink& sink,
                    const TransferOptions& options, const Limits& limits) {
  Connection& connection = *array.connection;
  Convoy convoy(connection, stretch.bytes, options, limits);
  connection.pipeline().Settle(array.name, options.accept_incomplete ? Use::kReplace : Use::kRead,
                               limits);
  convoy.Persist([&] { connection.OpenWorkspace(limits); });
  // Set by the first response, before there is a second thread.
  std::optional<uint64_t> version;
  const auto fetch = [&](Convoy::Piece& piece) {
    v1::DownloadRequest request;
    request.set_name(array.name);
    request.set_offset(stretch.offset + piece.begin);
    request.set_length(piece.end - piece.begin);
    request.set_raw(true);
    request.set_accept_incomplete(options.accept_incomplete);
    if (version) request.set_version(*version);
    const auto responses = connection.Download(piece.lane, request, convoy.limits());
    for (v1::DownloadResponse response; responses->Next(response);) {
      const v1::ArrayChunk& chunk = response.array();
      array.RequireType(FromWire(chunk.dtype()), FromWire(chunk.shape()));
      if (!version) version = response.version();
      const absl::Cord& data = chunk.data();
      const uint64_t bytes = data.size();
      if (bytes > piece.end - piece.begin) throw ProtocolError("too much of " + array.name);
      if (bytes == 0) continue;
      CallBack(sink, piece.begin, data);
      piece.begin += bytes;
      convoy.Report(bytes);
    }
    if (piece.begin < piece.end) throw ProtocolError("only part of " + array.name);
  };
  if (stretch.bytes == 0 || !convoy.single_piece()) {
    Convoy::Piece nothing;
    convoy.Persist([&] { fetch(nothing); });
  }
  convoy.Run(fetch);
}

}  // namespace kiln::internal
