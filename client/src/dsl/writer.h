// The parts of a wire module that do not depend on a trace: names, places, literals and types.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "kiln/dsl/builder.h"
#include "kiln/v1/ir.pb.h"

namespace kiln::dsl::internal {

// Hands out names that differ from each other and from the language's words, types and values.
class NamePool {
 public:
  NamePool();

  void Reserve(std::string_view name) { taken_.emplace(name); }
  // `wanted`, or else that with a number after it.
  std::string Take(std::string_view wanted);

 private:
  absl::flat_hash_set<std::string> taken_;
  absl::flat_hash_map<std::string, int> last_numbers_;
};

// Each function that adds a node gives its number.
class ModuleWriter {
 public:
  // The module is named after the file of `where`.
  explicit ModuleWriter(Where where);

  v1::Module& module() { return module_; }

  v1::Position Locate(Where where);
  uint32_t Add(v1::Expression expression, Where where);
  uint32_t Add(v1::Statement statement, Where where);

  uint32_t Name(std::string_view name, Where where);
  // With no type of its own.
  uint32_t Number(const Scalar& number, Where where);
  uint32_t Prefix(v1::Operator op, uint32_t operand, Where where);
  uint32_t NameOf(const Type& type, Where where);
  // `type(...)`, yet to be given its arguments.
  v1::Expression Constructor(const Type& type, Where where);

 private:
  v1::Expression::Name Spell(const Type& type, Where where);

  v1::Module module_;
  absl::flat_hash_map<std::string_view, uint32_t> files_;
};

}  // namespace kiln::dsl::internal
