// Every error names the line of the C++.

#include <thread>

#include "tests/unit/dsl/fixture.h"

namespace kiln::dsl {
namespace {

using X = const Mut<int, 1>&;
using Body = std::function<void(Mut<int, 1>)>;

// Whether the message has that reason, then that place, and somewhere that text.
auto Says(const std::string& reason, const std::string& line, const std::string& text) {
  return ::testing::AllOf(::testing::StartsWith(reason + " " + line), HasSubstr(text));
}

// Tracing `body`, which must be on the caller's line, fails there.
void Refused(const std::string& text, const Body& body,
             std::source_location at = std::source_location::current()) {
  EXPECT_THAT(Failure([&] { Kernel("k", body); }), Says("TRACE_ERROR", Line(0, at), text));
}

TEST_F(DslTest, TracingRefusesMistakes) {
  // clang-format off
  Refused("300 does not fit u8", [](X x) { Cast<uint8_t>(x[0]) + 300; });
  Refused("-1 does not fit u32", [](X x) { Cast<uint32_t>(x[0]) + -1; });
  Refused("does not fit f32", [](X x) { Max(Cast<float>(x[0]), 1e39); });
  Refused("does not fit f16", [](X x) { Cast<Float16>(x[0]) * 65520; });
  Refused("has no axis 1", [](X x) { x.shape(1); });
  Refused("can depend only on", [](X x) { x.HasShape(Cast<int64_t>(x[0])); });
  Refused("depends on itself", [](X x) { x.HasShape(x.len() + 1); });
  Refused("stated already", [](X x) { x.HasShape(1), x.HasShape(2); });
  Refused("is for parameters", [](X x) { x[Range()].HasShape(1); });
  Refused("out of this block", [](X x) { If(true, [&] { x.HasShape(1); }); });
  Refused("before every statement", [](X x) { x[0] = 1, Grid({1}, {1}); });
  Refused("a grid already", [](X /*x*/) { Grid(1, {1, 1, 1}), Grid(1, 1); });
  Refused("a start and an end", [](X /*x*/) { For(Range(), [](Index /*i*/) {}); });
  Refused("make k a kiln::Graph", [](X x) { Emit("x", x); });
  Refused("must be UTF-8", [](X /*x*/) { Print("\xff"); });
  Refused("at least one element", [](X /*x*/) { Table(std::vector<int>()); });
  Refused("'a(); b' cannot be a name", [](X x) { Std("a(); b")(x); });
  Refused("'' cannot be a name", [](X /*x*/) { Kernel("", [] {}); });
  Refused("the list names 2", [](X /*x*/) { Kernel("k", {"a", "b"}, [](Index /*a*/) {}); });
  Refused("reserved word", [](X /*x*/) { Graph("g", [] { Return({{"for", 1}}); }); });
  Refused("at once", [](X x) { auto c = If(true, [] {}); x[0] = 1; std::move(c).Else([] {}); });
  Refused("another kernel", [](X x) { Kernel("inner", [&] { x[0] = 1; }); });
  Refused("nest more than", [](X /*x*/) { std::function<void()> f = [&] { If(true, f); }; f(); });
  // clang-format on
}

TEST_F(DslTest, AValueCannotEscape) {
  std::optional<Value<int>> kept;
  const auto leak = [&](Mut<int, 1> x) {
    If(x[0] > 0, [&] { kept.emplace(x[1] * 2); });
    x[0] = *kept + 1;
  };
  const std::string message = Failure([&] { Kernel("k", leak); });
  EXPECT_THAT(message, Says("TRACE_ERROR", Line(-3), "made at " + Line(-4)));
  EXPECT_THAT(Failure([&] { -*kept; }), Says("TRACE_ERROR", Line(0), "tracing no kernel"));
  Refused("another kernel", [&](X x) { x[0] = *kept; });

  const Kernel kernel("k", [](Out<int, 0> y) {
    Var<int> v = 3;
    const Var<int> w = 4;
    std::string elsewhere;
    std::jthread([&] { elsewhere = Failure([&] { v = w; }); }).join();
    EXPECT_THAT(elsewhere, Says("TRACE_ERROR", Line(-1), "on its thread"));
    y() = v;
  });
  EXPECT_THAT(First<int>(kernel), ElementsAre(3));
}

// This global is constructed before the kernel that it calls.
// NOLINTBEGIN(bugprone-throwing-static-initialization)
extern const Kernel<void()> late;
const std::string early = Failure([] { Graph("early", [] { late(); }); });
const std::string early_line = Line(-1);
const Kernel<void()> late("late", [] {});
// NOLINTEND(bugprone-throwing-static-initialization)

TEST_F(DslTest, AGlobalThatIsNotConstructedYetIsRefused) {
  EXPECT_THAT(early, Says("TRACE_ERROR", early_line, "not constructed yet"));
}

TEST_F(DslTest, AnExceptionLeavesTheTracerClean) {
  const auto fail = [] { For(2, [](Index /*i*/) { throw std::logic_error("mine"); }); };
  EXPECT_THROW(Kernel("k", fail), std::logic_error);
  EXPECT_THAT(Failure([] { Barrier(); }), HasSubstr("tracing no kernel"));

  const Kernel kernel("k", [&](Out<int, 0> y) {
    y() = 1;
    EXPECT_THROW(If(true, [&] { y() = 50, fail(); }), std::logic_error);
    EXPECT_THROW(Kernel("inner", fail), std::logic_error);
    y() += 1;
  });
  EXPECT_THAT(First<int>(kernel), ElementsAre(2));
}

Value<int> InAnotherFile(const In<int, 1>& x, const Index& at);
Value<int> WrongInAnotherFile();

TEST_F(DslTest, TheDaemonNamesTheLine) {
  // Not inside a macro, all of whose arguments count as being on its last line.
  const auto fails = [&](const std::string& reason, const std::string& line,
                         const std::string& text, const Body& body) {
    const Kernel kernel("k", {"x"}, body);
    EXPECT_THAT(Failure([&] { kernel.Launch(gpu, gpu.Zeros<int>({2})).Wait(); }),
                Says(reason, line, text));
  };
  fails("INDEX_OUT_OF_RANGE", Line(2), "for x, which has extent 2", [](X x) {
    Parallel(3, [&](Index i) {
      const Value<int> loaded = x[i];
      x[i] = loaded * loaded;
    });
  });
  fails("INDEX_OUT_OF_RANGE", Line(3), "for scratch", [](X x) {
    const Local<int, 1> scratch(2);
    scratch.SetName("scratch");
    Parallel(2, [&](Index i) { scratch[i + 1] = x[i]; });
  });
  fails("ASSERTION_FAILED", Line(1), "a \"b\" %s",
        [](X x) { Parallel(2, [&](Index i) { Assert(x[i] > 0, "a \"b\" %s"); }); });
  fails("COMPILE_ERROR", Line(1), "break cannot stop it",
        [](X /*x*/) { Parallel(2, [](Index /*i*/) { Break(); }); });
  fails("COMPILE_ERROR", Line(2), "parallel", [](X /*x*/) {
    Var<int> outer;
    Parallel(2, [&](Index /*i*/) { outer += 1; });
  });
  fails("COMPILE_ERROR", Line(0), "softmax", [](X x) { Std("sofmax")(x, x); });
  fails("INDEX_OUT_OF_RANGE", "helpers.h:2:", "extent 2",
        [](X x) { Parallel(2, [&](Index i) { x[i] = InAnotherFile(x, i + 7); }); });
  fails("COMPILE_ERROR", "helpers.h:4:", "lane_id", [](X x) { x[0] = WrongInAnotherFile(); });
}

TEST_F(DslTest, WarningsNameTheLineUnlessTrusted) {
  const auto scatter = [](In<int, 1> to, Out<int, 1> y) {
    Parallel(to.len(), [&](Index i) {
      const Var<int> source = Cast<int>(i);
      y[to[i]] = source;
    });
  };
  EXPECT_THAT(Kernel("k", scatter).Load(gpu).warnings(), ElementsAre(HasSubstr(Line(-3))));
  const Kernel trusted("k",
                       [&](In<int, 1> to, Out<int, 1> y) { Trusted([&] { scatter(to, y); }); });
  EXPECT_THAT(First<int>(trusted, {Host<int>({2, 0, 1})}), ElementsAre(1, 2, 0));
}

// clang-format off
#line 1 "helpers.h"
Value<int> InAnotherFile(const In<int, 1>& x, const Index& at) {
  return x[at];
}
Value<int> WrongInAnotherFile() { return Cast<int>(LaneId()); }
// clang-format on

}  // namespace
}  // namespace kiln::dsl
