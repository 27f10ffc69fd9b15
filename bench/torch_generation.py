"""GPT-2 in eager PyTorch, with its fused operations and a cache that is allocated once."""

from typing import Any

import torch

functional = torch.nn.functional


class Peer:
    def __init__(self, model: Any) -> None:
        torch.backends.cuda.matmul.allow_tf32 = False
        self.heads, self.epsilon = model.heads, model.epsilon
        tensors = {name: torch.from_numpy(array).cuda() for name, array in model.tensors.items()}

        def pair(name: str) -> tuple[Any, Any]:
            return tensors[f"{name}.weight"], tensors[f"{name}.bias"]

        parts = ["ln_1", "attn.c_attn", "attn.c_proj", "ln_2", "mlp.c_fc", "mlp.c_proj"]
        self.layers = [[pair(f"h.{i}.{part}") for part in parts] for i in range(model.layers)]
        self.wte, self.wpe, self.ln_f = tensors["wte.weight"], tensors["wpe.weight"], pair("ln_f")
        context, width = self.wpe.shape
        shape = (2, 1, self.heads, context, width // self.heads)
        self.caches = [torch.empty(shape, device="cuda") for _ in self.layers]

    def normalize(self, x: Any, parameters: tuple[Any, Any]) -> Any:
        return functional.layer_norm(x, x.shape[-1:], *parameters, self.epsilon)

    def forward(self, tokens: Any, start: int) -> Any:
        def linear(x: Any, parameters: tuple[Any, Any]) -> Any:
            return torch.addmm(parameters[1], x, parameters[0])

        t = len(tokens)
        end = start + t
        x = self.wte[tokens] + self.wpe[start:end]
        for layer, cache in zip(self.layers, self.caches, strict=True):
            ln_1, c_attn, attn_proj, ln_2, c_fc, mlp_proj = layer
            packed = linear(self.normalize(x, ln_1), c_attn)
            packed = packed.view(1, t, 3, self.heads, -1).permute(2, 0, 3, 1, 4)
            cache[:, :, :, start:end] = packed[1:]
            keys, values = cache[:, :, :, :end].unbind()
            y = functional.scaled_dot_product_attention(packed[0], keys, values, is_causal=t > 1)
            x += linear(y.transpose(1, 2).reshape(t, -1), attn_proj)
            y = functional.gelu(linear(self.normalize(x, ln_2), c_fc), approximate="tanh")
            x += linear(y, mlp_proj)
        return functional.linear(self.normalize(x[-1:], self.ln_f), self.wte).argmax(-1)

    def generate(self, prompt: list[int], count: int) -> list[int]:
        made: list[int] = []
        with torch.inference_mode():
            tokens, start = torch.tensor(prompt, device="cuda"), 0
            for _ in range(count):
                tokens, start = self.forward(tokens, start), start + len(tokens)
                made.append(tokens.item())
        return made
