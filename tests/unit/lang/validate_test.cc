#include "compiler/lang/validate.h"

#include <array>
#include <random>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "compiler/lang/limits.h"
#include "compiler/lang/printer.h"
#include "gmock/gmock.h"
#include "google/protobuf/text_format.h"
#include "tests/unit/lang/helpers.h"

namespace kiln::lang {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;

void ExpectRefused(const v1::Module& module, std::string_view words) {
  const absl::Status status = ValidateModule(module);
  EXPECT_EQ(status.code(), absl::StatusCode::kInvalidArgument) << words;
  EXPECT_THAT(status.message(), testing::HasSubstr(words));
}

TEST(ValidateModule, NamesWhatIsMalformed) {
  constexpr std::string_view kPrelude = R"(
      expressions { name { name: "x" } } expressions { integer: 1 }
      expressions { text: "t" } expressions { range {} })";
  const std::vector<std::pair<std::string, std::string>> cases = {
      {R"(name: "a\nb")", "module: name has a control character"},
      {"expressions {}", "expression 5: kind is missing"},
      {"expressions { real: nan }", "finite"},
      {"expressions { real: inf }", "finite"},
      {"expressions { real: -0.0 }", "not negative"},
      {R"(expressions { name { name: "a b\033" } })", R"('a b\u{1B}' is not an identifier)"},
      {R"(expressions { name { name: "1a" } })", "not an identifier"},
      {R"(expressions { name { name: "if" } })", "reserved"},
      {R"(expressions { name { name: "std.a" } })", "not an identifier"},
      {R"(expressions { call { callee: "std.a.b" } })", "not an identifier"},
      {"expressions { unary { op: OPERATOR_NOT } }", "operand is missing"},
      {"expressions { unary { op: OPERATOR_NOT operand: 5 } }", "does not come before"},
      {"expressions { unary { op: OPERATOR_NOT operand: 4294967295 } }", "does not come before"},
      {"expressions { unary { op: OPERATOR_NOT operand: 3 } }", "can only be printed"},
      {"expressions { unary { op: OPERATOR_NOT operand: 4 } }", "can only be a subscript"},
      {"expressions { unary { op: OPERATOR_ADD operand: 1 } }", "not a unary operator"},
      {"expressions { binary { op: OPERATOR_MIN left: 1 right: 2 } }", "not a binary operator"},
      {"expressions { binary { op: 99 left: 1 right: 2 } }", "not a binary operator"},
      {"expressions { binary { op: OPERATOR_ADD left: 1 right: 1 } }", "already in use"},
      {"expressions { list {} }", "needs an element"},
      {"statements {}", "statement 1: kind is missing"},
      {"statements { call: 1 }", "not a call"},
      {"statements { assign { target: 2 value: 1 } }", "cannot be assigned"},
      {"statements { assign { target: 1 op: OPERATOR_LESS value: 2 } }", "assignment's operator"},
      {R"(statements { declare { name: "a" value: 1 } })", "kind is missing or unknown"},
      {R"(statements { declare { kind: KIND_LET name: "a" } })", "needs a value"},
      {R"(statements { declare { kind: KIND_VAR name: "a" } })", "a type or a value"},
      {R"(statements { declare { kind: KIND_SHARED name: "a" value: 1 } })", "no value"},
      {"statements { if_else {} }", "needs a branch"},
      {"statements { parallel {} }", "needs a counter"},
      {R"(statements { for_loop { counter { name: "i" range { start: 1 } } } })", "end is missing"},
      {"statements { while_loop { condition: 1 body { statements: 1 } } }", "not come before"},
      {"statements { switch_on { subject: 1 cases {} } }", "needs a value"},
      {"statements { return_values { values { value: 1 } values { value: 2 } } }", "need names"},
      {"statements { emit { value: 1 } }", "name is missing"},
      {R"(aliases { name: "A" type { element: 2 } })", "alias 1: the type's element is not"},
      {R"(aliases { name: "A" type { element: 1 shape { dimensions { extent: 2 pack: true } } } })",
       "not a plain name"},
      {R"(functions { name: "f" })", "function 1: kind"},
      {R"(functions { kind: 9 name: "f" })", "function 1: kind"},
      {R"(functions { kind: KIND_GRAPH name: "f" result { element: 1 } })", "only a fn"},
      {R"(functions { kind: KIND_FN name: "f" groups: 1 threads: 2 })", "only a kernel"},
      {R"(functions { kind: KIND_KERNEL name: "f" groups: 1 })", "one to three"},
      {R"(functions { kind: KIND_FN name: "f" generics { name: "T" bound: 7 } })", "unknown"},
      {R"(functions { kind: KIND_KERNEL name: "f" generics { name: "T" candidates: 1 } })",
       "is a type or has a default"},
      {R"(functions { kind: KIND_FN name: "f" generics { name: "N" constant: true candidates: 2 } })",
       "only a kernel or graph is tuned"},
      {R"(functions { kind: KIND_FN name: "f" parameters { name: "a" access: 7 } })", "unknown"},
      {R"(functions { kind: KIND_FN name: "f" parameters { name: "a" } })", "element is missing"},
  };
  for (const auto& [text, words] : cases) {
    v1::Module module;
    ASSERT_TRUE(
        google::protobuf::TextFormat::ParseFromString(absl::StrCat(kPrelude, text), &module));
    ExpectRefused(module, words);
  }
}

