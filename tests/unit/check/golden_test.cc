// Each tests/golden/{plans,errors,shaders,wgsl,llvm}/NAME.kiln has its expected output in NAME.txt.
// To rewrite those, run with KILN_UPDATE_GOLDEN=1.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <sstream>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "compiler/codegen.h"
#include "compiler/ir/print.h"
#include "compiler/lang/parser.h"
#include "compiler/targets.h"
#include "tests/unit/check/harness.h"

namespace kiln::check {

Checked::Checked(std::string text, std::string_view file)
    : source(std::move(text)), module(lang::Parse(source, file, diagnostics)) {
  if (!lang::HasErrors(diagnostics)) signatures = CheckModule(module, diagnostics);
}

std::string Checked::Rendered() const {
  return absl::StrJoin(lang::Render(diagnostics, module.name(), source), "\n");
}

Instance Checked::Typical(std::string_view entry) const {
  const absl::StatusOr<const v1::Signature*> signature = FindEntry(signatures, entry);
  EXPECT_TRUE(signature.ok()) << signature.status() << Rendered();
  return signature.ok() ? TypicalInstance(module, **signature) : Instance{};
}

absl::StatusOr<ir::Plan> Checked::Plan(const Instance& instance) {
  if (lang::HasErrors(diagnostics)) return absl::InvalidArgumentError(Rendered());
  return Instantiate(module, instance, {}, diagnostics);
}

std::string ReadText(const std::filesystem::path& path) {
  return (std::ostringstream() << std::ifstream(path).rdbuf()).str();
}

namespace {

std::vector<std::string> Programs(std::string_view folder) {
  std::vector<std::string> paths;
  for (const auto& entry : std::filesystem::directory_iterator(folder)) {
    if (entry.path().extension() == ".kiln") paths.push_back(entry.path());
  }
  std::ranges::sort(paths);
  return paths;
}

std::string Stem(const testing::TestParamInfo<std::string>& info) {
  return std::filesystem::path(info.param).stem();
}

void ExpectGolden(std::filesystem::path path, const std::string& actual) {
  path.replace_extension(".txt");
  // NOLINTNEXTLINE(concurrency-mt-unsafe): the tests have one thread.
  if (std::getenv("KILN_UPDATE_GOLDEN") != nullptr) std::ofstream(path) << actual;
  EXPECT_EQ(actual, ReadText(path)) << path;
}

std::string PrintAll(const ir::Plan& plan) {
  std::string text = ir::Print(plan);
  for (const ir::Call& call : plan.calls) {
    absl::StrAppend(&text, "call ", call.callee);
    for (const ir::Call::Array& array : call.arrays) {
      absl::StrAppend(&text, array.written ? " mut " : " ", array.name,
                      array.may_be_identical ? "" : "!");
    }
    text += "\n";
  }
  for (const ir::Kernel& kernel : plan.kernels) text += ir::Print(kernel);
  return text;
}

using GoldenPlans = testing::TestWithParam<std::string>;

TEST_P(GoldenPlans, Match) {
  Checked checked(ReadText(GetParam()), std::filesystem::path(GetParam()).filename().string());
  ASSERT_EQ(checked.Rendered(), "");
  std::vector<std::string> texts;
  for (const v1::Signature& signature : checked.signatures) {
    const absl::StatusOr<ir::Plan> plan = checked.Plan(signature.name());
    ASSERT_TRUE(plan.ok()) << plan.status();
    texts.push_back(PrintAll(*plan));
  }
  ExpectGolden(GetParam(), absl::StrJoin(texts, "\n"));
}

INSTANTIATE_TEST_SUITE_P(, GoldenPlans, testing::ValuesIn(Programs("tests/golden/plans")), Stem);

using GoldenShaders = testing::TestWithParam<std::string>;

// The lowered IR of the entry's last kernel, then its GLSL from the end of the preamble on.
TEST_P(GoldenShaders, Match) {
  const absl::StatusOr<ir::Plan> plan = Checked(ReadText(GetParam())).Plan();
  ASSERT_TRUE(plan.ok()) << plan.status();
  const ir::Kernel& kernel = plan->kernels.back();
  const absl::StatusOr<codegen::Program> program = codegen::Compile(
      kernel, codegen::TypicalSpecialization(kernel), {}, {.keep_text = true, .revalidate = true});
  ASSERT_TRUE(program.ok()) << program.status();
  ExpectGolden(GetParam(),
               program->ir + program->source.substr(program->source.find("\nlayout(local_size")));
}

INSTANTIATE_TEST_SUITE_P(, GoldenShaders, testing::ValuesIn(Programs("tests/golden/shaders")),
                         Stem);

using GoldenWgsl = testing::TestWithParam<std::string>;

// The WGSL that a device gets for the entry's last kernel, from the end of the preamble on.
TEST_P(GoldenWgsl, Match) {
  const absl::StatusOr<ir::Plan> plan = Checked(ReadText(GetParam())).Plan();
  ASSERT_TRUE(plan.ok()) << plan.status();
  const ir::Kernel& kernel = plan->kernels.back();
  const absl::StatusOr<codegen::Program> program = codegen::Compile(
      kernel, codegen::TypicalSpecialization(kernel), codegen::WgslTarget(), {.revalidate = true});
  ASSERT_TRUE(program.ok()) << program.status();
  ExpectGolden(GetParam(), program->source.substr(program->source.find("@group(0) @binding(2)")));
}

INSTANTIATE_TEST_SUITE_P(, GoldenWgsl, testing::ValuesIn(Programs("tests/golden/wgsl")), Stem);

using GoldenLlvm = testing::TestWithParam<std::string>;

// What `cpu` gets for the entry's last kernel on a processor with AVX2.
TEST_P(GoldenLlvm, Match) {
  const absl::StatusOr<ir::Plan> plan = Checked(ReadText(GetParam())).Plan();
  ASSERT_TRUE(plan.ok()) << plan.status();
  const ir::Kernel& kernel = plan->kernels.back();
  const absl::StatusOr<codegen::Program> program = codegen::Compile(
      kernel, codegen::TypicalSpecialization(kernel), codegen::CpuTarget(8), {.revalidate = true});
  ASSERT_TRUE(program.ok()) << program.status();
  ExpectGolden(GetParam(), program->source);
}

INSTANTIATE_TEST_SUITE_P(, GoldenLlvm, testing::ValuesIn(Programs("tests/golden/llvm")), Stem);

TEST(Tiles, AreNotConvertedBetweenTypesOfDifferentDepths) {
  const absl::StatusOr<ir::Plan> plan = Checked(R"(
kernel k(a: [16, 32]i8, b: mut [16, 32]f16) groups(1) threads(32) {
  tile_store(b, 0, 0, f16(tile_load<tile_a<i8, 16, 32>>(a, 0, 0)));
})")
                                            .Plan();
  ASSERT_TRUE(plan.ok()) << plan.status();
  const ir::Kernel& kernel = plan->kernels.back();
  const auto compile = [&](int depth) {
    ir::Target target;
    target.tiles = {{16, 16, 16}, {16, 16, depth, ir::DType::kI8, ir::DType::kI32}};
    return codegen::Compile(kernel, codegen::TypicalSpecialization(kernel), target, {}).status();
  };
  EXPECT_EQ(compile(16), absl::OkStatus());
  EXPECT_EQ(compile(32).code(), absl::StatusCode::kUnimplemented);
}

using GoldenErrors = testing::TestWithParam<std::string>;

TEST_P(GoldenErrors, Match) {
  const Checked checked(ReadText(GetParam()),
                        std::filesystem::path(GetParam()).filename().string());
  EXPECT_TRUE(lang::HasErrors(checked.diagnostics));
  ExpectGolden(GetParam(), checked.Rendered() + "\n");
}

INSTANTIATE_TEST_SUITE_P(, GoldenErrors, testing::ValuesIn(Programs("tests/golden/errors")), Stem);

}  // namespace
}  // namespace kiln::check
