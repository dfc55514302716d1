"""What a label's text means: positive, negative or no label. Anything else is the user's to say."""

import json
import unicodedata
from collections import Counter
from contextlib import suppress

import pyarrow as pa
import pyarrow.compute as pc

from conan_ray.config.settings import Columns
from conan_ray.data.columns import as_tuple
from conan_ray.data.formats.rows import Rows
from conan_ray.errors import UserError

_TRUE, _FALSE = ("1", "true", "yes", "y", "t"), ("0", "false", "no", "n", "f")
_CLASSES = ("entailment", "entailed", "paraphrase", "duplicate", "equivalent")
USUAL_LABELS = {
    **dict.fromkeys((*_TRUE, *_CLASSES), 1),
    **dict.fromkeys((*_FALSE, "neutral", "contradiction"), 0),
    **{f"{negation}_{name}": 0 for negation in ("not", "non", "no") for name in _CLASSES},
}
NO_LABEL = {
    *("", "_", "__", "\u2013", "\u2014", "?", "nan", "na", "n/a", "<na>", "null", "none", "nil", "undefined", "\\n"),
    *("#n/a", "#value!", "#ref!", "#div/0!", "#name?", "#num!", "#null!", "#spill!", "#calc!"),
}


def _plain(value: str | bool) -> str:
    """One spelling for 1 and 1.0, and for Not-Entailment and not_entailment."""
    text = unicodedata.normalize("NFKC", str(value)).strip().casefold()
    with suppress(ValueError):
        return f"{float(text.replace(',', '.')) + 0:.15g}"
    return text.replace("-", "_").replace(" ", "_")


class LabelReader:
    """Reads the label columns of one source, and remembers how many rows had each value."""

    def __init__(self, columns: Columns) -> None:
        self.positive = {_plain(value) for value in as_tuple(columns.positive)}
        # YAML reads yes and no as booleans, so a boolean stands for each of its spellings.
        for boolean, spellings in (("true", _TRUE), ("false", _FALSE)):
            if boolean in self.positive:
                self.positive.update(spellings)
        self.counts: Counter[str] = Counter()

    def read(self, texts: pa.ChunkedArray, rows: Rows, column: str) -> pa.ChunkedArray:
        """1, 0, or null for no label."""
        values, counts = pc.value_counts(texts).flatten()
        class_names = _class_names(rows.table.schema, column)
        names = [class_names.get(value, value) for value in values.to_pylist()]
        plain = list(map(_plain, names))
        for index, value in enumerate(plain):
            if not (self.positive or value in NO_LABEL or value in USUAL_LABELS):
                place = rows.place(pc.index(texts, values[index]).as_py())
                raise UserError(
                    f"{place}: the label {names[index][:40]!r} is "
                    f"neither clearly positive nor negative (column {column!r} holds "
                    f"{', '.join(sorted(one[:20] for one in names if one)[:10])}). Correct it, or list the "
                    "positive values in the setting columns.positive."
                )
            self.counts[value] += counts[index].as_py()
        return pa.array(map(self._meaning, plain), pa.int8()).take(pc.index_in(texts, values))

    def describe(self, source: str) -> list[str]:
        """With columns.positive a mistyped label is a negative, so the user gets to see them all."""
        if not self.positive:
            return []
        negatives = [(value, count) for value, count in self.counts.most_common() if self._meaning(value) == 0]
        listed = ", ".join(f"{value[:40]} ({count:,})" for value, count in negatives[:10])
        if len(negatives) > 1 and not self.positive & self.counts.keys():
            raise UserError(f"{source}: no label is one of columns.positive. The labels are {listed}.")
        more = f" and {len(negatives) - 10:,} more" if len(negatives) > 10 else ""
        return [f"Labels read as negative: {listed}{more}."] if negatives else []

    def _meaning(self, value: str) -> int | None:
        if value in self.positive:
            return 1
        if value in NO_LABEL:
            return None
        return 0 if self.positive else USUAL_LABELS[value]


def _class_names(schema: pa.Schema, column: str) -> dict[str, str]:
    """Hugging Face stores classes as numbers, with their names beside them: in RTE, 0 is entailment."""
    described = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
    feature = described.get("info", {}).get("features", {}).get(column)
    if not isinstance(feature, dict) or "names" not in feature:
        return {}
    return {"-1": "", **{str(number): name for number, name in enumerate(feature["names"])}}
