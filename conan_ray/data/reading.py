"""From rows as a file holds them to clean sentences and 0/1 labels, with a count of all that is left out."""

from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from conan_ray.config.settings import Columns, Task
from conan_ray.config.text import clean_text
from conan_ray.data.columns import Roles, find_group, find_label, find_sentences
from conan_ray.data.formats.rows import MAX_FIELD_LENGTH, Rows
from conan_ray.data.labels import LabelReader
from conan_ray.data.pairs import stored_task
from conan_ray.errors import UserError


def file_of(rows: Rows) -> str:
    return rows.origin.rpartition(", ")[0]


def read_text(rows: Rows, names: tuple[str, ...]) -> pa.ChunkedArray:
    """The named columns, trimmed and joined by spaces. An empty cell gives an empty text."""
    joined, *others = (_clean(rows, name) for name in names)
    for text in others:
        joined = pc.utf8_trim_whitespace(pc.binary_join_element_wise(joined, text, " "))
    return joined


def read_sentences(rows: Rows, roles: Roles) -> pa.Table:
    return pa.table({role: read_text(rows, names) for role, names in roles.texts.items()})


def _clean(rows: Rows, name: str) -> pa.ChunkedArray:
    column = rows.table[name]
    if pa.types.is_floating(column.type):  # pandas writes NaN for an empty cell
        column = pc.if_else(pc.is_nan(column), None, column)
    try:
        text = column.cast(pa.string())
    except pa.ArrowException as error:
        raise UserError(f"{file_of(rows)}: column {name!r} holds {column.type}, not text") from error
    too_long = pc.index(pc.greater(pc.utf8_length(text), MAX_FIELD_LENGTH), True).as_py()
    if too_long >= 0:
        raise UserError(f"{rows.place(too_long)}: {name!r} has more than the limit of {MAX_FIELD_LENGTH:,} characters")
    return clean_text(text)


class PairReader:
    """Reads all splits of one source, train first."""

    def __init__(self, source: str, columns: Columns, *, only_positives_allowed: bool = False) -> None:
        self.source = source
        self.columns = columns
        self.only_positives_allowed = only_positives_allowed
        self.labels = LabelReader(columns)
        self.task: Task | None = None
        self.has_labels: bool | None = None  # the first file decides
        self.group: tuple[str, ...] = ()
        self.left_out: Counter[str] = Counter()
        self.first_left_out: dict[str, str] = {}

    def read_split(self, split: str, chunks: list[Rows]) -> pa.Table | None:
        """Empties `chunks` as it goes, so that the text is in memory once. None if no pair is left."""
        tables = []
        chunks.reverse()
        while chunks:
            tables.append(self._read_chunk(split, chunks.pop()))
        if not any(map(len, tables)):
            return None
        pairs = pa.concat_tables(tables, promote_options="default")  # shards may differ in their parts
        return pa.table([_without_nulls(column) for column in pairs.columns], pairs.column_names)

    def describe(self) -> list[str]:
        notes = [
            f"Left out {count:,} {'row' if count == 1 else 'rows'} {why} (first: {self.first_left_out[why]})."
            for why, count in self.left_out.items()
        ]
        if self.has_labels is False:
            notes.append("There is no label column, so each given pair counts as positive.")
        return notes + self.labels.describe(self.source)

    def _read_chunk(self, split: str, rows: Rows) -> pa.Table:
        names, file = rows.table.column_names, file_of(rows)
        roles = find_sentences(names, self.columns, file)
        self.task = self.task or stored_task(rows.table) or roles.task
        pairs = read_sentences(rows, roles)
        if split in ("train", "all") and (group := find_group(names, self.columns, file)):
            self.group = group
            pairs = pairs.append_column("group", read_text(rows, group))

        complete = pc.and_(pc.not_equal(pairs["premise"], ""), pc.not_equal(pairs["hypothesis"], ""))
        labels = self._read_labels(rows, complete)
        of_split = "" if split == "all" else f"of {split} "
        self._count(f"{of_split}with an empty sentence", pc.invert(complete), rows)
        self._count(f"{of_split}with no label", pc.and_(complete, pc.is_null(labels)), rows)
        return pairs.add_column(2, "label", labels).filter(pc.and_(complete, pc.is_valid(labels)))

    def _read_labels(self, rows: Rows, complete: pa.ChunkedArray) -> pa.ChunkedArray:
        names = rows.table.column_names
        column = find_label(names, self.columns, file_of(rows))
        if self.has_labels is None:
            self.has_labels = column is not None
        if column is not None:
            return self.labels.read(pc.if_else(complete, read_text(rows, (column,)), ""), rows, column)
        if not self.has_labels and (self.columns.label or not self.only_positives_allowed):
            raise UserError(
                f"{file_of(rows)}: there is no column {self.columns.label or 'label'!r}, only "
                f"{', '.join(names)}. Name the label's column in the setting columns.label. If all pairs are "
                "positive, set negatives to the number of negative pairs to draw for each."
            )
        return pa.chunked_array([pa.repeat(pa.scalar(None if self.has_labels else 1, pa.int8()), len(complete))])

    def _count(self, why: str, left_out: pa.ChunkedArray, rows: Rows) -> None:
        indices = np.flatnonzero(left_out.to_numpy())
        if len(indices):
            self.left_out[why] += len(indices)
            self.first_left_out.setdefault(why, rows.place(int(indices[0])))


def _without_nulls(column: pa.ChunkedArray) -> pa.ChunkedArray:
    return column.fill_null("") if column.null_count else column
