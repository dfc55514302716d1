"""`reproduce`: the papers' rows as one run each, and their tables."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from conan_ray.config.loading import build_config, read_settings
from conan_ray.errors import UserError
from conan_ray.evaluation.metrics import compute_metrics
from conan_ray.report.heatmap import HeatMap, heat_maps
from conan_ray.report.papers import ROWS, Row
from conan_ray.report.tables import Measured, write_paper_tables
from conan_ray.storage.places import Place, StorageError
from conan_ray.storage.runs import RunFolder, stated_storage, storage_place
from conan_ray.training.events import OUT_OF_TIME
from conan_ray.workflows.request import load_stated_pairs
from conan_ray.workflows.submission import require_lasting
from conan_ray.workflows.training import tune_or_train


def chosen_rows(patterns: Sequence[str]) -> list[Row]:
    """In the papers' order, and with the rows whose models a chosen transfer tests."""
    runnable = [row for row in ROWS.values() if row.file or row.trained_as]
    names = set()
    for pattern in patterns or ["*"]:
        if not (found := [row for row in runnable if fnmatchcase(row.name, pattern)]):
            raise UserError(f"no row is called {pattern}: `conan-ray reproduce --list` names them")
        names |= {name for row in found for name in (row.name, row.trained_as)}
    return [row for row in runnable if row.name in names]


def reproduce(
    patterns: Sequence[str],
    fixed: Mapping[str, Any],
    papers: Path,
    data_dir: Path | None,
    name: str,
    storage: str | None,
) -> None:
    """A row that cannot run does not stop the others. The tables hold every row that has run under this name."""
    rows = chosen_rows(patterns)
    build_config(fixed)
    if own := [name for name in ("data", "task", "pattern.type", "pattern.n", "pattern.k") if name in fixed]:
        raise UserError(f"each row has its own {own[0]}: choose rows by name, such as '*-mrpc-*' or '*-n5k2'")
    require_lasting("--storage", stated_storage(storage))
    stated = {row.file: read_settings(papers / row.file) for row in rows if row.file}
    reproduction = _Reproduction(RunFolder.named(storage_place(storage), name, ""), fixed, data_dir)
    reproduction.write_tables()
    failed: list[str] = []
    for number, row in enumerate(rows, 1):
        print(f"Row {number} of {len(rows)}: {row.name}", flush=True)
        try:
            if row.trained_as in failed:
                raise UserError(f"it needs the model of {row.trained_as}")
            reproduction.store(
                row, reproduction.train(row, stated[row.file]) if row.file else reproduction.transfer(row)
            )
        except UserError as error:
            if isinstance(error, StorageError) or isinstance(error.__cause__, StorageError):
                raise
            print(f"{row.name} did not run: {error}", flush=True)
            failed.append(row.name)
    print(f"The tables are in {reproduction.folder.place}")
    if failed:
        raise UserError(f"{len(failed)} of {len(rows)} rows did not run: {', '.join(failed)}")


