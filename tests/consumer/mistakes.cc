// Each `// error:` is the one error of the call below it. The other calls have none.

#include "calls.kiln.h"

using kiln::Array;

void Mistakes(const kiln::Client& gpu, Array<float, 1> row, const Array<float, 1>& fixed,
              Array<float, 2> table, Array<double, 1> doubles, Array<int, 1> ints,
              Array<float, 0> one, const Array<float, 0>& fixed_one, Array<bool, 1> flags,
              Array<int, 0> one_int, kiln::AnyArray any) {
  calls::Saxpy(gpu, 1, fixed, row);
  // error: saxpy: x must be a kiln::Array of float
  calls::Saxpy(gpu, 1, doubles, row);
  // error: saxpy: y must be a kiln::Array of float
  calls::Saxpy(gpu, 1, row, any);
  // error: saxpy: x must have 1 axis
  calls::Saxpy(gpu, 1, table, row);
  // error: saxpy: y is written, so it cannot be const
  calls::Saxpy(gpu, 1, row, fixed);
  // error: a bool does not pass for a number, nor a number for a bool
  calls::Saxpy(gpu, true, row, row);

  calls::Pick(gpu, row, 1, {.y = one});
  // error: an integer parameter takes no float
  calls::Pick(gpu, row, 1.5);
  // error: the array for this out has the wrong dtype
  calls::Pick(gpu, row, 1, {.y = one_int});
  // error: the array for this out has the wrong rank
  calls::Pick(gpu, row, 1, {.y = row});
  // error: the array for an out cannot be const
  calls::Pick(gpu, row, 1, {.y = fixed_one});

  calls::Add(gpu, table, table, {.c = table});
  // error: add: b must be a kiln::Array of T
  calls::Add(gpu, row, ints);
  // error: add: b must have as many axes in ..s as the arrays before it
  calls::Add(gpu, row, table);
  // error: add: T must be a number type
  calls::Add(gpu, flags, flags);
  // error: sum_along: x must have at least 1 axis
  calls::SumAlong(gpu, one);
  // error: this array has not the dtype and rank of the vec, mat or struct
  calls::Move(gpu, table, row, row);
}
