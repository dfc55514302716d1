"""A whole search of 12 trials beside Ray's guide, from the command to its end: python -m benchmarks.search"""

import argparse
import json
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow.parquet as pq
import yaml

from benchmarks.commands import CONAN, run_timed
from conan_ray.cluster.environment import turn_telemetry_off
from conan_ray.data.loading import load_pairs

_GRID = {"pattern.n": [1, 5], "pattern.k": [2, 5], "train.lr": [1e-5, 2.72e-5, 6e-5]}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.search")
    parser.add_argument("--data-dir", help="the folder that holds levy_holt/")
    parser.add_argument("--model", default="cross-encoder/nli-MiniLM2-L6-H768", help="an NLI checkpoint")
    parser.add_argument("--pairs", type=int, default=400, help="to train on; dev has half as many")
    parser.add_argument("--epochs", type=int, default=2)
    options = parser.parse_args()
    turn_telemetry_off()
    with TemporaryDirectory() as scratch:
        folder = Path(scratch)
        _write_search(folder, options)
        ours = {}
        for layout in ("shared", "separate"):
            place = [f"--storage={folder}", f"--name={layout}", f"--set=pattern.layout={layout}"]
            ours[layout], _ = run_timed(*CONAN, "tune", folder / "space.yaml", *place)
            summary = json.loads((folder / layout / "summary.json").read_bytes())
            pruned = sum(trial["status"] == "pruned" for trial in summary["trials"])
            auc = summary["best"]["dev"]["auc"]
            print(f"{layout}: {ours[layout]:.0f} s, best dev AUC {auc:.4f}, {pruned} trials pruned", flush=True)
        seconds, _ = run_timed(sys.executable, "-m", "benchmarks.ray_guide", folder)
        print(f"Ray's guide: {seconds:.0f} s, best dev AUC {float((folder / 'guide.txt').read_text()):.4f}")
        print(*(f"{layout}: {seconds / taken:.1f}x" for layout, taken in ours.items()), sep="\n")


def _write_search(folder: Path, options: argparse.Namespace) -> None:
    splits = load_pairs("levy_holt", data_dir=options.data_dir).splits
    (folder / "data").mkdir()
    # The guide scores no test split, so ours is small.
    for split, rows in {"train": options.pairs, "dev": options.pairs // 2, "test": 50}.items():
        pairs = splits[split].take(np.random.default_rng(0).permutation(len(splits[split]))[:rows])
        pq.write_table(pairs.select(["premise", "hypothesis", "label"]), folder / "data" / f"{split}.parquet")
    settings = {
        "data": str(folder / "data"),
        "model": options.model,
        "head": "keep",
        "metric": "auc",
        "pattern": {"n": 5, "start": "random"},
        "train": {"epochs": options.epochs, "batch_size": 10, "precision": "fp32"},
        "resources": {"device": "cpu"},
        "search": {"sampler": "grid", "space": _GRID},
    }
    (folder / "space.yaml").write_text(yaml.safe_dump(settings))


if __name__ == "__main__":
    main()