@dataclass(frozen=True)
class _Reproduction:
    folder: RunFolder
    fixed: Mapping[str, Any]
    data_dir: Path | None

    def train(self, row: Row, stated: Mapping[str, Any]) -> Measured:
        """As a search, even of one point: its seeds then run side by side, in warm actors."""
        is_grid = not row.published
        has_patterns = {**stated, **row.changes}["pattern.type"] != "none"
        idle = ("search.space.",) * (not is_grid) + ("pattern.",) * (not has_patterns)
        stated = {name: value for name, value in stated.items() if is_grid or not name.startswith("search.space.")}
        stated |= {"data": row.data, "model": row.model}
        fixed = {name: value for name, value in self.fixed.items() if not name.startswith(idle)} | row.changes
        name, storage = self._run_of(row.name).place.name, str(self.folder.place.parent)
        ended = tune_or_train(stated, fixed, searching=True, data_dir=self.data_dir, name=name, storage=storage)
        assert ended is not None
        return _measured(ended[1], _departures(fixed, stated | row.changes), is_grid)

    def transfer(self, row: Row) -> Measured:
        from conan_ray.cluster.capacity import Capacity
        from conan_ray.cluster.scoring import score_splits
        from conan_ray.cluster.session import ray_session

        assert row.trained_as is not None
        config = build_config({**self.fixed, "data": row.data})
        data = load_stated_pairs(config, self.data_dir, for_training=False)
        if "test" not in data.splits:
            raise UserError(f"{row.data} has no test split. {' '.join(data.notes)}")
        with ray_session() as may_grow:
            placement = Capacity(config.resources, 1, 0, may_grow).first_placement(1, print)
            scored = score_splits(self._run_of(row.trained_as).best, [data.splits["test"]], placement, None)
        figures = compute_metrics(data.splits["test"]["label"].to_numpy(), scored.directions[0].min(axis=1), 0)
        notes = self._file_of(row.trained_as).read_json("paper_row")["notes"]
        return {"notes": [*data.notes, *notes], "figures": _in_percent(figures)}

    def store(self, row: Row, measured: Measured) -> None:
        file = self._file_of(row.name)
        if not file.exists() or file.read_json("paper_row") != measured:  # its transfer tested another model
            for transfer in (other for other in ROWS.values() if other.trained_as == row.name):
                self._file_of(transfer.name).remove()
        file.write_json("paper_row", dict(measured))
        self.write_tables()

    def write_tables(self) -> None:
        if self.folder.manifest.exists():
            raise UserError(f"{self.folder.place} holds a run: choose another --name")
        stored = self.folder.place / "rows"
        files = [name for name in stored.names() if name.removesuffix(".json") in ROWS]
        measured = {name.removesuffix(".json"): (stored / name).read_json("paper_row") for name in files}
        with TemporaryDirectory() as scratch:
            write_paper_tables(measured, Path(scratch))
            for file in Path(scratch).iterdir():
                (self.folder.place / file.name).write_bytes(file.read_bytes())

    def _file_of(self, row_name: str) -> Place:
        return self.folder.place / "rows" / f"{row_name}.json"

    def _run_of(self, row_name: str) -> RunFolder:
        return RunFolder(self.folder.place.parent / f"{self.folder.place.name}-{row_name}")


def _departures(fixed: Mapping[str, Any], papers_own: Mapping[str, Any]) -> str:
    return ", ".join(
        f"{name}={json.dumps(value)}"
        for name, value in fixed.items()
        if value != papers_own.get(name) and not name.startswith("resources.")
    )


def _measured(summary: Mapping[str, Any], departures: str, is_grid: bool) -> Measured:
    notes, grids = list(summary["data"]["notes"]), heat_maps(summary)
    if departures:
        notes.append(f"Unlike in the paper: {departures}.")
    if not _is_whole(summary, grids):
        notes.append("Trials failed, or the time budget or search.trials cut them short.")
    if is_grid:
        return {"notes": notes, "grid": _grid_rows(grids)}
    test = summary["best"]["over_seeds"]["test"]
    figures = {metric: over["mean"] for metric, over in test.items()} | {"f1_deviation": test["f1"]["deviation"]}
    return {"notes": notes, "figures": _in_percent(figures)}


def _is_whole(summary: Mapping[str, Any], grids: Sequence[HeatMap]) -> bool:
    cells = [cell for grid in grids for cells in grid.rows.values() for cell in cells]
    return (
        len(summary["best"]["seeds"]) == len(summary["settings"]["seeds"])
        and all(trial["status"] != "failed" and trial["reason"] != OUT_OF_TIME for trial in summary["trials"])
        and all(cell.state != "untried" for cell in cells)
    )


def _grid_rows(grids: Sequence[HeatMap]) -> list[Any]:
    return [
        (grid.pattern_type, n, list(_in_percent({k: c.score for k, c in zip(grid.ks, cells, strict=True)}).items()))
        for grid in grids
        for n, cells in grid.rows.items()
    ]


def _in_percent(shares: Mapping[Any, float | None]) -> dict[Any, float | None]:
    return {name: share and 100 * share for name, share in shares.items() if name != "rows"}
