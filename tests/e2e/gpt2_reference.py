"""What examples/gpt2 should give: GPT-2 in NumPy, with no cache, and random weights for it."""

import dataclasses

import numpy as np

# The parameters of `generate` that hold a tensor of each layer.
STACKED = {
    "ln_1": "ln_1",
    "c_attn": "attn.c_attn",
    "attn_proj": "attn.c_proj",
    "ln_2": "ln_2",
    "c_fc": "mlp.c_fc",
    "mlp_proj": "mlp.c_proj",
}


def random_tensors(vocabulary, context, width, layers, seed=0):
    """Named as in a model's file. Embeddings are small beside what the layers add to them, or each
    token would only predict itself."""
    rng = np.random.default_rng(seed)

    def uniform(deviation, *shape):
        return (rng.random(shape, np.float32) - 0.5) * (deviation * 12**0.5)

    tensors = {"wte.weight": uniform(0.2, vocabulary, width)}
    tensors["wpe.weight"] = uniform(0.4, context, width)
    for name in ["ln_f", *(f"h.{i}.ln_{j}" for i in range(layers) for j in (1, 2))]:
        tensors[f"{name}.weight"] = 1 + uniform(0.2, width)
        tensors[f"{name}.bias"] = uniform(0.1, width)
    sizes = {"attn.c_attn": (1, 3), "attn.c_proj": (1, 1), "mlp.c_fc": (1, 4), "mlp.c_proj": (4, 1)}
    for i in range(layers):
        for name, (rows, columns) in sizes.items():
            deviation = 1.5 * (rows * width) ** -0.5
            tensors[f"h.{i}.{name}.weight"] = uniform(deviation, rows * width, columns * width)
            tensors[f"h.{i}.{name}.bias"] = uniform(0.1, columns * width)
    return tensors


@dataclasses.dataclass
class Model:
    tensors: dict
    heads: int
    epsilon: float = 1e-5

    @property
    def layers(self):
        return sum(name.endswith("ln_1.bias") for name in self.tensors)

    def arrays(self):
        """The weights, as `generate` takes them."""
        arrays = {name: self.tensors[f"{name}.weight"] for name in ("wte", "wpe")}
        for kind in "weight", "bias":
            arrays[f"ln_f_{kind}"] = self.tensors[f"ln_f.{kind}"]
            for parameter, name in STACKED.items():
                each = [self.tensors[f"h.{i}.{name}.{kind}"] for i in range(self.layers)]
                arrays[f"{parameter}_{kind}"] = np.stack(each)
        return arrays

    def normalize(self, x, name):
        x = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + self.epsilon)
        return x * self.tensors[f"{name}.weight"] + self.tensors[f"{name}.bias"]

    def linear(self, x, name):
        return x @ self.tensors[f"{name}.weight"] + self.tensors[f"{name}.bias"]

    def attend(self, packed):
        n = len(packed)
        queries, keys, values = packed.reshape(n, 3, self.heads, -1).transpose(1, 2, 0, 3)
        scores = queries @ keys.swapaxes(1, 2) / keys.shape[-1] ** 0.5
        scores = np.where(np.tri(n, dtype=bool), scores, -np.inf)
        shares = np.exp(scores - scores.max(-1, keepdims=True))
        return (shares / shares.sum(-1, keepdims=True) @ values).swapaxes(0, 1).reshape(n, -1)

    def logits(self, tokens, last=1):
        """For what follows each of the last tokens."""
        x = self.tensors["wte.weight"][tokens] + self.tensors["wpe.weight"][: len(tokens)]
        for layer in (f"h.{i}" for i in range(self.layers)):
            packed = self.linear(self.normalize(x, f"{layer}.ln_1"), f"{layer}.attn.c_attn")
            x = x + self.linear(self.attend(packed), f"{layer}.attn.c_proj")
            y = self.linear(self.normalize(x, f"{layer}.ln_2"), f"{layer}.mlp.c_fc")
            y = 0.5 * y * (1 + np.tanh((2 / np.pi) ** 0.5 * (y + 0.044715 * y * y * y)))
            x = x + self.linear(y, f"{layer}.mlp.c_proj")
        return self.normalize(x[-last:], "ln_f") @ self.tensors["wte.weight"].T

    def greedy(self, prompt, count):
        """The next tokens, and the least margin by which any of them won."""
        tokens, margin = list(prompt), np.inf
        for _ in range(count):
            (logits,) = self.logits(tokens)
            tokens.append(int(logits.argmax()))
            margin = min(margin, logits.max() - np.partition(logits, -2)[-2])
        return tokens[len(prompt) :], margin
