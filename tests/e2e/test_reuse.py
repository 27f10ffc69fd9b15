"""A kernel is lowered once for calls that are alike. Each test has calls that are nearly so."""

import numpy as np
import pytest
from harness import fails

pytestmark = pytest.mark.each_device

X = np.arange(1, 7, dtype="i4")
# The same body as a workgroup kernel and as a loop.
FORMS = pytest.mark.parametrize(
    "form", ["groups(1) threads(1) {{ {} }}", "{{ parallel once in 0..1 {{ {} }} }}"]
)


def results(daemon, kernel, calls, setup=""):
    """What each call of `kernel` leaves in its last argument, which is an `out [1]index`."""
    body = "".join(f"{call[:-1]}, y[{i}..{i + 1}]);\n" for i, call in enumerate(calls))
    graph = f"graph g(x: [n]i32, a: index, b: index, y: out [{len(calls)}]index)"
    source = f"{kernel}\n{graph} {{ {setup}\n{body} }}"
    return daemon.run(source, "g", x=X, a=2, b=3)["y"].tolist()


@FORMS
def test_scalars_that_are_equal_constant_or_swapped(daemon, form):
    kernel = "kernel k(u: index, v: index, y: out [1]index) " + form.format("y[0] = 10 * u + v;")
    calls = ["k(a, a)", "k(a, b)", "k(b, a)", "k(4, b)", "k(5, b)", "k(b, 5)", "k(b, b)"]
    assert results(daemon, kernel, calls) == [22, 23, 32, 43, 53, 35, 33]


@FORMS
def test_arrays_that_are_the_same_or_of_constant_size(daemon, form):
    body = "y[0] = 1000 * p + 100 * q + index(10 * u[0] + v[q - 1]);"
    kernel = "kernel k(u: [p]i32, v: [q]i32, y: out [1]index) " + form.format(body)
    calls = ["k(x, x)", "k(x[a..], x)", "k(x, x[..b])", "k(x[1..3], x)", "k(x[2..5], x)"]
    assert results(daemon, kernel, calls) == [6616, 4636, 6313, 2626, 3636]


@FORMS
def test_types_and_generics(daemon, form):
    body = "y[0] = N * size_of<T>() + index(u[1]);"
    kernel = "kernel k<const N = 10, T: number>(u: [p]T, y: out [1]index) " + form.format(body)
    setup = "var h: [n]f16 = 3; var d: [n]i64 = 5;"
    calls = ["k(x)", "k(h)", "k(d)", "k<100>(x)", "k<index(7)>(x)", "k<index(8)>(x)"]
    assert results(daemon, kernel, calls, setup) == [42, 23, 85, 402, 30, 34]


@FORMS
def test_the_axes_of_a_pack(daemon, form):
    body = "y[0] = 100 * rank(u) + 10 * shape(u, 0) + index(u[1]);"
    kernel = "kernel k(u: [..s]i32, y: out [1]index) " + form.format(body)
    calls = ["k(x)", "k(reshape(x, a, b))", "k(transpose(reshape(x, a, b)))"]
    assert results(daemon, kernel, calls) == [162, 222, 234]


@FORMS
def test_strides(daemon, form):
    kernel = "kernel k(u: [p]i32, y: out [1]index) " + form.format("y[0] = stride(u, 0);")
    calls = ["k(t)", "k(t[0..n step 2])", "k(t[0..n step 3])", "k(x[0..n step 2])", "k(x)"]
    assert results(daemon, kernel, calls, "var t: [n]i32;") == [1, 2, 3, 2, 1]


@FORMS
def test_a_buffers_length_that_is_also_an_argument(daemon, form):
    kernel = "kernel k(u: [p]i32, v: index, y: out [1]index) " + form.format(
        "y[0] = buffer_len(u);"
    )
    assert results(daemon, kernel, ["k(x, buffer_len(x))", "k(x, a)"]) == [6, 6]


def test_a_bound_that_is_once_an_extent(daemon):
    kernel = (
        "kernel k(u: [p]i32, v: index, y: out [1]index) { parallel i in 0..v - 1 { y[0] += 1; } }"
    )
    setup = "var t: [b - 1]i32;"
    assert results(daemon, kernel, ["k(t, b)", "k(x, a)", "k(x, b)"], setup) == [2, 1, 2]


def test_a_variable_of_the_callee(daemon):
    kernel = """
        graph k(v: index, y: out [1]index) { var w = v; w += 1; parallel i in 0..1 { y[0] = w; } }
    """
    assert results(daemon, kernel, ["k(a)", "k(b)"]) == [3, 4]


def test_views_that_one_launch_takes_as_one_array(daemon):
    kernel = """
        graph k(x: [n]i32, i: index, j: index, y: out [1]index) {
          let v = x[i..i + 1];
          let w = x[j..j + 1];
          // Now only the views tell the calls apart.
          let j = 0;
          parallel once in 0..1 { y[0] = index(10 * v[0] + w[0]); }
        }"""
    assert results(daemon, kernel, ["k(x, 1, 1)", "k(x, 1, 2)"]) == [22, 23]


@FORMS
def test_a_fault_has_the_numbers_of_its_own_call(daemon, form):
    kernel = "kernel k(u: [p]i32, v: index, y: out [1]index) " + form.format("y[0] = index(u[v]);")
    with fails("OUT_OF_RANGE", "index 3", "u", "2"):
        results(daemon, kernel, ["k(x, a)", "k(x[..a], b)"])


def test_a_fault_in_the_library_is_that_of_the_later_call(daemon):
    source = """
        graph g(x: [n]f32, good: [m]index, bad: [m]index, y: out [m]f32) {
          std.gather(x, good, y);
          std.gather(x, bad, y);
        }"""
    with fails("OUT_OF_RANGE", "std.gather", "77"):
        daemon.run(source, x=[1, 2], good=[0], bad=[77])


@FORMS
def test_what_a_reused_kernel_stores_is_assigned(daemon, form):
    source = f"""
        kernel assign(y: mut []i32) {form.format("y[] = 9;")}
        kernel lower(y: mut []i32) {form.format("y[] min= 4;")}
        graph g(u: out []i32, v: out []i32) {{ assign(u); lower(u); assign(v); lower(v); }}
    """
    result = daemon.run(source, "g")
    assert (result["u"], result["v"]) == (4, 4)
    with fails("INVALID_ARGUMENT", "would start from the zeros that v holds"):
        daemon.run(source.replace("assign(v);", ""), "g")
