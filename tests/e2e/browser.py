"""Runs WGSL in Debian's Chromium, whose compiler is Tint, on its own software device."""

import base64
import http.server
import json
import queue
import shutil
import subprocess
import threading

import pytest
from harness import PATIENCE

# It asks for one job after another, and sends the answer to each with its next request.
PAGE = """<!doctype html><script type="module">
async function compile(device, code) {
  const module = device.createShaderModule({code});
  const {messages} = await module.getCompilationInfo();
  const errors = messages.filter(m => m.type == "error");
  if (errors.length) throw errors.map(m => `${m.lineNum}: ${m.message}`).join("\\n");
  return module;
}

async function run(device, {code, script, buffers, groups}) {
  if (script) await new run.constructor("device", "code", script)(device, code);
  const module = await compile(device, code);
  if (!buffers) return [];
  const pipeline = await device.createComputePipelineAsync({layout: "auto", compute: {module}});
  const {UNIFORM, STORAGE, COPY_SRC, COPY_DST, MAP_READ} = GPUBufferUsage;
  const entries = buffers.map((text, binding) => {
    const data = Uint8Array.from(atob(text), c => c.charCodeAt(0));
    const usage = (binding == 0 ? UNIFORM : STORAGE) | COPY_SRC | COPY_DST;
    const buffer = device.createBuffer({size: data.length, usage});
    device.queue.writeBuffer(buffer, 0, data);
    return {binding, resource: {buffer}};
  });
  const encoder = device.createCommandEncoder();
  const pass = encoder.beginComputePass();
  pass.setPipeline(pipeline);
  pass.setBindGroup(0, device.createBindGroup({layout: pipeline.getBindGroupLayout(0), entries}));
  pass.dispatchWorkgroups(...groups);
  pass.end();
  const copies = entries.map(({resource: {buffer}}) => {
    const copy = device.createBuffer({size: buffer.size, usage: MAP_READ | COPY_DST});
    encoder.copyBufferToBuffer(buffer, 0, copy, 0, buffer.size);
    return copy;
  });
  device.queue.submit([encoder.finish()]);
  return Promise.all(copies.map(async copy => {
    await copy.mapAsync(GPUMapMode.READ);
    return btoa(Array.from(new Uint8Array(copy.getMappedRange()), b => String.fromCharCode(b)).join(""));
  }));
}

const devices = {};
for (let answer = null;;) {
  const job = await (await fetch("/", {method: "POST", body: JSON.stringify(answer)})).json();
  if (!job) break;
  try {
    const device = devices[JSON.stringify(job.limits)] ??=
        await (await navigator.gpu.requestAdapter()).requestDevice({requiredLimits: job.limits});
    device.pushErrorScope("validation");
    const buffers = await run(device, job);
    answer = {buffers, error: (await device.popErrorScope())?.message};
  } catch (error) {
    answer = {error: String(error)};
  }
}
</script>"""

FLAGS = [
    "--headless",
    "--no-sandbox",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--disable-background-networking",
    "--enable-unsafe-webgpu",
    "--use-webgpu-adapter=swiftshader",
]


class Browser:
    def __init__(self, folder):
        if not shutil.which("chromium"):
            pytest.fail("this test needs Debian's package chromium")
        jobs, answers = self._jobs, self._answers = queue.Queue(), queue.Queue()

        class Handler(http.server.BaseHTTPRequestHandler):
            def reply(self, kind, text):
                self.send_response(200)
                self.send_header("Content-Type", kind)
                self.end_headers()
                self.wfile.write(text.encode())

            def do_GET(self):
                self.reply("text/html", PAGE)

            def do_POST(self):
                if answer := json.loads(self.rfile.read(int(self.headers["Content-Length"]))):
                    answers.put(answer)
                self.reply("application/json", json.dumps(jobs.get()))

            def log_message(self, *_):
                pass

        self._server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        threading.Thread(target=self._server.serve_forever).start()
        page = f"http://127.0.0.1:{self._server.server_port}/"
        with (folder / "chromium.log").open("w") as log:
            command = ["chromium", *FLAGS, f"--user-data-dir={folder}", page]
            self._process = subprocess.Popen(command, stdout=log, stderr=log)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._jobs.put(None)
        self._process.terminate()
        self._process.wait(PATIENCE)
        self._server.shutdown()
        self._server.server_close()

    def _ask(self, **job):
        self._jobs.put(job)
        answer = self._answers.get(timeout=PATIENCE)
        assert not answer.get("error"), answer["error"]
        return [base64.b64decode(text) for text in answer["buffers"]]

    def compile(self, code, script=None):
        """Requires Tint to find no error, nor the script, which may use `device` and `code`."""
        self._ask(code=code, script=script, limits={})

    def dispatch(self, code, buffers, groups, limits):
        """Binds the bytes of each buffer in turn, the first as a uniform. Gives them back."""
        texts = [base64.b64encode(data).decode() for data in buffers]
        return self._ask(code=code, buffers=texts, groups=groups, limits=limits)
