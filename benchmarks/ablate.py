"""What helps accuracy: each variant of the recipe beside its control, on a part of train, and never on test."""

import argparse
import hashlib
import json
import multiprocessing
import os
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from scipy import stats
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from benchmarks.variants import VARIANTS, Variant
from conan_ray.config.loading import build_config
from conan_ray.data.loading import load_pairs
from conan_ray.data.nli import to_nli_rows
from conan_ray.evaluation.metrics import Ranking, best_threshold, compute_metrics
from conan_ray.model.memory import reuse_freed_memory
from conan_ray.model.patterns import slots_of
from conan_ray.model.pretrained import find_pretrained
from conan_ray.training.batches import TrainingData
from conan_ray.training.schedule import Schedule
from conan_ray.training.team import Team
from conan_ray.training.updater import Updater

SEEDS, TRAIN_ROWS, RESAMPLES = (0, 1, 2), 1500, 500
SPARE_ROWS = {"levy_holt": 3000, "mrpc": 1200}
METRICS = {"levy_holt": "auc", "mrpc": "roc_auc"}  # F1 is too coarse for differences this small


@dataclass(frozen=True)
class Rows:
    train: pa.Table
    dev: pa.Table  # those whose reverse is not in train
    spare: pa.Table  # the benchmark's other train rows, none of which shares a sentence with train


def draw_rows(data: str, data_dir: Path | None) -> Rows:
    splits = load_pairs(data, data_dir=data_dir).splits
    pairs, dev = splits["train"], splits["dev"]
    sides = [np.char.lower(pairs[side].to_pylist()) for side in ("premise", "hypothesis")]
    sentences, ends = np.unique(np.stack(sides), return_inverse=True)
    links = coo_array((np.ones(len(pairs)), tuple(ends)), shape=(len(sentences),) * 2)
    groups, group_of_sentence = connected_components(links, directed=False)
    place = np.random.default_rng(0).permutation(groups)[group_of_sentence[ends[0]]]
    order = np.argsort(place, kind="stable")
    train = pairs.take(order[:TRAIN_ROWS])
    spare = order[place[order] > place[order[TRAIN_ROWS - 1]]][: SPARE_ROWS[data]]
    reverses = {(row["hypothesis"], row["premise"]) for row in train.to_pylist()}
    unseen = [(row["premise"], row["hypothesis"]) not in reverses for row in dev.to_pylist()]
    return Rows(train, dev.filter(unseen), pairs.take(spare))


def train_once(variant: Variant, seed: int, rows: Rows, file: Path) -> None:
    """Stores the last weights' scores, so that no judged row chooses an epoch."""
    torch.set_num_threads(1)  # runs side by side keep the cores busier than threads do
    reuse_freed_memory()
    config = build_config(variant.settings)
    classifier = find_pretrained(config.model).new_classifier(config, seed)
    slots = {slot for own in slots_of(classifier.templates) for slot in (own, own.swapped())}
    pairs = to_nli_rows(rows.train, 0) if config.task == "paraphrase" else rows.train
    train, dev, spare = (
        classifier.sentences.tokenise(part, sorted(slots), config.max_length) for part in (pairs, rows.dev, rows.spare)
    )
    judged = pa.concat_tables([dev, spare])
    data = TrainingData.in_memory(train, judged)
    schedule = Schedule(data, classifier.templates, config, seed)
    updater = Updater(classifier, config, schedule.total_steps, data.token_ids, Team(), seed)

    def score(tokens: pa.Table) -> list[float]:
        classifier.network.eval()
        return classifier.score_tokens(tokens, updater.precision).min(axis=1).tolist()

    result: dict[str, Any] = {"seconds": 0.0}
    for items in schedule.batches_after(0):
        started = time.process_time()
        updater.update(items)
        result["seconds"] += time.process_time() - started
        if updater.steps == schedule.pruning_step:
            result["first_look"] = score(dev)
    file.write_text(json.dumps(result | {"scores": score(judged)}))


def _file(folder: Path, variant: str, seed: int) -> Path:
    settings = hashlib.sha256(repr(build_config(VARIANTS[variant].settings)).encode()).hexdigest()[:8]
    return folder / f"{variant}-{settings}-{seed}.json"


