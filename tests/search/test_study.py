import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from conan_ray.config.loading import build_config
from conan_ray.config.space import Space
from conan_ray.search.study import Study
from conan_ray.training.events import COLLAPSED, OUT_OF_TIME, PROCESS_DIED, Evaluation, Outcome, Verdict, ranked

CONAN = {"pattern.type": ["beta", "alpha"], "pattern.n": [1, 5], "pattern.k": {"low": 1, "high": 3}}
WITH_RATE = CONAN | {"train.lr": {"low": 1e-6, "high": 1e-3, "log": True}}


def open_study(folder, dimensions, trials=100, deadline=None, **stated):
    space = {f"search.space.{name}": values for name, values in dimensions.items()}
    config = build_config(space | {name.replace("__", "."): value for name, value in stated.items()})
    return Study(folder / "journal", Space(config, nli_models={"nli"}), trials, deadline)


def evaluation(epoch, value):
    return Evaluation(epoch, int(epoch * 10), 0.5, 0.0, dict.fromkeys(("auc", "average_precision", "f1"), value), value)


def play(study, curve_of=lambda params: [0.5]):
    """Run the next trial as the loop would, on a made-up learning curve."""
    if (number := study.next_trial()) is None:
        return None
    curve = curve_of(study.start(number).params)
    seen = []
    for epoch, value in enumerate(curve, start=1):
        seen.append(evaluation(epoch, value))
        if (verdict := study.evaluated(number, seen[-1], epoch == len(curve))) is not Verdict.CONTINUE:
            break
    study.finished(number, Outcome(max(seen, key=lambda e: e.objective), verdict is Verdict.PRUNE, "fp32"))
    return study.records()[number]


def play_all(study, curve_of=lambda params: [0.5]):
    return list(iter(lambda: play(study, curve_of), None))


@settings(max_examples=8)
@given(st.integers(0, 10_000), st.sampled_from(["tpe", "grid"]))
def test_a_finite_space_is_covered_with_no_model_twice(tmp_path_factory, seed, sampler):
    dimensions = CONAN | {"pattern.type": ["beta", "alpha", "none", "text"]}
    records = play_all(open_study(tmp_path_factory.mktemp("study"), dimensions, seeds=seed, search__sampler=sampler))
    assert records[0].params == {"pattern.type": "alpha", "pattern.n": 5, "pattern.k": 2}
    points = [tuple(record.params.values()) for record in records]
    models = [("either", *point[1:]) if point[2:] in ((1,), (2,)) else point for point in points]
    expected = [("none",), ("text",)] + [("either", n, k) for n in (1, 5) for k in (1, 2)]
    assert sorted(models) == sorted(expected + [(kind, n, 3) for kind in ("alpha", "beta") for n in (1, 5)])
    assert [record.number for record in records] == list(range(10))


@pytest.mark.parametrize("sampler", ["tpe", "grid"])
def test_points_that_cannot_train_are_skipped(tmp_path, sampler):
    dimensions = {
        "model": ["plain", "nli"],
        "head": ["new", "keep"],
        "train.epochs": [0, 2],
        "train.lr": [1, 2],
    }
    records = play_all(open_study(tmp_path, dimensions, search__sampler=sampler))
    trained = [
        (2, model, head, lr) for model, head in [("plain", "new"), ("nli", "new"), ("nli", "keep")] for lr in (1, 2)
    ]
    assert sorted(tuple(record.params.values()) for record in records) == sorted([(0, "nli", "keep"), *trained])


def test_one_seed_gives_one_search_however_often_it_is_reopened(tmp_path_factory):
    def curve_of(params):
        return [params["train.lr"] * params["pattern.k"]]

    def points(folder, *launches, seed=0):
        for trials in launches:
            play_all(study := open_study(folder, WITH_RATE, trials, seeds=seed), curve_of)
        return [record.params for record in study.records()]

    unbroken = points(tmp_path_factory.mktemp("a"), 9)
    assert len(unbroken) == 9
    assert unbroken[0]["train.lr"] == 2.72e-5
    assert points(tmp_path_factory.mktemp("b"), 3, 7, 9) == unbroken
    assert points(tmp_path_factory.mktemp("c"), 9, seed=1)[1:] != unbroken[1:]