TEST(ValidateModule, HasTheParsersLimits) {
  v1::Module sum = ParseClean("const A = 1" + Repeat(" + 1", kMaxExpressionDepth - 1) + ";");
  v1::Expression::Unary& unary = *sum.add_expressions()->mutable_unary();
  unary.set_op(v1::OPERATOR_NEGATE);
  unary.set_operand(sum.constants(0).value());
  ExpectRefused(sum, "deep");

  v1::Module loops;
  loops.add_statements()->mutable_break_loop();
  for (int i = 1; i <= kMaxStatementDepth; ++i) {
    EXPECT_EQ(ValidateModule(loops), absl::OkStatus());
    loops.add_expressions()->set_boolean(true);
    v1::Statement::While& loop = *loops.add_statements()->mutable_while_loop();
    loop.set_condition(i);
    loop.mutable_body()->add_statements(i);
  }
  ExpectRefused(loops, "deep");

  v1::Module one;
  one.add_expressions()->mutable_name()->set_name(std::string(kMaxNameBytes + 1, 'a'));
  ExpectRefused(one, "longer");
  one.mutable_expressions(0)->set_text(std::string(kMaxTextBytes + 1, 'a'));
  ExpectRefused(one, "longer");
  one.mutable_expressions(0)->set_text("caf\xE9");
  ExpectRefused(one, "UTF-8");
}

void ClearPositions(Message& message) {
  const google::protobuf::Reflection& reflection = *message.GetReflection();
  std::vector<const FieldDescriptor*> fields;
  reflection.ListFields(message, &fields);
  for (const FieldDescriptor* field : fields) {
    if (field->name() == "position") {
      reflection.ClearField(&message, field);
    } else if (field->message_type() != nullptr && !field->is_repeated()) {
      ClearPositions(*reflection.MutableMessage(&message, field));
    } else if (field->message_type() != nullptr) {
      for (int i = 0; i < reflection.FieldSize(message, field); ++i) {
        ClearPositions(*reflection.MutableRepeatedMessage(&message, field, i));
      }
    }
  }
}

void ExpectRoundTrip(v1::Module module) {
  const std::string text = Print(module);
  v1::Module again = ParseClean(text);
  again.set_name(module.name());
  ClearPositions(module);
  ClearPositions(again);
  ASSERT_TRUE(again.SerializeAsString() == module.SerializeAsString()) << text;
}

// Adds nodes in the parser's order, with the names that are hardest to tell from keywords.
class RandomExpressions {
 public:
  RandomExpressions(v1::Module& module, int seed) : module_(module), random_(seed) {}

