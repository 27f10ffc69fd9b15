#include "compiler/lang/parser.h"

#include <random>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "compiler/lang/limits.h"
#include "compiler/lang/printer.h"
#include "compiler/lang/text.h"
#include "gmock/gmock.h"
#include "tests/unit/lang/helpers.h"

namespace kiln::lang {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::StartsWith;

// Each as `line:column message`.
std::vector<std::string> Errors(std::string_view source) {
  Diagnostics diagnostics;
  Parse(source, "test.kiln", diagnostics);
  std::vector<std::string> errors;
  for (const Diagnostic& error : diagnostics) {
    errors.push_back(absl::StrCat(error.line, ":", error.column, " ", error.message));
  }
  return errors;
}

std::vector<std::string> Rendered(std::string_view source) {
  Diagnostics diagnostics;
  Parse(source, "a.kiln", diagnostics);
  return Render(diagnostics, "a.kiln", source);
}

std::string InKernel(std::string_view body) { return absl::StrCat("kernel k() {\n", body, "\n}"); }

std::string Reprinted(std::string_view body) { return Print(ParseClean(InKernel(body))); }

TEST(Parse, GrammarPrintsAsItIsWritten) {
  const std::string source = ReadTestFile("grammar.kiln");
  EXPECT_EQ(Print(ParseClean(source)), source);
}

TEST(Parse, PartsPrintAlone) {
  const v1::Module module = ParseClean(ReadTestFile("tour.kiln"));
  const v1::Function& saxpy = module.functions(1);
  EXPECT_EQ(PrintSignature(module, saxpy), "kernel saxpy(a: f32, x: [n]f32, y: mut [n]f32)");
  EXPECT_EQ(PrintType(module, saxpy.parameters(1).type()), "[n]f32");
  EXPECT_EQ(PrintExpression(module, module.constants(0).value()), "0.70710678");
}

TEST(Parse, SpellingsOfTheSameThing) {
  const std::vector<std::pair<std::string, std::string>> pairs = {
      {"x = a || b && c == d | e ^ f & g << h + i * -j.k;",
       "x = a || (b && (c == (d | (e ^ (f & (g << (h + (i * (-(j.k))))))))));"},
      {"x = a - b - c / d / e;", "x = (a - b) - ((c / d) / e);"},
      {"x = y[a + 1..b * 2];", "x = y[(a + 1)..(b * 2)];"},
      {"x = y[1..];", "x = y[1 ..];"},
      {"x = [0xFf, 0b1_01, 1_000, +7];", "x = [255, 5, 1000, 7];"},
      {"x = [1., .5, 1e-4, 2.E+1, 1_0.2_5];", "x = [1.0, 0.5, 0.0001, 20.0, 10.25];"},
      {"f<a, b,>(c, d[e,], [g,],);", "f<a, b>(c, d[e], [g]);"},
      {"var x: vec<vec<f32, 2>>= y;", "var x: vec<vec<f32, 2> > = y;"},
      {"f(a<b, c>d, a<b>>c, a < b, c > (d));", "f((a<b), (c>d), (a<(b>>c)), (a<b), (c>d));"},
      {"x = a<b && c>(d);", "x = (a < b) && (c > d);"},
      {"x = i < f<T>(y);", "x = i < (f<T>(y));"},
      {"assert c;", "assert(c);"},
      {"assert (a) && b, \"text\";", "assert(a && b, \"text\",);"},
      {"emit u;", "emit u = u;"},
      {"x/* a */max=-1;; // b", "x max= -1;"},
  };
  for (const auto& [one, other] : pairs) EXPECT_EQ(Reprinted(one), Reprinted(other)) << one;
}

TEST(Parse, PositionsCoverTheFirstLine) {
  const v1::Module module = ParseClean("const A = /* é */ (b + c) * f(d,\n  e);");
  const v1::Position& whole = module.expressions(module.constants(0).value() - 1).position();
  EXPECT_EQ(whole.line(), 1);
  EXPECT_EQ(whole.column(), 19);
  EXPECT_EQ(whole.length(), 14);
}

TEST(Parse, ErrorsSayHowToFixThem) {
  std::vector<std::string> cases = absl::StrSplit(ReadTestFile("errors.txt"), "====\n");
  cases.erase(cases.begin());
  ASSERT_THAT(cases, testing::Not(IsEmpty()));
  for (const std::string& text : cases) {
    const std::vector<std::string_view> parts =
        absl::StrSplit(absl::StripSuffix(text, "\n"), "\n--> ");
    std::string_view source = parts.front();
    const bool body = absl::ConsumePrefix(&source, "... ");
    std::vector<testing::Matcher<std::string>> expected;
    for (const std::string_view error : std::span(parts).subspan(1)) {
      const size_t words = error.find(' ') + 1;
      expected.emplace_back(
          AllOf(StartsWith(error.substr(0, words)), HasSubstr(error.substr(words))));
    }
    EXPECT_THAT(Errors(body ? InKernel(source) : std::string(source)),
                testing::ElementsAreArray(expected))
        << source;
  }
}

TEST(Parse, FilesAsPeopleSaveThem) {
  const std::string clean = "// cafe\n" + ReadTestFile("tour.kiln");
  const std::string expected = ParseClean(clean).SerializeAsString();
  for (const std::string& source : {
           absl::StrCat(kByteOrderMark, clean),
           absl::StrReplaceAll(clean, {{"\n", "\r\n"}}),
           absl::StrReplaceAll(clean, {{"\n", "\r"}}),
           absl::StrReplaceAll(clean, {{" ", "\t"}}),
           absl::StrReplaceAll(clean, {{" ", "\u00A0"}}),
           absl::StrReplaceAll(clean, {{"cafe", "“café” 🔥"}}),
       }) {
    EXPECT_TRUE(ParseClean(source).SerializeAsString() == expected) << source;
  }
}

TEST(Parse, OtherEncodingsAreNamed) {
  using std::string_view_literals::operator""sv;
  for (const std::string_view source : {"\xFF\xFEk\0"sv, "\xFE\xFF\0k"sv, "k\0e\0"sv, "\0k\0e"sv}) {
    EXPECT_THAT(Errors(source), ElementsAre(HasSubstr("UTF-16")));
  }
  // Latin-1, an overlong form, a surrogate, past U+10FFFF, and a character cut short.
  for (const std::string_view bytes :
       {"\xE9 x", "\xC0\x80", "\xED\xA0\x80", "\xF4\x90\x80\x80", "\xE2\x82"}) {
    EXPECT_THAT(Errors(absl::StrCat("\n// é", bytes)),
                ElementsAre(AllOf(StartsWith("2:5 "), HasSubstr("not valid UTF-8"))));
  }
}

TEST(Parse, AnyFileNameGivesAValidModule) {
  Diagnostics diagnostics;
  EXPECT_EQ(Parse("", "caf\xE9\n.kiln", diagnostics).name(), "caf\\xE9\\n.kiln");
  EXPECT_EQ(ValidateModule(Parse("", Repeat("é", kMaxTextBytes), diagnostics)), absl::OkStatus());
}

TEST(Parse, LimitsAreExact) {
  const auto check = [](const auto& make, int limit, std::string_view words) {
    ParseClean(Print(ParseClean(make(limit))));
    EXPECT_THAT(Errors(make(limit + 1)), ElementsAre(HasSubstr(words)));
  };
  const auto nested = [](std::string_view open, std::string_view close) {
    return [=](int n) {
      return absl::StrCat("const A = ", Repeat(open, n - 1), "x", Repeat(close, n - 1), ";");
    };
  };
  for (const auto& make : {nested("", " + x"), nested("x - (", ")"), nested("!", ""),
                           nested("f(", ")"), nested("f<", ">()"), nested("", "[0]")}) {
    check(make, kMaxExpressionDepth, "deep");
    EXPECT_THAT(Errors(make(20'000)), ElementsAre(HasSubstr("deep")));
  }
  EXPECT_THAT(Errors(nested("(", ")")(20'000)), ElementsAre(HasSubstr("deep")));
  check([](int n) { return InKernel(Repeat("if x {", n) + Repeat("}", n)); }, kMaxStatementDepth,
        "nested");
  check([](int n) { return "const " + Repeat("a", n) + " = 1;"; }, kMaxNameBytes, "limit");
  check([](int n) { return InKernel("print(\"" + Repeat("a", n) + "\");"); }, kMaxTextBytes,
        "limit");
  EXPECT_THAT(Errors(std::string(kMaxSourceBytes + 1, ' ')), ElementsAre(HasSubstr("4 MiB")));
  ParseClean(InKernel("if x {}" + Repeat(" else if x {}", 10 * kMaxStatementDepth)));
}

TEST(Parse, KeepsTheEarliestErrors) {
  const std::vector<std::string> errors = Errors(InKernel(Repeat("x = ;\nx = 1f;\n", 5000)));
  ASSERT_EQ(errors.size(), kMaxDiagnostics + 1);
  EXPECT_THAT(errors[kMaxDiagnostics - 1], StartsWith(absl::StrCat(kMaxDiagnostics + 1, ":5 ")));
  EXPECT_THAT(errors.back(), HasSubstr("only the first 1000"));
}

TEST(Parse, DamagedSourceGivesErrorsOrAValidModule) {
  const std::vector<std::string> functions = absl::StrSplit(ReadTestFile("grammar.kiln"), "\n\n");
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed)
  int accepted = 0;
  for (int trial = 0; trial < 1500; ++trial) {
    std::string source = functions[random() % functions.size()];
    const size_t from = random() % source.size();
    const std::string piece = source.substr(from, random() % 6);
    const size_t to = random() % source.size();
    source.replace(to, random() % 6, piece);
    Diagnostics diagnostics;
    const v1::Module module = Parse(source, "", diagnostics);
    for (const std::string& text : Render(diagnostics, "", source)) {
      ASSERT_EQ(ValidUtf8Prefix(text), text.size()) << source;
    }
    if (HasErrors(diagnostics)) continue;
    ++accepted;
    ASSERT_EQ(ValidateModule(module), absl::OkStatus()) << source;
    ASSERT_EQ(Print(ParseClean(Print(module))), Print(module)) << source;
  }
  EXPECT_GT(accepted, 50);
}

TEST(Render, CaretFollowsTabsAndAccents) {
  EXPECT_THAT(Rendered("\xEF\xBB\xBF\r\n\tconst /* é */\tA = 1.0f;\r\n"),
              ElementsAre(AllOf(StartsWith("a.kiln:2:20: error: a number has no suffix"),
                                testing::EndsWith("\n\tconst /* é */\tA = 1.0f;"
                                                  "\n\t             \t    ^~~~"))));
}

TEST(Render, ShowsAWindowOfALongLine) {
  const std::string padding(5000, ' ');
  const std::vector<std::string> lines =
      absl::StrSplit(Rendered(padding + "const A = ;" + padding).at(0), '\n');
  ASSERT_EQ(lines.size(), 3);
  EXPECT_LT(lines[1].size(), 130);
  EXPECT_EQ(lines[1].find(';'), lines[2].find('^'));
}

TEST(Render, ControlCharactersDoNotReachTheTerminal) {
  EXPECT_THAT(Rendered("\x1B // \u2028"),
              ElementsAre("a.kiln:1:1: error: unexpected character '\\u{1B}' (U+001B)\n"
                          "\uFFFD // \uFFFD\n^"));
}

TEST(Render, PlacesOutsideTheSource) {
  const Diagnostics diagnostics = {{Diagnostic::Severity::kWarning, 0, 0, 0, "a\nb"},
                                   {Diagnostic::Severity::kError, 9, 1, 1, "c"},
                                   {Diagnostic::Severity::kError, 1, 99, 1, "d"},
                                   {Diagnostic::Severity::kError, 1, 2, 0xFFFFFFFF, "e"}};
  EXPECT_THAT(Render(diagnostics, "f", "xyz"),
              ElementsAre("f: warning: a\\nb", "f:9:1: error: c", "f:1:99: error: d",
                          "f:1:2: error: e\nxyz\n ^~"));
  EXPECT_TRUE(HasErrors(diagnostics));
  EXPECT_FALSE(HasErrors(std::span(diagnostics).first(1)));
}

}  // namespace
}  // namespace kiln::lang
