"""The published formats, on made-up rows; and the real files' counts, where they are at hand."""

import hashlib
import os
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from conan_ray.data.benchmarks.catalog import BENCHMARKS, Download
from conan_ray.data.loading import load_pairs
from conan_ray.data.nli import to_nli_rows
from conan_ray.data.pairs import count_positives
from conan_ray.errors import UserError


@pytest.fixture
def load(write, tmp_path):
    def load_files(name, files, for_training=False):
        for file, content in files.items():
            write(f"{name}/{file}", content)
        return load_pairs(name, data_dir=tmp_path, for_training=for_training)

    return load_files


def rows_of(data, split):
    return [tuple(row.values())[1:4] for row in data.splits[split].to_pylist()]


def sizes(data):
    return {split: (len(pairs), count_positives(pairs)) for split, pairs in data.splits.items()}


def levy_holt(rows):
    return "".join(f"Ann {n},plays,Bo\tAnn {n},beats,Bo\t{n % 2 == 0}\n" for n in range(rows))


def paws(rows):
    return "id\tsentence1\tsentence2\tlabel\r\n" + "".join(f"{n}\ta{n}\tb{n}\t{n % 2}\r\n" for n in range(rows))


def test_levy_holt_puts_the_hypothesis_first_and_cuts_train_from_dev(load):
    files = {"dev_s.txt": levy_holt(20), "test_s.txt": levy_holt(4), "test_dir_s.txt": levy_holt(2)}
    data = load("levy_holt", files | {"dev.txt": "not the paper's"}, for_training=True)
    assert (data.task, data.metric) == ("entailment", "auc")
    assert sizes(data) == {"train": (16, 8), "dev": (4, 2), "test": (4, 2), "test_dir": (2, 1)}
    assert data.splits["test"].to_pylist()[0] == {
        **{"id": 0, "premise": "Ann 0 beats Bo", "hypothesis": "Ann 0 plays Bo", "label": 1},
        **{"premise_left": "Ann 0", "premise_predicate": "beats", "premise_right": "Bo"},
        **{"hypothesis_left": "Ann 0", "hypothesis_predicate": "plays", "hypothesis_right": "Bo"},
    }


def test_levy_holt_as_the_authors_split_it(load):
    data = load("levy_holt", {"train.txt": levy_holt(6), "dev.txt": levy_holt(4), "test.txt": levy_holt(2)})
    assert sizes(data) == {"train": (6, 3), "dev": (4, 2), "test": (2, 1)}


def sherliic(*rows):
    header = ",".join([*(f"c{n}" for n in range(17)), "is_entailment", "s1", "s2", "s3", "s4"])
    lines = (
        f"1,2,3,4,5,c[A],is,l[B],'s capital,l[B],contains,c[A],,False,True,{a},{b},{label},0,0,0,0"
        for a, b, label in rows
    )
    return "\n".join([header, *lines])


def test_sherliic_builds_sentences_from_examples(load):
    rows = [('"Oz, Town / X"', "Elba / Y", "yes"), ("Oz / X", "Oz / Y", "no"), ("Oz / X", "Oz", "no")]
    assert rows_of(load("sherliic", {"test.csv": sherliic(*rows)}), "test") == [
        ("Oz, Town is Elba's capital", "Elba contains Oz, Town", 1),
        ("Oz is Y's capital", "Y contains Oz", 0),
        ("X is Oz's capital", "Oz contains X", 0),
    ]


def test_sherliic_s_first_release_trains_on_its_dev_file(load):
    content = sherliic(*((f"A{n}", "B", "yes" if n % 2 else "no") for n in range(20)))
    data = load("sherliic", {"dev.csv": content, "test.csv": content}, for_training=True)
    assert sizes(data) == {"train": (18, 9), "dev": (2, 1), "test": (20, 10)}


def test_sherliic_s_conversion_says_that_it_is_lossy(load):
    data = load("sherliic", {"test.txt": "Oz, Town plays Bo,,\tOz, Town beats Bo,,\tTrue\tEN\n"})
    assert rows_of(data, "test") == [("Oz, Town beats Bo", "Oz, Town plays Bo", 1)]
    assert "not comparable with the paper's" in data.notes[0]


MRPC = '\ufeffQuality\t#1 ID\t#2 ID\t#1 String\t#2 String\n1\t1\t2\t" Go\t"Leave"\n0\t1\t3\tStay "\tSit\n'


