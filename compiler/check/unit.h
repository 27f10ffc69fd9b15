#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "kiln/v1/ir.pb.h"

namespace kiln::check {

// A module, with what one pass over its text can tell.
class Unit {
 public:
  // What a module-level name stands for: exactly one of the last four is set.
  struct Item {
    const Unit* unit = nullptr;
    const v1::Position* position = nullptr;
    const v1::Constant* constant = nullptr;
    const v1::TypeAlias* alias = nullptr;
    const v1::Struct* structure = nullptr;
    const v1::Function* function = nullptr;
  };
  struct Entry {
    std::string_view name;
    Item item;
  };

  // `module` outlives the unit.
  explicit Unit(const v1::Module& module, bool library = false);
  Unit(const Unit&) = delete;
  Unit& operator=(const Unit&) = delete;

  // It is a file of the standard library, and sees the private names of the others.
  bool library() const { return library_; }
  const v1::Module& module() const { return module_; }
  const v1::Expression& expression(uint32_t id) const { return module_.expressions(id - 1); }
  const v1::Statement& statement(uint32_t id) const { return module_.statements(id - 1); }
  // The name that the expression consists of, or an empty string.
  std::string_view PlainName(uint32_t id) const;

  // Every definition, in the order of the text. `FindOwn` gives the first of a name.
  const std::vector<Entry>& entries() const { return entries_; }
  const Item* FindOwn(std::string_view name) const;
  // Its own, or else what it can see of the standard library.
  const Item* Find(std::string_view name) const;

  // In a shape the name is a constant to match, and binds no dimension.
  bool IsConstant(std::string_view name) const;

  // Evaluating it can neither fail nor change anything.
  bool IsHarmless(uint32_t expression) const { return harmless_[expression]; }
  // It is small enough to quote in a message.
  bool IsShort(uint32_t expression) const { return sizes_[expression] <= kShort; }
  // It holds a `return` inside another statement.
  bool ReturnsEarly(const v1::Block& body) const;
  // It holds a `break` or `continue` for the loop around it.
  bool Jumps(const v1::Block& body) const;
  // Some `swap` in the module has an argument of this name.
  bool IsSwapped(std::string_view name) const { return swapped_.contains(name); }

 private:
  static constexpr int kShort = 24;

  bool FindHarmless(const v1::Expression& expression) const;
  uint8_t FindExits(const v1::Statement& statement) const;
  uint8_t Exits(const v1::Block& block) const;

  const v1::Module& module_;
  bool library_;
  std::vector<Entry> entries_;
  absl::flat_hash_map<std::string_view, size_t> names_;
  absl::flat_hash_set<std::string_view> swapped_;
  std::vector<bool> harmless_ = {true};
  std::vector<uint8_t> exits_ = {0};
  // The nodes of each expression's tree, counted up to kShort + 1.
  std::vector<uint8_t> sizes_ = {0};
};

// The built-in functions that are written in Kiln.
const Unit& Prelude();

}  // namespace kiln::check
