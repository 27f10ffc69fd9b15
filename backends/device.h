// The interface between the daemon and a device. tests/conformance is its specification.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/functional/any_invocable.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/cord.h"
#include "compiler/codegen.h"
#include "compiler/ir/target.h"

namespace kiln::backend {

struct DeviceInfo {
  // `vulkan:0`
  std::string name;
  std::string uuid;
  std::string model;
  std::string driver;
  // Differs between drivers that cannot read what the other has compiled.
  std::string cache_identity;
  bool gpu = false;
  // Whether Stop reaches a kernel that has begun. If not, that kernel runs to its end.
  bool stops_running_kernels = false;
  ir::Target target;
  // How many processors share out the groups of a dispatch; zero if it is not known.
  int processors = 0;
  // The budget for all buffers, and the largest one.
  int64_t memory_bytes = 0;
  int64_t max_buffer_bytes = 0;
  // For one Dispatch.
  int64_t max_groups = 0;
  // For one batch: its commands, and the bytes of its uploads and downloads together.
  int max_commands = 0;
  int64_t max_transfer_bytes = 0;
};

// Device memory. A batch holds its buffers until the device has finished with them, so dropping
// one is always safe. It starts on a multiple of 16 bytes and is padded to one.
class Buffer {
 public:
  virtual ~Buffer() = default;
  virtual int64_t bytes() const = 0;

  // The holder's note of whose data is in it. It passes to a later buffer whose memory was all part
  // of this one, and is zero in any other.
  std::atomic<uint64_t> owner = 0;
};

// A program that the device has loaded.
class Pipeline {
 public:
  virtual ~Pipeline() = default;
};

// Runs groups `base_group` up to `base_group + groups` of one phase of a launch.
struct Dispatch {
  struct Slot {
    std::shared_ptr<Buffer> buffer;
    int64_t byte_offset = 0;
    bool written = false;

    friend bool operator==(const Slot&, const Slot&) = default;
  };
  std::shared_ptr<Pipeline> pipeline;
  absl::InlinedVector<Slot, 6> slots;
  absl::InlinedVector<std::byte, 64> scalars;
  int phase = 0;
  int64_t base_group = 0;
  int64_t groups = 0;
  // Dispatches that overlap share their interval in proportion to this, which is above zero.
  float weight = 1;
  // It overlaps no other dispatch, so its time is its own, and no later one's fault cuts it short.
  bool alone = false;
};

// Transfers may have any offset and any length above zero.
struct Upload {
  std::shared_ptr<Buffer> buffer;
  int64_t offset = 0;
  absl::Cord data;
};

struct Download {
  std::shared_ptr<Buffer> buffer;
  int64_t offset = 0;
  int64_t bytes = 0;
};

// Sets a whole buffer to zeros.
struct Zero {
  std::shared_ptr<Buffer> buffer;
};

// Copies a range, of any length above zero, to the same place in another buffer.
struct Copy {
  std::shared_ptr<Buffer> from;
  std::shared_ptr<Buffer> to;
  int64_t offset = 0;
  int64_t bytes = 0;
};

using Command = std::variant<Dispatch, Upload, Download, Zero, Copy>;

inline bool IsTransfer(const Command& command) {
  return std::holds_alternative<Upload>(command) || std::holds_alternative<Download>(command);
}

// What became of a batch.
struct Outcome {
  struct Fault {
    // A position in the batch, and one in that program's sites.
    uint32_t command = 0;
    uint32_t site = 0;
    int64_t index = 0;
    int64_t extent = 0;
  };
  // kUnavailable if the device was lost. A fault or a stop leaves it OK.
  absl::Status status;
  std::optional<Fault> fault;
  // For each command, by the device's clock. Commands that overlap share their interval, so the
  // sum is the time that the device was busy.
  std::vector<double> seconds;
  // The data of each Download, in order.
  std::vector<std::string> downloads;
  // Whole records of abi::Status::prints, whose tag is the command's position, and whether any
  // did not fit.
  std::vector<uint64_t> prints;
  bool prints_dropped = false;
  // The device had its recording of an equal batch, and ran that again.
  bool replayed = false;
};

// Every method is safe from any thread. Arguments are validated above this interface: a device
// may assume that ranges lie inside their buffers and that batches keep to DeviceInfo's limits.
// Buffers and pipelines must not outlive their device.
class Device {
 public:
  using Ticket = uint64_t;
  using Done = absl::AnyInvocable<void(Outcome) &&>;

  // Stops and waits for the batches in flight.
  virtual ~Device() = default;

  virtual const DeviceInfo& info() const = 0;
  virtual int64_t memory_in_use() const = 0;
  // What buffers have left behind for the next ones. It takes nothing from the budget, and goes
  // back to the driver after some seconds.
  virtual int64_t memory_pooled() const = 0;

  // The contents are undefined. Past the budget it is kResourceExhausted. `bytes` may be zero.
  virtual absl::StatusOr<std::shared_ptr<Buffer>> Allocate(int64_t bytes) = 0;
  // May take long, and holds up no other call. If `compiled` points to an empty string, it gets the
  // driver's own code, which spares a later Load of that program the compiling. It must be handed
  // back unchanged, and only under the same `cache_identity`.
  virtual absl::StatusOr<std::shared_ptr<Pipeline>> Load(const codegen::Program& program,
                                                         std::string* compiled) = 0;

  // Commands take effect as if one at a time in the order submitted, within a batch and from one
  // batch to the next; those that do not conflict may overlap. It never waits for the device.
  // `done` is called once, on a thread of the device's, after the commands have let go of their
  // buffers. It must not block. Batches that share no buffer may finish in any order.
  virtual Ticket Submit(std::vector<Command> batch, Done done) = 0;
  // Asks the batch's kernels to wind up early, leaving what they write undefined. It never waits
  // for the device, and does nothing once the batch is done.
  virtual void Stop(Ticket ticket) = 0;
};

}  // namespace kiln::backend
