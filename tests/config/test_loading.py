from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from conan_ray.config.loading import (
    build_config,
    packaged_space,
    parse_assignments,
    parse_duration,
    read_settings,
    settings_of,
)
from conan_ray.config.settings import Config, Pattern
from conan_ray.config.space import Space, applies
from conan_ray.config.templates import parse_template, text_templates, with_ranked_templates
from conan_ray.data.benchmarks.catalog import BENCHMARKS
from conan_ray.errors import UserError

TUNE_SPACES = Path(__file__).parents[2] / "tune_spaces"
SHIPPED = sorted([*TUNE_SPACES.rglob("*.yaml"), *packaged_space("sample").parent.iterdir()])


def config_of(tmp_path, text, *assignments, encoding="utf-8"):
    path = tmp_path / "settings.yaml"
    path.write_bytes(text.encode(encoding))
    return build_config(read_settings(path), parse_assignments(assignments))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_as_people_type_it(tmp_path, encoding):
    text = "train: {lr: 1e-5}\r\npattern.n: 3\r\nseeds: 4\r\ncolumns:\r\nsearch: {time_budget: 1h30m}\r\n"
    config = config_of(tmp_path, text, encoding=encoding)
    assert (config.train.lr, config.pattern.n, config.seeds, config.search.time_budget) == (
        1e-5,
        3,
        (4,),
        5400,
    )


def test_a_value_on_the_command_line_leaves_the_space(tmp_path):
    text = "search:\n  space:\n    pattern.n: [1, 5]\n    pattern: {k: [1, 2]}\n    head: [new, keep]"
    config = config_of(tmp_path, text, "pattern.n=7", "search.space.train.lr=[1e-5, 2e-5]", "search.space.head=")
    assert config.pattern.n == 7
    assert Space(config).dimensions == {"pattern.k": (1, 2), "train.lr": (1e-5, 2e-5)}


def test_column_names_and_labels_on_the_command_line_stay_text():
    assignments = ["columns.premise=#1 String", "columns.label=no", "columns.hypothesis=[a, b]", "data=2024"]
    config = build_config(parse_assignments(assignments))
    assert (config.columns.premise, config.columns.label, config.data) == ("#1 String", "no", "2024")
    assert config.columns.hypothesis == ("a", "b")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("train: {learning_rate: 1}", "unknown setting train.learning_rate"),
        ("patern: {n: 1}", "unknown setting patern.*Did you mean pattern"),
        ("lr: 1", "Did you mean train.lr"),
        ("train: 3", "train is a section"),
        ("train: {lr: fast}", "train.lr must be a valid number, not 'fast'"),
        ("train: {lr: .nan}", "train.lr must be a finite number"),
        ("train: {lr: 0}", "train.lr must be above 0, not 0"),
        ("pattern: {type: gamma}", "pattern.type must be 'alpha', 'beta', 'text' or 'none', not 'gamma'"),
        ("pattern: {n: 0}", "pattern.n must be between 1 and 1000, not 0"),
        ("pattern: {n: 2.5}", "pattern.n must be a valid integer"),
        ("threshold: best", "threshold must be 'dev' or a valid number, not 'best'"),
        ("resources: {workers: 2, gpus_per_worker: 0.5}", "cannot share a card"),
        ("search: {time_budget: soon}", "such as 90s"),
        ("search: {time_budget: 1h30}", "not '1h30'"),
        ("search.time_budget: 1:30", "not '1:30'"),
        ("search: {space: {train.rate: [1]}}", "unknown setting train.rate"),
        ("search: {space: {metric: [auc]}}", "metric cannot be searched"),
        ("search: {space: {pattern.k: 3}}", "must be a list of values"),
        ("search: {space: {pattern.k: [1, 0]}}", "in search.space, pattern.k must be at least 1"),
        ("search: {space: {pattern.k: {low: 3, high: 1}}}", "low at most high"),
        ("search: {space: {train.warmup: {low: 0, high: 1, log: true}}}", "low must be above 0"),
        ("search: {sampler: grid, space: {train.lr: {low: 1, high: 2}}}", "a grid needs lists"),
        ("model: a\nmodel: b", "model is set twice, the second time on line 2"),
        ("train:\n\tlr: 1", "not valid YAML"),
        ("premise,hypothesis,label", "Data is given with --data"),
    ],
)
def test_a_mistake_is_named(tmp_path, text, message):
    with pytest.raises(UserError, match=message):
        Space(config_of(tmp_path, text))


@given(st.integers(0, 99), st.integers(0, 99), st.integers(0, 99))
def test_durations_add_up(hours, minutes, seconds):
    assert parse_duration(f"{hours}h {minutes}m{seconds}s") == hours * 3600 + minutes * 60 + seconds
    assert parse_duration(str(seconds)) == seconds


@pytest.mark.parametrize("path", SHIPPED, ids=lambda path: path.stem)
def test_a_shipped_file_loads_and_survives_a_round_trip(path):
    config = build_config(read_settings(path))
    Space(config)
    assert build_config(settings_of(config)) == config


def test_each_benchmark_has_a_space():
    for name in BENCHMARKS:
        config = build_config(read_settings(TUNE_SPACES / f"{name}.yaml"))
        assert (config.data, "train.lr" in config.search.space) == (name, True)


@pytest.mark.parametrize("path", sorted((TUNE_SPACES / "papers").iterdir()), ids=lambda path: path.stem)
def test_no_default_can_move_a_papers_config(path):
    stated = read_settings(path)
    settings = settings_of(build_config(stated))
    shaping = [name for name in settings_of(Config()) if not name.startswith(("columns.", "resources.", "search."))]
    assert [name for name in shaping if applies(name, settings) and name not in stated] == []


def test_a_ranked_file_gives_its_top_lines(tmp_path):
    path = tmp_path / "ranked.txt"
    path.write_text("\ufeff0.9\t{prem} or {hypo}\r\n\r\n0.8\t{hypo}, even {prem}\r\n0.1\t{prem}{hypo}\r\n")
    pattern = with_ranked_templates(Pattern(type="text", n=2, file=str(path)))
    assert text_templates(pattern) == (("{prem} or {hypo}", "{hypo}, even {prem}"), ())
    path.write_text("0.9\t{prem} or {hypo}\n{prem} and {hypo}")
    with pytest.raises(UserError, match="line 2"):
        with_ranked_templates(Pattern(type="text", file=str(path)))


@pytest.mark.parametrize("template", ["{premise} alone", "{premise} {other}", "{premise {hypothesis}", "{} {}"])
def test_a_template_must_use_both_sentences(template):
    with pytest.raises(UserError, match="the template"):
        parse_template(template)
