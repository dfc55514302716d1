"""The entry of `tune` and `train`."""

import os
import re
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pyarrow as pa

from conan_ray.errors import UserError
from conan_ray.storage.runs import RunFolder, stated_storage, storage_place
from conan_ray.workflows.request import read_request
from conan_ray.workflows.submission import explaining_missing_files, require_lasting, require_uploaded


def tune_or_train(
    settings: Path | Mapping[str, Any] | None,
    fixed: Mapping[str, Any],
    *,
    searching: bool,
    tables: Mapping[str, pa.Table] | None = None,
    data_dir: Path | None = None,
    name: str | None = None,
    storage: str | Path | None = None,
    register: str | None = None,
    dry_run: bool = False,
) -> tuple[RunFolder, dict[str, Any]] | None:
    """Gives the run and its summary, unless it is a dry one. `tables` are pairs that the caller holds."""
    started = time.time()
    require_lasting("--storage", stated_storage(storage))
    if (store := os.environ.get("MLFLOW_TRACKING_URI", "")).startswith("sqlite:///"):
        require_lasting("MLFLOW_TRACKING_URI", store.removeprefix("sqlite:///"))
    require_uploaded("--data-dir", data_dir or os.environ.get("CONAN_DATA_DIR"))
    if register is not None and not re.fullmatch(r"\w[\w .-]{0,199}", register):
        raise UserError(f"--register must be a name of letters, digits, spaces, ., - and _, not {register!r}")
    place = storage_place(storage)
    with explaining_missing_files():
        config, data = read_request(settings, fixed, data_dir, searching, tables)
        run = RunFolder.named(place, name, data.name)

        # Each stage loads its libraries only when the one before has found no mistake.
        from conan_ray.workflows.plan import make_plan

        plan = make_plan(config, data, run.manifest.read_json("run")["experiment"] if run.study.names() else None)

    from conan_ray.workflows import search

    if dry_run:
        search.dry_run(plan, run, searching)
        return None
    return run, search.run_search(plan, run, searching, started, register)
