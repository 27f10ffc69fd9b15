#include "compiler/lang/parser.h"

#include <algorithm>
#include <iterator>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "compiler/lang/cursor.h"
#include "compiler/lang/expression_parser.h"
#include "compiler/lang/lexer.h"
#include "compiler/lang/limits.h"
#include "compiler/lang/statement_parser.h"
#include "compiler/lang/syntax.h"
#include "compiler/lang/text.h"
#include "compiler/lang/validate.h"

namespace kiln::lang {
namespace {

// Parses what stands outside functions, and their headers.
class ModuleParser {
 public:
  ModuleParser(Cursor& cursor, v1::Module& module)
      : cursor_(cursor),
        module_(module),
        expressions_(cursor, module),
        statements_(cursor, expressions_, module) {}

  void Run() {
    while (!cursor_.AtEnd()) {
      if (cursor_.Accept(";")) continue;
      const size_t start = cursor_.offset();
      const bool is_function = FindWord(kFunctionWords, cursor_.Peek().text) != 0;
      if (is_function) {
        Function(*module_.add_functions());
      } else if (cursor_.Accept("const")) {
        Constant(*module_.add_constants());
      } else if (cursor_.Accept("type")) {
        Alias(*module_.add_aliases());
      } else if (cursor_.Accept("struct")) {
        Struct(*module_.add_structs());
      } else {
        RefuseDeclaration();
      }
      if (cursor_.failed()) Recover(start, is_function);
    }
  }

 private:
  // Skips to the next declaration. A function's body is still searched for errors.
  void Recover(size_t start, bool is_function) {
    cursor_.Resume();
    if (cursor_.offset() == start) cursor_.Next();
    while (!cursor_.AtEnd() && !cursor_.AtFunction()) {
      if (is_function && cursor_.At("{")) {
        statements_.Block();
        return;
      }
      if (cursor_.Peek().column == 1 &&
          (cursor_.At("const") || cursor_.At("type") || cursor_.At("struct"))) {
        return;
      }
      cursor_.Next();
    }
  }

  void RefuseDeclaration() {
    const std::string_view word = cursor_.Peek().text;
    if (word == "def") {
      cursor_.Fail(
          "write 'kernel name(x: [n]f32) { ... }' for 'def', or 'fn' for a helper that kernels "
          "call");
    } else if (word == "__global__" || word == "void") {
      cursor_.Fail("a kernel is declared as in 'kernel scale(a: f32, x: mut [n]f32) { ... }'");
    } else if (word == "import" || word == "from" || word == "use" || word == "using") {
      cursor_.Fail("there is nothing to import: the math and 'std.NAME' are built in");
    } else if (word == "let" || word == "var" || cursor_.At("=", 1) || cursor_.At("=", 2)) {
      cursor_.Fail("outside a function there are only constants, as in 'const N = 16;'");
    } else if (word == "enum") {
      cursor_.Fail("there is no 'enum'; give each value a constant, as in 'const RED = 0;'");
    } else if (word == "}") {
      cursor_.Fail("this '}' closes nothing; remove it, or add the missing '{'");
    } else if (word == "__device__" ||
               (cursor_.AtName() && cursor_.AtName(1) && cursor_.At("(", 2))) {
      cursor_.Fail(
          "a function begins with 'fn', 'kernel' or 'graph', as in 'fn twice(x: f32) -> f32 { ... "
          "}'");
    } else if (word == "parallel" || cursor_.Peek().kind == Token::Kind::kReserved) {
      cursor_.Fail("a statement belongs inside a function, as in 'kernel name(...) { ... }'");
    } else {
      cursor_.FailExpecting("'kernel', 'graph', 'fn', 'const', 'type' or 'struct'");
    }
  }

  // A declaration's position is that of its name.
  template <typename Declaration>
  void Name(Declaration& declaration, std::string_view what) {
    const Token first = cursor_.Peek();
    declaration.set_name(cursor_.ExpectName(what));
    *declaration.mutable_position() = cursor_.Since(first);
  }

