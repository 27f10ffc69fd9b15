"""The commands and options of `kiln`."""

import re
import shutil
import signal
import socket
import subprocess
from pathlib import Path

import harness
import numpy as np
import pytest
from command import EXAMPLES, SAXPY, SAXPY_ARGUMENTS, Kiln
from harness import BIN, PATIENCE, wait_until

SAXPY_RESULT = "y: [3]f32 = [12, 24, 36]\n"
# It says that it has begun, and then never ends.
ENDLESS = """
kernel bump(x: mut [n]f32) { parallel i in 0..n { x[i] += 1.0; } }
graph endless(x: mut [n]f32) { emit begun = 1; while true { bump(x); } }
"""


def test_version_and_help(lone_kiln):
    assert re.fullmatch(r"kiln \d+\.\d+\.\d+\n", lone_kiln("--version").stdout)
    assert "--save" in lone_kiln("run", "--help").stdout
    assert "name a command: run put get ls rm top check" in lone_kiln(status=2).stderr
    assert "frobnicate" in lone_kiln("frobnicate", status=2).stderr


@pytest.mark.parametrize("entry", [[], ["saxpy"]])
def test_run_prints_what_comes_back(kiln, entry):
    done = kiln("run", SAXPY, *entry, *SAXPY_ARGUMENTS)
    assert (done.stdout, done.stderr) == (SAXPY_RESULT, "")


def test_options_go_anywhere(lone_kiln, daemon):
    server = ["--server", daemon.address]
    assert lone_kiln(*server, "run", SAXPY, *SAXPY_ARGUMENTS).stdout == SAXPY_RESULT
    lone_kiln("run", "--save", "y=y.npy", SAXPY, "a=2", *server, *SAXPY_ARGUMENTS[1:])
    assert lone_kiln.load("y.npy").tolist() == [12, 24, 36]


@pytest.mark.parametrize(
    ("dtype", "text", "printed"),
    [
        ("i64", "[9007199254740993,-9223372036854775808]", None),
        ("u64", "[18446744073709551615]", None),
        ("bool", "[true,false]", None),
        ("f32", "[0.1,-0,1e-07,3e+38,100000,nan,inf,-inf]", None),
        ("f32", ' [ +1, .5, "NaN", -Infinity, ] ', "[1,0.5,nan,-inf]"),
        ("i32", "[[1,-20],[300,4]]", None),
        ("i32", "1e3", "1000"),
        ("u8", "[]", None),
    ],
)
def test_values_survive_the_trip(kiln, dtype, text, printed):
    out = kiln("run", kiln.copier(dtype), f"x={text}").stdout
    assert re.sub(r"\s", "", out).endswith(f"{dtype}={printed or text}")


def test_large_arrays_print_abridged(kiln):
    file = kiln.save("x.npy", np.arange(7 * 200, dtype=np.int32).reshape(7, 200))
    assert kiln("run", kiln.copier(), f"x={file}").stdout == (
        "y: [7, 200]i32 =\n"
        "[[   0,    1,    2, ...,  197,  198,  199],\n"
        " [ 200,  201,  202, ...,  397,  398,  399],\n"
        " [ 400,  401,  402, ...,  597,  598,  599],\n"
        " ...,\n"
        " [ 800,  801,  802, ...,  997,  998,  999],\n"
        " [1000, 1001, 1002, ..., 1197, 1198, 1199],\n"
        " [1200, 1201, 1202, ..., 1397, 1398, 1399]]\n"
    )


def test_arrays_past_the_request_limit(kiln, daemon):
    before = daemon.memory_used()
    x = np.arange(17 << 20, dtype=np.float32)
    kiln.save("x.npy", x)
    kiln("run", SAXPY, "a=1", "x=x.npy", "y=x.npy", "--out", "results")
    assert np.array_equal(kiln.load("results/y.npy"), 2 * x)
    wait_until(lambda: daemon.memory_used() <= before)


