#include "compiler/check/check.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <random>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "compiler/lang/printer.h"
#include "compiler/lang/validate.h"
#include "tests/unit/check/harness.h"

namespace kiln::check {
namespace {

using ir::DType;
using testing::ElementsAre;
using testing::HasSubstr;

std::vector<std::string> ManualExamples() {
  const std::string manual = ReadText("docs/language.md");
  std::vector<std::string> examples = absl::StrSplit(manual, "```kiln\n");
  examples.erase(examples.begin());
  for (std::string& example : examples) example.resize(example.find("```"));
  return examples;
}

std::string Repeat(std::string_view text, int count) {
  std::string result;
  for (int i = 0; i < count; ++i) result += text;
  return result;
}

// The kernel of each launch, in order.
std::vector<std::string> Launches(const ir::Plan& plan) {
  std::vector<std::string> names;
  ir::Walk(plan.body, [&](const ir::Instruction& instruction) {
    if (instruction.op == ir::Op::kLaunch)
      names.push_back(plan.kernels[instruction.immediate].name);
  });
  return names;
}

TEST(Manual, EveryExampleCompilesWithNoWarning) {
  const std::vector<std::string> examples = ManualExamples();
  ASSERT_GT(examples.size(), 10);
  for (const std::string& example : examples) {
    Checked checked(example);
    for (const v1::Signature& signature : checked.signatures) {
      const absl::StatusOr<ir::Plan> plan = checked.Plan(signature.name());
      EXPECT_TRUE(plan.ok()) << plan.status();
    }
    EXPECT_EQ(checked.Rendered(), "");
  }
}

TEST(Prelude, HasNoErrors) {
  EXPECT_EQ(Checked(ReadText("compiler/std/prelude.kiln")).Rendered(), "");
}

TEST(Signatures, DescribeEachParameter) {
  const Checked checked(
      "type V = vec<f64, 3>; fn f() {} "
      "kernel k<T, const N = 2>(x: [..s, n]T, p: mut [n]V, m: mat<T, N, N>, a: u8 = 1, y: out "
      "[]i32) {}");
  ASSERT_EQ(checked.signatures.size(), 1);
  std::vector<std::string> rows;
  for (const auto& p : checked.signatures[0].parameters()) {
    rows.push_back(absl::StrCat(
        p.name(), " ", p.generic().empty() ? ir::Name(static_cast<DType>(p.dtype())) : p.generic(),
        p.array() ? absl::StrCat(" rank ", p.rank()) : "", p.any_rank() ? "+" : "",
        p.may_omit() ? " optional" : ""));
  }
  EXPECT_THAT(rows, ElementsAre("x T rank 1+", "p f64 rank 2", "m T rank 2", "a u8 optional",
                                "y i32 rank 0 optional"));
}

TEST(Signatures, AnEntryIsFoundByNameOrAsTheOnlyOne) {
  const Checked two("kernel a() {} graph b() {}");
  EXPECT_EQ((*FindEntry(two.signatures, "b"))->name(), "b");
  EXPECT_EQ(FindEntry(two.signatures, "").status().message(),
            "name the entry to run; the module has a, b");
  EXPECT_THAT(FindEntry(two.signatures, "c").status().message(),
              HasSubstr("called c; the module has a, b"));
  EXPECT_THAT(FindEntry({}, "").status().message(), HasSubstr("no kernel or graph"));
}

TEST(Instantiate, RefusesArgumentsThatDoNotSuit) {
  Checked checked(
      "kernel k<T: int, const N = 1>(x: [n]T, y: [n]T, a: f32, z: out [m]f32) { let v: i8 = N; }");
  const auto refusal = [&](const std::function<void(Instance&)>& change) {
    Instance instance = checked.Typical();
    change(instance);
    checked.diagnostics.clear();
    const absl::Status status = checked.Plan(instance).status();
    EXPECT_TRUE(status.ok() || absl::IsInvalidArgument(status)) << status;
    return std::string(status.message());
  };
  EXPECT_EQ(refusal([](Instance& i) {
              i.arguments[0]->dtype = DType::kI64, i.arguments[1]->dtype = DType::kIndex;
            }),
            "");
  EXPECT_EQ(refusal([](Instance& i) { i.arguments[1]->dtype = DType::kU8; }),
            "k: y is u8, but T is i32 from x");
  EXPECT_EQ(refusal([](Instance& i) { i.arguments[2]->dtype = DType::kF64; }),
            "k: a is f64, but it must be f32");
  EXPECT_THAT(refusal([](Instance& i) { i.arguments[0]->rank = 2; }),
              HasSubstr("x has 2 axes, but must have 1"));
  EXPECT_THAT(refusal([](Instance& i) { i.arguments[2].reset(); }), HasSubstr("a is missing"));
  EXPECT_THAT(refusal([](Instance& i) { i.arguments[3].reset(); }), HasSubstr("z must be given"));
  EXPECT_THAT(refusal([](Instance& i) { i.generics["M"] = true; }),
              HasSubstr("no generic called M"));
  EXPECT_THAT(refusal([](Instance& i) { i.arguments[0] = i.arguments[1] = {DType::kF32, 1}; }),
              HasSubstr("T of k must be an integer type"));
  EXPECT_THAT(refusal([](Instance& i) { i.generics["N"] = int64_t{300}; }),
              HasSubstr("test.kiln:1:86: error: 300 does not fit i8"));
  EXPECT_EQ(checked.diagnostics.size(), 1);
}

constexpr std::string_view kHelpers = R"(
  kernel map(x: [n]f32, y: out [n]f32) { parallel i in 0..n { y[i] = x[i]; } }
  kernel add(x: [n]f32, y: out [n]f32) { parallel i in 0..n { y[i] += x[i]; } }
  kernel flip(x: [n]f32, y: out [n]f32) { parallel i in 0..n { y[i] = x[n - 1 - i]; } }
)";

// The plan of a graph with this body, all its arrays given.
ir::Plan GraphPlan(std::string_view body) {
  Checked checked(
      absl::StrCat(kHelpers, "graph g(x: [n]f32, y: out [n]f32, c: bool) {", body, "}"));
  Instance instance = checked.Typical("g");
  instance.arguments.at(1) = {DType::kF32, 1};
  absl::StatusOr<ir::Plan> plan = checked.Plan(instance);
  EXPECT_TRUE(plan.ok()) << plan.status();
  return std::move(plan).value_or(ir::Plan{});
}

TEST(Zeroing, IsDroppedOnlyWhereEveryElementIsSureToBeAssigned) {
  const auto launches = [](std::string_view body) { return Launches(GraphPlan(body)); };
  EXPECT_THAT(launches("map(x, y);"), ElementsAre("map"));
  EXPECT_THAT(launches("var t: [n]f32; map(x, t); copy(t, y);"), ElementsAre("map", "copy"));
  EXPECT_THAT(launches("add(x, y);"), ElementsAre("zero", "add"));
  for (const char* body :
       {"if c { map(x, y); }", "if c { return; } map(x, y);", "for k in 0..n { map(x, y); }",
        "map(x[1..], y[1..]);", "map(y, y);", "let first = y[0]; map(x, y);"}) {
    EXPECT_THAT(launches(body), ElementsAre("zero", "map")) << body;
  }
  EXPECT_THAT(launches("fill(y, 1.0); var a: [n]f32; var b: [n]f32; swap(a, b); map(x, a);"),
              ElementsAre("fill", "zero", "zero", "map"));
  EXPECT_EQ(launches("emit y; map(x, y);").front(), "zero");
}

TEST(Overlap, IdenticalViewsNeedOwnElementsAndNoZeroing) {
  const auto allowed = [](std::string_view body) {
    return std::ranges::all_of(GraphPlan(body).calls.at(0).arrays,
                               &ir::Call::Array::may_be_identical);
  };
  EXPECT_TRUE(allowed("map(x, y);"));
  EXPECT_FALSE(allowed("add(x, y);"));
  EXPECT_FALSE(allowed("flip(x, y); let first = x[0];"));
  EXPECT_FALSE(allowed("flip(x, y);"));
  EXPECT_FALSE(allowed("map(x[.. step -1], y);"));
}

TEST(Overlap, InnerCallsAreComparedOnlyForViewsOfOneArray) {
  EXPECT_EQ(GraphPlan("var t: [n]f32; map(x, t); map(t, y);").calls.size(), 1);
  EXPECT_EQ(GraphPlan("map(y[1..], y[..n - 1]);").calls.size(), 2);
}

TEST(Plans, ShareEqualKernels) {
  const ir::Plan plan = GraphPlan("map(x, y); map(x, y); map(y, y);");
  EXPECT_EQ(Launches(plan).size(), 3);
  EXPECT_EQ(plan.kernels.size(), 1);
}

TEST(Limits, AreRefusedByName) {
  const auto error = [](std::string source) { return Checked(std::move(source)).Rendered(); };
  std::string doubling = "fn g0(x: f32) -> f32 { return x; }";
  std::string chain = doubling;
  std::string deep = doubling;
  std::string blocks = "fn g0(c: bool) {}";
  for (int i = 1; i < 70; ++i) {
    const std::string head = absl::StrCat("fn g", i, "(x: f32) -> f32 { return g", i - 1, "(x)");
    if (i < 60) doubling.insert(0, absl::StrCat(head, " + g", i - 1, "(x); }\n"));
    absl::StrAppend(&chain, head, "; }\n");
    absl::StrAppend(&deep, head, Repeat(" + x", 500), "; }\n");
    absl::StrAppend(&blocks, "fn g", i, "(c: bool) {", Repeat("if c {", 90), "g", i - 1, "(c);",
                    Repeat("}", 91));
  }
  EXPECT_THAT(error(doubling), HasSubstr("grows past 1000000 operations"));
  EXPECT_THAT(error(chain), HasSubstr("calls nest more than 64 deep"));
  EXPECT_THAT(error(deep), HasSubstr("nest more than 1024 deep"));
  EXPECT_THAT(error(blocks), HasSubstr("blocks nest more than 256 deep"));
  EXPECT_THAT(error("kernel k() { unroll for i in 0..1 << 60 {} }"), HasSubstr("grows past"));
  EXPECT_THAT(error("fn f(x: [n]f32) {" + Repeat("let x = x[1..];", 70) + "}"),
              HasSubstr("views of views"));
  EXPECT_THAT(error("kernel k() groups(1) threads(1) { shared s: [1 << 40, 1 << 40]u8; }"),
              HasSubstr("past 256 KiB"));
  EXPECT_THAT(error("kernel k() {" + Repeat("let a = b;\n", 1100) + "}"),
              HasSubstr("more than 1000 problems"));
}

TEST(Limits, LongChainsDoNotNest) {
  std::string source = "kernel k(x: mut [n]i32) { parallel i in 0..n { let v = x[i]; if v < 0 {}";
  for (int i = 0; i < 500; ++i)
    absl::StrAppend(&source, " else if v == ", i, " { x[i] = ", 2 * i, "; }");
  const absl::StatusOr<ir::Plan> plan = Checked(source + "} }").Plan();
  EXPECT_TRUE(plan.ok()) << plan.status();
}

TEST(LowerFunction, GivesOneBodyThatEndsInItsResult) {
  const Checked checked("fn twice<T>(x: T) -> T { return x + x; }");
  const absl::StatusOr<ir::Function> function =
      LowerFunction(checked.module, "twice", {{DType::kF64}});
  ASSERT_TRUE(function.ok()) << function.status();
  const ir::Instruction& last = function->body.instructions.back();
  EXPECT_EQ(last.op, ir::Op::kYield);
  EXPECT_EQ(function->types[last.operands[0]].dtype, DType::kF64);
  EXPECT_FALSE(LowerFunction(checked.module, "twice", {{DType::kBool}}).ok());
  EXPECT_FALSE(LowerFunction(checked.module, "other", {{DType::kF32}}).ok());
}

// Exchanges a few of the module's leaves, names and operators. The result is still well formed.
void Scramble(v1::Module& module, std::mt19937& random) {
  const auto pick = [&] {
    return module.mutable_expressions(random() % module.expressions_size());
  };
  const auto leaf = [](const v1::Expression& e) {
    return e.has_integer() || e.has_real() || e.has_boolean() ||
           (e.has_name() && e.name().generics().empty());
  };
  for (size_t changes = 1 + random() % 2, tries = 0; changes > 0 && tries < 1000; ++tries) {
    v1::Expression& a = *pick();
    const v1::Expression b = *pick();
    if (leaf(a) && leaf(b)) {
      a = b;
    } else if (a.has_call() && b.has_call()) {
      a.mutable_call()->set_callee(b.call().callee());
    } else if (a.has_binary() && b.has_binary()) {
      a.mutable_binary()->set_op(b.binary().op());
    } else {
      continue;
    }
    --changes;
  }
}

// KILN_SCRAMBLES sets how many variants of each program are tried.
TEST(ScrambledPrograms, GiveDiagnosticsOrAValidPlan) {
  std::vector<std::string> sources = ManualExamples();
  for (const auto& entry : std::filesystem::recursive_directory_iterator("tests/golden")) {
    if (entry.path().extension() == ".kiln") sources.push_back(ReadText(entry.path()));
  }
  const char* wanted = std::getenv("KILN_SCRAMBLES");  // NOLINT(concurrency-mt-unsafe)
  int plans = 0;
  for (const std::string& source : sources) {
    const Checked original(source);
    for (int seed = 0; seed < (wanted ? std::stoi(wanted) : 10); ++seed) {
      std::mt19937 random(seed);
      v1::Module module = original.module;
      Scramble(module, random);
      if (!lang::ValidateModule(module).ok()) continue;
      lang::Diagnostics diagnostics;
      for (const v1::Signature& signature : CheckModule(module, diagnostics)) {
        const absl::Status status =
            Instantiate(module, TypicalInstance(module, signature), {}, diagnostics).status();
        ASSERT_TRUE(status.ok() || absl::IsInvalidArgument(status))
            << status << lang::Print(module);
        plans += status.ok() ? 1 : 0;
      }
    }
  }
  EXPECT_GT(plans, 100);
}

}  // namespace
}  // namespace kiln::check
