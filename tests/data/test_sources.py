import json
import shutil

import pyarrow as pa
import pytest

from conan_ray.config.settings import Columns
from conan_ray.data.frames import as_tables
from conan_ray.data.loading import load_pairs
from conan_ray.errors import UserError


def table(tag, rows=2):
    return "premise,hypothesis,label\n" + "".join(f"{tag} p{n},{tag} h{n},{n % 2}\n" for n in range(rows))


def tags(source):
    """For each split, the tags of the tables that it was read from."""
    splits = load_pairs(str(source), for_training=False).splits
    return {name: [p.split()[0] for p in pairs["premise"].to_pylist()[::2]] for name, pairs in splits.items()}


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        (["train.csv", "valid.tsv", "test.csv"], {"train": ["0"], "dev": ["1"], "test": ["2"]}),
        (["snli_1.0_train.txt", "snli_1.0_dev.txt", "README.txt"], {"train": ["0"], "dev": ["1"]}),
        (["d/train-00000-of-00002.csv", "d/train-00001-of-00002.csv"], {"train": ["0", "1"]}),
        (["train/a.csv", "train/b.csv", "test/a.csv"], {"train": ["0", "1"], "test": ["2"]}),
        (["part-10.csv", "part-2.csv", ".hidden.csv", "~$lock.xlsx"], {"all": ["1", "0"]}),
        (["train.csv", "train_nli.csv", "test.csv", "test_dir.csv"], {"train": ["0"], "test": ["2"]}),
        (["contest.csv"], {"all": ["0"]}),
        (["trainset.csv", "devset.csv", "testset.csv"], {"train": ["0"], "dev": ["1"], "test": ["2"]}),
        (["TrainData.csv", "TestData.csv", "MyDEV.csv"], {"train": ["0"], "dev": ["2"], "test": ["1"]}),
        (["train_1.csv", "train_2.csv", "test.csv"], {"train": ["0", "1"], "test": ["2"]}),
        (
            ["train-part1.csv", "train-part2.csv", "test-part1.csv", "test-part2.csv"],
            {"train": ["0", "1"], "test": ["2", "3"]},
        ),
        (["train_test/train.csv", "train_test/test.csv"], {"train": ["0"], "test": ["1"]}),
        (["all.csv", "train_nli.csv"], {"all": ["0"]}),
    ],
)
def test_a_folder_s_splits_and_shards(files, expected, write, tmp_path):
    for tag, name in enumerate(files):
        write(name, table(tag))
    assert tags(tmp_path) == expected


def test_files_that_are_not_read_are_named(write, tmp_path):
    for name in ("train.csv", "extra.csv"):
        write(name, table(name))
    assert "extra.csv" in load_pairs(str(tmp_path), for_training=False).notes[0]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (["train.csv", "train.tsv"], "any of train.csv, train.tsv may be the train split"),
        (["dev.csv", "test.csv"], "no labelled train split, only dev and test"),
        (["notes.md"], "no CSV, TSV"),
        (["train_nli.csv"], "train_nli, which is never a split"),
        (["fold1/train.csv", "fold2/train.csv"], "any of fold1/train.csv, fold2/train.csv"),
        (["train/fold1.csv", "train/fold2.csv"], "any of train/fold1.csv, train/fold2.csv"),
        (["train_v1.csv", "train_v2.csv"], "any of train_v1.csv, train_v2.csv"),
        (["train1.csv", "train2.csv", "test1.csv", "test2.csv"], "test2.csv may be shards or folds"),
        (["train/a.csv", "train/b_test.csv", "test/a.csv"], "train/b_test.csv"),
        (["train_dev.csv", "test.csv"], "train_dev.csv may be dev or train"),
        (["tr.csv", "te.csv"], "te.csv, tr.csv tell neither"),
    ],
)
def test_unclear_folders_are_refused(files, message, write, tmp_path):
    for name in files:
        write(name, table(name))
    with pytest.raises(UserError, match=message):
        load_pairs(str(tmp_path))


def test_an_unlabelled_test_file_is_replaced_by_held_out_rows(load_unlabelled, write, tmp_path):
    write("train.csv", table("train", 40))
    write("dev.csv", table("dev", 6))
    write("test.csv", "premise,hypothesis\na,b\n")
    data = load_pairs(str(tmp_path))
    assert {name: len(pairs) for name, pairs in data.splits.items()} == {"train": 36, "dev": 6, "test": 4}
    assert "The test split has no labelled pairs." in data.notes


@pytest.mark.parametrize(("source", "message"), [("mrcp", "none of: sample, levy_holt"), ("a.csv", "no such")])
def test_a_wrong_source(source, message):
    with pytest.raises(UserError, match=message):
        load_pairs(source)


def test_the_name_is_safe_for_a_folder(write):
    assert load_pairs(write("My pairs [v2].csv", table("a")), for_training=False).name == "My_pairs_v2"


