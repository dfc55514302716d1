"""The benchmarks' published formats. Each reader gives rows under column names that are understood."""

import ast
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from conan_ray.config.settings import Columns
from conan_ray.config.text import PART_COLUMNS, SIDES
from conan_ray.data.columns import has_sentences
from conan_ray.data.formats.delimited import read_bare_tsv, read_delimited
from conan_ray.data.formats.rows import Rows, join_rows
from conan_ray.data.formats.text import open_bytes
from conan_ray.errors import UserError

type Reader = Callable[[Path, list[str]], list[Rows]]  # a file, and the notes to add to

LEVY_HOLT_SPLIT_SEED = 47110815
PAWS_QQP_STEP = (
    "Its text may not be redistributed: build the files from the index and Quora's questions with "
    "qqp_generate_data.py of github.com/google-research-datasets/paws."
)


def _rewrite(chunks: list[Rows], convert: Callable[..., dict[str, Any]]) -> list[Rows]:
    """`convert` gets a row's fields in order, and raises ValueError with the cause if they are malformed."""
    rewritten = []
    for rows in chunks:
        records = []
        for index, fields in enumerate(zip(*rows.table.to_pydict().values(), strict=True)):
            try:
                records.append(convert(*fields))
            except ValueError as error:
                raise UserError(f"{rows.place(index)}: {error}") from error
        rewritten.append(replace(rows, table=pa.Table.from_pylist(records)))
    return rewritten


def _parts(side: str, parts: Sequence[str]) -> dict[str, str]:
    return dict(zip((name for name in PART_COLUMNS if name.startswith(side)), parts, strict=True))


def _whole(chunks: list[Rows], path: Path) -> Rows:
    if not chunks:
        raise UserError(f"{path} has no rows")
    return join_rows(chunks)


def read_levy_holt(path: Path, notes: list[str]) -> list[Rows]:
    def convert(hypothesis: str, premise: str, label: str) -> dict[str, str]:
        for triple in (hypothesis, premise):
            if triple.count(",") != 2:
                raise ValueError(f"expected argument,predicate,argument, not {triple!r}")
        parts = _parts("premise", premise.split(",")) | _parts("hypothesis", hypothesis.split(","))
        return {**parts, "label": label}

    return _rewrite(read_bare_tsv(path, ("hypothesis", "premise", "label"), notes), convert)


def read_levy_holt_share(path: Path, notes: list[str], *, dev: bool) -> list[Rows]:
    """The CONAN paper's train or dev rows, which it cut from the published dev file."""
    from sklearn.model_selection import train_test_split

    rows = _whole(read_levy_holt(path, notes), path)
    indices, labels = np.arange(len(rows.table)), rows.table["label"].to_pylist()
    try:
        shares = train_test_split(indices, test_size=0.2, stratify=labels, random_state=LEVY_HOLT_SPLIT_SEED)
    except ValueError as error:
        raise UserError(f"{path} cannot be split into train and dev: {error}") from error
    return [rows.take(shares[dev])]


def read_sherliic(path: Path, notes: list[str]) -> list[Rows]:
    def convert(*fields: str) -> dict[str, str]:
        if len(fields) < 18:
            raise ValueError(f"{len(fields)} fields, where the SherLIiC release has 22")
        a, b = _example_entities(fields[15].split(" / "), fields[16].split(" / "))
        record = {"label": fields[17]}
        for side, first, is_reversed in zip(SIDES, (5, 9), fields[13:15], strict=True):
            if is_reversed.lower() not in ("true", "false"):
                raise ValueError(f"expected True or False for a reversed {side}, not {is_reversed!r}")
            _, middle, _, end = fields[first : first + 4]
            left, right = (b, a) if is_reversed.lower() == "true" else (a, b)
            record |= _parts(side, (left, middle, right + end))
        return record

    return _rewrite(read_delimited(path, lambda names: "is_entailment" in names, notes), convert)


def _example_entities(a: list[str], b: list[str]) -> tuple[str, str]:
    if a[0] != b[0]:
        return a[0], b[0]
    return (a[0], b[1]) if len(b) > 1 else (a[:2][-1], b[0])


def read_sherliic_conversion(path: Path, notes: list[str]) -> list[Rows]:
    def convert(hypothesis: str, premise: str, label: str, language: str) -> dict[str, str]:
        return {"premise": premise.rstrip(","), "hypothesis": hypothesis.rstrip(","), "label": label}

    return _rewrite(read_bare_tsv(path, ("hypothesis", "premise", "label", "language"), notes), convert)


def read_with_header(path: Path, notes: list[str]) -> list[Rows]:
    """MRPC, PARADE and PAWS: the usual names, and quotes that are always text."""
    return read_delimited(path, partial(has_sentences, columns=Columns()), notes, bare=True)


def read_mrpc_share(path: Path, notes: list[str], *, dev: bool) -> list[Rows]:
    """GLUE's train or dev rows of the published train file."""
    ids_path = path.with_name("dev_ids.tsv")
    rows = _whole(read_with_header(path, notes), path)
    ids = _whole(read_bare_tsv(ids_path, ("#1 ID", "#2 ID"), notes), ids_path).table
    dev_pairs = set(zip(*ids.to_pydict().values(), strict=True))
    pairs = zip(*rows.table.select(ids.column_names).to_pydict().values(), strict=True)
    return [rows.take(np.flatnonzero([(pair in dev_pairs) == dev for pair in pairs]))]


def read_pit(path: Path, notes: list[str]) -> list[Rows]:
    def convert(topic_id: str, topic: str, first: str, second: str, label: str, *tags: str) -> dict[str, str]:
        if votes := re.fullmatch(r"\((\d), ?\d\)", label):  # five crowd workers' yes and no
            grade, debatable = int(votes[1]), 2
        elif re.fullmatch("[0-5]", label):  # an expert's grade
            grade, debatable = int(label), 3
        else:
            raise ValueError(f"expected votes such as (3, 2) or a grade from 0 to 5, not {label!r}")
        verdict = "" if grade == debatable else str(grade > debatable)
        return {"premise": first, "hypothesis": second, "label": verdict}

    names = ("topic id", "topic", "sentence 1", "sentence 2", "label", "tags 1", "tags 2")
    return _rewrite(read_bare_tsv(path, names, notes), convert)


def read_paws_qqp(path: Path, notes: list[str]) -> list[Rows]:
    def convert(*fields: str) -> dict[str, str]:
        if len(fields) != 4:
            raise ValueError(f"this is the PAWS-QQP index, with token positions for text. {PAWS_QQP_STEP}")
        _, first, second, label = fields
        return {
            "premise": _from_bytes_literal(first),
            "hypothesis": _from_bytes_literal(second),
            "label": label,
        }

    return _rewrite(read_with_header(path, notes), convert)


def _from_bytes_literal(text: str) -> str:
    """Under Python 3, Google's script writes b'Is it ...'."""
    if not re.fullmatch(r"""b('([^'\\]|\\.)*'|"([^"\\]|\\.)*")""", text) or not text.isascii():
        return text
    return ast.literal_eval(text).decode()


def read_qqp(path: Path, notes: list[str]) -> list[Rows]:
    """Wang's partition has no header; GLUE's, Quora's and Kaggle's files have one."""
    with open_bytes(path) as stream:
        has_header = b"question1" in stream.readline()
    if has_header:
        return read_delimited(path, partial(has_sentences, columns=Columns()), notes)
    return read_bare_tsv(path, ("label", "question1", "question2", "pair id"), notes)
