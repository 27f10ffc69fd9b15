"""Cooperative matrices in every shape that the device reports, against NumPy and the interpreter."""

import numpy as np
import pytest
from device import slow_but
from harness import fails
from reference.arrays import Array
from reference.scalars import make

MATMUL = """
fn bend(x: SUM, floor: SUM) -> SUM { return select(x < floor, floor, x + x); }

kernel main(a: [m, k]IN, b: [k, n]IN, c: [m, n]SUM, d: mut [m, n]SUM, e: mut [m, n]SUM)
    groups(n / TN, m / (2 * TM)) threads(2 * subgroup_size) {
  let row = (group_id.y * 2 + subgroup_id) * TM;
  let column = group_id.x * TN;
  var sum = tile_c<SUM, TM, TN>(1);
  for i in 0..k step TK {
    sum = tile_mul_add(tile_load<tile_a<IN, TM, TK>>(a, row, i),
                       tile_load<tile_b<IN, TK, TN>>(b, i, column), sum);
  }
  let given = tile_load<tile_c<SUM, TM, TN>>(c, row, column);
  tile_store(d, row, column, sum * 3 + given);
  tile_store(e, row, column, tile_map(bend, max(sum, given), SUM(9)) - given / 2);
}"""

SHARED = """
kernel main(row: index, a: [m, TK]IN, b: [TN, TK]IN, d: out [TM, TN]SUM)
    groups(1) threads(subgroup_size) {
  shared right: [TN, TK + PAD]IN;
  shared product: [TM, TN + PAD]SUM;
  for i in lane_id..TN * TK step subgroup_size { right[i / TK, i % TK] = b[i / TK, i % TK]; }
  barrier();
  var sum: tile_c<SUM, TM, TN>;
  sum = tile_mul_add(tile_load<tile_a<IN, TM, TK>>(a, row, 0),
                     tile_load<tile_b<IN, TK, TN>>(transpose(right), 0, 0), sum);
  tile_store(product, 0, 0, sum);
  barrier();
  for i in lane_id..TM * TN step subgroup_size { d[i / TN, i % TN] = product[i / TN, i % TN]; }
}"""

CONVERT = """
kernel main(c: [TM, TN]SUM, d: out [TM, TN]TO) groups(1) threads(subgroup_size) {
  tile_store(d, 0, 0, tile_c<TO, TM, TN>(tile_load<tile_c<SUM, TM, TN>>(c, 0, 0)));
}"""


def program(text, shape):
    print(shape)
    m, n, k, given, total = shape
    return f"const TM = {m}; const TN = {n}; const TK = {k}; type IN = {given}; type SUM = {total};{text}"


def draw(rng, dtype, *shape):
    """Small enough for every sum here to be exact in f16."""
    return rng.integers(0 if dtype[0] == "u" else -2, 3, shape)


def laid_out(dtype, matrix, layout="rows"):
    rows, columns = matrix.shape
    offset, strides = {
        "rows": (0, (columns, 1)),
        "columns": (0, (1, rows)),
        "unaligned": (1, (columns + 1, 1)),
        "scattered": (2 * columns, (2 * columns + 3, -2)),
    }[layout]
    size = offset + rows * strides[0] + columns * abs(strides[1])
    array = Array.of(dtype, [77] * size).but(shape=matrix.shape, strides=strides, offset=offset)
    for place, value in zip(array.elements(), matrix.ravel().tolist(), strict=True):
        place.store(make(dtype, value))
    return array