def test_snapshots_prints_and_named_results(kiln):
    source = kiln.source("""
        graph inner(k: index) { if k > 0 { emit square = k * k; } }
        graph outer() { for k in 0..3 { inner(k); } print("done"); return rounds = 3; }
    """)
    assert kiln("run", source, "outer").stdout == (
        "square #0: []i64 = 1\nsquare #1: []i64 = 4\ndone\nrounds: []i32 = 3\n"
    )
    kiln("run", source, "outer", "--save", "square=s.npy", "--save", "rounds=r.npy")
    assert [kiln.load(name) for name in ("s-00000.npy", "s-00001.npy", "r.npy")] == [1, 4, 3]
    refusal = kiln("run", source, "inner", "k=1", "--save", "rounds=r.npy", status=2).stderr
    assert "it sends square" in refusal
    assert "sent no square" in kiln("run", source, "inner", "k=0", "--save", "square=s.npy").stderr


def test_generics(kiln):
    source = kiln.source(
        "kernel scale<T, const K = 2>(x: [n]T, y: out [n]T)"
        " { parallel i in 0..n { y[i] = x[i] * T(K); } }"
    )
    assert kiln("run", source, "x=[1.5]").stdout == "y: [1]f32 = [3]\n"
    out = kiln("run", source, "-g", "T=u8", "--generic", "K=100", "x=[3]").stdout
    assert out == "y: [1]u8 = [44]\n"
    assert "--generic K=3" in kiln("run", source, "x=[1]", "K=3", status=2).stderr


def test_workspace_arrays_stay(kiln, workspace):
    option = ["--workspace", workspace.name]
    assert kiln("run", kiln.copier("f32"), "x=[10,20,30]", "y=@total", *option).stdout == ""
    kiln("run", SAXPY, "a=2", "x=[1,2,3]", "y=@total", *option)
    assert workspace.download("total").tolist() == [12, 24, 36]

    big = kiln.save("big.npy", np.zeros(1 << 20, np.float32))
    kiln("run", SAXPY, "a=2", f"x={big}", f"y={big}", *option)
    assert list(workspace.arrays()) == ["total"]
    assert "absent" in kiln("run", SAXPY, "a=2", "x=@absent", "y=[1]", *option, status=1).stderr


def test_devices(kiln, daemon):
    listed = daemon.stub.ListDevices(harness.pb.ListDevicesRequest())
    out = kiln("devices").stdout
    assert listed.note in out
    for device in listed.devices:
        assert f"{device.name}  {device.model}" in out
    device = listed.devices[-1]
    for choice in (device.name, device.uuid):
        err = kiln("run", SAXPY, *SAXPY_ARGUMENTS, "--device", choice, "--profile").stderr
        assert err.startswith(f"{device.name}: 1 launch in ")


def test_the_profile_has_a_row_for_each_kernel_with_the_busiest_first(kiln):
    source = """
    kernel light(x: mut [n]u32) { parallel i in 0..1 { x[i] += 1; } }
    kernel heavy(x: mut [n]u32) { parallel i in 0..n { for k in 0..500 { x[i] *= x[i] | 3; } } }
    graph both(x: out [50000]u32) { light(x); for t in 0..3 { heavy(x); } }"""
    err = kiln("run", kiln.source(source), "both", "--profile").stderr
    rows = re.findall(r"^(\w+) +(\d+)(?: +[\d.]+ [um]?s){2} +([\d.]+)%$", err, re.MULTILINE)
    assert sorted(row[:2] for row in rows) == [("heavy", "3"), ("light", "1")]
    shares = [float(row[2]) for row in rows]
    assert shares == sorted(shares, reverse=True)
    assert 0 < sum(shares) <= 100.1


