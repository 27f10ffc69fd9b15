// A pipelined call, and the failures that the caller has yet to hear of.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/inlined_vector.h"
#include "kiln/error.h"
#include "kiln/v1/compute.pb.h"

namespace kiln::internal {

// kReplace writes an array without regard to what it held.
enum class Use : uint8_t { kRead, kWrite, kReplace };

struct NamedUse {
  std::string name;
  Use use = Use::kRead;
};
using Uses = absl::InlinedVector<NamedUse, 3>;

struct Failure {
  Error error;
  uint64_t id = 0;
  // The call whose failure led to this one, or zero.
  uint64_t cause = 0;
  bool thrown = false;
  // The daemon was told to forget it, as one of its arrays was overwritten. Others may be left.
  bool acknowledged = false;
};

// The pipeline's lock guards it from when it is submitted until it is `done`.
struct Pending {
  Uses uses;
  // For a run: what to send if the daemon has forgotten its module.
  std::shared_ptr<const v1::CompileRequest> module;
  std::optional<std::stop_callback<std::function<void()>>> on_stop;

  uint64_t id = 0;
  size_t bytes = 0;
  bool deletes = false;
  bool cancelled = false;
  // Nobody will look at its events.
  bool abandoned = false;

  std::vector<v1::RunResponse> events;
  v1::Reply::Finished finished;
  std::shared_ptr<Failure> failure;
  std::atomic<bool> done = false;
};

// Not thread-safe.
class Failures {
 public:
  // For each call, when it is done.
  void Note(const Pending& call);
  // Of the last call that was to write the array. Null if there is none, or it has been thrown.
  std::shared_ptr<Failure> Of(const std::string& array) const;
  // Among those that were not asked for, and follow from no other.
  std::shared_ptr<Failure> Oldest() const;
  // The array is about to be overwritten.
  void Forget(const std::string& array) { by_array_.erase(array); }
  // The caller is about to hear of it, and so of its cause.
  void Throw(Failure& failure);

 private:
  absl::flat_hash_map<std::string, std::shared_ptr<Failure>> by_array_;
  std::map<uint64_t, std::shared_ptr<Failure>> unheard_;
};

}  // namespace kiln::internal
