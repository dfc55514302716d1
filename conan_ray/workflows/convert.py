"""`convert`: any data that training reads, as plain Parquet files."""

from pathlib import Path

from conan_ray.config.settings import Config
from conan_ray.data.loading import load_pairs
from conan_ray.data.nli import to_nli_rows
from conan_ray.data.pairs import with_stored_task
from conan_ray.data.writing import write_table
from conan_ray.errors import UserError


def convert(config: Config, output: Path, data_dir: Path | None = None, nli: bool = False) -> list[str]:
    """Write one file per split, and return the lines that describe them."""
    if output.resolve() == Path(config.data).expanduser().resolve():
        raise UserError(f"-o {output} is the folder that is being read; choose another")
    data = load_pairs(
        config.data,
        data_dir=data_dir,
        columns=config.columns,
        negatives=config.negatives,
        seed=config.data_seed,
        for_training=False,
    )
    tables = {name: with_stored_task(pairs, config.task or data.task) for name, pairs in data.splits.items()}
    if nli:
        train = tables.get("train", tables.get("all"))
        if train is None:
            raise UserError(f"--nli converts the train split, and {config.data} has only {', '.join(tables)}")
        rows = to_nli_rows(train, config.data_seed)
        named = rows.set_column(rows.column_names.index("label"), "label", rows["nli_label"])
        tables["train_nli"] = with_stored_task(named.drop_columns("nli_label"), None)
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
