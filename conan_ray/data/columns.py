"""Which columns of a table hold the sentences, the label and the group."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from conan_ray.config.settings import Columns, Task
from conan_ray.config.text import PART_COLUMNS
from conan_ray.data.formats.rows import missing_columns_error
from conan_ray.errors import UserError

type Names = tuple[str, ...]

# In order of preference, each with the task that it tells.
SENTENCE_NAMES: dict[tuple[str | Names, str | Names], Task | None] = {
    ("premise", "hypothesis"): "entailment",
    ("text", "hypothesis"): "entailment",
    ("question1", "question2"): "paraphrase",
    ("q1", "q2"): "paraphrase",
    ("sentence", "paraphrase"): "paraphrase",
    ("text", "paraphrase"): "paraphrase",
    ("original", "paraphrase"): "paraphrase",
    ("#1 String", "#2 String"): "paraphrase",
    ("sentence1", "sentence2"): None,
    ("sentence_a", "sentence_b"): None,
    ("sent1", "sent2"): None,
    ("s1", "s2"): None,
    ("text1", "text2"): None,
    ("text_a", "text_b"): None,
    ("definition1", "definition2"): "paraphrase",
    (PART_COLUMNS[:3], PART_COLUMNS[3:]): "entailment",
}
SURE_LABEL_NAMES = ("label", "gold_label", "labels", "binary_labels")
OTHER_LABEL_NAMES = (
    *("is_duplicate", "is_paraphrase", "is_entailment", "duplicate", "entailment", "entails"),
    *("entailment_label", "entailment_judgment", "quality", "gold", "target", "class", "y"),
)


@dataclass(frozen=True)
class Roles:
    """The table's own names. Several columns of one role are joined."""

    texts: dict[str, Names]  # premise, hypothesis and any parts
    task: Task | None


def as_tuple(value: Any) -> tuple[Any, ...]:
    if value is None:
        return ()
    return tuple(value) if isinstance(value, tuple | list) else (value,)


def has_sentences(names: Sequence[str], columns: Columns) -> bool:
    return _sentence_names(names, columns) is not None


def find_sentences(names: Sequence[str], columns: Columns, place: str) -> Roles:
    found = _sentence_names(names, columns)
    if found is None:
        raise missing_columns_error(place, names)
    premise, hypothesis, task = found
    present = set(map(_plain, names))
    wanted = {"premise": premise, "hypothesis": hypothesis}
    wanted |= {part: (part,) for part in PART_COLUMNS if _plain(part) in present}
    texts = {role: tuple(_find(name, names, place) for name in some) for role, some in wanted.items()}
    if texts["premise"] == texts["hypothesis"]:
        raise UserError(
            f"{place}: {', '.join(premise)} would be both sentences. Set both columns.premise and columns.hypothesis."
        )
    return Roles(texts, task)


def find_label(names: Sequence[str], columns: Columns, place: str) -> str | None:
    """None where the table has no such column, as the test split of a competition."""
    present = set(map(_plain, names))
    usual = (SURE_LABEL_NAMES, OTHER_LABEL_NAMES) if columns.label is None else ((columns.label,), ())
    sure, others = ([name for name in some if _plain(name) in present] for some in usual)
    if not sure and len(others) > 1:
        raise UserError(f"{place}: any of {', '.join(others)} may be the label. Name it in columns.label.")
    return _find((sure + others)[0], names, place) if sure or others else None


def find_group(names: Sequence[str], columns: Columns, place: str) -> Names:
    """Unless the setting says otherwise, a column called group that has no other role."""
    wanted = as_tuple(columns.group)
    if columns.group is None:
        taken = (*as_tuple(columns.premise), *as_tuple(columns.hypothesis), *as_tuple(columns.label))
        wanted = tuple({"group"} & set(map(_plain, names)) - set(map(_plain, taken)))
    return tuple(_find(name, names, place) for name in wanted)


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold()) or name


def _sentence_names(names: Sequence[str], columns: Columns) -> tuple[Names, Names, Task | None] | None:
    present = set(map(_plain, filter(None, names)))
    for usual_premise, usual_hypothesis in SENTENCE_NAMES:
        premise: Names = as_tuple(columns.premise or usual_premise)
        hypothesis: Names = as_tuple(columns.hypothesis or usual_hypothesis)
        if present.issuperset(used := set(map(_plain, premise + hypothesis))):
            tasks = (
                task
                for (first, second), task in SENTENCE_NAMES.items()
                if used == set(map(_plain, (*as_tuple(first), *as_tuple(second))))
            )
            return premise, hypothesis, next(tasks, None)
    return None


def _find(wanted: str, names: Sequence[str], place: str) -> str:
    matches = [name for name in names if _plain(name) == _plain(wanted)]
    if not matches:
        raise UserError(f"{place}: there is no column {wanted!r}, only {', '.join(names)}")
    if len(matches) > 1:
        raise UserError(f"{place}: the columns {matches} have the same name but for case or punctuation")
    return matches[0]
