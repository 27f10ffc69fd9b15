// Runs a traced entry twice on a real kilnd: from its IR, and from the text that it prints.
#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <source_location>
#include <string>
#include <vector>

#include "kiln/dsl.h"
#include "tests/unit/client_fixture.h"

namespace kiln::dsl {

using ::testing::ElementsAre;
using ::testing::ElementsAreArray;

template <typename T>
HostArray Host(const std::vector<T>& values) {
  return HostArray(values, {values.size()});
}

// "FILE:LINE:" for the line `below` lines after the caller's.
inline std::string Line(int below, std::source_location at = std::source_location::current()) {
  return at.file_name() + (":" + std::to_string(at.line() + below)) + ":";
}

// The message of the error that `action` throws.
inline std::string Failure(const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    return error.reason() + " " + error.what();
  }
  return "no error";
}

class DslTest : public DaemonTest {
 protected:
  // `given` is for the first parameters. Both forms must give the same, and no warning.
  Result Both(const internal::AnyEntry& entry, const std::vector<Argument>& given = {}) const {
    SCOPED_TRACE(entry.text());
    Arguments arguments;
    for (const Argument& argument : given) {
      arguments.emplace_back(entry.parameter_names().at(arguments.size()), argument);
    }
    const Module traced = entry.Load(gpu);
    EXPECT_THAT(traced.warnings(), ::testing::IsEmpty());
    Result result = traced.Run(entry.name(), arguments);
    EXPECT_EQ(Digest(result), Digest(gpu.Compile(entry.text()).Run(entry.name(), arguments)));
    return result;
  }

  // The first array that comes back.
  template <typename T>
  std::vector<T> First(const internal::AnyEntry& entry,
                       const std::vector<Argument>& given = {}) const {
    return Both(entry, given).arrays.at(0).array.ToVector<T>();
  }

  Client gpu{daemon->address()};

 private:
  static std::vector<std::string> Digest(const Result& result) {
    std::vector<std::string> lines = result.prints;
    const auto add = [&](const std::string& name, const HostArray& array) {
      std::string& line = lines.emplace_back(name + ToString(array.shape()));
      for (size_t i = 0; i < array.size(); ++i) line += " " + ToString(array.at(i));
    };
    for (const auto& [name, array] : result.arrays) add(name, array);
    for (const Snapshot& snapshot : result.snapshots) add(snapshot.name, snapshot.array);
    return lines;
  }
};

}  // namespace kiln::dsl