@pytest.mark.parametrize("kind", ["zip", "gztar"])
def test_an_archive_is_a_folder(kind, write, tmp_path):
    write("in/set/train.csv", table("a"))
    write("in/set/test.csv", table("b"))
    archive = shutil.make_archive(tmp_path / "set", kind, tmp_path / "in")
    assert tags(archive) == {"train": ["a"], "test": ["b"]}


def test_uris(write, tmp_path, server):
    write("served/train.csv", table("a"))
    assert tags((tmp_path / "served").as_uri()) == {"train": ["a"]}
    assert tags((tmp_path / "served/train.csv").as_uri()) == {"all": ["a"]}
    assert tags(f"{server.url}/train.csv?version=2") == {"all": ["a"]}


@pytest.mark.parametrize(
    ("row", "message"),
    [("a,b,c,1", ", line 4: expected 3"), ("a,b,2", ", line 4: the label"), (None, " cannot")],
)
def test_messages_name_the_uri_not_its_copy(row, message, write, server):
    write("served/other.csv" if row is None else "served/bad.csv", table("a") + str(row))
    with pytest.raises(UserError, match=f"^{server.url}/bad.csv{message}"):
        load_pairs(f"{server.url}/bad.csv")


def test_a_hugging_face_data_set_is_read_by_its_class_names(monkeypatch):
    import datasets

    def split(labels):
        content = {"sentence1": ["a", "b"], "sentence2": ["c", "d"], "label": labels}
        classes = datasets.ClassLabel(names=["entailment", "not_entailment"])
        return datasets.Dataset.from_dict(content).cast_column("label", classes)

    hub = {("acme/glue", "rte"): {"train": split([0, 1]), "validation": split([1, 1]), "test": split([-1, -1])}}
    monkeypatch.setattr(datasets, "load_dataset", lambda *key: datasets.DatasetDict(hub[key]))
    data = load_pairs("hf:acme/glue:rte", for_training=False)
    assert data.name == "glue_rte"
    assert {name: pairs["label"].to_pylist() for name, pairs in data.splits.items()} == {
        "train": [1, 0],
        "dev": [0, 0],
    }
    with pytest.raises(UserError, match="hf:acme/other cannot be loaded"):
        load_pairs("hf:acme/other")


def test_the_sample_trains_as_it_is():
    data = load_pairs("sample")
    assert (data.name, data.task, list(data.splits)) == ("sample", "entailment", ["train", "dev", "test"])
    assert data.splits["train"].schema.types[:4] == [pa.int64(), pa.string(), pa.string(), pa.int8()]


def test_unlabelled_rows_stay_as_they_are(load_unlabelled, write):
    source = write("new.csv", "code,a,b\n007, One ,Two\n1.50,,Three\n")
    rows, sentences = load_unlabelled(source, Columns(premise="a", hypothesis="b"))
    assert rows.to_pydict() == {"code": ["007", "1.50"], "a": [" One ", ""], "b": ["Two", "Three"]}
    assert sentences.to_pydict() == {"premise": ["One"], "hypothesis": ["Two"]}


def test_unlabelled_shards_may_differ_in_types_and_columns(load_unlabelled, write, tmp_path):
    write("1.jsonl", json.dumps({"premise": "a", "hypothesis": "b", "code": 1, "weight": 1}))
    write("2.jsonl", json.dumps({"premise": "c", "hypothesis": "d", "code": "x", "weight": 0.5, "new": True}))
    rows, _ = load_unlabelled(str(tmp_path))
    assert rows.drop_columns(["premise", "hypothesis"]).to_pydict() == {
        "code": ["1", "x"],
        "weight": [1.0, 0.5],
        "new": [None, True],
    }


def test_prediction_warns_of_what_it_does_not_read(load_unlabelled, write, caplog):
    load_unlabelled(write("new.csv", "Export of May\n" + table("a")))
    assert "the header is on line 2" in caplog.text


def test_tables_in_memory_are_read_as_they_show():
    import datasets
    import pandas as pd

    frame = pd.DataFrame(
        {"premise": ["a", 7, None, "d"], "hypothesis": list("wxyz"), "label": pd.Categorical(["yes", "no"] * 2)}
    )
    pairs = load_pairs("pairs", tables=as_tables(frame.iloc[::-1]), for_training=False).splits["all"]
    assert (pairs["premise"].to_pylist(), pairs["label"].to_pylist()) == (["d", "7", "a"], [0, 0, 1])
    rte = datasets.Dataset.from_dict({"premise": list("abc"), "hypothesis": list("xyz"), "label": [0, 1, 0]})
    rte = rte.cast_column("label", datasets.ClassLabel(names=["entailment", "not_entailment"])).select([2, 1])
    pairs = load_pairs("pairs", tables=as_tables({"validation": rte}), for_training=False).splits["dev"]
    assert (pairs["premise"].to_pylist(), pairs["label"].to_pylist()) == (["c", "b"], [1, 0])
    with pytest.raises(UserError, match="not list"):
        as_tables([("a", "b", 1)])
