// What the handles share.
#pragma once

#include <cstddef>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "client/src/connection.h"
#include "kiln/array.h"
#include "kiln/module.h"

namespace kiln::internal {

struct ArrayState {
  // With no name, the array gets one and is deleted with this object.
  ArrayState(std::shared_ptr<Connection> connection, std::string_view name, Dtype dtype,
             Shape shape);
  ArrayState(const ArrayState&) = delete;
  ArrayState& operator=(const ArrayState&) = delete;
  ~ArrayState();

  void Upload(std::span<const std::byte> bytes, const Limits& limits) const;
  void Download(std::span<std::byte> destination, const Limits& limits) const;

  std::shared_ptr<Connection> connection;
  bool owned;
  std::string name;
  Dtype dtype;
  Shape shape;
};

struct ModuleState {
  std::shared_ptr<Connection> connection;
  // It was sent either as `ir` or as `source`.
  std::optional<v1::Module> ir;
  std::string source;
  std::string file_name;
  std::string id;
  std::vector<Signature> signatures;
  std::vector<std::string> warnings;

  // Puts the module itself in a request, in place of its id.
  template <typename Request>
  void Attach(Request& request) const {
    if (ir) {
      *request.mutable_ir() = *ir;
    } else {
      request.set_source(source);
      request.set_file_name(file_name);
    }
  }

  // Throws if there is no such entry. It asks the daemon once for each of the standard library's.
  const Signature& Find(std::string_view entry, const Limits& limits) const;

  mutable std::mutex mutex;
  mutable std::map<std::string, Signature, std::less<>> library;
};

}  // namespace kiln::internal
