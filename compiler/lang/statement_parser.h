#pragma once

#include <cstddef>
#include <string_view>

#include "compiler/lang/cursor.h"
#include "compiler/lang/expression_parser.h"
#include "kiln/v1/ir.pb.h"

namespace kiln::lang {

// Parses statements into a module's list. After a faulty one it goes on with the next.
class StatementParser {
 public:
  StatementParser(Cursor& cursor, ExpressionParser& expressions, v1::Module& module)
      : cursor_(cursor), expressions_(expressions), module_(module) {}

  // `{ statements }`
  v1::Block Block();

 private:
  void Statement(v1::Statement& statement);
  void Declare(v1::Statement::Declare& declare);
  void If(v1::Statement::If& if_else);
  void For(v1::Statement::For& loop);
  void Parallel(v1::Statement::Parallel& loop);
  void Switch(v1::Statement::Switch& switch_on);
  void Return(v1::Statement::Return& result);
  void Emit(v1::Argument& emit);
  void Assert(v1::Statement::Assert& assertion);
  void Print(v1::Statement::Print& print);
  void AssignOrCall(v1::Statement& statement);
  v1::Counter Counter();
  uint32_t Condition();

  // At `word name`, where a word that is not reserved begins a statement.
  bool AtKeyword(std::string_view word) const;
  // Takes `=`, `+=`, `max=` or the like.
  bool AcceptAssignment(v1::Statement::Assign& assign);
  void RefuseForeignStatement();
  void OpenBrace();
  void CloseBrace(const Token& open);
  // Skips the rest of the faulty statement that began with `first`, at offset `start`.
  void Recover(const Token& first, size_t start);

  Cursor& cursor_;
  ExpressionParser& expressions_;
  v1::Module& module_;
  int depth_ = 0;
  // Where a `}` was last found missing, so that the blocks around it do not all say so.
  size_t unclosed_at_ = 0;
};

}  // namespace kiln::lang
