"""Pairs that a Python caller holds: a DataFrame, a `datasets.Dataset`, an Arrow table, or one of these per split."""

from collections.abc import Mapping
from typing import Any

import pyarrow as pa

from conan_ray.data.formats.rows import column_names, to_text_array
from conan_ray.errors import UserError


def as_tables(data: Any) -> dict[str, pa.Table]:
    """By the splits' names as they were given; a lone table is "all"."""
    splits = data if isinstance(data, Mapping) else {"all": data}
    return {str(name): _as_table(split) for name, split in splits.items()}


def _as_table(data: Any) -> pa.Table:
    if isinstance(data, pa.Table):
        return data
    if hasattr(data, "with_format") and hasattr(data, "__len__"):
        # Not its `data`, which ignores a shuffle, a filter or a selection.
        return data.with_format("arrow")[:].replace_schema_metadata(data.features.arrow_schema.metadata)
    if hasattr(data, "iloc") and hasattr(data, "columns"):
        return pa.table([_as_array(column) for _, column in data.items()], column_names(list(map(str, data.columns))))
    raise UserError(
        "data must be a name, a path, a pandas DataFrame, a datasets.Dataset or an Arrow table, or a dict of "
        f"such tables under train, dev and test, not {type(data).__name__}"
    )


def _as_array(column: Any) -> pa.Array:
    try:
        return pa.array(column, from_pandas=True)
    except pa.ArrowException, OverflowError:  # mixed types, as a spreadsheet's column has
        return to_text_array(column.where(column.notna(), None).tolist())
