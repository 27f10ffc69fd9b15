"""`--emit wgsl`. The slow tests give its shaders to a browser, as docs/wgsl.md says to."""

import re
import struct

import numpy as np
import pytest
from browser import Browser
from command import EXAMPLES, SAXPY
from harness import PATIENCE, ROOT, fails, pb

NUMPY = {"bool": "?", "index": "i8"}
NUMPY |= {f"{kind}{8 * size}": f"{kind}{size}" for kind in "iuf" for size in (1, 2, 4, 8)}
FUNCTIONS = {
    "shape": lambda array, axis: array.shape[axis],
    "ceil_div": lambda a, b: -(-a // b),
    "select": lambda condition, a, b: a if condition else b,
    "index": int,
    "u32": lambda a: int(a) % 2**32,
    "i32": int,
}


def emit(daemon, source, entry="main"):
    request = pb.CompileRequest(emit=pb.EMIT_WGSL, entry=entry)
    if source:
        request.source = source
    response = daemon.stub.Compile(request, timeout=PATIENCE)
    assert response.artifacts, response.diagnostics
    return [artifact.text for artifact in response.artifacts]


def section(shader, heading):
    """The indented lines under that heading of the comment."""
    found = re.search(rf"^// {heading}.*\n((?://   .*\n)*)", shader, re.MULTILINE)
    return re.findall(r"//   (.*)", found[1]) if found else []


class Host:
    """Runs the steps of an entry, knowing nothing but what their comments say."""

    def __init__(self, browser, shaders, **arguments):
        self.browser, self.arguments = browser, arguments
        self.arrays = {name: a for name, a in arguments.items() if isinstance(a, np.ndarray)}
        self.fault, self.prints = None, []
        for shader in shaders:
            self.step(shader)

    def step(self, shader):
        names = FUNCTIONS | self.arguments

        def value(text):
            return eval(text.replace("$", "_").replace(" / ", " // "), names)

        def define(line):
            name, text = line.split(" = ", 1)
            names[name.replace("$", "_")] = value(text)

        for line in section(shader, "Where"):
            define(line)
        bound = []
        for line in section(shader, "Bindings"):
            name, shape, dtype, new = re.fullmatch(
                r"\d+ +\S+ +(.+): \[(.*)\](\w+)(, new)?", line
            ).groups()
            if name.startswith("the ") or (new and name not in self.arrays):
                self.arrays[name] = np.zeros(value(f"[{shape}]"), NUMPY[dtype])
            bound.append(name)
        limits = dict(line.split(" = ") for line in section(shader, "Request"))

        for dispatch in section(shader, "Dispatch"):
            for part in re.split(r", (?=\$groups)", dispatch):
                define(part)
            uniform = self.arrays["the arguments"] = self.arrays["the arguments"].copy()
            for line in section(shader, "The arguments"):
                at, dtype, text = re.fullmatch(r"(\d+) +(\w+) +(.*?)( \(the .*)?", line).groups()[
                    :3
                ]
                word = ("<f", value(text)) if dtype == "f32" else ("<I", int(value(text)) % 2**32)
                struct.pack_into(word[0], uniform, int(at), word[1])
            data = [self.arrays[name].tobytes() for name in bound]
            data = [each.ljust(max(len(each) + -len(each) % 16, 16), b"\0") for each in data]
            # Rows of three, to show that a grid may be folded.
            grid = [3, -(-names["_groups"] // 3)]
            results = self.browser.dispatch(shader, data, grid, limits)
            for name, result in zip(bound, results, strict=True):
                old = self.arrays[name]
                self.arrays[name] = np.frombuffer(result, old.dtype, old.size).reshape(old.shape)
        self.read_status(shader, self.arrays["the status"].tobytes())

    def read_status(self, shader, status):
        site, _, words, index, extent = struct.unpack_from("<IIIqq", status, 12)
        sites = dict(line.split(maxsplit=1) for line in section(shader, "Faults"))
        if site and not self.fault:
            self.fault = sites[str(site)], index, extent
        self.prints += struct.unpack_from(f"<{words}q", status, 40)


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    with Browser(tmp_path_factory.mktemp("chromium")) as opened:
        yield opened


@pytest.fixture
def run(daemon, browser):
    return lambda source, entry="main", **arguments: Host(
        browser, emit(daemon, source, entry), **arguments
    )


def test_the_manual_shows_the_comment_as_it_is(kiln):
    comment = kiln("compile", SAXPY, "--emit", "wgsl").stdout.split("\n\n")[0]
    assert f"```wgsl\n{comment}\n```" in (ROOT / "docs/wgsl.md").read_text()


def test_a_message_stays_in_its_comment(daemon):
    source = 'kernel main() { parallel i in 0..1 { print("one\\ntwo\u2028three", i); } }'
    (shader,) = emit(daemon, source)
    assert [line[:2] for line in shader.splitlines() if re.search("two|three", line)] == ["//"]
    assert shader.isascii()


def test_a_graph_that_decides_says_so(daemon):
    for shader in emit(daemon, (EXAMPLES / "relax.kiln").read_text(), "relax"):
        assert "It decides as it runs" in shader


def nested(depth):
    tests = "".join(f"if x[i] > {k} {{ x[i] += 1;\n" for k in range(depth))
    return f"kernel main(x: mut [n]i32) {{ parallel i in 0..n {{\n{tests}{'}' * depth} }} }}"


def table(size):
    return f"""const TABLE: [{size}]u32 = {list(range(size))};
    kernel main(x: mut [n]u32) {{ parallel i in 0..n {{ x[i] = TABLE[x[i]]; }} }}"""


def test_what_wgsl_cannot_express_is_refused_with_its_line(daemon):
    loop = "kernel main(x: mut [n]u64) {{ parallel i in 0..n {{\n\n{} }} }}"
    with fails("UNIMPLEMENTED", "main: line 3 uses f64, which WebGPU does not support"):
        emit(daemon, loop.format("x[i] = u64(f64(x[i]) * 0.1);"))
    with fails("UNIMPLEMENTED", "line 3 uses an atomic operation on 64 bits"):
        emit(daemon, loop.format("x[i % 5] max= u64(i);"))
    with fails("RESOURCE_EXHAUSTED", "line 61 needs 122 levels"):
        emit(daemon, nested(60))
    with fails("RESOURCE_EXHAUSTED", "line 2 needs 131072 bytes for a constant array"):
        emit(daemon, table(32768))


@pytest.mark.slow
def test_saxpy_in_a_browser(run):
    x, y = np.random.default_rng(0).random((2, 1001), "f4")
    found = run(SAXPY.read_text(), "saxpy", a=2.5, x=x, y=y).arrays["y"]
    np.testing.assert_allclose(found, 2.5 * x + y, rtol=1e-6)


@pytest.mark.slow
def test_the_manual_s_javascript_runs(daemon, browser):
    shown = re.search(r"```js\n(.*?)```", (ROOT / "docs/wgsl.md").read_text(), re.DOTALL)[1]
    script = f"""
      const [a, x, y] = [2, Float32Array.of(1, 2, 3), Float32Array.of(10, 20, 30)];
      const encoder = device.createCommandEncoder();
      const pass = encoder.beginComputePass();
      {shown}
      pass.end();
      const copy = device.createBuffer({{size: 12, usage: GPUBufferUsage.MAP_READ | COPY_DST}});
      encoder.copyBufferToBuffer(entries[2].resource.buffer, 0, copy, 0, 12);
      device.queue.submit([encoder.finish()]);
      await copy.mapAsync(GPUMapMode.READ);
      const found = new Float32Array(copy.getMappedRange()).join();
      if (found != "12,24,36") throw `y is ${{found}}`;"""
    browser.compile(*emit(daemon, SAXPY.read_text(), "saxpy"), script)


@pytest.mark.slow
def test_steps_views_phases_and_packed_types_in_a_browser(run):
    source = """
    kernel scale(x: [h, w]u8, seed: u64, y: out [h, w]i16) {
      parallel r in 0..h, c in 0..w { y[r, c] = i16(x[r, c]) * i16(seed / 1000000007 % 100); }
    }
    graph main(image: [h, w]u8, seed: u64, turned: out [w, h - 1]i16, total: out []i64) {
      scale(transpose(image[1..]), seed, turned);
      parallel r in 0..w, c in 0..h - 1 { total[] += i64(turned[r, c]) << 30; }
    }"""
    image = np.random.default_rng(0).integers(0, 256, (70, 131), "u1")
    seed = 2**63 + 12345678901234
    found = run(source, image=image, seed=seed).arrays
    turned = image[1:].T.astype("i2") * (seed // 1000000007 % 100)
    assert (found["turned"] == turned).all()
    assert found["total"] == turned.sum(dtype="i8") << 30


@pytest.mark.slow
def test_faults_and_prints_in_a_browser(run):
    source = """kernel main(k: index, x: [n]f32, y: out [n]f32) {
      parallel i in 0..n {
        if i == 2 { print(i - 9); }
        y[i] = x[i + k];
      }
    }"""
    host = run(source, k=1, x=np.ones(5, "f4"))
    assert host.fault == ("line 4: index out of range for x", 5, 5)
    assert host.prints[1:] == [-7]


@pytest.mark.slow
def test_a_loop_that_never_ends_in_a_browser(daemon, browser):
    source = """kernel main(y: mut [n]u32) groups(1) threads(2) {
      while n > 0 { barrier(); y[thread_id.x] += 1; }
    }"""
    (shader,) = emit(daemon, source)
    host = Host(browser, [shader.replace("32768 (the", "2 (the")], y=np.zeros(2, "u4"))
    assert host.fault[0] == "line 2: the loop budget ran out"


# WGSL's own analysis would not see that all threads reach these barriers.
TOGETHER = """kernel main(x: mut [n]u32) groups(1) threads(64) {
  shared trips: [1]u64;
  let t = thread_id.x;
  if t == 0 { trips[0] = u64(x[0]); }
  barrier();
  for k in 0..trips[0] {
    let other = x[63 - t];
    barrier();
    x[t] = other + 1;
    barrier();
    if k == 2 { break; }
    for j in 0..t { if j == k { continue; } }
    if t % 2 == 0 { continue; }
    x[t] += 100;
    if t % 3 == 0 { continue; }
  }
}"""


@pytest.mark.slow
def test_barriers_that_depend_on_shared_memory_in_a_browser(daemon, browser, run):
    x = np.full(64, 1, "u4")
    assert run(TOGETHER, x=x).arrays["x"].tolist() == [2, 102] * 32
    (shader,) = emit(daemon, TOGETHER)
    with pytest.raises(AssertionError, match="uniform control flow"):
        browser.compile(shader.replace("workgroupUniformLoad(&", "("))


@pytest.mark.slow
def test_barriers_that_depend_on_a_table_in_a_browser(run):
    source = f"""const TRIPS = {list(range(3, 103))};
    kernel main(x: mut [n]u32) groups(2) threads(2) {{
      for k in 0..TRIPS[group_id.x] {{ barrier(); x[global_id.x] += 1; }}
    }}"""
    assert run(source, x=np.zeros(4, "u4")).arrays["x"].tolist() == [3, 3, 4, 4]


@pytest.mark.slow
def test_tint_takes_what_is_just_inside_the_limits(daemon, browser):
    for source in (nested(59), table(32767)):
        browser.compile(*emit(daemon, source))


@pytest.mark.slow
@pytest.mark.parametrize("example", sorted(EXAMPLES.glob("*.kiln")), ids=lambda path: path.stem)
def test_tint_takes_the_examples(daemon, browser, example):
    source = example.read_text()
    for signature in daemon.stub.Compile(pb.CompileRequest(source=source)).signatures:
        for shader in emit(daemon, source, signature.name):
            browser.compile(shader)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        "sum",
        "argmax_along",
        "cumsum",
        "argsort",
        "top_k",
        "softmax",
        "layer_norm",
        "matmul",
        "gather",
        "normal",
    ],
)
def test_tint_takes_the_library(daemon, browser, name):
    for shader in set(emit(daemon, "", f"std.{name}")):
        browser.compile(shader)
