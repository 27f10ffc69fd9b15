#include "client/src/dsl/writer.h"

#include <array>
#include <cmath>
#include <utility>

#include "absl/strings/str_cat.h"
#include "compiler/lang/limits.h"
#include "compiler/lang/syntax.h"
#include "compiler/lang/text.h"

namespace kiln::dsl::internal {
namespace {

// The values that a traced module may name, and the type that has no `Dtype`.
constexpr auto kBuiltinWords = std::to_array<std::string_view>(
    {"INFINITY", "NAN", "global_id", "group_count", "group_id", "group_size", "index", "lane_id",
     "subgroup_id", "subgroup_size", "thread_id"});
// By `Type::Kind`.
constexpr auto kCompoundWords =
    std::to_array<std::string_view>({"", "vec", "tile_a", "tile_b", "tile_c"});

std::string FileOf(Where where) { return lang::Abbreviate(where.file_name(), lang::kMaxTextBytes); }

}  // namespace

NamePool::NamePool() {
  taken_.insert(lang::kReservedWords.begin(), lang::kReservedWords.end());
  taken_.insert(kBuiltinWords.begin(), kBuiltinWords.end());
  taken_.insert(kCompoundWords.begin(), kCompoundWords.end());
  for (int dtype = 1; dtype <= static_cast<int>(Dtype::kF64); ++dtype) {
    Reserve(kiln::Name(static_cast<Dtype>(dtype)));
  }
}

std::string NamePool::Take(std::string_view wanted) {
  std::string name(wanted);
  int& number = last_numbers_.try_emplace(name, 1).first->second;
  while (!taken_.insert(name).second) name = absl::StrCat(wanted, ++number);
  return name;
}

ModuleWriter::ModuleWriter(Where where) : files_{{where.file_name(), 0}} {
  module_.set_name(FileOf(where));
}

v1::Position ModuleWriter::Locate(Where where) {
  const auto [file, added] = files_.try_emplace(where.file_name(), files_.size());
  if (added) module_.add_other_files(FileOf(where));
  v1::Position position;
  position.set_line(where.line());
  position.set_column(where.column());
  position.set_file(file->second);
  return position;
}

uint32_t ModuleWriter::Add(v1::Expression expression, Where where) {
  *expression.mutable_position() = Locate(where);
  *module_.add_expressions() = std::move(expression);
  return module_.expressions_size();
}

uint32_t ModuleWriter::Add(v1::Statement statement, Where where) {
  *statement.mutable_position() = Locate(where);
  *module_.add_statements() = std::move(statement);
  return module_.statements_size();
}

uint32_t ModuleWriter::Name(std::string_view name, Where where) {
  v1::Expression expression;
  expression.mutable_name()->set_name(name);
  return Add(std::move(expression), where);
}

uint32_t ModuleWriter::Number(const Scalar& number, Where where) {
  v1::Expression literal;
  bool negative = false;
  if (const auto* truth = std::get_if<bool>(&number)) {
    literal.set_boolean(*truth);
  } else if (const auto* natural = std::get_if<uint64_t>(&number)) {
    literal.set_integer(*natural);
  } else if (const auto* integer = std::get_if<int64_t>(&number)) {
    negative = *integer < 0;
    const auto bits = static_cast<uint64_t>(*integer);
    literal.set_integer(negative ? -bits : bits);
  } else if (const double real = std::get<double>(number); std::isfinite(real)) {
    negative = std::signbit(real);
    literal.set_real(std::abs(real));
  } else {
    negative = real < 0;
    literal.mutable_name()->set_name(std::isnan(real) ? "NAN" : "INFINITY");
  }
  const uint32_t magnitude = Add(std::move(literal), where);
  return negative ? Prefix(v1::OPERATOR_NEGATE, magnitude, where) : magnitude;
}

uint32_t ModuleWriter::Prefix(v1::Operator op, uint32_t operand, Where where) {
  v1::Expression expression;
  expression.mutable_unary()->set_op(op);
  expression.mutable_unary()->set_operand(operand);
  return Add(std::move(expression), where);
}

v1::Expression::Name ModuleWriter::Spell(const Type& type, Where where) {
  v1::Expression::Name name;
  if (type.kind == Type::Kind::kScalar) {
    // C++ has one type for both, and `index` is the one that extents and counters have.
    name.set_name(type.dtype == Dtype::kI64 ? "index" : kiln::Name(type.dtype));
    return name;
  }
  name.set_name(kCompoundWords[static_cast<size_t>(type.kind)]);
  name.add_generics()->set_value(NameOf({type.dtype}, where));
  name.add_generics()->set_value(Number(int64_t{type.rows}, where));
  if (type.kind != Type::Kind::kVector) {
    name.add_generics()->set_value(Number(int64_t{type.columns}, where));
  }
  return name;
}

uint32_t ModuleWriter::NameOf(const Type& type, Where where) {
  v1::Expression expression;
  *expression.mutable_name() = Spell(type, where);
  return Add(std::move(expression), where);
}

v1::Expression ModuleWriter::Constructor(const Type& type, Where where) {
  const v1::Expression::Name name = Spell(type, where);
  v1::Expression expression;
  expression.mutable_call()->set_callee(name.name());
  *expression.mutable_call()->mutable_generics() = name.generics();
  return expression;
}

}  // namespace kiln::dsl::internal
