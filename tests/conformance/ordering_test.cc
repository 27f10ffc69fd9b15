// Validation cannot see what a kernel reaches by address, and lavapipe has one queue and runs one
// command at a time, so the synchronisation is checked here on its own.
#include "backends/ordering.h"

#include "tests/conformance/fixture.h"

namespace kiln::backend {
namespace {

using testing::ElementsAre;
using testing::FieldsAre;
using enum Barrier;

class OrderingTest : public testing::Test {
 protected:
  struct NoMemory : OrderedBuffer {
    int64_t bytes() const override { return 0; }
  };

  static Command Copy(const BufferPtr& from, const BufferPtr& to) {
    return Dispatch{.slots = {{from, 0, false}, {to, 0, true}}};
  }
  Placement Place(int queue, const std::vector<Command>& batch) {
    return ordering.Place(batch, queue);
  }

  Ordering ordering;
  BufferPtr a = std::make_shared<NoMemory>();
  BufferPtr b = std::make_shared<NoMemory>();
  BufferPtr c = std::make_shared<NoMemory>();
};

TEST_F(OrderingTest, PutsBarriersOnlyBetweenCommandsThatConflict) {
  EXPECT_THAT(Place(kComputeQueue, {Copy(a, b), Copy(a, c), Download{a}}).barriers,
              ElementsAre(kNone, kNone, kNone));
  // A read after a write. The same barrier covers the write to c.
  EXPECT_THAT(Place(kComputeQueue, {Download{b}, Download{c}}).barriers, ElementsAre(kFull, kNone));
  // A write long after a read, one just after a read, and one after a write.
  EXPECT_THAT(Place(kComputeQueue, {Zero{a}, Upload{b}, Zero{b}}).barriers,
              ElementsAre(kNone, kFull, kFull));
  EXPECT_THAT(Place(kComputeQueue, {Copy(c, c), Copy(c, c)}).barriers,
              ElementsAre(kNone, kKernels));
}

TEST_F(OrderingTest, TakesNoBarrierBetweenKernelsForAFullOne) {
  EXPECT_THAT(Place(kComputeQueue, {Zero{c}, Copy(a, b), Copy(b, a)}).barriers,
              ElementsAre(kNone, kNone, kKernels));
  EXPECT_THAT(Place(kComputeQueue, {Copy(c, c), Copy(c, b), Copy(b, a), Download{c}}).barriers,
              ElementsAre(kFull, kKernels, kKernels, kFull));
}

TEST_F(OrderingTest, KeepsOtherDispatchesFromOneThatRunsAlone) {
  const Dispatch alone = {.alone = true};
  EXPECT_THAT(Place(kComputeQueue, {alone, Copy(a, a), Copy(b, b), alone, Zero{c}, alone}).barriers,
              ElementsAre(kNone, kKernels, kNone, kKernels, kNone, kKernels));
}

TEST_F(OrderingTest, WaitsForTheOtherQueueOnlyOnAConflict) {
  const auto no_barrier = ElementsAre(kNone);
  EXPECT_THAT(Place(kTransferQueue, {Upload{a}}), FieldsAre(1, no_barrier, 0, 0));
  EXPECT_THAT(Place(kTransferQueue, {Upload{c}}), FieldsAre(2, no_barrier, 0, 0));
  EXPECT_THAT(Place(kComputeQueue, {Copy(a, b)}), FieldsAre(1, no_barrier, 1, 1));
  // Two reads overlap, but finish in order.
  EXPECT_THAT(Place(kTransferQueue, {Download{a}}), FieldsAre(3, ElementsAre(kFull), 0, 1));
  EXPECT_THAT(Place(kTransferQueue, {Download{b}}), FieldsAre(4, no_barrier, 1, 1));
  EXPECT_THAT(Place(kComputeQueue, {Zero{a}}), FieldsAre(2, ElementsAre(kFull), 3, 3));
}

}  // namespace
}  // namespace kiln::backend