@pytest.mark.parametrize(
    ("words", "status", "cause"),
    [
        ("a=2 x=[1]", 2, "y is missing for kernel saxpy("),
        ("a=2 x=[1] y=[1] z=3", 2, "no parameter 'z'"),
        ("a=2 a=3 x=[1] y=[1]", 2, "a is given twice"),
        ("daxpy a=2 x=[1] y=[1]", 2, "'daxpy'; the choices are saxpy"),
        ("a=1,5 x=[1] y=[1]", 2, "a: expected a number"),
        ("a= x=[1] y=[1]", 2, "NAME=VALUE"),
        ("a=2 x=[1, 2] y=[1]", 2, "put it in quotes"),
        ("a=2 x=[1,two] y=[1]", 2, "found 'two]'"),
        ("a=2 x=[1,,2] y=[1]", 2, "found ',2]'"),
        ("a=2 x=[1]] y=[1]", 2, "nothing after the list"),
        ("a=2 x=[[1,2],[3]] y=[1]", 2, "x: the list is ragged"),
        ("a=2 x=[[],1] y=[1]", 2, "x: the list is ragged"),
        ("a=2 x=[1,[2]] y=[1]", 2, "x: the list is ragged"),
        pytest.param("a=2 y=[1] x=" + "[" * 50000, 2, "32 deep", id="deep"),
        ("a=2 x=absent.npy y=[1]", 2, "no file 'absent.npy'"),
        ("a=2 x=@x y=[1]", 2, "--workspace"),
        ("a=2 x=[1,2,3] y=[1,2,3,4]", 1, "y has shape [4], but n is 3 from x"),
        ("a=2 x=[1] y=[1] --device vulkan:99", 1, "vulkan:99"),
        ("a=2 x=[1] y=[1] --timeout soon", 2, "such as 2s"),
        ("a=2 x=[1] y=[1] --workspace a/b", 2, "cannot name a workspace"),
        ("a=2 x=[1] y=[1] --workspace w --local", 2, "--workspace"),
        ("a=2 x=[1] y=[1] --server unix:absent --local", 2, "give one of them"),
        ("a=2 x=[1] y=[1] -g T=f32", 2, "no generic 'T'"),
        ("a=2 x=[1] y=[1] --save x=x.npy", 2, "no 'x'; it sends y"),
        ("a=2 x=[1] y=[1] --save y.npy", 2, "NAME=FILE"),
        ("a=2 x=[1] y=[1] --save y=y.tiff", 2, ".npy, .safetensors, .png or .jpg"),
        ("a=2 x=[1] y=[1] --save y=y.png", 2, "the array is f32"),
        ("a=2 x=[1] y=[1] --save y=absent/y.npy", 2, "no folder absent"),
        ("a=2 x=[1] y=[1] --save y=y.npy --save z=./y.npy", 2, "another --save"),
        ("a=2 x=[1] y=[1] --out taken/results", 2, "cannot make the folder"),
    ],
)
def test_mistakes_are_named_before_anything_runs(kiln, daemon, words, status, cause):
    (kiln.folder / "taken").touch()
    launches = daemon.metric("kiln_launches_total", kernel="saxpy")
    done = kiln("run", SAXPY, *words.split(), status=status)
    assert cause in done.stderr
    assert daemon.metric("kiln_launches_total", kernel="saxpy") == launches
    assert [path.name for path in kiln.folder.iterdir()] == ["taken"]


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("y[i] = 1.0 +;", "test.kiln:2:35: error: "),
        ("y[i] = true;", "test.kiln:2:"),
        ("y[i + 1] = 1.0;", "index 4"),
    ],
)
def test_failed_jobs(kiln, body, cause):
    source = kiln.source(
        f"kernel k(y: out [n]f32, n: index) {{\n parallel i in 0..n {{ {body} }} }}"
    )
    assert cause in kiln("run", source, "n=4", status=1).stderr
    assert kiln("run", SAXPY, *SAXPY_ARGUMENTS).stdout == SAXPY_RESULT


