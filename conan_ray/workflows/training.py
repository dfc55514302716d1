"""The entry of `tune` and `train`."""

import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from conan_ray.workflows.request import read_request
from conan_ray.workflows.storage import RunFolder, storage_folder


def tune_or_train(
    settings_file: Path | None,
    fixed: Mapping[str, Any],
    *,
    searching: bool,
    data_dir: Path | None = None,
    name: str | None = None,
    storage: str | None = None,
    dry_run: bool = False,
) -> None:
    started = time.time()
    folder = storage_folder(storage)
    config, data = read_request(settings_file, fixed, data_dir, searching)
    run = RunFolder.named(folder, name, data.name)

    # Each stage loads its libraries only when the one before has found no mistake.
    from conan_ray.workflows.plan import make_plan

    plan = make_plan(config, data)

    from conan_ray.workflows import search

    if dry_run:
        search.dry_run(plan, run, searching)
    else:
        search.run_search(plan, run, searching, started)