  void RefuseTypeBeforeName(std::string_view example) {
    if (cursor_.AtName() && (cursor_.AtName(1) || cursor_.At("*", 1))) {
      cursor_.Fail(absl::StrCat("the name comes first and its type after, as in ", example));
    }
  }

  void Constant(v1::Constant& constant) {
    RefuseTypeBeforeName("'const N: i32 = 16;'");
    Name(constant, "a name for the constant");
    if (cursor_.Accept(":")) *constant.mutable_type() = expressions_.Type();
    cursor_.Expect("=", "and the constant's value");
    constant.set_value(expressions_.Expression());
    cursor_.ExpectSemicolon();
  }

  void Alias(v1::TypeAlias& alias) {
    Name(alias, "a name for the type");
    cursor_.Expect("=", "and a type");
    *alias.mutable_type() = expressions_.Type();
    cursor_.ExpectSemicolon();
  }

  void Struct(v1::Struct& record) {
    Name(record, "a name for the struct");
    cursor_.Expect("{", "to begin the fields");
    cursor_.List("}", [&] {
      v1::Field& field = *record.add_fields();
      RefuseTypeBeforeName("'struct Point { x: f32, y: f32 }'");
      Name(field, "a field's name");
      cursor_.Expect(":", "and the field's type");
      *field.mutable_type() = expressions_.Type();
      if (cursor_.At(";")) cursor_.Fail("a struct has ',' between its fields, not ';'");
    });
  }

  void Function(v1::Function& function) {
    const std::string_view word = cursor_.Next().text;
    function.set_kind(static_cast<v1::Function::Kind>(FindWord(kFunctionWords, word)));
    if (cursor_.At("void") && cursor_.AtName(1)) cursor_.Fail("leave out 'void'");
    Name(function, absl::StrCat("a name for the ", word));
    if (cursor_.Accept("<")) cursor_.List(">", [&] { Generic(*function.add_generics()); });
    if (const std::string problem = CandidatesProblem(function); !problem.empty()) {
      cursor_.Report(function.position(), problem);
    }
    cursor_.Expect("(", "to begin the parameters");
    cursor_.List(")", [&] { Parameter(*function.add_parameters()); });
    if (cursor_.At("->")) {
      if (function.kind() != v1::Function::KIND_FN) {
        cursor_.Fail(absl::StrCat("only a 'fn' has a result type; give this ", word,
                                  " an output, as in 'sum: out []f32'"));
      }
      cursor_.Next();
      *function.mutable_result() = expressions_.Type();
    }
    Grid(function);
    *function.mutable_body() = statements_.Block();
  }

  void Generic(v1::Generic& generic) {
    if ((cursor_.At("typename") || cursor_.At("class")) && cursor_.AtName(1)) {
      cursor_.Fail("a generic type is just its name, as in '<T>' or '<T: float>'");
    }
    generic.set_constant(cursor_.At("const") && cursor_.AtName(1));
    if (generic.constant()) cursor_.Next();
    Name(generic, "a name, as in '<T>' or '<const TILE = 16>'");
    if (generic.constant() && cursor_.At(":")) {
      cursor_.Fail("a generic constant takes the type its place needs; write 'const TILE = 16'");
    }
    if (cursor_.Accept(":")) {
      generic.set_bound(
          static_cast<v1::Generic::Bound>(FindWord(kBoundWords, cursor_.Peek().text)));
      if (generic.bound() == v1::Generic::BOUND_UNSPECIFIED) {
        cursor_.FailExpecting("the bound 'float', 'int' or 'number'");
      }
      cursor_.Next();
    }
    if (cursor_.At("in")) {
      Candidates(generic);
      return;
    }
    if (!cursor_.Accept("=")) return;
    if (!generic.constant() && !cursor_.AtName()) {
      cursor_.Fail(
          absl::StrCat("expected a type; for a constant, write 'const ", generic.name(), "'"));
    }
    generic.set_default_value(generic.constant() ? expressions_.GenericValue()
                                                 : expressions_.TypeName());
  }

