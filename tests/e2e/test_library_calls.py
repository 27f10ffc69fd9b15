"""How `std.NAME` is found, called and named. What each entry computes is tested elsewhere."""

import re

import grpc
import numpy as np
import pytest
from harness import PATIENCE, ROOT, error_info, fails, pb

FILES = sorted(
    p for p in (ROOT / "compiler/std").glob("*.kiln") if p.stem not in ("math", "prelude")
)
X = np.array([[1.5, -2.5, 3.0], [4.0, 5.75, 6.0]], "f4")


def run_alone(daemon, entry, **values):
    request = pb.RunRequest(entry=entry, raw=True)
    for name, value in values.items():
        request.values[name].list_value.extend(value)
    return daemon.send(request)


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.name)
def test_each_file_checks_with_no_warning(lone_kiln, path):
    assert lone_kiln("check", "--library", path).stderr in (
        "",
        f"kiln: note: {path} has no kernel or graph\n",
    )


def test_each_shared_name_is_defined_once_and_begins_its_line(daemon):
    text = re.sub(r"//.*", "", "\n".join(path.read_text() for path in FILES))
    private = re.findall(r"^(?:kernel|graph|fn|const|type|struct) (_\w+)", text, re.MULTILINE)
    assert len(set(private)) == len(private)
    assert not re.search(r"^ +(kernel|graph|fn|struct) \w", text, re.MULTILINE)
    public = [f"std.{name}" for name in re.findall(r"\b(?:kernel|graph) ([a-z]\w*)[<(]", text)]
    listed = daemon.stub.Compile(pb.CompileRequest(entry="std"), timeout=PATIENCE).signatures
    assert [signature.name for signature in listed] == sorted(public)


def test_an_entry_needs_no_module(daemon):
    result = run_alone(daemon, "std.cast", x=[1.5, 2])
    assert result["y"].tolist() == [1.5, 2]
    assert [kernel.name for kernel in result.done.kernels] == ["std.cast"]
    assert daemon.metric("kiln_launches_total", kernel="std.cast") >= 1
    with fails("INVALID_ARGUMENT", "no source", reason="NO_MODULE"):
        run_alone(daemon, "cast", x=[1])


def test_an_entry_runs_beside_a_module(daemon):
    y = np.zeros(X.shape, "i2")
    result = daemon.run("kernel cast() {}", "std.cast", x=X, y=y)
    assert result["y"].tolist() == X.astype("i2").tolist()


def test_calls_on_views_are_not_captured_by_the_users_names(daemon):
    source = """
        const s = 7;
        type To = bool;
        type From = bool;
        kernel cast(x: out []f32) { x[] = 1.0; }
        graph g(x: [h, w]f32, y: out [w, h]i32) { std.cast(transpose(x), y); }
    """
    assert daemon.run(source, "g", x=X)["y"].tolist() == X.T.astype("i4").tolist()


def test_calls_from_different_lines_share_their_programs(daemon):
    source = "graph g(x: [n]f32, y: out [n]u16) { std.cast(x, y); }"
    x = np.arange(5, dtype="f4")
    daemon.run(source, x=x)
    before = daemon.metric("kiln_cache_lookups_total", cache="program", result="miss")
    assert before > 0
    assert daemon.run("\n\n" + source, x=x)["y"].tolist() == x.tolist()
    assert daemon.metric("kiln_cache_lookups_total", cache="program", result="miss") == before


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("std.casr(x, y)", "2:3: error: unknown function std.casr; did you mean std.cast?"),
        (
            "std.quaternions(x)",
            "2:3: error: unknown function std.quaternions; the standard library has ",
        ),
        ("cast(x, y)", "2:3: error: unknown function cast; the standard library's is std.cast"),
        ("std.cast(x)", "2:3: error: std.cast needs an argument for y"),
        ("std.cast(1.0, y)", "2:12: error: the argument x of std.cast must be "),
        ("std.cast(y, x)", "2:15: error: cannot write to x"),
        ("parallel i in 0..n { std.cast(x, y); }", "2:24: error: cannot launch std.cast"),
        ("std.cast(x, y[1..])", "2:15: std.cast: y has shape [2], but s is [3] from x"),
    ],
)
def test_a_wrong_call_is_told_at_its_place(daemon, call, message):
    with fails("INVALID_ARGUMENT", f"test.kiln:{message}"):
        daemon.run(f"graph g(x: [n]f32, y: out [n]i32) {{\n  {call};\n}}", x=X[0])


