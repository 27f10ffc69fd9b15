"""Which loops become one launch, and that the program cannot tell."""

import numpy as np
import pytest
from harness import array_pb2, fails, pb

pytestmark = pytest.mark.each_device

KERNELS = """
kernel inc(x: [n]f32, y: out [n]f32) { parallel i in 0..n { y[i] = x[i] + 1.0; } }
kernel dbl(x: [..s]f32, y: out [..s]f32) { parallel i in 0..s { y[i] = 2.0 * x[i]; } }
kernel neg(y: mut [n]f32) { parallel i in 0..n { y[i] = -y[i]; } }
kernel acc(x: [n]f32, y: mut [n]f32) { parallel i in 0..n { y[i] += x[i]; } }
kernel rev(x: [n]f32, y: out [n]f32) { parallel i in 0..n { y[i] = x[n - 1 - i]; } }
kernel odd(x: [n]f32, y: out [n]f32) {
  parallel i in 0..n { if i % 2 == 0 { continue; } y[i] = x[i]; }
}
kernel sum(x: [n]f32, s: out []f32) { parallel i in 0..n { s[] += x[i]; } }
kernel rows(x: [h, w]f32, y: out [h, w]f32) {
  parallel r in 0..h, c in 0..w { y[r, c] = x[r, c] + f32(r); }
}
kernel pick(k: index, x: [n]f32, y: out [n]f32) { parallel i in 0..n { y[i] = x[i * k]; } }
"""
N = 37
X = np.arange(N, dtype="f4") * 3 - 20
ODD = np.arange(N) % 2
INSIDE = np.pad(np.ones(N - 2), 1)
TEMPORARIES = "var a: [n]f32; var b: [n]f32; var c: [n]f32; var s: []f32;"


def graph(body, parameters="x: [n]f32, y: out [n]f32"):
    return f"{KERNELS}graph main({parameters}) {{ {body} }}"


def launches(result):
    return " ".join(f"{kernel.name}*{kernel.launches}" for kernel in result.done.kernels)


def view(name, offset, size, stride=1):
    return array_pb2.ArrayRef(
        name=name, view={"offset": offset, "shape": [size], "strides": [stride]}
    )


