#pragma once

#include <cstddef>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <utility>

#include "client/src/request.h"
#include "kiln/run.h"
#include "kiln/v1/compute.pb.h"

namespace kiln::internal {

// Puts a run's result together from its events, which come in order.
class Collector {
 public:
  explicit Collector(std::function<void(const std::string&)> on_print = nullptr)
      : on_print_(std::move(on_print)) {}

  Result& result() { return result_; }

  // A snapshot is given back with its last chunk. All else goes into the result.
  std::optional<Snapshot> Add(const v1::RunResponse& event);
  void Add(const v1::Done& done);
  // Downloads them, once the run has ended.
  void Add(const Staged& staged, const Limits& limits);

 private:
  std::optional<HostArray> Assemble(const v1::ArrayChunk& chunk);

  std::function<void(const std::string&)> on_print_;
  Result result_;
  std::optional<HostArray> array_;
  std::span<std::byte> rest_;
};

}  // namespace kiln::internal
