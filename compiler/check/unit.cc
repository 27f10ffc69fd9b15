#include "compiler/check/unit.h"

#include <algorithm>
#include <utility>

#include "absl/base/no_destructor.h"
#include "compiler/check/library.h"
#include "compiler/ir/ops.h"
#include "compiler/lang/parser.h"
#include "compiler/lang/syntax.h"

namespace kiln::check {
namespace {

constexpr uint8_t kReturns = 1;
constexpr uint8_t kJumps = 2;

}  // namespace

Unit::Unit(const v1::Module& module, bool library) : module_(module), library_(library) {
  for (const v1::Constant& item : module.constants()) {
    entries_.push_back(
        {item.name(), {.unit = this, .position = &item.position(), .constant = &item}});
  }
  for (const v1::TypeAlias& item : module.aliases()) {
    entries_.push_back({item.name(), {.unit = this, .position = &item.position(), .alias = &item}});
  }
  for (const v1::Struct& item : module.structs()) {
    entries_.push_back(
        {item.name(), {.unit = this, .position = &item.position(), .structure = &item}});
  }
  for (const v1::Function& item : module.functions()) {
    entries_.push_back(
        {item.name(), {.unit = this, .position = &item.position(), .function = &item}});
  }
  std::ranges::stable_sort(entries_, {}, [](const Entry& entry) {
    return std::pair(entry.item.position->line(), entry.item.position->column());
  });
  for (size_t i = 0; i < entries_.size(); ++i) names_.try_emplace(entries_[i].name, i);

  for (const v1::Expression& expression : module.expressions()) {
    harmless_.push_back(FindHarmless(expression));
    int size = 1;
    lang::ForEachOperand(expression, [&](uint32_t operand) { size += sizes_[operand]; });
    sizes_.push_back(std::min(size, kShort + 1));
    if (expression.call().callee() != "swap") continue;
    for (const v1::Argument& argument : expression.call().arguments()) {
      swapped_.insert(PlainName(argument.value()));
    }
  }
  for (const v1::Statement& statement : module.statements()) exits_.push_back(FindExits(statement));
}

std::string_view Unit::PlainName(uint32_t id) const {
  const v1::Expression::Name& name = expression(id).name();
  return name.generics().empty() ? std::string_view(name.name()) : "";
}

const Unit::Item* Unit::FindOwn(std::string_view name) const {
  const auto found = names_.find(name);
  return found == names_.end() ? nullptr : &entries_[found->second].item;
}

const Unit::Item* Unit::Find(std::string_view name) const {
  if (const Item* own = FindOwn(name)) return own;
  const bool visible =
      name.starts_with(lang::kLibraryPrefix) || (library_ && name.starts_with('_'));
  return visible ? FindInLibrary(name) : nullptr;
}

bool Unit::IsConstant(std::string_view name) const {
  const Item* item = Find(name);
  return item ? item->constant != nullptr : name == "subgroup_size";
}

bool Unit::FindHarmless(const v1::Expression& expression) const {
  if (expression.has_unary()) return harmless_[expression.unary().operand()];
  if (expression.has_member()) return harmless_[expression.member().base()];
  if (expression.has_binary()) {
    return harmless_[expression.binary().left()] && harmless_[expression.binary().right()];
  }
  if (!expression.has_call()) return !expression.has_index() && !expression.has_list();
  const std::string& callee = expression.call().callee();
  const bool arithmetic = ir::FindCallable(callee) || ir::FindDType(callee) || callee == "clamp" ||
                          callee == "select" || callee == "len" || callee == "bitcast";
  return arithmetic && Find(callee) == nullptr &&
         std::ranges::all_of(expression.call().arguments(), [&](const v1::Argument& argument) {
           return harmless_[argument.value()];
         });
}

uint8_t Unit::Exits(const v1::Block& block) const {
  uint8_t exits = 0;
  for (const uint32_t id : block.statements()) exits |= exits_[id];
  return exits;
}

uint8_t Unit::FindExits(const v1::Statement& statement) const {
  if (statement.has_return_values()) return kReturns;
  if (statement.has_break_loop() || statement.has_continue_loop()) return kJumps;
  uint8_t exits = Exits(statement.if_else().otherwise()) | Exits(statement.switch_on().otherwise());
  for (const auto& branch : statement.if_else().branches()) exits |= Exits(branch.body());
  for (const auto& branch : statement.switch_on().cases()) exits |= Exits(branch.body());
  const uint8_t looped = Exits(statement.for_loop().body()) | Exits(statement.while_loop().body());
  return exits | (looped & kReturns);
}

bool Unit::ReturnsEarly(const v1::Block& body) const {
  return std::ranges::any_of(body.statements(), [&](uint32_t id) {
    return (exits_[id] & kReturns) != 0 && !statement(id).has_return_values();
  });
}

bool Unit::Jumps(const v1::Block& body) const { return (Exits(body) & kJumps) != 0; }

const Unit& Prelude() {
  static const absl::NoDestructor<v1::Module> kModule([] {
    lang::Diagnostics none;
    return lang::Parse(
#include "compiler/std/prelude.kiln.inc"
        , "prelude.kiln", none);
  }());
  static const absl::NoDestructor<Unit> kUnit(*kModule);
  return *kUnit;
}

}  // namespace kiln::check
