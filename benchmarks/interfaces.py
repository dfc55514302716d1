"""The same work by the command line, the Python API and `ray job submit`: python -m benchmarks.interfaces"""

import argparse
import json
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv
import yaml

from benchmarks.commands import CONAN, question_pairs, run_timed
from benchmarks.work import lengthened
from conan_ray.cluster.environment import turn_telemetry_off
from conan_ray.data.loading import load_pairs
from tests.local_cluster import LocalCluster, private_ray_home
from tests.processes import BIN, ROOT
from tests.tiny import build_model

_API = {
    "train": "import sys, conan_ray; conan_ray.train(sys.argv[1], name=sys.argv[3])",
    "predict": """
import sys, conan_ray, pandas
pairs = pandas.read_csv(sys.argv[2]).rename(columns={"question1": "premise", "question2": "hypothesis"})
pairs.assign(score=conan_ray.PairClassifier.from_pretrained(sys.argv[1]).score(pairs)).to_csv(sys.argv[4])
""",
}

# From an action and its arguments to a command.
type Interface = Callable[..., list[object]]


@dataclass(frozen=True)
class Case:
    data: str
    trained: int  # pairs
    predicted: int
    settings: dict[str, Any] = field(default_factory=dict)
    model: str = "nli"  # or "padded" or "tiny"
    repeat: int = 1  # each sentence so many times over


CASES = {
    "one-pair": Case("levy_holt", 48, 1),
    "k10": Case("levy_holt", 200, 300, {"pattern": {"n": 5, "k": 10}}),
    "long": Case("mrpc", 40, 60, repeat=5),
    "padded": Case("levy_holt", 100, 200, {"pattern": {"n": 5, "k": 2}}, model="padded"),
    "two-workers": Case("levy_holt", 400, 1000, {"resources": {"workers": 2}}),
    "large": Case("qqp", 100_000, 100_000, {"train": {"epochs": 1, "batch_size": 32}}, model="tiny"),
}


def main() -> None:
    interfaces = {"command": _command_line, "Python": _python, "job": _jobs}
    parser = argparse.ArgumentParser(prog="python -m benchmarks.interfaces")
    parser.add_argument("cases", nargs="*", choices=CASES, help="by default all")
    parser.add_argument("--through", choices=interfaces, help="one interface alone")
    parser.add_argument("--data-dir", help="the folder that holds levy_holt/, mrpc/ and qqp/")
    parser.add_argument("--nli", default="cross-encoder/nli-MiniLM2-L6-H768", help="the NLI checkpoint")
    parser.add_argument("--padded", default="sentence-transformers/all-mpnet-base-v2", help="one that is not packed")
    options = parser.parse_args()
    turn_telemetry_off()
    with TemporaryDirectory() as scratch, private_ray_home():
        folder = Path(scratch)
        os.environ["CONAN_STORAGE"] = str(folder / "results")
        options.tiny = str(build_model(folder / "tiny"))
        names = options.cases or list(CASES)
        for name in names:
            _write_case(folder / name, CASES[name], options)
        for label in [options.through] if options.through else interfaces:
            with interfaces[label]() as interface:
                for name in names:
                    print(f"{name:12}{label:8}{_measure(interface, folder / name, f'{name}-{label}')}", flush=True)


def _measure(interface: Interface, case: Path, name: str) -> str:
    training, _ = run_timed(*interface("train", case / "settings.yaml", "--name", name))
    run = Path(os.environ["CONAN_STORAGE"], name)
    (trial,) = json.loads((run / "summary.json").read_bytes())["trials"]
    predicting, _ = run_timed(*interface("predict", run / "best", case / "in.csv", "-o", case / "out.csv"))
    return f"train {training:6.1f} s, of which the trial {trial['seconds']:6.1f} s; predict {predicting:5.1f} s"


@contextmanager
def _command_line() -> Iterator[Interface]:
    yield lambda *arguments: [*CONAN, *arguments]


@contextmanager
def _python() -> Iterator[Interface]:
    yield lambda action, *arguments: [sys.executable, "-c", _API[action], *arguments]


@contextmanager
def _jobs() -> Iterator[Interface]:
    """On a head that is running already."""
    with LocalCluster(cpus=os.process_cpu_count()) as cluster:
        submit = [BIN / "ray", "job", "submit", "--address", cluster.dashboard, "--", sys.executable]
        yield lambda action, *arguments: [*submit, ROOT / "jobs" / f"{action}_conan.py", *arguments]


def _write_case(folder: Path, case: Case, options: argparse.Namespace) -> None:
    """Dev and test have 20 pairs each, so that training is what takes the time."""
    sizes = {"data/train.csv": case.trained, "data/dev.csv": 20, "data/test.csv": 20, "in.csv": case.predicted}
    if case.data == "qqp":
        pairs = pa.concat_tables(question_pairs(sum(sizes.values()), options.data_dir))
    else:
        pairs = load_pairs(case.data, data_dir=options.data_dir).splits["train"]
        pairs = pairs.select(["premise", "hypothesis", "label"]).take(np.random.default_rng(0).permutation(len(pairs)))
        pairs = lengthened(pairs, case.repeat)
    (folder / "data").mkdir(parents=True)
    for file, rows in sizes.items():
        pyarrow.csv.write_csv(pairs[:rows], folder / file)
        pairs = pairs[rows:]
    task = "entailment" if case.data == "levy_holt" else "paraphrase"
    stated = {"data": str(folder / "data"), "task": task, "model": getattr(options, case.model), "train": {"epochs": 1}}
    (folder / "settings.yaml").write_text(yaml.safe_dump(stated | case.settings))


if __name__ == "__main__":
    main()