@pytest.mark.parametrize(
    "layout", slow_but(["rows", "columns", "unaligned", "scattered"], "rows", "unaligned")
)
def test_matmul_and_elementwise(device, layout):
    rng = np.random.default_rng(0)
    for shape in device.tiles:
        m, n, k, given, total = shape
        a, b = draw(rng, given, 4 * m, 2 * k), draw(rng, given, 2 * k, 2 * n)
        c = 2 * draw(rng, total, 4 * m, 2 * n)
        arguments = {"a": laid_out(given, a, layout), "b": laid_out(given, b, layout)}
        arguments |= {name: laid_out(total, c, layout) for name in "cde"}
        found = device.run(program(MATMUL, shape), arguments)
        product = a @ b + 1
        most = np.maximum(product, c)
        assert found["d"] == laid_out(total, product * 3 + c, layout)
        assert found["e"] == laid_out(total, np.where(most < 9, 9, 2 * most) - c // 2, layout)


@pytest.mark.parametrize("padding", [0, 1])
def test_shared_memory_and_bounds(device, padding):
    rng = np.random.default_rng(0)
    for shape in device.tiles:
        m, n, k, given, total = shape
        source = program(f"const PAD = {padding};{SHARED}", shape)
        a, b = draw(rng, given, m + 3, k), draw(rng, given, n, k)
        arguments = {
            "a": laid_out(given, a),
            "b": laid_out(given, b),
            "d": Array.zeros(total, m, n),
        }
        # The interpreter is slow on tiles, so it sees only the first shape.
        run = device.check if shape == device.tiles[0] else device.run
        found = run(source, arguments | {"row": make("index", 3)})
        assert found["d"].buffer == (a[3:] @ b.T).ravel().tolist()
        for row, index in [(4, m + 3), (-1, -1), (2**29, 2**29)] * padding:
            with fails("OUT_OF_RANGE", f"index {index} ", "of a,", f"extent {m + 3}"):
                device.run(source, arguments | {"row": make("index", row)})


PARTS = """
kernel main(a: [2 * TM, 3 * TK]IN, b: [4 * TN, 3 * TK]IN, d: out [2 * TM, 4 * TN]SUM,
            e: out [TM, 2 * TN]SUM) groups(1) threads(subgroup_size) {
  assert(has_tile<IN, SUM, 2 * TM, 4 * TN, 3 * TK>());
  let left = tile_load<tile_a<IN, 2 * TM, 3 * TK>>(a, 0, 0);
  let right = tile_load<tile_b<IN, 3 * TK, 4 * TN>>(transpose(b), 0, 0);
  let sum = tile_mul_add(left + left, right, tile_c<SUM, 2 * TM, 4 * TN>(1));
  tile_store(d, 0, 0, sum);
  tile_store(e, 0, 0, tile_part<TM, 2 * TN>(sum, 1, 1) * 2);
}"""


def test_multiples_of_a_shape_and_their_parts(device):
    rng = np.random.default_rng(0)
    for shape in device.tiles if device.info.gpu else device.tiles[:1]:
        m, n, k, given, total = shape
        a, b = draw(rng, given, 2 * m, 3 * k), draw(rng, given, 4 * n, 3 * k)
        arguments = {"a": laid_out(given, a), "b": laid_out(given, b)}
        arguments |= {"d": Array.zeros(total, 2 * m, 4 * n), "e": Array.zeros(total, m, 2 * n)}
        found = device.run(program(PARTS, shape), arguments)
        product = 2 * a @ b.T + 1
        assert found["d"].buffer == product.ravel().tolist()
        assert found["e"].buffer == (2 * product[m:, 2 * n :]).ravel().tolist()


@pytest.mark.parametrize(
    "part, message",
    [("<5, 16>(t, 0, 0)", "use a divisor of 32"), ("<16, 16>(t, 2, 0)", "from 0 to 1")],
)
def test_a_part_must_fit_its_tile(device, part, message):
    source = f"""kernel main() groups(1) threads(subgroup_size) {{
      var t: tile_c<f32, 32, 32>;
      let part = tile_part{part};
    }}"""
    with fails("INVALID_ARGUMENT", message):
        device.run(source, {})


def test_elementwise_work_agrees_with_the_interpreter(device):
    for m, n, k, given, total in device.tiles[:1]:
        rng = np.random.default_rng(1)
        arguments = {"a": laid_out(given, draw(rng, given, 2 * m, k))}
        arguments["b"] = laid_out(given, draw(rng, given, k, n))
        arguments |= {name: laid_out(total, 2 * draw(rng, total, 2 * m, n)) for name in "cde"}
        assert device.check(program(MATMUL, (m, n, k, given, total)), arguments)


def test_conversions(device):
    sums = sorted({(m, n, total) for m, n, _, _, total in device.tiles})
    for m, n, total in sums:
        for target in (other[2] for other in sums if other[:2] == (m, n) and other[2] != total):
            c = Array.of(total, [(i - 20) * 9.25 for i in range(m * n)], (m, n))
            source = program(f"type TO = {target};{CONVERT}", (m, n, 1, total, total))
            found = device.check(source, {"c": c, "d": Array.zeros(target, m, n)})
            assert found["d"] == Array.of(target, c.buffer, (m, n))


def test_a_shape_that_the_device_lacks_is_refused(device):
    source = program(f"type TO = f32;{CONVERT}", (3, 5, 1, "f16", "f32"))
    with fails("UNIMPLEMENTED", "3 x 5 tile", "line 3"):
        device.run(source, {"c": Array.zeros("f32", 3, 5), "d": Array.zeros("f32", 3, 5)})