  uint32_t Value(int depth) {
    v1::Expression node;
    switch (depth == 0 ? Below(4) : 3 + Below(9)) {
      case 0:
        node.set_integer(Below(3));
        break;
      case 1:
        node.set_real(Below(9) / 4.0);
        break;
      case 2:
      case 3:
        node.mutable_name()->set_name(Name());
        if (depth > 0) Arguments(depth, *node.mutable_name()->mutable_generics());
        break;
      case 4:
        node.mutable_unary()->set_op(static_cast<v1::Operator>(v1::OPERATOR_NEGATE + Below(3)));
        node.mutable_unary()->set_operand(Value(depth - 1));
        break;
      case 5:
        node.mutable_call()->set_callee((Below(4) == 0 ? "std." : "") + Name());
        Arguments(depth, *node.mutable_call()->mutable_generics());
        Arguments(depth, *node.mutable_call()->mutable_arguments());
        break;
      case 6:
        node.mutable_index()->set_base(Value(depth - 1));
        for (int i = Below(3); i > 0; --i) node.mutable_index()->add_subscripts(Subscript(depth));
        break;
      case 7:
        node.mutable_member()->set_base(Value(depth - 1));
        node.mutable_member()->set_name(Name());
        break;
      case 8:
        for (int i = Below(3); i >= 0; --i) node.mutable_list()->add_elements(Value(depth - 1));
        break;
      default:
        node.mutable_binary()->set_op(Operator());
        node.mutable_binary()->set_left(Value(Below(depth)));
        node.mutable_binary()->set_right(Value(Below(depth)));
    }
    return Add(std::move(node));
  }

 private:
  int Below(int bound) { return static_cast<int>(random_() % bound); }

  std::string Name() {
    constexpr auto kNames = std::to_array({"a", "step", "step", "std", "not", "max", "f32"});
    return kNames[Below(kNames.size())];
  }

  v1::Operator Operator() {
    constexpr std::array kAngles = {v1::OPERATOR_LESS, v1::OPERATOR_GREATER,
                                    v1::OPERATOR_SHIFT_RIGHT};
    return Below(2) == 0 ? kAngles[Below(3)]
                         : static_cast<v1::Operator>(1 + Below(v1::OPERATOR_OR));
  }

  void Arguments(int depth, google::protobuf::RepeatedPtrField<v1::Argument>& arguments) {
    for (int i = Below(3); i > 0; --i) {
      v1::Argument& argument = *arguments.Add();
      if (Below(4) == 0) argument.set_name(Name());
      argument.set_value(Value(Below(depth)));
    }
  }

  uint32_t Subscript(int depth) {
    if (Below(3) == 0) return Value(depth - 1);
    const auto part = [&] { return Below(2) == 0 ? 0 : Value(Below(depth)); };
    v1::Expression node;
    node.mutable_range()->set_start(part());
    node.mutable_range()->set_end(part());
    node.mutable_range()->set_step(part());
    return Add(std::move(node));
  }

  uint32_t Add(v1::Expression node) {
    *module_.add_expressions() = std::move(node);
    return module_.expressions_size();
  }

  v1::Module& module_;
  std::mt19937 random_;
};

TEST(Print, ProgramsParseBackToTheSameModule) {
  ExpectRoundTrip(ParseClean(ReadTestFile("tour.kiln")));
}

TEST(Print, RandomExpressionsParseBackToTheSameTree) {
  for (int seed = 0; seed < 3000 && !HasFailure(); ++seed) {
    v1::Module module;
    v1::Constant& constant = *module.add_constants();
    constant.set_name("A");
    constant.set_value(RandomExpressions(module, seed).Value(4));
    ASSERT_EQ(ValidateModule(module), absl::OkStatus());
    ExpectRoundTrip(module);
  }
}

TEST(ValidateModule, WhatItAcceptsOfDamagedBytesPrintsAndParses) {
  v1::Module original = ParseClean(ReadTestFile("grammar.kiln"));
  ClearPositions(original);
  const std::string bytes = original.SerializeAsString();
  int accepted = 0;
  for (size_t at = 0; at < bytes.size() && !HasFailure(); at += 7) {
    std::string damaged = bytes;
    damaged[at] = static_cast<char>(damaged[at] ^ (1 << at % 5));
    v1::Module module;
    if (!module.ParseFromString(damaged) || !ValidateModule(module).ok()) continue;
    ++accepted;
    EXPECT_EQ(Print(ParseClean(Print(module))), Print(module));
  }
  EXPECT_GT(accepted, 20);
}

}  // namespace
}  // namespace kiln::lang
