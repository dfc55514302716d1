import random
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from conan_ray.config.loading import build_config
from conan_ray.config.space import Space
from conan_ray.errors import UserError
from conan_ray.search import journal
from conan_ray.search.importance import importances
from conan_ray.search.study import Study
from conan_ray.storage.places import Place
from conan_ray.training.events import COLLAPSED, OUT_OF_TIME, PROCESS_DIED, Evaluation, Outcome, Verdict
from conan_ray.training.standings import contenders, may_still_win, ranked

CONAN = {"pattern.type": ["beta", "alpha"], "pattern.n": [1, 5], "pattern.k": {"low": 1, "high": 3}}
WITH_RATE = CONAN | {"train.lr": {"low": 1e-6, "high": 1e-3, "log": True}}


def open_study(folder, dimensions, trials=100, deadline=None, **stated):
    space = {f"search.space.{name}": values for name, values in dimensions.items()}
    config = build_config(space | {name.replace("__", "."): value for name, value in stated.items()})
    return Study(Place.at(folder), Space(config, nli_models={"nli"}), trials, deadline)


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
    assert records[0].params == {"pattern.type": "alpha", "pattern.n": 1, "pattern.k": 2}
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


def test_a_look_before_the_first_look_prunes_nothing(tmp_path):
    study = open_study(tmp_path, WITH_RATE, train__evals_per_epoch=4, search__first_look=0.6)
    for value, last in ((0.9, Verdict.CONTINUE), (0.1, Verdict.PRUNE)):
        number = study.next_trial()
        verdicts = [study.evaluated(number, evaluation(epoch, value), is_last=False) for epoch in (0.25, 0.5, 0.75)]
        assert verdicts == [Verdict.CONTINUE, Verdict.CONTINUE, last]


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
        return open_study(tmp_path, *((WITH_RATE, 3) if len(seeds) == 1 else ({}, 1)), seeds=seeds, **options)

    (cut,) = play_all(launch(deadline=0), lambda params: [0.1, 0.2])
    study = launch()
    study.failed(study.next_trial(), PROCESS_DIED)
    records = play_all(launch(), lambda params: [0.5, 0.6])
    assert (records[0].params, len(records[0].curve)) == (cut.params, 2)
    assert [record.seed for record in records] == (seeds * 3)[:3]
    assert play_all(launch()) == []


def test_a_study_over_many_files_reopens_and_a_damaged_or_newer_one_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(journal, "_ENTRIES_PER_FILE", 7)
    records = play_all(open_study(tmp_path, WITH_RATE, 2)) + play_all(open_study(tmp_path, WITH_RATE, 4))
    assert open_study(tmp_path, WITH_RATE).records() == records
    file = sorted(tmp_path.iterdir())[2]
    for content, message in (('{"format": 2}', "study format 2"), ('{"format": 1, "entr', "damaged")):
        file.write_text(content)
        with pytest.raises(UserError, match=message):
            open_study(tmp_path, WITH_RATE)
    file.unlink()
    with pytest.raises(UserError, match=f"{file.name} is missing"):
        open_study(tmp_path, WITH_RATE)


def test_a_study_that_cannot_be_stored_halts(tmp_path):
    study = open_study(tmp_path / "study", WITH_RATE)
    (tmp_path / "study").write_text("in the way")
    study.next_trial()
    assert study.news().halted.startswith("cannot write")
    assert study.next_trial() is None


@pytest.mark.parametrize(("fractions", "status"), [([0.1, 0.3, 0.5, 0.7], "running"), ([0.5, 0.5, 0.51], "failed")])
def test_a_lost_trial_is_handed_out_again_while_it_gets_further(tmp_path, fractions, status):
    study = open_study(tmp_path, WITH_RATE)
    for fraction in fractions:
        assert study.start(study.next_trial()).number == 0
        study.should_stop(0, fraction)
        study.lost(0)
    assert [record.status for record in study.records()] == [status]


