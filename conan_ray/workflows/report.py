"""`report`: a run as one HTML page."""

import pyarrow as pa
import pyarrow.parquet as pq

from conan_ray.errors import UserError
from conan_ray.storage.places import Place
from conan_ray.storage.runs import RunFolder, storage_place


def report(location: str, storage: str | None = None) -> Place:
    """`location` is a run's folder, or its name in the storage."""
    run = RunFolder(Place.at(location))
    if not run.manifest.exists() and "/" not in location:
        run = RunFolder(storage_place(storage) / location)
    if not run.manifest.exists():
        raise UserError(f"{location} is not a run: name a folder such as ~/conan_results/NAME")
    if not run.summary.exists():
        raise UserError(f"{run.place} has not ended yet. If it was interrupted, repeat its command with that --name.")
    return write_report(run)


def write_report(run: RunFolder) -> Place:
    from conan_ray.report.page import render

    summary = run.summary.read_json("summary")
    splits = ("dev", "test") if summary["best"] else ()
    scores = {split: pq.ParquetFile(pa.BufferReader(run.scores(split).read_bytes())).read() for split in splits}
    run.report.write_bytes(render(run.place.name, summary, scores).encode())
    return run.report
