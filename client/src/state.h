// What the handles share.
#pragma once

#include <cstddef>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "client/src/connection.h"
#include "kiln/array.h"
#include "kiln/module.h"

namespace kiln::internal {

struct Pending;

class ArrayState {
 public:
  // With no name, the array gets one and is deleted with this object.
  ArrayState(std::shared_ptr<Connection> connection, std::string_view name, Dtype dtype,
             Shape shape);
  // An output that `origin` is to create. What is not given here, that call will tell.
  ArrayState(std::shared_ptr<Connection> connection, std::shared_ptr<Pending> origin,
             std::optional<Dtype> dtype, std::optional<size_t> rank);
  ArrayState(const ArrayState&) = delete;
  ArrayState& operator=(const ArrayState&) = delete;
  ~ArrayState();

  // Nothing if it would take a wait.
  std::optional<Dtype> known_dtype() const { return dtype_; }
  Dtype dtype() const { return dtype_ ? *dtype_ : Type().dtype; }
  size_t rank() const { return rank_ ? *rank_ : shape().rank(); }
  const Shape& shape() const { return Type().shape; }
  // After it, those three do not wait.
  void AwaitType(const Limits& limits) const;

  // These are pipelined, and do nothing for an array that is large. Making an array waits only if
  // it has a name, as it may then outlast every call that could tell of a failure.
  void Zero(const Limits& limits) const;
  bool UploadIfSmall(std::span<const std::byte> bytes, const Limits& limits) const;
  std::optional<HostArray> DownloadIfSmall(const Limits& limits) const;
  // Throws unless they are the handle's.
  void RequireType(Dtype dtype, const Shape& shape) const;

  void Upload(std::span<const std::byte> bytes, const Limits& limits,
              const TransferOptions& options = {}) const;
  void Download(std::span<std::byte> destination, const Limits& limits) const;

  // Another client has a call on the array, which its deletion must wait for.
  void LendTo(const std::shared_ptr<Connection>& borrower) const;

  const std::shared_ptr<Connection> connection;
  const bool owned;
  const std::string name;

 private:
  struct Described {
    Dtype dtype;
    Shape shape;
  };

  const Described& Type() const;
  void Make(v1::Operation operation, const Limits& limits) const;

  const std::shared_ptr<Pending> origin_;
  const std::optional<Dtype> dtype_;
  const std::optional<size_t> rank_;
  mutable std::mutex mutex_;
  mutable std::optional<Described> type_;
  mutable std::set<std::weak_ptr<Connection>, std::owner_less<>> borrowers_;
};

struct ModuleState {
  std::shared_ptr<Connection> connection;
  // Its `ir`, or its `source` and `file_name`. Launches share it, as they must not hold the
  // connection.
  std::shared_ptr<v1::CompileRequest> definition = std::make_shared<v1::CompileRequest>();
  std::string id;
  std::vector<Signature> signatures;
  std::vector<std::string> warnings;

  // Puts the module itself in a request, in place of its id.
  template <typename Request>
  void Attach(Request& request) const {
    if (definition->has_ir()) {
      *request.mutable_ir() = definition->ir();
    } else {
      request.set_source(definition->source());
      request.set_file_name(definition->file_name());
    }
  }

  // Throws if there is no such entry. It asks the daemon once for each of the standard library's.
  const Signature& Find(std::string_view entry, const Limits& limits) const;

  mutable std::mutex mutex;
  mutable std::map<std::string, Signature, std::less<>> library;
};

}  // namespace kiln::internal
