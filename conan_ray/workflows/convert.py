"""`convert`: any data that training reads, as plain Parquet files."""

from pathlib import Path

from conan_ray.config.settings import Config
from conan_ray.data.folders import NLI_ROWS, list_files, split_files
from conan_ray.data.nli import to_nli_rows
from conan_ray.data.pairs import with_stored_task
from conan_ray.data.writing import write_table
from conan_ray.errors import UserError
from conan_ray.workflows.request import load_stated_pairs


def convert(config: Config, output: Path, data_dir: Path | None = None, nli: bool = False) -> list[str]:
    """Write one file per split, and return the lines that describe them."""
    if output.resolve() == Path(config.data).expanduser().resolve():
        raise UserError(f"-o {output} is the folder that is being read; choose another")
    data = load_stated_pairs(config, data_dir, for_training=False)
    tables = {name: with_stored_task(pairs, config.task or data.task) for name, pairs in data.splits.items()}
    if nli:
        train = tables.get("train", tables.get("all"))
        if train is None:
            raise UserError(f"--nli converts the train split, and {config.data} has only {', '.join(tables)}")
        rows = to_nli_rows(train, config.data_seed)
        named = rows.set_column(rows.column_names.index("label"), "label", rows["nli_label"])
        tables[NLI_ROWS] = with_stored_task(named.drop_columns("nli_label"), None)
    written = {Path(f"{name}.parquet") for name in tables}
    if stale := [file for file in split_files(output) if file not in written]:
        raise UserError(
            f"-o {output} holds {list_files(stale)}, which would be mixed up with the new files; "
            "remove them or choose another folder"
        )
    try:
        output.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UserError(f"cannot make the folder {output}: {error.strerror}") from None
    for name, table in tables.items():
        write_table(table, output / f"{name}.parquet")
    return [
        *data.describe(),
        *(f"Wrote {len(t):,} rows to {output / name}.parquet" for name, t in tables.items()),
    ]