  // `in [16, 8, 32]`
  void Candidates(v1::Generic& generic) {
    if (!generic.constant()) {
      cursor_.Fail(absl::StrCat("only a constant has candidates; write 'const ", generic.name(),
                                " in [...]'"));
    }
    cursor_.Next();
    cursor_.Expect("[", "and the candidates, as in 'const TILE in [16, 8, 32]'");
    if (cursor_.At("]")) cursor_.FailExpecting("at least one candidate");
    cursor_.List("]", [&] { generic.add_candidates(expressions_.Expression()); });
    if (cursor_.At("=")) cursor_.Fail("the first candidate is the default; remove this one");
  }

  void Parameter(v1::Parameter& parameter) {
    if (FindWord(kAccessWords, cursor_.Peek().text) != 0 && cursor_.AtName(1)) {
      cursor_.Fail(absl::StrCat("'", cursor_.Peek().text, "' goes before the type, as in '",
                                cursor_.Peek(1).text, ": ", cursor_.Peek().text, " [n]f32'"));
    }
    RefuseTypeBeforeName("'a: f32' or 'x: [n]f32'");
    Name(parameter, "a parameter's name");
    cursor_.Expect(":", "and the parameter's type, as in 'a: f32' or 'x: [n]f32'");
    const int access = FindWord(kAccessWords, cursor_.Peek().text);
    if (access != 0 && (cursor_.AtName(1) || cursor_.At("[", 1))) {
      cursor_.Next();
      parameter.set_access(static_cast<v1::Access>(access));
    }
    if (cursor_.At("uninit") && cursor_.At("[", 1)) {
      if (access != v1::ACCESS_OUT) cursor_.Fail("only an output is uninit; write 'out uninit'");
      parameter.set_uninit(cursor_.Accept("uninit"));
    }
    *parameter.mutable_type() = expressions_.Type();
    if (cursor_.Accept("=")) parameter.set_default_value(expressions_.Expression());
  }

  // `groups(...) threads(...)`, in either order.
  void Grid(v1::Function& function) {
    const Token first = cursor_.Peek();
    while (cursor_.At("groups") || cursor_.At("threads")) {
      auto& sizes = cursor_.At("groups") ? *function.mutable_groups() : *function.mutable_threads();
      if (function.kind() != v1::Function::KIND_KERNEL) {
        cursor_.Fail("only a kernel has 'groups' and 'threads'");
      }
      if (!sizes.empty()) cursor_.Fail(absl::StrCat(Quote(cursor_.Peek().text), " is given twice"));
      const Token word = cursor_.Next();
      cursor_.Expect("(", "and one to three sizes");
      cursor_.List(")", [&] { sizes.Add(expressions_.Expression()); });
      if (sizes.empty() || sizes.size() > 3) {
        cursor_.Report(cursor_.Since(word),
                       absl::StrCat(Quote(word.text), " takes one to three sizes"));
        cursor_.FailQuietly();
      }
    }
    if (function.groups().empty() != function.threads().empty()) {
      cursor_.Report(cursor_.Since(first),
                     "a workgroup kernel needs both sizes, as in 'groups(ceil_div(n, 256)) "
                     "threads(256)'");
    }
  }

  Cursor& cursor_;
  v1::Module& module_;
  ExpressionParser expressions_;
  StatementParser statements_;
};

}  // namespace

v1::Module Parse(std::string_view source, std::string_view file, Diagnostics& diagnostics) {
  v1::Module module;
  module.set_name(Abbreviate(file, kMaxTextBytes));
  // Each stage stops at the limit on its own errors, so that the earliest of both are kept.
  Diagnostics errors;
  Diagnostics syntax_errors;
  Cursor cursor(Lex(source, errors), syntax_errors);
  ModuleParser(cursor, module).Run();

  std::ranges::move(syntax_errors, std::back_inserter(errors));
  std::ranges::stable_sort(
      errors, {}, [](const Diagnostic& error) { return std::pair(error.line, error.column); });
  if (errors.size() > kMaxDiagnostics) {
    errors.resize(kMaxDiagnostics);
    errors.push_back(
        {.message = absl::StrCat("only the first ", kMaxDiagnostics, " errors are shown")});
  }
  std::ranges::move(errors, std::back_inserter(diagnostics));
  return module;
}

}  // namespace kiln::lang