def table_row(name: str, rows: Rows, folder: Path) -> str:
    variant = VARIANTS[name]
    metric, cut = METRICS[variant.settings["data"]], len(rows.dev)
    labels = np.concatenate([rows.dev["label"], rows.spare["label"]])

    def stored(name: str, key: str) -> np.ndarray:
        return np.array([json.loads(_file(folder, name, seed).read_text())[key] for seed in SEEDS])

    def over_seeds(scores: np.ndarray, part: slice, metric: str) -> str:
        thresholds = [best_threshold(labels[:cut], one[:cut]) for one in scores]
        values = [compute_metrics(labels[part], s[part], t)[metric] for s, t in zip(scores, thresholds, strict=True)]
        return f"{100 * np.mean(values):.1f} ± {100 * np.std(values, ddof=1):.1f}"

    scores, dev, spare = stored(name, "scores"), slice(cut), slice(cut, None)
    cells = [name, *(over_seeds(scores, *of) for of in ((dev, metric), (spare, metric), (spare, "f1")))]
    cells += [over_seeds(stored(name, "first_look"), dev, metric), f"{stored(name, 'seconds').mean():.0f}"]
    if variant.control:
        cells += [variant.control, _gain(labels, scores, stored(variant.control, "scores"), metric)]
    return f"| {' | '.join(cells)} |"


def _gain(labels: np.ndarray, scores: np.ndarray, control: np.ndarray, metric: str) -> str:
    """The mean difference on all judged rows, and a 95% interval that allows for the choice of rows and of seeds."""
    rankings = [[Ranking(labels, one) for one in side] for side in (scores, control)]

    def by_seed(weights: np.ndarray | None) -> np.ndarray:
        ours, theirs = ([ranking.metrics(0, weights)[metric] for ranking in side] for side in rankings)
        return 100 * np.subtract(ours, theirs)

    random, even = np.random.default_rng(0), np.full(len(labels), 1 / len(labels))
    gains = by_seed(None)
    of_rows = np.var([by_seed(random.multinomial(len(labels), even)).mean() for _ in range(RESAMPLES)])
    of_seeds = gains.var(ddof=1) / len(SEEDS)
    freedom = (len(SEEDS) - 1) * (1 + of_rows / of_seeds) ** 2  # Welch's, since three seeds say little of their spread
    interval = stats.t.interval(0.95, freedom, gains.mean(), np.sqrt(of_rows + of_seeds))
    return "{:+.1f} ({:+.1f} to {:+.1f})".format(gains.mean(), *interval)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("variants", nargs="*", help=f"by default all: {', '.join(VARIANTS)}")
    parser.add_argument("--data-dir", type=Path)
    parser.add_argument("--folder", type=Path, default=Path.home() / "conan_results/ablations", help="keeps the runs")
    parser.add_argument("--processes", type=int, default=min(os.cpu_count() or 1, 4))
    options = parser.parse_args()
    names = options.variants or list(VARIANTS)
    if unknown := set(names) - set(VARIANTS):
        parser.error(f"there is no variant {min(unknown)}")
    needed = dict.fromkeys(filter(None, [*(VARIANTS[name].control for name in names), *names]))
    rows = {data: draw_rows(data, options.data_dir) for data in {VARIANTS[name].settings["data"] for name in names}}
    options.folder.mkdir(parents=True, exist_ok=True)
    with ProcessPoolExecutor(options.processes, multiprocessing.get_context("spawn")) as pool:
        runs = [
            pool.submit(train_once, VARIANTS[name], seed, rows[VARIANTS[name].settings["data"]], file)
            for name in needed
            for seed in SEEDS
            if not (file := _file(options.folder, name, seed)).exists()
        ]
        for run in runs:
            run.result()
    print("| Variant | Dev | Spare | Spare F1 | Dev at the first look | Seconds | Control | Gain |")
    print("|---" * 8 + "|")
    for name in names:
        print(table_row(name, rows[VARIANTS[name].settings["data"]], options.folder))


if __name__ == "__main__":
    main()
