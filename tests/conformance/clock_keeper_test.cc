#include "backends/clock_keeper.h"

#include <chrono>
#include <fstream>
#include <iterator>

#include "tests/conformance/fixture.h"

namespace kiln::backend {
namespace {

TEST(ClockKeeperTest, KeepsOneProcessForEachSpellOfWork) {
  const std::string log = ScratchDirectory() / "log";
  const auto logged = [&] {
    std::ifstream file(log);
    return std::string(std::istreambuf_iterator(file), {});
  };
  const auto now = ClockKeeper::Clock::now();
  {
    ClockKeeper keeper({"/bin/sh", "-c", R"(echo begin >>"$0"; cat; echo end >>"$0")", log},
                       std::chrono::hours(1));
    EXPECT_FALSE(keeper.Tidy(now));
    keeper.NoteWork();
    EXPECT_TRUE(keeper.Tidy(now + std::chrono::minutes(59)));
    keeper.NoteWork();
    EXPECT_FALSE(keeper.Tidy(now + std::chrono::hours(2)));
    EXPECT_EQ(logged(), "begin\nend\n");
    keeper.NoteWork();
  }
  EXPECT_EQ(logged(), "begin\nend\nbegin\nend\n");
}

}  // namespace
}  // namespace kiln::backend