CASES = {
    "chain": ("inc(x, a); dbl(a, b); inc(b, c); dbl(c, a); inc(a, y);", 4 * X + 7, "inc+dbl*1"),
    "in place": ("copy(x, y); neg(y); acc(x, y); acc(x, y); neg(y);", -X, "copy+neg+acc*1"),
    "same argument twice": ("inc(x, a); dbl(a, a); inc(a, y);", 2 * X + 3, "inc+dbl*1"),
    "fill": ("fill(a, 2.0); acc(x, a); copy(a, y);", X + 2, "fill+acc+copy*1"),
    "zeros": ("acc(x, a); acc(a, y);", X, "acc*1"),
    "continue": ("odd(x, a); inc(a, y);", X * ODD + 1, "odd+inc*1"),
    "reduction": (
        "inc(x, a); sum(a, s); parallel i in 0..n { y[i] = s[]; }",
        (X + 1).sum(),
        "inc+sum*1 main*1",
    ),
    "maximum": (
        "inc(x, a); s[] = -99.0; parallel i in 0..n { s[] max= a[i]; } fill(y, s[]);",
        X.max() + 1,
        "inc+main*1 fill*1",
    ),
    "in a loop": ("for k in 0..3 { inc(y, a); dbl(a, y); }", 14, "inc+dbl*3"),
    "carried by a loop": ("for k in 0..3 { acc(x, a); acc(a, y); }", 6 * X, "acc*3"),
    "in a branch": ("if n > 3 { inc(x, a); dbl(a, y); }", 2 * X + 2, "inc+dbl*1"),
    "swapped": ("inc(x, a); swap(a, b); dbl(b, a); copy(a, y);", 2 * X + 2, "inc+dbl+copy*1"),
    "slices": (
        "inc(x[1..], a[1..]); dbl(a[1..], y[1..]);",
        np.where(np.arange(N) > 0, 2 * X + 2, 0),
        "inc+dbl*1",
    ),
    "stencil first": (
        (
            "parallel i in 1..n - 1 { a[i] = x[i + 1] - x[i - 1]; }"
            "parallel i in 1..n - 1 { y[i] = a[i] * x[i]; }"
        ),
        6 * X * INSIDE,
        "main*1",
    ),
    "vectors": (
        (
            "var v: [n]vec<f32, 2>; parallel i in 0..n { v[i].y = x[i]; }"
            "parallel i in 0..n { y[i] = v[i].y - v[i].x; }"
        ),
        X,
        "main*1",
    ),
    "bound on the device": (
        (
            "var k: []i32; k[] = 5; parallel i in 0..k[] { a[i] = x[i]; }"
            "parallel i in 0..k[] { y[i] = a[i]; }"
        ),
        X * (np.arange(N) < 5),
        "main*1",
    ),
    "bound that changes": (
        (
            "var k: []i32; k[] = 5; parallel i in 0..k[] { a[i] = 1.0; } k[] = 9;"
            "parallel i in 0..k[] { y[i] = a[i] + 1.0; }"
        ),
        [2] * 5 + [1] * 4 + [0] * (N - 9),
        "main*2",
    ),
    "neighbour's result": (
        "inc(x, a); parallel i in 0..n { y[i] = a[max(i - 1, 0)]; }",
        X[np.maximum(np.arange(N) - 1, 0)] + 1,
        "inc*1 main*1",
    ),
    "write after read": (
        "inc(x, a); rev(a, y); neg(a); acc(a, y);",
        X[::-1] - X,
        "inc*1 rev*1 neg+acc*1",
    ),
    "reversed view": ("inc(x, a); dbl(a[.. step -1], y);", 2 * X[::-1] + 2, "inc*1 dbl*1"),
    "scatter": (
        "parallel i in 0..n { a[i / 2] += 1.0; } copy(a, y);",
        np.bincount(np.arange(N) // 2, minlength=N),
        "main*1 copy*1",
    ),
    "emit": ("inc(x, a); emit a; dbl(a, y);", 2 * X + 2, "inc*1 dbl*1"),
    "many loops": ("unroll for k in 0..70 { acc(x, y); }", 70 * X, "acc*3"),
}


@pytest.mark.parametrize(("body", "expected", "launched"), CASES.values(), ids=CASES)
def test_results_and_launches(daemon, body, expected, launched):
    result = daemon.run(graph(TEMPORARIES + body), "main", x=X)
    np.testing.assert_array_equal(result["y"], np.broadcast_to(expected, N))
    assert launches(result) == launched


def test_loops_with_one_range_join_loops_with_two(daemon):
    body = "var a = x; var b: [h, w]f32; rows(a, b); dbl(b, a); rows(a, y);"
    x = np.arange(35, dtype="f4").reshape(5, 7)
    result = daemon.run(graph(body, "x: [h, w]f32, y: out [h, w]f32"), "main", x=x)
    np.testing.assert_array_equal(result["y"], 2 * x + 3 * np.arange(5)[:, None])
    assert result.done.launches == 1


def test_temporaries_in_registers_are_never_allocated(daemon):
    """Each would be far larger than any device, and only its first elements are used."""
    body = """var a: [size]f32; parallel i in 0..n { a[i] = x[i]; }
              var b: [size]f32; parallel i in 0..n { b[i] += a[i]; }
              parallel i in 0..n { y[i] = b[i]; }"""
    parameters = "size: index, x: [n]f32, y: out [n]f32"
    result = daemon.run(graph(body, parameters), "main", size=2**44, x=X)
    np.testing.assert_array_equal(result["y"], X)
    with fails("RESOURCE_EXHAUSTED"):
        daemon.run(graph(body + "emit e = a[0];", parameters), "main", size=2**44, x=X)
    for size, problem in (-1, "negative"), (2**60, "overflows"):
        with fails("INVALID_ARGUMENT", problem):
            daemon.run(graph(body, parameters), "main", size=size, x=X)
    with fails("OUT_OF_RANGE", "for a, which has extent 5"):
        daemon.run(graph(body, parameters), "main", size=5, x=X)


@pytest.mark.parametrize("dtype", ["f16", "bf16", "f32"])
def test_a_forwarded_value_is_rounded_as_a_stored_one(daemon, dtype):
    body = f"""var t: [n]{dtype}; parallel i in 0..n {{ t[i] = {dtype}(x[i] * 1.001); }} BETWEEN
               parallel i in 0..n {{ y[i] = f32(t[i]) - x[i]; }}"""
    x = np.random.default_rng(1).random(N, "f4") + 1
    fused, apart = (
        daemon.run(graph(body.replace("BETWEEN", between)), "main", x=x)
        for between in ("", "emit n;")
    )
    assert (fused.done.launches, apart.done.launches) == (1, 2)
    assert apart["y"].any() and fused["y"].tobytes() == apart["y"].tobytes()


def test_arguments_that_turn_out_to_be_one_array(workspace):
    def run(body):
        workspace.upload("v", X)
        source = graph(body, "x: [n]f32, y: mut [n]f32, z: out [n]f32")
        result = workspace.run(source, "main", x="@v", y="@v")
        return workspace.download("v"), result["z"], launches(result)

    v, z, launched = run("neg(y); parallel i in 0..n { z[n - 1 - i] = x[n - 1 - i]; }")
    assert (v == -X).all() and (z == -X).all() and launched == "neg*1 main*1"
    v, z, launched = run("var t: [n]f32; inc(x, t); acc(t, y); acc(x, z);")
    assert (v == 2 * X + 1).all() and (z == v).all() and launched == "inc*1 acc*2"
    v, z, launched = run("inc(x, z); acc(z, y);")
    assert (v == 2 * X + 1).all() and (z == X + 1).all() and launched == "inc+acc*1"


def test_a_fill_does_not_overtake_a_loop_on_the_same_array(workspace):
    body = "var t: [n]f32; inc(x, t); fill(z, 5.0); dbl(t, y);"
    source = graph(body, "x: [n]f32, y: out [n]f32, z: mut [m]f32")
    workspace.upload("v", np.concatenate([X, X]))
    for offset, launched in (N, "fill*1 inc+dbl*1"), (0, "inc*1 fill*1 dbl*1"):
        result = workspace.run(source, "main", x=view("v", 0, N), z=view("v", offset, N))
        assert (result["y"] == 2 * X + 2).all() and launches(result) == launched


def test_a_fault_names_its_own_kernel_line_and_array(daemon):
    source = graph(TEMPORARIES + "inc(x, a); pick(k, x, b); acc(a, b); dbl(b, y);")
    source = source.replace("main(", "main(k: index, ")
    assert daemon.run(source, "main", k=1, x=X).done.launches == 1
    with fails("OUT_OF_RANGE", "test.kiln:14:", "in pick: ", "for x, which has extent 37"):
        daemon.run(source, "main", k=2, x=X)


def test_the_first_launch_to_fail_is_the_one_reported(daemon):
    late = 'parallel i in 0..n { assert(i < n - 1, "late"); a[i] = 1.0; }'
    for rest in 'parallel i in 0..n { assert(i > 0, "early"); }', "assert(n < 0); neg(a);":
        with fails("FAILED_PRECONDITION", "late"):
            daemon.run(graph(TEMPORARIES + late + rest + 'print("end");'), "main", x=X)


@pytest.mark.parametrize(
    ("between", "code", "message"),
    [
        ("inc(z, b);", "INVALID_ARGUMENT", "inc: y has shape [37], but n is 3"),
        ('assert(m > 5, "small");', "FAILED_PRECONDITION", "small"),
        ("let v = z[0..n];", "OUT_OF_RANGE", "for z, which has extent 3"),
        ("var t: [m - 5]f32; fill(t, 1.0);", "INVALID_ARGUMENT", "negative"),
        ("acc(y[.. step -1], y);", "INVALID_ARGUMENT", "acc: y is written and overlaps x"),
    ],
)
def test_a_test_between_the_loops_still_fails(daemon, between, code, message):
    body = f"{TEMPORARIES} inc(x, a); {between} dbl(a, y);"
    with fails(code, message):
        daemon.run(graph(body, "x: [n]f32, z: [m]f32, y: out [n]f32"), "main", x=X, z=X[:3])


def test_prints_keep_the_order_of_their_loops(daemon):
    body = 'parallel i in 0..n { print("a"); } inc(x, y); parallel i in 0..n { print("b"); }'
    result = daemon.run(graph(body), "main", x=X)
    assert result.prints == ["a"] * N + ["b"] * N and result.done.launches == 2


def test_a_launch_stays_within_its_limit_on_arrays(daemon):
    names = [f"t{i}" for i in range(90)]
    body = "".join(f"var {name}: [n]f32;" for name in names)
    for part in range(0, 90, 30):
        stores = "".join(f"{name}[i] = x[i];" for name in names[part : part + 30])
        body += f"parallel i in 0..n {{ {stores} }}"
    body += "".join(f"emit {name};" for name in names)
    result = daemon.run(graph(body, "x: [n]f32"), "main", x=X)
    assert result.done.launches == 2 and (result.snapshots["t89"][0] == X).all()


def test_a_fused_launch_counts_once_under_a_short_name(daemon):
    names = [f"stage_{i}_{'x' * 30}" for i in range(5)]
    source = "".join(
        f"kernel {name}(y: mut [n]f32) {{ parallel i in 0..n {{ y[i] += 1.0; }} }}"
        for name in names
    )
    source += f"graph main(y: mut [n]f32) {{ {''.join(f'{name}(y);' for name in names)} }}"
    (kernel,) = daemon.run(source, "main", y=X).done.kernels
    assert kernel.name == f"{names[0]}+{names[1]}+..."
    assert daemon.metric("kiln_launches_total", kernel=kernel.name) == 1


def test_compile_shows_the_fused_kernel(daemon):
    request = pb.CompileRequest(
        source=graph(TEMPORARIES + "inc(x, a); dbl(a, y);"), entry="main", emit=pb.EMIT_GLSL
    )
    artifacts = {a.name: a.text for a in daemon.stub.Compile(request).artifacts}
    assert "vec4" in artifacts["inc+dbl"]
