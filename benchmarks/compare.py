"""Run conan_ray and the baselines in turn, on the same rows, and print the ratios: python -m benchmarks.compare"""

import argparse
import os
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from multiprocessing import get_context
from statistics import median

import numpy as np
import torch
import transformers

from benchmarks.cases import CASES, Case
from benchmarks.work import Contender, Round, Work, lengthened
from conan_ray.cluster.environment import turn_telemetry_off
from conan_ray.config.settings import Config
from conan_ray.data.loading import load_pairs
from conan_ray.data.nli import to_nli_rows
from conan_ray.model.precision import has_fast_bf16

_GPU_PAIRS_FACTOR = 20
_prepared: list[Round] = []  # in a contender's process, its own


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.compare")
    parser.add_argument("cases", nargs="*", help=f"any of {', '.join(CASES)}; by default all")
    parser.add_argument("--data-dir", help="the folder that holds levy_holt/ and mrpc/")
    parser.add_argument("--base", default="FacebookAI/roberta-base", help="the encoder for CONAN")
    parser.add_argument("--nli", default="cross-encoder/nli-MiniLM2-L6-H768", help="the NLI checkpoint")
    parser.add_argument("--deberta", default=Config().model, help="a DeBERTa-v3 NLI checkpoint")
    parser.add_argument("--padded", default="sentence-transformers/all-mpnet-base-v2", help="one that is not packed")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--profile", action="store_true", help="also show where our time goes")
    options = parser.parse_args()
    if unknown := set(options.cases) - set(CASES):
        parser.error(f"there is no case {min(unknown)}")
    turn_telemetry_off()
    hardware = torch.cuda.get_device_name() if options.device == "cuda" else f"{torch.get_num_threads()} CPU threads"
    print(f"{hardware}, torch {torch.__version__}, transformers {transformers.__version__}")
    for name in options.cases or CASES:
        if CASES[name].precision == "bf16" and not has_fast_bf16(torch.device(options.device)):
            print(f"\n{name}: left out, since this device has no fast bf16")
        elif name == "train-graphs" and options.device != "cuda":
            print(f"\n{name}: left out, since it needs a GPU")
        else:
            print(f"\n{name}", flush=True)
            compare(CASES[name], _work(CASES[name], options), options.profile)


def compare(case: Case, work: Work, profile: bool) -> None:
    """Each contender has a process of its own, so that none gains or suffers from another's state."""
    has_bf16 = has_fast_bf16(torch.device(work.device))
    ours = {name: contender for name, contender in case.ours.items() if has_bf16 or name != "bf16"}
    contenders = ours | case.baselines
    seconds: dict[str, list[float]] = {name: [] for name in contenders}
    with ExitStack() as stack:
        pools = {name: stack.enter_context(ProcessPoolExecutor(1, get_context("spawn"))) for name in contenders}
        for ready in [pools[name].submit(_prepare, contender, work) for name, contender in contenders.items()]:
            ready.result()
        for number in range(len(work.rounds)):
            for name, pool in pools.items():
                seconds[name].append(pool.submit(_time, number, work.device).result())
        for name, (_, *timed) in seconds.items():
            line = f"  {name:17}{len(work.rounds[0]) / median(timed):9.2f} pairs/s"
            for other in case.baselines if name in case.ours else ():
                ratios = np.divide(seconds[other][1:], timed)
                line += f"   {np.median(ratios):.2f}x {other} ({ratios.min():.2f}-{ratios.max():.2f})"
            print(line, flush=True)
        for name in ours if profile else ():
            print(f"  profile of {name}:\n{pools[name].submit(_profile, work.device).result()}", flush=True)


def _work(case: Case, options: argparse.Namespace) -> Work:
    pairs = load_pairs(case.data, data_dir=options.data_dir).splits[case.split.removesuffix("_nli")]
    if case.split.endswith("_nli"):
        pairs = to_nli_rows(pairs, seed=0)
    pairs = lengthened(pairs, case.repeat)
    size = min(case.cpu_pairs * (_GPU_PAIRS_FACTOR if options.device == "cuda" else 1), len(pairs))
    random = np.random.default_rng(0)
    rounds = [pairs.take(random.permutation(len(pairs))[:size]) for _ in range(options.rounds + 1)]
    return Work(getattr(options, case.model), options.device, case.precision, case.n, case.k, case.batch_size, rounds)


def _prepare(contender: Contender, work: Work) -> None:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    sys.stdout = open(os.devnull, "w")  # noqa: PTH123, SIM115  # a trainer prints its own figures
    _prepared.append(contender(work))


def _time(number: int, device: str) -> float:
    started = time.perf_counter()
    _prepared[0](number)
    if device == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter() - started


def _profile(device: str) -> str:
    with torch.profiler.profile() as profiler:
        _time(1, device)
    cost = "self_device_time_total" if device == "cuda" else "self_cpu_time_total"
    events = [e for e in profiler.key_averages() if device == "cpu" or e.device_type == torch.autograd.DeviceType.CUDA]
    events.sort(key=lambda event: -getattr(event, cost))
    return "\n".join(f"    {getattr(e, cost) / 1000:9.1f} ms {e.count:7} x {e.key[:150]}" for e in events[:25])


if __name__ == "__main__":
    main()
