#pragma once

#include <fstream>
#include <sstream>
#include <string>
#include <string_view>

#include "absl/strings/str_join.h"
#include "compiler/lang/parser.h"
#include "compiler/lang/validate.h"
#include "gtest/gtest.h"

namespace kiln::lang {

inline std::string ReadTestFile(const std::string& name) {
  const std::ifstream file("tests/unit/lang/" + name);
  EXPECT_TRUE(file.is_open()) << name;
  std::ostringstream text;
  text << file.rdbuf();
  return text.str();
}

inline v1::Module ParseClean(std::string_view source) {
  Diagnostics diagnostics;
  v1::Module module = Parse(source, "test.kiln", diagnostics);
  EXPECT_EQ(absl::StrJoin(Render(diagnostics, "test.kiln", source), "\n"), "");
  EXPECT_EQ(ValidateModule(module), absl::OkStatus());
  return module;
}

inline std::string Repeat(std::string_view text, int count) {
  std::string result;
  for (int i = 0; i < count; ++i) result += text;
  return result;
}

}  // namespace kiln::lang
