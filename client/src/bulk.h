// Transfers of a stretch of an array's bytes, by the calls Upload and Download.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>

#include "absl/strings/cord.h"
#include "client/src/state.h"
#include "kiln/transfer.h"

namespace kiln::internal {

// Sources and sinks count their offsets from its start.
struct Stretch {
  uint64_t offset = 0;
  uint64_t bytes = 0;
};

using CordSink = std::function<void(uint64_t offset, const absl::Cord& bytes)>;

// With no `stretch`, it makes the array anew.
void UploadInBulk(const ArrayState& array, std::optional<Stretch> stretch, const ByteSource& source,
                  const TransferOptions& options, const Limits& limits);
void DownloadInBulk(const ArrayState& array, Stretch stretch, const CordSink& sink,
                    const TransferOptions& options, const Limits& limits);

}  // namespace kiln::internal
