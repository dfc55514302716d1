"""What whole commands cost beside their arithmetic: python -m benchmarks.commands PART..."""

import argparse
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory, TemporaryFile

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from conan_ray.data.loading import load_pairs

CONAN = [sys.executable, "-m", "conan_ray"]


def start(folder: Path, options: argparse.Namespace) -> None:
    _write_tiny_splits(folder)
    run_timed(*CONAN, "train", "--data", folder, "--model", options.model, "--storage", folder, "--name", "run")
    libraries = "import torch; from transformers import AutoModelForSequenceClassification, AutoTokenizer, RobertaModel"
    commands = {
        "--help": [*CONAN, "--help"],
        "a misspelt setting": [*CONAN, "tune", "--set", "train.rate=1"],
        "predict, 2 pairs": [*CONAN, "predict", folder / "run/best", folder / "test.csv", "-o", folder / "out.csv"],
        "importing torch and transformers": [sys.executable, "-c", libraries],
    }
    for name, command in commands.items():
        print(f"{name}: {median(run_timed(*command, fails='misspelt' in name)[0] for _ in range(3)):.2f} s")


def trial(folder: Path, options: argparse.Namespace) -> None:
    """Trials of one update on two pairs: loading, scoring dev, saving and tracking are nearly all that is left."""
    _write_tiny_splits(folder)
    settings = ["--set=train.epochs=1", "--set=search.prune=false", "--set=pattern={type: alpha, n: 5, k: 2}"]
    command = [*CONAN, "tune", f"--data={folder}", f"--model={options.model}", f"--storage={folder}", "--trials=11"]
    with subprocess.Popen([*command, *settings], stdout=subprocess.PIPE, text=True) as search:
        ends = [
            time.perf_counter() for line in search.stdout or () if line.startswith("trial ") and "completed" in line
        ]
    print(f"a trial in a warm actor: {(ends[-1] - ends[0]) / (len(ends) - 1):.2f} s, the mean of {len(ends) - 1}")


def scale(folder: Path, options: argparse.Namespace) -> None:
    """Read, split, convert for PI2NLI and tokenise, for a search with and without patterns."""
    for pairs in options.pairs:
        path = _write_question_pairs(folder, pairs, options.data_dir)
        seconds, memory = run_timed(*CONAN, "tune", "--data", path, "--model", options.model, "--dry-run")
        print(
            f"{pairs:,} pairs, {path.stat().st_size / 1e6:.0f} MB: {seconds:.0f} s, driver peak {memory / 1e9:.2f} GB"
        )


def predict(folder: Path, options: argparse.Namespace) -> None:
    """Distinct pairs of Levy/Holt's sentences, from a CSV to a CSV."""
    pairs = load_pairs("levy_holt", data_dir=options.data_dir).splits["test"]
    for rows in options.rows:
        random = np.random.default_rng(0)
        sides = {side: pairs[side].take(random.integers(len(pairs), size=rows)) for side in ("premise", "hypothesis")}
        pyarrow.csv.write_csv(pa.table(sides), folder / "in.csv")
        files = [options.saved, folder / "in.csv", "-o", folder / "out.csv"]
        seconds, memory = run_timed(*CONAN, "predict", *files, "--precision", options.precision)
        print(f"{rows:,} rows: {seconds:.1f} s, {rows / seconds:.0f} rows/s, peak {memory / 1e9:.2f} GB", flush=True)


def load(folder: Path, options: argparse.Namespace) -> None:
    """200 trials of one update: whatever grows with a search's length shows. Meant for a tiny --model."""
    _write_tiny_splits(data := folder / "data")
    settings = ["--set=train.epochs=1", "--set=search.prune=false", "--trials=200", f"--storage={folder / 'results'}"]
    command = [*CONAN, "tune", f"--data={data}", f"--model={options.model}", *settings]
    with psutil.Popen(command, stdout=subprocess.PIPE, text=True) as search:
        ends = (line for line in search.stdout if line.startswith("trial ") and "completed" in line)
        began = 0.0
        for count, _ in enumerate(ends, 1):
            if count % 40 == 0:
                rate = (time.perf_counter() - began) / 39
                disk = int(subprocess.run(["du", "-sk", folder], capture_output=True).stdout.split()[0])
                memory = search.memory_info().rss
                print(f"to trial {count}: {rate:.2f} s each, driver {memory / 1e6:.0f} MB, storage {disk / 1e3:.1f} MB")
            elif count % 40 == 1:
                began = time.perf_counter()


def _write_question_pairs(folder: Path, pairs: int, data_dir: str | None) -> Path:
    blocks = question_pairs(pairs, data_dir)
    with pyarrow.csv.CSVWriter(folder / "pairs.csv", (first := next(blocks)).schema) as writer:
        for block in chain([first], blocks):
            writer.write(block)
    return folder / "pairs.csv"


def question_pairs(pairs: int, data_dir: str | None) -> Iterator[pa.Table]:
    """QQP's dev questions, paired at random and numbered, so that no sentence repeats."""
    questions = load_pairs("qqp", data_dir=data_dir, for_training=False).splits["dev"]["premise"]
    random = np.random.default_rng(0)
    for first in range(0, pairs, 100_000):
        ids = np.arange(first, min(first + 100_000, pairs))
        sides = {
            f"question{side + 1}": pc.binary_join_element_wise(
                questions.take(random.integers(len(questions), size=len(ids))),
                pa.array(2 * ids + side).cast("str"),
                " ",
            )
            for side in (0, 1)
        }
        yield pa.table(sides | {"is_duplicate": random.random(len(ids)) < 0.37})


def _write_tiny_splits(folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    for split in ("train", "dev", "test"):
        (folder / f"{split}.csv").write_text("premise,hypothesis,label\nAnn won,Ann played,1\nBo played,Bo won,0\n")


def run_timed(*command: object, fails: bool = False) -> tuple[float, int]:
    """The seconds that a command takes, and its own process's peak resident memory."""
    started, peak = time.perf_counter(), 0
    with TemporaryFile() as errors:  # a pipe would fill, and stop the command
        process = psutil.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, stderr=errors)
        while process.poll() is None:
            with suppress(psutil.Error):
                peak = max(peak, process.memory_info().rss)
            time.sleep(0.02)
        if bool(process.returncode) != fails:
            errors.seek(0)
            raise RuntimeError(errors.read().decode())
    return time.perf_counter() - started, peak


if __name__ == "__main__":
    parts = {part.__name__: part for part in (start, trial, scale, predict, load)}
    parser = argparse.ArgumentParser(prog="python -m benchmarks.commands")
    parser.add_argument("parts", nargs="+", choices=parts)
    parser.add_argument("--model", default="FacebookAI/roberta-base")
    parser.add_argument("--data-dir", help="the folder that holds qqp/ and levy_holt/")
    parser.add_argument("--saved", help="the saved model that predicts")
    parser.add_argument("--precision", default="fp32")
    parser.add_argument("--rows", type=int, nargs="+", default=[10_000, 100_000])
    parser.add_argument("--pairs", type=int, nargs="+", default=[400_000, 4_000_000])
    arguments = parser.parse_args()
    for name in arguments.parts:
        with TemporaryDirectory() as scratch:
            parts[name](Path(scratch), arguments)
