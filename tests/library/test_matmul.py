import numpy as np
import pytest
from harness import fails
from library import blank, numbers, scattered, wide

# Relative to the square root of k. An f16 result is rounded once.
TOLERANCE = {"f2": 4e-3, "f4": 1e-5, "f8": 1e-13}
# None, one, primes, and one short of and past a slab, a run and a block.
SHAPES = [(33, 7, 31), (32, 32, 32), (65, 67, 129), (40, 72, 104), (37, 0, 41), (17, 257, 19)]


def columns_first(array):
    room = blank(array.swapaxes(-1, -2).shape, array.dtype)
    room.swapaxes(-1, -2)[...] = array
    return room.swapaxes(-1, -2)


LAYOUTS = {"rows": lambda array: array, "columns": columns_first, "scattered": scattered}


def check(std, a, b, c):
    std.matmul(a=a, b=b, c=c)
    bound = TOLERANCE[c.dtype.str[1:]] * np.sqrt(a.shape[-1] + 1)
    np.testing.assert_allclose(wide(c), wide(a) @ wide(b), rtol=0, atol=bound)


def check_shape(std, dtype, shape, left="rows", right="rows", result="rows", batch=()):
    m, k, n = shape
    a = LAYOUTS[left](numbers((*batch, m, k), dtype))
    b = LAYOUTS[right](numbers((*batch, k, n), dtype))
    check(std, a, b, LAYOUTS[result](blank((*batch, m, n), dtype)))


@pytest.mark.parametrize("dtype", ["f2", "f4"])
def test_awkward_sizes(std, dtype):
    for shape in SHAPES:
        check_shape(std, dtype, shape)


@pytest.mark.parametrize("dtype", ["f2", "f4"])
def test_both_transposed_in_a_batch(std, dtype):
    check_shape(std, dtype, (40, 72, 104), "columns", "columns", batch=(2, 3))


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
@pytest.mark.parametrize(
    "layouts",
    [("columns", "rows", "columns"), ("rows", "columns", "rows"), ("scattered",) * 3],
    ids="-".join,
)
def test_layouts(std, dtype, layouts):
    for shape in SHAPES[1:4]:
        check_shape(std, dtype, shape, *layouts, batch=(2,))


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["f2", "f4"])
@pytest.mark.parametrize("layout", ["rows", "columns"])
def test_a_product_large_enough_for_a_gpu_s_large_blocks(std, dtype, layout):
    for shape in (1032, 136, 1096), (2177, 131, 515):
        check_shape(std, dtype, shape, layout, layout)


@pytest.mark.parametrize("dtype", [pytest.param("f2", marks=pytest.mark.slow), "f4"])
def test_few_results_of_long_sums(std, dtype):
    """k is split. Its last part is whole, short, or less than a slab, and some blocks are ragged."""
    for shape in (16, 1024, 72), (3, 1100, 67), (33, 1027, 40):
        check_shape(std, dtype, shape)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["f2", "f4"])
def test_few_results_of_long_sums_in_a_batch(std, dtype):
    check_shape(std, dtype, (40, 1091, 104), "columns", "columns", batch=(2, 3))
    check(std, numbers((3, 5, 1091), dtype), numbers((1091, 8), dtype), blank((3, 5, 8), dtype))


def test_a_row_times_each_matrix_of_a_batch(std):
    for k, n in (17, 64), (300, 67), (1031, 3), (8209, 20), (131, 4099):
        check_shape(std, "f4", (1, k, n), batch=(3,))
    check(std, numbers((3, 1, 300)), numbers((300, 67)), blank((3, 1, 67)))


def test_calls_with_many_constant_sizes_share_their_kernels(std):
    """Lowered apart, these would be past the limit on operations."""
    calls = "".join(
        f"std.matmul(a[..{m}, ..70], b[..70, ..20], c[..{m}, ..20]);" for m in range(2, 102)
    )
    source = f"graph g(a: [m, k]f32, b: [k, n]f32, c: out [m, n]f32) {{ {calls} }}"
    a, b = np.round(numbers((101, 70))), np.round(numbers((70, 20)))
    assert (std.run(source, "g", a=a, b=b)["c"] == a @ b).all()


def test_small_and_empty_matrices(std):
    for shape in (3, 3, 3), (2, 0, 5), (0, 4, 5), (4, 5, 0):
        check_shape(std, "f4", shape, batch=(5,))
    check_shape(std, "f4", (33, 7, 31), batch=(0,))


def test_one_matrix_serves_a_whole_batch(std):
    for m, n in (33, 31), (1, 31), (33, 1), (2, 2):
        check(std, numbers((3, m, 7)), numbers((7, n)), blank((3, m, n)))


@pytest.mark.parametrize("dtype", ["f2", pytest.param("f8", marks=pytest.mark.slow)])
@pytest.mark.parametrize("layout", ["rows", "columns"])
def test_matrix_times_vector(std, dtype, layout):
    for m, k in (1, 1), (5, 0), (0, 5), (67, 13), (33, 1031), (3, 20011):
        a, x, y = LAYOUTS[layout](numbers((m, k), dtype)), numbers(k, dtype), blank(m, dtype)
        std.matvec(a=a, x=x, y=y)
        bound = TOLERANCE[dtype] * np.sqrt(k + 1)
        np.testing.assert_allclose(wide(y), wide(a) @ wide(x), rtol=0, atol=bound)


def test_halves_are_summed_in_f32(std):
    a, b = np.ones((32, 4104), "f2"), np.ones((4104, 32), "f2")
    assert (std.matmul(a=a, b=b, U="f32")["c"] == 4104).all()


def test_bf16(std):
    source = """graph main(a: [m, k]f32, b: [k, n]f32, c: out [m, n]f32) {
      var left: [m, k]bf16;
      var right: [k, n]bf16;
      var product: [m, n]bf16;
      std.cast(a, left);
      std.cast(b, right);
      std.matmul(left, right, product);
      std.cast(product, c);
    }"""
    a, b = (np.round(numbers(shape)) for shape in ((40, 72), (72, 104)))
    assert (std.run(source, "main", a=a, b=b)["c"] == a @ b).all()


def test_integers_are_summed_in_the_result_s_type(std):
    a, b = numbers((33, 70), "i1"), numbers((70, 31), "i1")
    assert (std.matmul(a=a, b=b, U="i32")["c"] == wide(a) @ wide(b)).all()
    assert (std.matmul(a=a[:1], b=b, U="i32")["c"] == wide(a[:1]) @ wide(b)).all()


def test_a_nan_reaches_only_its_own_row_and_column(std):
    a, b, c = numbers((33, 67)), numbers((67, 36)), blank((33, 36))
    a[32, 66] = b[0, 35] = np.nan
    check(std, a, b, c)


def test_shapes_that_do_not_match_are_refused(std):
    with fails("INVALID_ARGUMENT", "std.matmul", "k is 3"):
        std.matmul(a=numbers((2, 3)), b=numbers((4, 5)))
    with fails("INVALID_ARGUMENT", "the same batch axes"):
        std.matmul(a=numbers((2, 3, 2, 2)), b=numbers((3, 2, 2, 2)))
