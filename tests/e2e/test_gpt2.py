"""examples/gpt2, against NumPy and against Hugging Face's tokenizer."""

import dataclasses
import json
import random
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from command import EXAMPLES
from gpt2_reference import Model, random_tensors
from harness import BIN, PATIENCE, ROOT, Daemon, pb
from tokenizers import ByteLevelBPETokenizer

TEXTS = [
    "I'm sure it's theirs; they'll say we'd've WON'T 'til 3.14159, or 1,000e-7.",
    "  two spaces,   three\tand a tab \n\n a line\r\nand the end  ",
    "naïve café, cafe\u0301, Straße, Ελληνικά, привет, 日本語のテキスト, 한국어, हिन्दी, العربية ١٢٣ ½ Ⅷ x²",
    "🙂 👩\u200d🚀 🇳🇿 a\u00a0\u00a0b\u3000\u3000c\u180e\u180ed\u2028\u0085e\x1c\x1cf\u00ad\x7f \ufeff",
    "## #version: <|endoftext|> aaaaaaa ------- ",
]
VOCABULARY, CONTEXT, HEADS = 603, 64, 3
# The tokenizer has one token less, so this one has no text.
END = VOCABULARY - 1
PROMPT = "The old lighthouse keeper"


@dataclasses.dataclass
class Folder:
    path: Path
    address: str

    def __call__(self, prompt, *flags, status=0, program=BIN / "gpt2"):
        command = [program, "--server", self.address, *map(str, flags), "--", self.path, prompt]
        run = subprocess.run(command, capture_output=True, timeout=5 * PATIENCE, check=False)
        self.log = run.stderr.decode()
        assert run.returncode == status, self.log
        return run.stdout

    def ids(self, prompt, count, *flags, **options):
        return [int(word) for word in self(prompt, "--ids", "-n", count, *flags, **options).split()]

    def tokenizer(self):
        return ByteLevelBPETokenizer(str(self.path / "vocab.json"), str(self.path / "merges.txt"))

    def configure(self, **changes):
        path = self.path / "config.json"
        path.write_text(json.dumps(json.loads(path.read_text()) | changes))

    def save(self, tensors, prefix=""):
        named = {prefix + name: array for name, array in tensors.items()}
        safetensors.numpy.save_file(named, self.path / "model.safetensors")

    def greedy(self, prompt, count):
        """What NumPy gives, with the prompt's tokens first."""
        config = json.loads((self.path / "config.json").read_text())
        stored = safetensors.numpy.load_file(self.path / "model.safetensors")
        tensors = {
            name.removeprefix("transformer."): array.astype(np.float32)
            for name, array in stored.items()
        }
        model = Model(tensors, config["n_head"], config["layer_norm_epsilon"])
        given = self.tokenizer().encode(prompt).ids or [config["eos_token_id"]]
        tokens, margin = model.greedy(given, count)
        # Rounding cannot change a token, and nothing that ignores its input could pass.
        assert margin > 1e-3 and len(set(tokens)) >= max(count // 4, 3)
        return (given if prompt else []) + tokens


def tensors_of(seed):
    return random_tensors(VOCABULARY, CONTEXT, 48, 2, seed)


@pytest.fixture(scope="module")
def daemon(tmp_path_factory, device):
    """Not the shared one, since weights stay in their workspaces."""
    with Daemon(tmp_path_factory.mktemp("kilnd")) as running:
        yield running


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    path = tmp_path_factory.mktemp("gpt2")
    words = "the old light house keeper then there other hold sight lighter those keep deeper"
    rng = random.Random(0)
    corpus = [" ".join(rng.choices(words.split(), k=99)), *TEXTS]
    tokenizer = ByteLevelBPETokenizer()
    tokenizer.train_from_iterator(corpus, VOCABULARY - 1, min_frequency=1, show_progress=False)
    tokenizer.save_model(str(path))
    config = {"n_head": HEADS, "layer_norm_epsilon": 0.01, "eos_token_id": END}
    (path / "config.json").write_text(json.dumps(config))
    return path


@pytest.fixture
def gpt2(template, daemon, tmp_path):
    folder = Folder(shutil.copytree(template, tmp_path / "a model"), daemon.address)
    folder.save(tensors_of(0))
    return folder


def check_tokenizer(gpt2, texts):
    tokenizer = gpt2.tokenizer()
    for text in texts:
        assert gpt2.ids(text, 0) == tokenizer.encode(text).ids, ascii(text)
        assert gpt2(text, "-n", 0) == f"{text}\n".encode()


def jumble(count, length):
    rng, whole = random.Random(1), "".join(TEXTS)
    starts = [[rng.randrange(len(whole)) for _ in range(length)] for _ in range(count)]
    return ["".join(whole[i : i + rng.randint(1, 4)] for i in each) for each in starts]


def test_tokens_are_those_of_hugging_face(gpt2):
    gpt2.save(random_tensors(VOCABULARY, 9999, 3, 1))
    check_tokenizer(gpt2, ["", *TEXTS, *jumble(2, 999)])


def test_files_saved_on_windows(gpt2):
    expected = gpt2.ids(TEXTS[0], 0)
    for name in "config.json", "vocab.json", "merges.txt":
        path = gpt2.path / name
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n") + b"\r\n")
    assert gpt2.ids(TEXTS[0], 0) == expected


@pytest.mark.each_device
def test_greedy_tokens_and_their_text_match_numpy(gpt2):
    expected = gpt2.greedy(PROMPT, 32)
    assert gpt2.ids(PROMPT, 32) == expected
    assert (
        gpt2(PROMPT, "-n", 32).decode(errors="replace") == f"{gpt2.tokenizer().decode(expected)}\n"
    )
    assert gpt2.ids("", 12) == gpt2.greedy("", 12)


def test_weights_are_uploaded_once_and_never_taken_for_another_model_s(gpt2):
    first, second = tensors_of(2), tensors_of(2)
    second["h.1.mlp.c_proj.weight"] *= -1
    results = []
    for tensors, uploads in (first, 1), (first, 0), (second, 1), (first, 0):
        gpt2.save(tensors, "transformer.")
        results.append(gpt2.ids(PROMPT, 8))
        assert results[-1] == gpt2.greedy(PROMPT, 8)
        assert gpt2.log.count("uploading") == uploads
    assert results[0] != results[2]


def test_a_load_that_was_cut_short_is_done_again(gpt2, daemon):
    tensors = tensors_of(3)
    gpt2.save({name: array for name, array in tensors.items() if name != "ln_f.bias"})
    for _ in range(2):
        gpt2(PROMPT, status=1)
        assert "uploading" in gpt2.log and "ln_f.bias" in gpt2.log

    gpt2.save(tensors)
    gpt2(PROMPT, "-n", 1)
    with daemon.workspace(gpt2.log.split()[-1]) as workspace:
        workspace.call("DeleteArray", pb.DeleteArrayRequest(name="loaded"))
        workspace.upload("wte.weight", np.zeros_like(tensors["wte.weight"]))
        assert gpt2.ids(PROMPT, 8) == gpt2.greedy(PROMPT, 8)


def test_weights_in_f16(gpt2):
    gpt2.save({name: array.astype(np.float16) for name, array in tensors_of(0).items()})
    assert gpt2.ids(PROMPT, 8) == gpt2.greedy(PROMPT, 8)


def test_it_stops_at_the_end_token(gpt2):
    tokens = gpt2.greedy(PROMPT, 8)
    end = tokens.index(tokens[-1], len(tokens) - 8)
    gpt2.configure(eos_token_id=tokens[end])
    assert gpt2.ids(PROMPT, 32) == tokens[:end]
    assert "full" not in gpt2.log


def generate(daemon, model, prompt, **arguments):
    arguments = {"temperature": 0.0, "seed": 0, "end_token": -1, **arguments, **model.arrays()}
    source = (EXAMPLES / "gpt2/gpt2.kiln").read_text()
    arguments |= {"prompt": np.int32(prompt), "heads": model.heads, "epsilon": model.epsilon}
    return [
        token.item() for token in daemon.run(source, "generate", **arguments).snapshots["token"]
    ]


def test_the_graph_ends_soon_after_the_end_token_but_not_for_one_in_the_prompt(daemon):
    model = Model(tensors_of(0), HEADS)
    tokens, _ = model.greedy([1, 2, 3], 5)
    emitted = generate(daemon, model, [1, 2, 3], count=50, end_token=tokens[-1])
    assert emitted == tokens + [tokens[-1]] * 12
    assert generate(daemon, model, [1], count=3, end_token=1) == model.greedy([1], 3)[0]


def test_samples_follow_the_softmax(daemon):
    source = (EXAMPLES / "gpt2/gpt2.kiln").read_text()
    source += """graph draw(given: [n]f32, counts: out [n]i32) {
      for stream in 0..1000 {
        var logits = given;
        var token: []i32;
        choose(logits, 2.0, 1, stream, token);
        parallel once in 0..1 { counts[token[]] += 1; }
      }
    }"""
    chances = np.float32([0.1, 0.6, 0.3])
    counts = daemon.run(source, "draw", given=2 * np.log(chances))["counts"]
    np.testing.assert_allclose(counts, 1000 * chances, atol=50)


def test_a_seed_repeats_its_samples(gpt2):
    first, again, other = (gpt2.ids(PROMPT, 8, "--temperature", 1, "--seed", n) for n in (1, 1, 2))
    assert first == again != other


def test_the_context_may_be_filled_but_not_passed(gpt2):
    assert gpt2.ids("\x03" * (CONTEXT - 3), 99) == gpt2.greedy("\x03" * (CONTEXT - 3), 4)
    assert "context of 64 tokens is full" in gpt2.log
    assert gpt2("\x03" * (CONTEXT + 1), status=1) == b""
    assert "the prompt has 65 tokens, but the model's context holds 64" in gpt2.log


def test_refusals_name_their_cause(gpt2):
    def refused(fragment, prompt=PROMPT):
        gpt2(prompt, status=1)
        assert fragment in gpt2.log

    gpt2(PROMPT, "-n", -1, status=2)
    refused("UTF-8 error", b"caf\xe9 noir")
    gpt2.configure(n_head=5)
    refused("heads must divide the model's width")
    (gpt2.path / "merges.txt").write_text("q q\n")
    refused('vocab.json lacks the token "qq"')
    (gpt2.path / "vocab.json").unlink()
    refused("vocab.json: No such file")
    gpt2.configure(activation_function="relu")
    refused('config.json: activation_function is "relu", but must be "gelu_new"')


@pytest.mark.slow
def test_it_builds_on_its_own_with_the_system_s_compiler(gpt2, tmp_path):
    prefix, build = tmp_path / "kiln", tmp_path / "build"
    # The toolchain stands in for the system's packages of the three libraries.
    packages = f"-DCMAKE_PREFIX_PATH={prefix};{ROOT / '.toolchain/build'}"
    source = prefix / "share/kiln/examples/gpt2"
    for step in (
        ["--install", BIN.parent, "--strip", "--prefix", prefix],
        ["-S", source, "-B", build, packages, "-DCMAKE_CXX_COMPILER=/usr/bin/g++"],
        ["--build", build],
    ):
        subprocess.run(["cmake", *step], check=True)
    assert gpt2.ids(PROMPT, 8, program=build / "gpt2") == gpt2.greedy(PROMPT, 8)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["distilbert/distilgpt2", "openai-community/gpt2"])
def test_a_real_model(daemon, name):
    from huggingface_hub import snapshot_download

    files = ["config.json", "model.safetensors", "vocab.json", "merges.txt"]
    gpt2 = Folder(Path(snapshot_download(name, allow_patterns=files)), daemon.address)
    assert gpt2.ids("Hello world", 0) == [15496, 995]
    check_tokenizer(gpt2, [" ".join(TEXTS), *jumble(1, 200)])
    prompt = "Alan Turing theorized that computers would one day become"
    assert gpt2.ids(prompt, 32) == gpt2.greedy(prompt, 32)