def test_an_array_too_large_for_the_device(kiln):
    source = kiln.source("kernel k(n: index, y: out [n]f32) { parallel i in 0..n { y[i] = 1.0; } }")
    assert "too large" in kiln("run", source, "n=1e12", status=1).stderr
    assert kiln("run", source, "n=1").stdout == "y: [1]f32 = [1]\n"


def test_check_needs_no_daemon(lone_kiln):
    done = lone_kiln("check", *EXAMPLES.glob("*.kiln"))
    assert "kernel saxpy(a: f32, x: [n]f32, y: mut [n]f32)\n" in done.stdout
    assert done.stderr == ""
    source = lone_kiln.source("kernel k() {\n  let x = nope;\n}\n")
    place, line, caret = lone_kiln("check", source, SAXPY, status=1).stderr.splitlines()
    assert place.startswith("test.kiln:2:11: error: ")
    assert caret.index("^") == line.index("nope")
    assert "no kernel or graph" in lone_kiln("check", lone_kiln.source("")).stderr
    assert "absent.kiln: No such file" in lone_kiln("check", "absent.kiln", status=2).stderr
    assert "Is a directory" in lone_kiln("check", ".", status=2).stderr
    assert "past the limit" in lone_kiln("check", "/dev/zero", status=2).stderr


def test_source_as_windows_saves_it(kiln):
    text = "// café\n" + SAXPY.read_text()
    path = kiln.folder / "my file.kiln"
    path.write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert kiln("run", path, *SAXPY_ARGUMENTS).stdout == SAXPY_RESULT
    for encoding in ("utf-16", "cp1252"):
        path.write_text(text, encoding=encoding)
        assert "UTF-8" in kiln("run", path, *SAXPY_ARGUMENTS, status=1).stderr


def test_compile(kiln):
    assert "saxpy" in kiln("compile", SAXPY, "saxpy", "--emit", "ir").stdout
    assert "#version" in kiln("compile", SAXPY, "--emit", "glsl").stdout
    kiln("compile", SAXPY, "--emit", "spirv", "-o", "saxpy.spv")
    piped = kiln("compile", SAXPY, "--emit", "spirv", text=False).stdout
    assert piped == (kiln.folder / "saxpy.spv").read_bytes()
    assert "ptx is unknown" in kiln("compile", SAXPY, "--emit", "ptx", status=2).stderr

    edges = ["compile", EXAMPLES / "edges.kiln", "edges", "--emit", "spirv"]
    assert "-o FILE" in kiln(*edges, status=2, text=False).stderr.decode()
    files = kiln(*edges, "-o", "edges.spv").stdout.split()
    assert len(files) == 5
    for file in ["saxpy.spv", *files]:
        subprocess.run(["spirv-val", "--target-env", "vulkan1.3", kiln.folder / file], check=True)


def test_llvm_compiles_what_is_emitted_for_processors_other_than_this(kiln):
    kiln("compile", EXAMPLES / "nbody.kiln", "kick", "--emit", "llvm", "-o", "kick.ll")
    for processor, root in [("x86-64", "sqrtps"), ("x86-64-v3", r"vsqrtps\s+%ymm")]:
        command = [
            "llc",
            "-mtriple=x86_64",
            f"-mcpu={processor}",
            kiln.folder / "kick.ll",
            "-o",
            "-",
        ]
        assert re.search(root, subprocess.check_output(command, text=True))


def test_no_daemon_at_the_address(lone_kiln):
    err = lone_kiln("run", SAXPY, *SAXPY_ARGUMENTS, status=1).stderr
    assert "no Kiln daemon at unix:absent.sock" in err
    assert "--local" in err
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{held.getsockname()[1]}"
        err = lone_kiln("devices", "--server", address, status=1).stderr
        assert f"{address} (Connection refused" in err
        assert "HOST:PORT" in lone_kiln("devices", "--server", f"http://{address}", status=2).stderr
        held.listen()
        err = lone_kiln("devices", "--server", address, "--timeout", "200ms", status=1).stderr
        assert f"{address} (no answer in 0.2 s)" in err


