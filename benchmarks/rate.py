"""A training step's arithmetic beside this machine's matrix-product rate: python -m benchmarks.rate"""

import argparse
import time
from collections.abc import Callable
from statistics import median

import numpy as np
import torch
from torch import nn

from benchmarks import ours
from benchmarks.work import Work
from conan_ray.data.loading import load_pairs
from conan_ray.model.kernels import use_fast_layers
from conan_ray.model.precision import has_fast_bf16

_ROUNDS, _PAIRS = 4, 40


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.rate")
    parser.add_argument("--data-dir", help="the folder that holds levy_holt/")
    parser.add_argument("--base", default="FacebookAI/roberta-base")
    options = parser.parse_args()
    pairs, random = load_pairs("levy_holt", data_dir=options.data_dir).splits["train"], np.random.default_rng(0)
    rounds = [pairs.take(random.permutation(len(pairs))[:_PAIRS]) for _ in range(_ROUNDS)]
    for precision in ("fp32", "bf16") if has_fast_bf16(torch.device("cpu")) else ("fp32",):
        for layout in ("separate", "shared"):
            run = ours.train(layout, Work(options.base, "cpu", precision, 5, 2, 10, rounds))
            rates = [(_step_rate(run, number), _product_rate(precision)) for number in range(_ROUNDS)][1:]
            step, peak = map(median, zip(*rates, strict=True))
            print(f"{precision} {layout}: {step / 1e9:.0f} of {peak / 1e9:.0f} GFLOP/s, {step / peak:.0%}", flush=True)


def _step_rate(run: Callable[[int], object], number: int) -> float:
    """Counts the linear layers' three products: forward, and backward for the inputs and for the weights."""
    operations = 0

    def count(layer: nn.Module, _: object, output: torch.Tensor) -> None:
        nonlocal operations
        if isinstance(layer, nn.Linear):
            operations += 6 * output.numel() * layer.in_features

    with nn.modules.module.register_module_forward_hook(count):
        started = time.perf_counter()
        run(number)
        return operations / (time.perf_counter() - started)


@torch.no_grad()
def _product_rate(precision: str) -> float:
    """The best of ten large products, with the fastest kernel that we know of."""
    dtype = torch.bfloat16 if precision == "bf16" else torch.float32
    layer, rows, seconds = nn.Linear(768, 3072, dtype=dtype), torch.randn(2048, 768, dtype=dtype), []
    use_fast_layers(layer)
    for _ in range(10):
        started = time.perf_counter()
        layer(rows)
        seconds.append(time.perf_counter() - started)
    return 2 * len(rows) * layer.weight.numel() / min(seconds)


if __name__ == "__main__":
    main()