def test_private_kernels_count_under_the_name_that_was_called(daemon):
    source = "graph g(x: [n]f32, y: out [n]f32) { std.cumsum(x, y); }"
    result = daemon.run(source, x=np.ones(20_000, "f4"))
    assert result["y"][-1] == 20_000
    assert [kernel.name for kernel in result.done.kernels] == ["std.cumsum"]
    assert not re.search(r'kernel="[^"]*\b_', daemon.scrape())


@pytest.mark.parametrize(
    ("calls", "start"),
    [
        (1, "test.kiln:2:1: in std.gather: "),
        (2, "test.kiln: in std.gather, called on line 2 or 3: "),
    ],
)
def test_a_fault_names_the_users_call_and_the_librarys_line(daemon, calls, start):
    source = "graph g(x: [n]f32, at: [m]i32, y: out [m]f32) {\n" + "std.gather(x, at, y);\n" * calls
    place = "(inside the library, at std/gather.kiln:"
    with fails("OUT_OF_RANGE", f"{start}index 7 is out of range", place):
        daemon.run(source + "}", x=X[0], at=[1, 7])
    with pytest.raises(grpc.RpcError) as alone:
        run_alone(daemon, "std.gather", x=[1, 2], indices=[7])
    assert alone.value.details().startswith("std.gather: index 7")
    assert "line" not in error_info(alone.value).metadata


def test_what_the_library_asserts_of_its_arguments_is_a_refusal(daemon):
    source = """graph g(x: [n]f32, top: out [4]f32, at: out [4]index) {
      std.top_k(x, 4, top, at); }"""
    with fails("INVALID_ARGUMENT", "test.kiln:2:7: std.top_k: k must not exceed"):
        daemon.run(source, x=X[0])


def test_a_type_outside_the_bound_names_the_entry(daemon):
    with fails("INVALID_ARGUMENT", "test.kiln:1:39: error: T of std.softmax must be a float"):
        daemon.run("graph g(x: [n]i32, y: out [n]i32) {   std.softmax(x, y); }", x=[1])


def test_a_built_in_has_no_prefix(daemon):
    with fails("INVALID_ARGUMENT", "built-ins have no prefix; write sqrt"):
        daemon.run("graph g() { let x = std.sqrt(2.0); }")


def test_an_unknown_entry_gets_the_choices(daemon):
    with fails("INVALID_ARGUMENT", "there is no std.cats; ", "cast", reason="UNKNOWN_ENTRY"):
        run_alone(daemon, "std.cats")


def test_private_names_cannot_be_reached(daemon):
    text = "\n".join(path.read_text() for path in FILES)
    for name in ["_absent", *re.findall(r"^(?:kernel|graph) (_\w+)", text, re.MULTILINE)[:1]]:
        with fails("INVALID_ARGUMENT", reason="UNKNOWN_ENTRY"):
            run_alone(daemon, f"std.{name}")
        for callee in (name, f"std.{name}"):
            with fails("INVALID_ARGUMENT", f"unknown function {callee};"):
                daemon.run(f"graph g() {{ {callee}(); }}")


def test_the_command_takes_an_entry_in_place_of_a_file(kiln):
    kiln("run", "std.cast", f"x={kiln.save('x.npy', X)}", "--out", "results")
    assert kiln.load("results/y.npy").tolist() == X.tolist()
    assert "void main()" in kiln("compile", "std.cast", "--emit", "glsl").stdout
    assert "did you mean std.cast?" in kiln("run", "std.casr", status=2).stderr


def test_an_entry_hides_no_built_in_from_its_file(lone_kiln):
    source = lone_kiln.source(
        "kernel max(x: mut [n]f32) { parallel i in 0..n { x[i] = max(x[i], 0.0); } }"
    )
    assert lone_kiln("check", "--library", source).stdout == "kernel std.max(x: mut [n]f32)\n"