def test_a_daemon_that_dies(tmp_path):
    daemon = harness.Daemon(tmp_path)
    kiln = Kiln(tmp_path, daemon.address)
    with (
        daemon.process,
        daemon.channel,
        kiln.start("run", kiln.source(ENDLESS), "endless", "x=[0]") as run,
    ):
        run.stdout.readline()
        daemon.process.kill()
        assert run.wait(PATIENCE) == 1
        assert f"lost the connection to the daemon at {daemon.address}" in run.stderr.read()


def test_timeout(kiln):
    done = kiln("run", kiln.source(ENDLESS), "endless", "x=[0]", "--timeout", "1s", status=1)
    assert "deadline" in done.stderr


def test_ctrl_c_cancels_and_frees(kiln, daemon):
    before = daemon.memory_used()
    kiln.save("x.npy", np.zeros(1 << 20, np.float32))
    with kiln.start("run", kiln.source(ENDLESS), "endless", "x=x.npy", "--out", ".") as run:
        assert run.stdout.readline() == "begun #0: []i32 -> ./begun-00000.npy\n"
        assert kiln.load("begun-00000.npy") == 1
        run.send_signal(signal.SIGINT)
        assert run.wait(PATIENCE) == -signal.SIGINT
        assert "cancelled" in run.stderr.read()
    wait_until(lambda: daemon.memory_used() <= before)


def test_a_reader_that_leaves_ends_the_run(kiln):
    with kiln.start("run", kiln.source("graph g() { while true { emit k = 1; } }")) as run:
        run.stdout.readline()
        run.stdout.close()
        assert (run.wait(PATIENCE), run.stderr.read()) == (1, "")


def test_local_says_once_that_it_has_no_gpu(lone_kiln, daemon):
    note = daemon.stub.ListDevices(harness.pb.ListDevicesRequest()).note
    done = lone_kiln("run", SAXPY, *SAXPY_ARGUMENTS, "--local")
    assert done.stdout == SAXPY_RESULT
    assert done.stderr.count("is not a GPU") == bool(note)
    assert note in done.stderr


def status_of(pid):
    """A process's state and its parent; both empty if it is gone."""
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[:2]
    except (FileNotFoundError, ProcessLookupError):
        return ["", ""]


def children_of(pid):
    return [p.name for p in Path("/proc").glob("[0-9]*") if status_of(p.name)[1] == str(pid)]


@pytest.mark.parametrize("end", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_local_leaves_nothing_behind(lone_kiln, tmp_path_factory, end):
    scratch = tmp_path_factory.mktemp("t")
    lone_kiln.environment["TMPDIR"] = str(scratch)
    with lone_kiln.start("run", lone_kiln.source(ENDLESS), "endless", "x=[0]", "--local") as run:
        assert run.stdout.readline().startswith("begun")
        (child,) = children_of(run.pid)
        run.send_signal(end)
        assert run.wait(PATIENCE) == -end
        assert "ended badly" not in run.stderr.read()
    wait_until(lambda: status_of(child)[0] in ("", "Z"))
    assert list(scratch.iterdir()) == []


def test_local_shows_why_the_daemon_did_not_start(lone_kiln):
    program = shutil.copy(BIN / "kiln", lone_kiln.folder)
    err = lone_kiln("devices", "--local", program=program, status=1).stderr
    assert f"cannot start {lone_kiln.folder}/kilnd" in err
    broken = lone_kiln.folder / "kilnd"
    broken.write_text("#!/bin/sh\necho 'no driver today' >&2\nexit 3\n")
    broken.chmod(0o755)
    err = lone_kiln("devices", "--local", program=program, status=1).stderr
    assert "(exit status 3):\nno driver today" in err
