import pytest

from conan_ray.config.settings import Columns
from conan_ray.data.loading import load_pairs
from conan_ray.errors import UserError


@pytest.fixture
def load(write):
    def load_text(content, negatives=0, **columns):
        source = write("pairs.csv", content)
        return load_pairs(source, columns=Columns(**columns), negatives=negatives, for_training=False)

    return load_text


def with_labels(*labels):
    return "premise;hypothesis;label\n" + "".join(f"p{n};h{n};{label}\n" for n, label in enumerate(labels))


def labels_of(data):
    return data.splits["all"]["label"].to_pylist()


@pytest.mark.parametrize(
    ("header", "task"),
    [
        ("premise,hypothesis,gold_label", "entailment"),
        ("Question 1,Question 2,is_duplicate", "paraphrase"),
        ("sentence1,sentence2,label", None),
        ("text_a,text_b,target", None),
    ],
)
def test_usual_names_are_understood_and_some_tell_the_task(header, task, load):
    data = load(f"{header}\nfirst,second,1\n")
    assert data.splits["all"].to_pylist() == [{"id": 0, "premise": "first", "hypothesis": "second", "label": 1}]
    assert (data.name, data.task, data.metric) == ("pairs", task, "average_precision")


def test_named_columns_win_and_a_list_is_joined(load):
    content = "premise,who,how,did,hypothesis,ok\nunused,Ann,,ran,Ann moved,yes\n"
    data = load(content, premise=("who", "how", "did"), label="ok")
    assert data.splits["all"]["premise"].to_pylist() == ["Ann ran"]
    assert data.task is None


def test_parts_are_kept_and_other_columns_are_not(load):
    data = load("premise,hypothesis,label,Premise Predicate,hypothesis_predicate,x\nA ran,A moved,1,ran,,x\n")
    assert list(data.splits["all"].to_pylist()[0].items())[4:] == [
        ("premise_predicate", "ran"),
        ("hypothesis_predicate", ""),
    ]


@pytest.mark.parametrize(
    ("content", "columns", "message"),
    [
        ("a,b,label\nx,y,1\n", {}, "not among 'a', 'b', 'label'.*columns.premise"),
        ("premise,hypothesis,verdict\nx,y,1\n", {}, "columns.label.*negatives"),
        ("premise,hypothesis,class,target\nx,y,1,0\n", {}, "any of target, class"),
        (with_labels(1), {"label": "verdict", "negatives": 1}, "no column 'verdict'"),
        (with_labels(1), {"group": "topic"}, "no column 'topic'"),
        (with_labels(1), {"premise": "hypothesis"}, "would be both sentences"),
        (with_labels(0, 1, 2), {}, "line 4: the label '2'.*columns.positive"),
        (with_labels(1, -1), {}, "line 3: the label '-1'"),
        (with_labels(1, 0.5), {}, "line 3: the label '0.5'"),
        (with_labels("same", "other"), {"positive": "equal"}, "no label is one of columns.positive"),
    ],
)
def test_what_is_unclear_is_refused(content, columns, message, load):
    with pytest.raises(UserError, match=message):
        load(content, **columns)


def test_usual_labels_in_any_spelling(load):
    positive = ["1", "1.0", "1,0", "1e0", "TRUE", " Yes ", "Entailment"]
    negative = ["0", "-0.0", "False", "no", "NEUTRAL", "contradiction", "not_entailment", "non-entailment"]
    assert labels_of(load(with_labels(*positive, *negative))) == [1] * len(positive) + [0] * len(negative)


@pytest.mark.parametrize(
    ("positive", "labels", "expected"),
    [
        ("0", (0, 1, 2), [1, 0, 0]),
        (("4", "5"), (3, "4.0", 5), [0, 1, 1]),
        ("Same", ("same", "other", ""), [1, 0]),
        ("4", (4, "None", "<NA>", "#NUM!", 1), [1, 0]),
        (True, ("yes", "no", "maybe"), [1, 0, 0]),
    ],
)
def test_positive_names_the_positive_values(positive, labels, expected, load):
    data = load(with_labels(*labels), positive=positive)
    assert labels_of(data) == expected
    assert data.notes[-1].startswith("Labels read as negative:")


def test_rows_left_out_are_counted_and_placed(load, tmp_path):
    data = load(with_labels(1, "", "-", "N/A", "nan", 0) + "Total;;6\n")
    assert labels_of(data) == [1, 0]
    assert data.splits["all"]["id"].to_pylist() == [0, 1]
    assert data.notes == (
        f"Left out 1 row with an empty sentence (first: {tmp_path}/pairs.csv, line 8).",
        f"Left out 4 rows with no label (first: {tmp_path}/pairs.csv, line 3).",
    )
