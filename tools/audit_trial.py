"""Audit distilgpt2 in bfloat16, and then again with a fault in one layer. Needs transformers."""

import argparse
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import lowp_kernels as lk

MODEL = "distilbert/distilgpt2"
FAULTY = "transformer.h.3.mlp.c_proj"  # The layer that gets the fault.
TEXT = (
    "A sum of many small numbers can stall when its total is kept in a narrow format. Each new "
    "term is then too small to change the total, so it is lost, and no test with a loose tolerance "
    "will ever say so. The only cure is to compare the result with the exact one."
)


def plant_narrow_accumulator(layer: Any) -> None:
    """Make the layer add its product's terms, 16 at a time, to a total in the model's format."""

    def forward(x: torch.Tensor) -> torch.Tensor:
        blocks = map(torch.matmul, torch.split(x, 16, -1), torch.split(layer.weight, 16))
        return sum(blocks, layer.bias)

    layer.forward = forward


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=Path("reports/html"))
    folder = parser.parse_args().output
    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.bfloat16)
    tokens = AutoTokenizer.from_pretrained(MODEL)(TEXT, return_tensors="pt")
    model.config.use_cache = False  # The logits are then the model's only result.
    for name in ("audit", "audit-planted"):
        table = lk.audit(model, (), tokens, html=folder / f"{name}.html")
        layers = table[table["is_leaf"]]
        print(f"{name}: the logits are {table['total_error'].iloc[-1]:.2%} off")
        print(f"The median of {len(layers)} layers adds {layers['own_error'].median():.2%}")
        print(table.nlargest(4, "own_error").to_string(index=False), end="\n\n")
        plant_narrow_accumulator(model.get_submodule(FAULTY))


if __name__ == "__main__":
    main()