def test_mrpc_keeps_bare_quotes_and_finds_dev_by_id_pair(load):
    data = load("mrpc", {"msr_paraphrase_train.txt": MRPC, "dev_ids.tsv": "1\t3\n", "msr_paraphrase_test.txt": MRPC})
    assert (data.task, data.metric) == ("paraphrase", "f1")
    assert rows_of(data, "train") == [('" Go', '"Leave"', 1)]
    assert rows_of(data, "dev") == [('Stay "', "Sit", 0)]


def test_glue_s_mrpc_test_file_is_not_taken_for_labelled(load):
    data = load("mrpc", {"dev.tsv": MRPC, "test.tsv": MRPC.replace("Quality", "index")})
    assert sizes(data) == {"dev": (2, 1)}


def test_parade_uses_the_binary_label(load):
    content = 'Four-class labels\tBinary labels\tEntity\tDefinition1\tDefinition2\n1\t0\tbit\t"a" digit\ta flag\n'
    assert rows_of(load("parade", {"PARADE_test.txt": content}), "test") == [('"a" digit', "a flag", 0)]


def test_pit_leaves_out_the_debatable(load):
    def pit(labels):
        return "".join(f"1\tTopic\ta\tb\t{label}\ta/O\tb/O\n" for label in labels)

    data = load("pit", {"dev.data": pit(f"({n}, {5 - n})" for n in range(6)), "test.data": pit(range(6))})
    assert data.splits["dev"]["label"].to_pylist() == [0, 0, 1, 1, 1]
    assert data.splits["test"]["label"].to_pylist() == [0, 0, 0, 1, 1]


def test_paws_qqp_reads_bytes_literals_and_holds_dev_out_of_train(load):
    test = paws(1) + f"1\t{'Is Zoë in?'.encode()}\t{b'''Who's b'''}\t1\r\n"
    files = {"train.tsv": paws(20), "dev_and_test.tsv": test}
    data = load("paws_qqp", files, for_training=True)
    assert sizes(data) == {"train": (18, 9), "dev": (2, 1), "test": (2, 1)}
    assert rows_of(data, "test")[1] == ("Is Zoë in?", "Who's b", 1)
    assert load("paws_qqp", files).digest == data.digest


QUORA = "id\tqid1\tqid2\tquestion1\tquestion2\tis_duplicate\n"


@pytest.mark.parametrize(
    ("content", "first"),
    [
        ('1\t"Why\tHow\t7\n', '"Why'),
        (QUORA + '7\t1\t2\t"Why\tHow\t1\n', '"Why'),
        (QUORA + '"7"\t"1"\t"2"\t"Why\n""so"""\t"How"\t"1"\n"8"\t"3"\t"4"\t""\t"Who"\t"0"\n', 'Why\n"so"'),
    ],
    ids=["Wang", "GLUE", "Quora"],
)
def test_qqp_in_each_release(content, first, load):
    assert rows_of(load("qqp", {"dev.tsv": content}), "dev") == [(first, "How", 1)]


@pytest.mark.parametrize(
    ("name", "files", "message"),
    [
        ("levy_holt", {"test_s.txt": levy_holt(2) + "a b\tc d\tTrue\n"}, "test_s.txt, line 3: expected argu"),
        ("pit", {"test.data": "1\tTopic\ta\tb\t9\ta/O\tb/O\n"}, "test.data, line 1: expected votes"),
        ("paws_qqp", {}, "Put train.tsv, dev_and_test.tsv in .*paws_qqp.*qqp_generate_data.py"),
        (
            "paws_qqp",
            {"dev_and_test.tsv": "id\tqid1\tsentence1\tqid2\tsentence2\tlabel\n1\t5\t0/1\t5\t1/0\t0\n"},
            "is the PAWS-QQP index.*qqp_generate_data.py",
        ),
    ],
)
def test_wrong_files_are_refused(name, files, message, load):
    with pytest.raises(UserError, match=message):
        load(name, files)


@pytest.fixture
def publish(server, write, tmp_path, monkeypatch):
    """Moves PAWS-Wiki's address to the test's server, as three files or as an archive of them."""

    def publish_as(archive=None, sha256=None):
        files = ("train.tsv", "dev.tsv", "test.tsv")
        for file in files:
            write(f"served/final/{file}", paws(4))
        paths = {file: f"final/{file}" for file in files}
        if archive:
            packed = shutil.make_archive(tmp_path / "served/all", archive, tmp_path / "served", "final")
            paths = dict.fromkeys(files, Path(packed).name)
        downloads = {
            file: Download(
                f"{server.url}/{path}",
                sha256 or hashlib.sha256((tmp_path / "served" / path).read_bytes()).hexdigest(),
            )
            for file, path in paths.items()
        }
        monkeypatch.setitem(BENCHMARKS, "paws_wiki", replace(BENCHMARKS["paws_wiki"], downloads=downloads))

    return publish_as