def test_the_sampler_moves_towards_what_works(tmp_path):
    study = open_study(tmp_path, {"train.dropout": {"low": 0, "high": 0.9}}, 30)
    late = play_all(study, lambda params: [-abs(params["train.dropout"] - 0.7)])[15:]
    assert sum(abs(record.params["train.dropout"] - 0.7) < 0.15 for record in late) >= 9


@pytest.mark.parametrize("prune", [True, False])
def test_weak_trials_are_pruned_and_a_trial_counts_by_its_best_epoch(tmp_path, prune):
    study = open_study(tmp_path, WITH_RATE, search__prune=prune)
    curves = [[0.6, 0.9, 0.7, 0.1], [0.3, 0.3, 0.3, 0.3], [0.7, 0.7, 0.8, 0.8], [0.1]]
    records = [play(study, lambda params, curve=curve: curve) for curve in curves]
    weak = [("pruned", 1), ("pruned", 3)] if prune else [("completed", 4)] * 2
    assert [(r.status, len(r.curve)) for r in records] == [("completed", 4), *weak, ("completed", 1)]
    assert (ranked(records)[0].number, ranked(records)[0].best.epoch) == (0, 2)


def test_an_interrupted_trial_runs_again_and_a_failed_one_does_not(tmp_path):
    study = open_study(tmp_path, WITH_RATE, 3)
    study.failed(study.next_trial(), "no good")
    interrupted = study.start(study.next_trial())
    study.evaluated(interrupted.number, evaluation(1, 0.4), is_last=False)
    records = play_all(reopened := open_study(tmp_path, WITH_RATE, 3), lambda params: [0.4, 0.5])
    assert [(record.number, len(record.curve)) for record in records] == [(1, 2), (2, 2)]
    assert records[0].params == interrupted.params
    assert (reopened.records()[0].status, reopened.records()[0].reason) == ("failed", "no good")


def test_when_time_is_up_only_a_leading_trial_is_kept(tmp_path, monkeypatch):
    study = open_study(tmp_path, WITH_RATE, deadline=time.time() + 1000)
    play(study)
    behind, ahead = (study.start(study.next_trial()).number for _ in range(2))
    assert not study.should_stop(behind, 0.1)
    later = time.time() + 1001
    monkeypatch.setattr(time, "time", lambda: later)
    assert study.should_stop(behind, 0.2)
    assert study.evaluated(behind, evaluation(0.2, 0.4), is_last=False) is Verdict.PRUNE
    assert study.evaluated(ahead, evaluation(0.2, 0.6), is_last=False) is Verdict.FINISH
    assert study.records()[ahead].reason == OUT_OF_TIME
    assert study.next_trial() is None


@pytest.mark.parametrize("seeds", [[0], [4, 5, 6]])
def test_a_later_launch_trains_what_a_budget_or_a_dying_process_cut_off(tmp_path, seeds):
    def launch(**options):
        return open_study(tmp_path, WITH_RATE if len(seeds) == 1 else {}, 3, seeds=seeds, **options)

    (cut,) = play_all(launch(deadline=0), lambda params: [0.1, 0.2])
    study = launch()
    study.failed(study.next_trial(), PROCESS_DIED)
    records = play_all(launch(), lambda params: [0.5, 0.6])
    assert (records[0].params, len(records[0].curve)) == (cut.params, 2)
    assert [record.seed for record in records] == (seeds * 3)[:3]
    assert play_all(launch()) == []


def test_half_a_line_at_the_journals_end_loses_nothing(tmp_path):
    before = play_all(open_study(tmp_path, WITH_RATE, 2))
    with (tmp_path / "journal").open("a") as journal:
        journal.write('{"op_code": 8, "worker_id": "ab')
    added = play_all(open_study(tmp_path, WITH_RATE, 3))
    assert open_study(tmp_path, WITH_RATE).records() == before + added


def test_a_collapsed_trial_says_why_it_ranks_last(tmp_path):
    study = open_study(tmp_path, WITH_RATE)
    assert [play(study, lambda params, v=value: [v]).reason for value in (-1.2, 0.0)] == [COLLAPSED, None]
