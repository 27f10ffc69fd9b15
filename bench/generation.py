"""examples/gpt2 on random weights, timed by the wall clock of a client that reads each token."""

import functools
import importlib
from collections.abc import Callable
from typing import Any

import numpy as np
from resident import ROOT, Gpt2, random_gpt2
from timing import wall_seconds

SOURCE = (ROOT / "examples/gpt2/gpt2.kiln").read_text()
LAYERS = {"gpt2": 12, "distilgpt2": 6}
HEADS = 12
Generate = Callable[[list[int], int], list[int]]


def load(workspace: Any, model: Any) -> Generate:
    arguments = {"temperature": 0.0, "seed": 0, "end_token": -1}
    arguments |= {"heads": model.heads, "epsilon": model.epsilon}
    names = {}
    for name, array in model.arrays().items():
        workspace.upload(name, array)
        names[name] = f"@{name}"

    def generate(prompt: list[int], count: int) -> list[int]:
        tokens = np.array(prompt, np.int32)
        result = workspace.run(SOURCE, "generate", prompt=tokens, count=count, **arguments, **names)
        return [token.item() for token in result.snapshots["token"]]

    return generate


def measure(generate: Generate, work: list[tuple[list[int], int]]) -> list[float]:
    return [wall_seconds(functools.partial(generate, *job)) for job in work]


def generation(daemon: Any, device: str, shrink: int, name: str, with_peer: bool) -> str:
    vocabulary, context = 50257 >> shrink, max(1024 >> shrink, 64)
    width = HEADS * max(64 >> shrink, 4)
    tensors = random_gpt2(vocabulary, context, width, LAYERS[name])
    model = Gpt2(tensors, HEADS)
    long = np.random.default_rng(0).integers(vocabulary, size=context - 24).tolist()
    short, count = long[:16], context // 4
    work = [(short, count), (long, 1)]

    with daemon.workspace(device=device) as workspace:
        generate = load(workspace, model)
        ours = [generate(*job) for job in work]
        for (prompt, _), tokens in zip(work, ours, strict=True):
            logits = model.logits(prompt + tokens[:-1], last=len(tokens))
            shortfall = logits.max(-1) - logits[range(len(tokens)), tokens]
            assert shortfall.max() < 1e-3, "wrong result: NumPy prefers another token"
        streaming, first = measure(generate, work)
    line = (
        f"{name} in f32: {count / streaming:,.0f} tokens a second over {count} after a prompt of"
        f" {len(short)}, and {first * 1e3:,.1f} ms to the first after a prompt of {len(long):,}."
    )
    if not with_peer:
        return line
    peer = importlib.import_module("torch_generation").Peer(model).generate
    assert [peer(*job) for job in work] == ours, "wrong result: PyTorch gives other tokens"
    their_streaming, their_first = measure(peer, work)
    return (
        f"{line} Eager PyTorch: {count / their_streaming:,.0f} and {their_first * 1e3:,.1f} ms."
        f" Ratios {their_streaming / streaming:.2f} (target 2) and {their_first / first:.2f}."
    )
