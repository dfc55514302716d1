"""The way in: from the name of some data to its pairs."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa

from conan_ray.config.settings import Columns
from conan_ray.data.benchmarks.catalog import BENCHMARKS
from conan_ray.data.benchmarks.files import read_benchmark
from conan_ray.data.columns import has_sentences
from conan_ray.data.formats.rows import Rows
from conan_ray.data.negatives import add_negatives
from conan_ray.data.pairs import SPLITS, PairData, count_positives
from conan_ray.data.reading import PairReader
from conan_ray.data.sources import read_source, read_tables, source_name, without_secrets
from conan_ray.data.splitting import hold_out
from conan_ray.errors import UserError

SAMPLE_FOLDER = Path(__file__).parent / "sample"


def load_pairs(
    source: str,
    *,
    data_dir: str | Path | None = None,
    columns: Columns = Columns(),  # noqa: B008
    negatives: float = 0.0,
    seed: int = 0,
    for_training: bool = True,
    tables: Mapping[str, pa.Table] | None = None,
) -> PairData:
    """`source` is "sample", a benchmark's name, a file, a folder, a URI or "hf:ID[:CONFIG]"; or it names `tables`.

    For training there are always train, dev and test, each with both classes. Otherwise the splits are
    those that the source has, and a single file is the one split "all".
    """
    notes: list[str] = []
    benchmark = BENCHMARKS.get(source)
    if benchmark:
        if columns != Columns():
            notes.append(f"The columns settings do not apply to {source}, whose format is known.")
        columns = Columns()
        chunks = read_benchmark(benchmark, data_dir, notes, need_train=for_training)
    elif tables is not None:
        chunks = read_tables(tables, source, notes)
    else:
        chunks = read_rows(source, columns, notes)

    source = without_secrets(source)
    reader = PairReader(source, columns, only_positives_allowed=negatives > 0)
    splits = _read_splits(reader, chunks, notes)
    if for_training and "all" in splits:
        splits["train"] = splits.pop("all")
    if for_training and "train" not in splits:
        raise UserError(" ".join([f"{source} has no labelled train split, only {' and '.join(splits)}.", *notes]))
    # A benchmark's held-out splits are the same rows for every command.
    if "train" in splits and (for_training or benchmark):
        _complete_splits(splits, reader.group, seed, notes)
    if negatives:
        add_negatives(splits, negatives, seed, notes)
    if for_training:
        _require_both_classes(source, splits, drew_negatives=negatives > 0)
        splits = {name: t.select([c for c in t.column_names if c != "group"]) for name, t in splits.items()}

    return PairData(
        name=source if benchmark or source == "sample" else source_name(source),
        splits={split: _number(splits[split]) for split in (*SPLITS, "test_dir", "all") if splits.get(split)},
        task=benchmark.task if benchmark else reader.task,
        metric=benchmark.metric if benchmark else "average_precision",
        notes=tuple(dict.fromkeys(notes)),
        is_benchmark=benchmark is not None,
    )


def read_rows(source: str, columns: Columns, notes: list[str]) -> dict[str, list[Rows]]:
    if source == "sample":
        source = str(SAMPLE_FOLDER)
    elif source.isidentifier() and not Path(source).exists():
        raise UserError(f"{source} is no file or folder, and none of: sample, {', '.join(BENCHMARKS)}")
    return read_source(source, partial(has_sentences, columns=columns), notes)


def _read_splits(reader: PairReader, chunks: dict[str, list[Rows]], notes: list[str]) -> dict[str, pa.Table]:
    read = {split: reader.read_split(split, rows) for split, rows in chunks.items()}
    splits = {split: pairs for split, pairs in read.items() if pairs is not None}
    if not splits:
        raise UserError(" ".join([f"{reader.source} has no labelled pairs.", *reader.describe()]))
    notes += reader.describe()
    notes += (f"The {split} split has no labelled pairs." for split in read if split not in splits)
    return splits


def _complete_splits(splits: dict[str, pa.Table], group: tuple[str, ...], seed: int, notes: list[str]) -> None:
    if missing := [split for split in SPLITS if split not in splits]:
        by_group = f" and each group (column {', '.join(map(repr, group))})" if group else ""
        hold_out(splits, missing, seed)
        notes.append(
            f"Held {' and '.join(missing)} out of train (data_seed {seed}), "
            f"keeping each pair with its duplicates and its reverse{by_group} together."
        )


def _require_both_classes(source: str, splits: dict[str, pa.Table], *, drew_negatives: bool) -> None:
    positives = {split: count_positives(splits[split]) for split in SPLITS}
    if not drew_negatives and positives["train"] == len(splits["train"]):
        raise UserError(
            f"{source} has only positive pairs to train on. Add negative ones, or have them drawn with the "
            "setting negatives (--set negatives=1 draws one for each positive pair)."
        )
    if not positives["train"]:
        raise UserError(
            f"{source} has only negative pairs to train on. Check the setting columns.positive. "
            "(The setting negatives helps only where all pairs are positive.)"
        )
    grouped = " To split without the group column, set columns.group to []." * ("group" in splits["train"].column_names)
    for split, count in positives.items():
        if count in (0, len(splits[split])):
            raise UserError(
                f"{source} has too few pairs or groups of one class: {split} has {count} positive and "
                f"{len(splits[split]) - count} negative, and each split needs both. Add pairs, or have "
                f"negative ones drawn with the setting negatives.{grouped}"
            )


def _number(pairs: pa.Table) -> pa.Table:
    return pairs.add_column(0, "id", pa.array(np.arange(len(pairs), dtype=np.int64)))