@pytest.mark.parametrize(("archive", "requests"), [(None, 3), ("gztar", 1), ("zip", 1)])
def test_a_benchmark_is_downloaded_once_to_the_cache(archive, requests, publish, server, tmp_path, monkeypatch):
    publish(archive)
    monkeypatch.delenv("CONAN_DATA_DIR", raising=False)
    monkeypatch.setattr("pooch.os_cache", lambda name: tmp_path / "cache")
    for _ in range(2):
        assert sizes(load_pairs("paws_wiki")) == dict.fromkeys(("train", "dev", "test"), (4, 2))
    assert len(server.requests) == requests
    assert sorted(path.name for path in (tmp_path / "cache/paws_wiki").iterdir()) == [
        "dev.tsv",
        "test.tsv",
        "train.tsv",
    ]


def test_files_that_are_there_are_neither_fetched_nor_replaced(publish, server, load):
    publish("gztar")
    assert sizes(load("paws_wiki", {"dev.tsv": paws(6)})) == {"dev": (6, 3)}
    assert not server.requests
    assert sizes(load("paws_wiki", {}, for_training=True)) == {"train": (4, 2), "dev": (6, 3), "test": (4, 2)}


def test_a_wrong_checksum_leaves_no_file(publish, load, tmp_path):
    publish(sha256="0" * 64)
    with pytest.raises(UserError, match=f"SHA256.*Put train.tsv, dev.tsv, test.tsv in {tmp_path}/paws_wiki"):
        load("paws_wiki", {})
    assert not list((tmp_path / "paws_wiki").iterdir())


def test_a_broken_download_is_taken_up_again(publish, load, tmp_path):
    publish()
    (tmp_path / "served/final/dev.tsv").unlink()
    with pytest.raises(UserError, match="404"):
        load("paws_wiki", {}, for_training=True)
    publish()
    assert sizes(load("paws_wiki", {}, for_training=True)) == dict.fromkeys(("train", "dev", "test"), (4, 2))


@pytest.mark.parametrize("folder", ["", "paws_wiki"])
def test_the_environment_names_the_folder_or_its_parent(folder, write, tmp_path, monkeypatch):
    write("paws_wiki/dev.tsv", paws(2))
    monkeypatch.setenv("CONAN_DATA_DIR", str(tmp_path / folder))
    assert sizes(load_pairs("paws_wiki", for_training=False)) == {"dev": (2, 1)}


def test_every_file_of_a_downloadable_release_has_an_address():
    for name in BENCHMARKS.keys() - {"paws_qqp"}:
        release = BENCHMARKS[name].layouts[-1]
        assert {file for _, files in release.splits.values() for file in files} == set(BENCHMARKS[name].downloads)


PUBLISHED_ROWS = {
    "levy_holt": {"train": 4388, "dev": 1098, "test": 12921, "test_dir": 1784},
    "sherliic": {"train": 796, "dev": 200, "test": 2989},
    "mrpc": {"train": 3668, "dev": 408, "test": 1725},
    "parade": {"train": 7550, "dev": 1275, "test": 1357},
    "pit": {"train": 11530, "dev": 4142, "test": 838},
    "paws_wiki": {"train": 49401, "dev": 8000, "test": 8000},
    "qqp": {"dev": 10000, "test": 10000},
}
TEST_POSITIVES = dict(zip(PUBLISHED_ROWS, (2831, 994, 1147, 650, 175, 3536, 5000), strict=True))


def load_real(name):
    folder = os.environ.get("CONAN_DATA_DIR")
    if not folder or not any(Path(folder, name).glob("*")):
        pytest.skip(f"CONAN_DATA_DIR does not name a folder with {name}'s files")
    return load_pairs(name, for_training=False)


@pytest.mark.parametrize("name", PUBLISHED_ROWS)
def test_the_real_files_have_the_published_counts(name):
    counts = sizes(load_real(name))
    shared = counts.keys() & PUBLISHED_ROWS[name].keys()
    assert shared
    assert {split: counts[split][0] for split in shared} == {s: PUBLISHED_ROWS[name][s] for s in shared}
    assert "test" not in counts or counts["test"][1] == TEST_POSITIVES[name]


def test_the_real_levy_holt_split_is_the_paper_s():
    data = load_real("levy_holt")
    assert (sizes(data)["train"][1], sizes(data)["dev"][1]) == (868, 217)
    assert "Overlap between splits, in either direction: 198 dev pairs are also in train" in data.describe()


def test_the_real_mrpc_converts_to_the_paper_s_row_count():
    assert len(to_nli_rows(load_real("mrpc").splits["train"], seed=0)) == 6142
