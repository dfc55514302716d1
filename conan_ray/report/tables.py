"""The papers' tables with our figures beside theirs, as CSV, Markdown and LaTeX."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import pyarrow as pa

from conan_ray.data.writing import write_table
from conan_ray.report.papers import ROWS, TITLES, Row

type Measured = Mapping[str, Any]  # `figures` in percent or a `grid` of them, and `notes`
type Cells = dict[str, Any]

_HEADINGS = {
    "auc": "AUC",
    "precision": "P",
    "recall": "R",
    "f1": "F1",
    "f1_deviation": "F1 deviation",
    "accuracy_on_positives": "Accuracy on positives",
    "accuracy_on_negatives": "Accuracy on negatives",
}
_MARKDOWN_MARKS = re.compile(r"[\\`*_\[\]<>|&~$]")
_LATEX_MARKS = str.maketrans(
    {mark: f"\\{mark}" for mark in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "]": "{]}"}
)


def write_paper_tables(measured: Mapping[str, Measured], folder: Path) -> None:
    """`measured` holds the rows that have run, by name."""
    for table, title in TITLES.items():
        digits = 2 if table == "pi2nli" else 1  # as each paper has them
        rows: list[Cells] = [
            {name: round(cell, digits) if isinstance(cell, float) else cell for name, cell in cells.items()}
            for row in ROWS.values()
            if row.table == table
            for cells in _cells(row, measured.get(row.name, {}))
        ]
        columns = [*dict.fromkeys(name for cells in rows for name in cells if name != "Notes"), "Notes"]
        flat = {name: [cells.get(name) for cells in rows] for name in columns}
        write_table(pa.table(flat | {"Notes": [" ".join(notes) for notes in flat["Notes"]]}), folder / f"{table}.csv")  # type: ignore[arg-type]
        # On a page a note stands once, below the table.
        notes = list(dict.fromkeys(note for cells in rows for note in cells["Notes"]))
        numbered = [cells | {"Notes": ", ".join(str(notes.index(n) + 1) for n in cells["Notes"])} for cells in rows]
        lines = [columns, *([_text(cells.get(name), digits) for name in columns] for cells in numbered)]
        for suffix, render in (("md", _markdown), ("tex", _latex)):
            (folder / f"{table}.{suffix}").write_text(render(title, lines, notes), encoding="utf-8")


def _cells(row: Row, measured: Measured) -> Iterator[Cells]:
    notes = [" ".join(note.split()) for note in (row.note, *measured.get("notes", ["Not run."])) if note]
    if not row.published:
        for kind, n, by_k in measured.get("grid") or [(None, None, [])]:
            yield {"Type": kind, "n": n, **{f"k={k}": score for k, score in by_k}, "Notes": notes}
        return
    cells: Cells = {"Data": row.data, "Model": row.model.rpartition("/")[2], "System": row.system, "Notes": notes}
    unpublished = ("f1_deviation", "accuracy_on_positives", "accuracy_on_negatives") if row.table == "pi2nli" else ()
    for metric in (*row.published, *unpublished):
        if metric in row.published:
            cells[f"{_HEADINGS[metric]} (paper)"] = row.published[metric]
        cells[_HEADINGS[metric]] = measured.get("figures", {}).get(metric)
    yield cells


def _text(cell: Any, digits: int) -> str:
    return "" if cell is None else f"{cell:.{digits}f}" if isinstance(cell, float) else str(cell)


def _markdown(title: str, lines: list[list[str]], notes: list[str]) -> str:
    def escaped(text: str) -> str:
        return _MARKDOWN_MARKS.sub(r"\\\g<0>", text)

    head, *body = (f"| {' | '.join(map(escaped, line))} |" for line in lines)
    below = (f"{number}. {escaped(note)}" for number, note in enumerate(notes, 1))
    return "\n".join([f"# {title}", "", head, "|---" * len(lines[0]) + "|", *body, "", *below, ""])


def _latex(title: str, lines: list[list[str]], notes: list[str]) -> str:
    head, *body = (" & ".join(cell.translate(_LATEX_MARKS) for cell in line) + r" \\" for line in lines)
    caption = " ".join([f"{title}.", *(f"({number}) {note}" for number, note in enumerate(notes, 1))])
    return "\n".join(
        [
            "% Needs the packages booktabs and graphicx.",
            r"\begin{table}",
            r"\resizebox{\linewidth}{!}{%",
            rf"\begin{{tabular}}{{{'l' * len(lines[0])}}}",
            *(r"\toprule", head, r"\midrule", *body, r"\bottomrule"),
            r"\end{tabular}}",
            rf"\caption{{{caption.translate(_LATEX_MARKS)}}}",
            "\\end{table}\n",
        ]
    )
