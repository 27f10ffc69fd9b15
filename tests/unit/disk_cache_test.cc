#include "daemon/disk_cache.h"

#include <cstdlib>
#include <fstream>
#include <set>
#include <string>

#include "compiler/codegen.h"
#include "compiler/encoding.h"
#include "gtest/gtest.h"

namespace kiln::daemon {
namespace {

namespace fs = std::filesystem;

class DiskCacheTest : public testing::Test {
 protected:
  static constexpr int64_t kBlock = 4096;

  DiskCacheTest() { EXPECT_NE(mkdtemp(name_.data()), nullptr); }
  ~DiskCacheTest() override { fs::remove_all(name_); }

  fs::path directory() const { return name_; }

 private:
  std::string name_ = testing::TempDir() + "kiln-XXXXXX";
};

TEST_F(DiskCacheTest, EveryCutAndEveryFlippedBitIsAMiss) {
  DiskCache cache(directory(), 1 << 20);
  cache.Store("a", "entry");
  const fs::path path = fs::directory_iterator(directory())->path();
  std::string whole;
  std::ifstream(path) >> whole;
  for (size_t i = 0; i < whole.size(); ++i) {
    std::ofstream(path) << whole.substr(0, i);
    EXPECT_EQ(cache.Find("a"), std::nullopt);
    std::string flipped = whole;
    flipped[i] = static_cast<char>(flipped[i] ^ (1 << (i % 8)));
    std::ofstream(path) << flipped;
    EXPECT_EQ(cache.Find("a"), std::nullopt);
  }
  std::ofstream(path) << whole;
  EXPECT_EQ(cache.Find("a"), "entry");
}

TEST_F(DiskCacheTest, DropsTheLeastRecentlyUsed) {
  DiskCache cache(directory(), 8 * kBlock);
  for (const char* key : {"a", "b", "c", "d", "e", "f", "g", "h"}) cache.Store(key, key);
  EXPECT_EQ(cache.Find("a"), "a");
  DiskCache::LastUse long_ago;
  cache.Touch("c", long_ago);
  cache.Store("i", "i");
  cache.Store("too large", std::string(5 * kBlock, 'x'));
  std::string kept;
  for (const char* key : {"a", "b", "c", "d", "e", "f", "g", "h", "i", "too large"}) {
    kept += cache.Find(key).value_or("");
  }
  EXPECT_EQ(kept, "acefghi");
}

TEST_F(DiskCacheTest, ALowerCapRemovesWhatIsItsOwnAndNothingElse) {
  const std::string hash = Hash("x");
  const std::set<fs::path> foreign = {"notes.txt", hash, "my.kiln-cache",
                                      hash + ".kiln-cache.backup",
                                      std::string(64, 'z') + ".kiln-cache"};
  for (const fs::path& name : foreign) std::ofstream(directory() / name) << "theirs";
  std::ofstream(directory() / (hash + ".kiln-cache-Ab3dEf")) << "its writer died";
  DiskCache(directory(), 1 << 20).Store("a", "entry");
  const DiskCache cache(directory(), 1);
  std::set<fs::path> left;
  for (const auto& entry : fs::directory_iterator(directory()))
    left.insert(entry.path().filename());
  EXPECT_EQ(left, foreign);
}

TEST_F(DiskCacheTest, AFolderThatCannotBeWrittenIsAMiss) {
  std::ofstream(directory() / "file") << "";
  DiskCache cache(directory() / "file" / "cache", 1 << 20);
  cache.Store("a", "entry");
  EXPECT_EQ(cache.Find("a"), std::nullopt);
}

TEST(Encoding, TellsValuesApartAndRefusesWhatIsCutOff) {
  using codegen::Encode;
  EXPECT_NE(Encode(ir::Target{}), Encode(ir::Target{.lavapipe = true}));
  EXPECT_NE(Encode(std::string("ab"), std::string("c")),
            Encode(std::string("a"), std::string("bc")));
  codegen::Program program = {.spirv = {1, 2}, .sites = {{.owner = "k", .text = {"a", "b"}}}};
  program.prologue.tables = {{ir::Scalar::Index(-3)}};
  program.prologue.body.instructions.push_back({.op = ir::Op::kIf, .blocks = {{{7}}, {}}});
  const std::string bytes = Encode(program);
  codegen::Program read;
  ASSERT_TRUE(codegen::Decode(bytes, read));
  EXPECT_EQ(read.prologue.tables, program.prologue.tables);
  EXPECT_EQ(Encode(read), bytes);
  for (size_t size = 0; size < bytes.size(); ++size) {
    EXPECT_FALSE(codegen::Decode(bytes.substr(0, size), read));
  }
}

}  // namespace
}  // namespace kiln::daemon
