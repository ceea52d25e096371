"""A small transformer, run by torch alone and under `lk.exact()`.

A sequence of 12 tokens, with 1,000 logits each, is run in a batch of 17 on all threads, and then in
other ways. The table counts the logits that change.
"""

import time
from contextlib import AbstractContextManager, nullcontext

import torch
from torch import Tensor, nn

import lowp_kernels as lk


class Transformer(nn.Module):
    def __init__(self, width: int = 512, words: int = 1000, depth: int = 4) -> None:
        super().__init__()
        self.words, self.places = nn.Embedding(words, width), nn.Embedding(128, width)
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(
                width, 8, 4 * width, 0, "gelu", batch_first=True, norm_first=True
            )
            for _ in range(depth)
        )
        self.head = nn.Sequential(nn.RMSNorm(width), nn.Linear(width, words))

    def forward(self, tokens: Tensor) -> Tensor:
        length = tokens.shape[1]
        x = self.words(tokens) + self.places(torch.arange(length))
        future = torch.ones(length, length, dtype=torch.bool).triu(1)
        for layer in self.layers:
            x = layer(x, future, is_causal=True)
        return self.head(x)


def logits(
    model: nn.Module, tokens: Tensor, threads: int, mode: AbstractContextManager[object]
) -> tuple[Tensor, float]:
    """Return the logits of the first sequence, and the seconds that the whole batch took."""
    torch.set_num_threads(threads)
    lk.set_num_threads(threads)
    with torch.no_grad(), mode:
        model(tokens[:1, :1])
        start = time.perf_counter()
        return model(tokens)[0], time.perf_counter() - start


def main() -> None:
    torch.manual_seed(0)
    tokens, cores = torch.randint(1000, (17, 12)), lk.get_num_threads()
    print(
        "| logits that change | alone | its first token alone | on one thread | on numpy | time |"
    )
    print("|---|---|---|---|---|---|")
    for dtype in (torch.bfloat16, torch.float16, torch.float32):
        model = Transformer().to(dtype).eval()
        for name, mode in (("torch", nullcontext), ("`lk.exact()`", lk.exact)):
            runs = [logits(model, tokens, cores, mode()) for _ in range(3)]
            batch, seconds = min(runs, key=lambda run: run[1])
            ways = [
                (tokens[:1], cores, mode()),
                (tokens[:1, :1], cores, mode()),
                (tokens, 1, mode()),
            ]
            if mode is not nullcontext:
                ways.append((tokens[:1], 1, lk.exact("numpy")))
            others = [logits(model, *way)[0] for way in ways]
            counts = [f"{(other != batch[: len(other)]).sum():,}" for other in others]
            cells = " | ".join([*counts, ""][:4])
            label = f"{str(dtype).removeprefix('torch.')}, {name}"
            print(f"| {label} | {cells} | {seconds * 1e3:.0f} ms |")


if __name__ == "__main__":
    main()