@pytest.mark.parametrize("resumed_at", [0, 0.5])
def test_the_time_that_a_worker_takes_to_start_is_not_taken_for_its_pace(tmp_path, monkeypatch, resumed_at):
    study, started = open_study(tmp_path, WITH_RATE), time.time()
    study.start(study.next_trial())
    lengths = []
    for seconds, gained in [(60, 0), (61, 0.001), (185, 0.125)]:
        monkeypatch.setattr(time, "time", lambda seconds=seconds: started + seconds)
        study.should_stop(0, resumed_at + gained)
        lengths.append(study.news().progress[0][1])
    assert lengths == [None, None, pytest.approx(1000)]


def test_a_trial_that_was_killed_before_it_heard_of_its_pruning_is_still_pruned(tmp_path):
    play(study := open_study(tmp_path, WITH_RATE), lambda params: [0.9, 0.9])
    assert study.evaluated(study.next_trial(), evaluation(1, 0.1), is_last=False) is Verdict.PRUNE
    assert play(open_study(tmp_path, WITH_RATE), lambda params: [0.1, 0.1]).status == "pruned"


@settings(max_examples=15)
@given(st.integers(0, 10_000))
def test_finalists_get_every_seed_and_no_model_that_wins_was_ever_given_up(tmp_path_factory, seed):
    folder, draw, given_up = tmp_path_factory.mktemp("study"), random.Random(seed), set()
    for trials in (2, 5, 8):
        study = open_study(folder, WITH_RATE, trials, seeds=[7, 8, 9], search__finalists=2)
        while play(study, lambda params: [draw.random()]):
            kept = {trial.number for one in may_still_win(study.records(), 3, 2) for trial in one.trials}
            assert not kept & given_up
            given_up |= {record.number for record in study.records()} - kept
        firsts = ranked(record for record in study.records() if record.seed == 7)
        by_point = [[r for r in study.records() if r.params == first.params] for first in firsts]
        assert (len(firsts), [len(seeds) for seeds in by_point[:2]]) == (trials, [3, 3])
        assert contenders(study.records())[0].mean == pytest.approx(
            max(sum(record.objective for record in seeds) / 3 for seeds in by_point if len(seeds) == 3)
        )


def test_a_time_budget_leaves_room_for_the_finalists(tmp_path, monkeypatch):
    now = [0.0]
    monkeypatch.setattr(time, "time", lambda: now[0])

    def ten_seconds(params):
        now[0] += 10
        return [0.5]

    study = open_study(tmp_path, WITH_RATE, deadline=105, seeds=[0, 1, 2], search__finalists=2)
    assert [record.is_repeat for record in play_all(study, ten_seconds)] == [False] * 6 + [True] * 4


def test_the_setting_that_decides_the_score_matters_most(tmp_path):
    dimensions = WITH_RATE | {"pattern.type": ["alpha", "none"]}
    study = open_study(tmp_path, dimensions, 16)
    records = play_all(study, lambda params: [params["train.lr"]])
    shares = importances(study._space, records)
    assert (max(shares, key=shares.get), shares.keys()) == ("train.lr", dimensions.keys())
    assert importances(study._space, records[:3]) == {}


def test_a_collapsed_trial_says_why_it_ranks_last(tmp_path):
    study = open_study(tmp_path, WITH_RATE)
    assert [play(study, lambda params, v=value: [v]).reason for value in (-1.2, 0.0)] == [COLLAPSED, None]


def test_a_trial_that_is_killed_after_its_time_ran_out_is_resumed_and_not_also_repeated(tmp_path):
    study = open_study(tmp_path, WITH_RATE, 2, deadline=0)
    assert study.evaluated(study.next_trial(), evaluation(0.5, 0.4), is_last=False) is Verdict.FINISH
    records = play_all(open_study(tmp_path, WITH_RATE, 2))
    assert [(record.number, record.reason) for record in records] == [(0, None), (1, None)]
