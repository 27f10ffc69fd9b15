#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "compiler/lang/cursor.h"
#include "compiler/lang/syntax.h"
#include "kiln/v1/ir.pb.h"

namespace kiln::lang {

// Parses expressions and types into a module's list. Each rule gives the node's number, or 0 once
// the cursor has failed.
class ExpressionParser {
 public:
  ExpressionParser(Cursor& cursor, v1::Module& module) : cursor_(cursor), module_(module) {}

  uint32_t Expression() { return Binary(Precedence::kOr, Context::kPlain); }
  // Inside `<>`, where `>` closes and is not an operator.
  uint32_t GenericValue() { return Binary(Precedence::kBitOr, Context::kGeneric); }
  // An expression or a string, for `print`.
  uint32_t Printable();
  // A name alone, with no generics.
  uint32_t PlainName(std::string_view what);
  // `f32` or `vec<T, 3>`.
  uint32_t TypeName();
  v1::Type Type();
  // `value` or `name = value`.
  v1::Argument Argument();
  // `a..b` or `a..b step k`.
  v1::Range LoopRange();

 private:
  enum class Context : uint8_t { kPlain, kGeneric };
  using Arguments = google::protobuf::RepeatedPtrField<v1::Argument>;

  uint32_t Binary(Precedence loosest, Context context);
  uint32_t Prefix(Context context);
  uint32_t Postfix(Context context);
  uint32_t Primary(Context context);
  uint32_t Literal();
  uint32_t Parenthesized();
  uint32_t NameOrCall(Context context);
  uint32_t Subscript();
  void Generics(Arguments& generics);
  std::string ArgumentName();
  const OperatorInfo* PeekOperator(bool prefix) const;
  bool AtStep(size_t ahead = 0) const;
  void FailExpectingValue();

  // Counts one more level of recursion, which the caller takes off again.
  void Descend();
  uint32_t Add(const Token& first, v1::Expression& expression);

  Cursor& cursor_;
  v1::Module& module_;
  // By node number.
  std::vector<int> heights_ = {0};
  int recursion_ = 0;
};

}  // namespace kiln::lang
