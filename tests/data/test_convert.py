from dataclasses import replace

import pytest

from conan_ray.config.loading import build_config
from conan_ray.config.settings import Columns
from conan_ray.data.loading import load_pairs
from conan_ray.errors import UserError
from conan_ray.workflows.convert import convert

GROUPED = "premise,hypothesis,label,Group\n" + "".join(f"{n // 10} p{n},h{n},{n % 2},{n // 10}\n" for n in range(200))


def groups_in_splits(data):
    return sum(len({text.split()[0] for text in pairs["premise"].to_pylist()}) for pairs in data.splits.values())


def test_a_group_column_counts_unless_it_is_turned_off(write):
    source = write("pairs.csv", GROUPED)
    data = load_pairs(source)
    assert groups_in_splits(data) == 20
    assert "each group (column 'Group')" in data.notes[-1]
    assert groups_in_splits(load_pairs(source, columns=build_config({"columns.group": []}, {}).columns)) > 20


def test_a_label_called_group_is_no_group(write):
    source = write("pairs.csv", GROUPED.replace("label,Group", "group,other"))
    assert "each group" not in load_pairs(source, columns=Columns(label="group")).notes[-1]


def test_a_converted_folder_trains_as_its_source_does(write, tmp_path):
    source = write("pairs.csv", GROUPED.replace("Group", "article"))
    config = replace(build_config({}, {"data": source}), columns=Columns(group="article"))
    for _ in range(2):
        convert(config, tmp_path / "out", nli=True)
    assert load_pairs(str(tmp_path / "out")).digest == load_pairs(source, columns=config.columns).digest


@pytest.mark.parametrize("stale", ["train.parquet", "test.csv", "all.csv", "dev/a.csv"])
def test_split_files_that_would_stay_are_refused(stale, write, tmp_path):
    write(f"out/{stale}", GROUPED)
    with pytest.raises(UserError, match=f"holds {stale}"):
        convert(build_config({}, {"data": write("pairs.csv", GROUPED)}), tmp_path / "out")
    assert not (tmp_path / "out/all.parquet").exists()
