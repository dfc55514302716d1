"""The end of a search: only here does a model see the test split."""

import json
import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from conan_ray.cluster.placement import Placement
from conan_ray.cluster.scoring import score_splits
from conan_ray.errors import UserError
from conan_ray.evaluation.assessment import assess, verdict_on_controls
from conan_ray.evaluation.bootstrap import Resampled
from conan_ray.evaluation.metrics import compute_metrics
from conan_ray.model.card import CARD, model_card
from conan_ray.model.spec import DEV_SCORES
from conan_ray.storage.runs import RunFolder
from conan_ray.tracking.tracker import Tracker
from conan_ray.training.events import TrialRecord
from conan_ray.training.standings import Contender, contenders
from conan_ray.workflows.console import Console
from conan_ray.workflows.plan import Plan
from conan_ray.workflows.report import write_report
from conan_ray.workflows.summary import over_seeds, summarise

log = logging.getLogger(__name__)


def conclude(
    plan: Plan, run: RunFolder, records: Sequence[TrialRecord], placement: Placement, tracker: Tracker, console: Console
) -> dict[str, Any]:
    """Store the winner, the summary and the report, and give the summary."""
    if not (standings := contenders(records)):
        run.summary.write_json("summary", summarise(plan, records, None))
        causes = dict.fromkeys(record.reason for record in records if record.status == "failed")
        raise UserError(f"no trial completed: {'; '.join(map(str, causes))}. The details are in {run.log}")
    winner = standings[0]
    run.promote(winner.trials[0].number)
    best = run.summary.read_json("summary")["best"] if run.summary.exists() else None
    if not best or [seed["id"] for seed in best["seeds"]] != [trial.number for trial in winner.trials]:
        best = _measure(plan, run, winner, placement, console)
    summary = summarise(plan, records, best | {"model_uri": tracker.models.uri(best["id"])})
    run.summary.write_json("summary", summary)
    write_report(run)
    return summary


def publish(
    summary: Mapping[str, Any],
    run: RunFolder,
    records: Mapping[int, TrialRecord],
    tracker: Tracker,
    is_behind: bool,
    register: str | None,
    console: Console,
) -> None:
    """Put the result in MLflow, and end the search's run there."""
    best, failure = summary["best"], "it could not be reached" if is_behind else None
    try:
        with TemporaryDirectory() as scratch:
            files = [Path(scratch, place.name) for place in (run.summary, run.report, run.best / CARD)]
            for file, place in zip(files, (run.summary, run.report, run.best / CARD), strict=True):
                file.write_bytes(place.read_bytes())
            if best["model_uri"]:
                tracker.models.publish(best["id"], files[-1], best["columns"])
            tracker.log_result(records[best["id"]], best["test"], files[:-1])
        if register and best["model_uri"]:
            console.say(f"Registered as {tracker.models.register(best['id'], register)}")
    except Exception as error:
        log.exception("MLflow could not be updated.")
        failure = type(error).__name__
    with suppress(Exception):
        tracker.close("completed")
    if failure or not best["model_uri"]:
        message = (
            f"MLflow is behind ({failure or 'it lacks the model'}). Repeat with --name {run.place.name} to update it."
        )
        if register:
            raise UserError(f"the model is saved, but may not be registered: {message}")
        console.say(message)


def _measure(plan: Plan, run: RunFolder, winner: Contender, placement: Placement, console: Console) -> dict[str, Any]:
    top, splits = winner.trials[0], plan.data.splits
    assert top.best is not None
    config, threshold = plan.trial_config(top), top.best.threshold
    assert config.task is not None
    tested = [name for name in ("test", "test_dir") if name in splits]
    seeds: list[dict[str, Any]] = []
    pairs = sum(len(splits[name]) for name in tested) + (len(winner.trials) - 1) * len(splits["test"])
    with console.counting(f"scoring the test split with trial {top.number}", pairs) as advance:
        scored = score_splits(run.best, [splits[name] for name in tested], placement, advance)
        directions = dict(zip(tested, scored.directions, strict=True))
        for trial in winner.trials:
            assert trial.best is not None
            scores = directions["test"]
            if trial is not top:
                (scores,) = score_splits(run.model_of(trial.number), [splits["test"]], placement, advance).directions
            test = compute_metrics(splits["test"]["label"].to_numpy(), scores.min(axis=1), trial.best.threshold)
            seeds.append({"id": trial.number, "seed": trial.seed, "dev": trial.best.metrics, "test": test})

    dev_scores = np.array(json.loads((run.best / DEV_SCORES).read_bytes()))
    dev = Resampled(splits["dev"]["label"].to_numpy(), dev_scores, threshold)
    assessments = {"dev": {"metrics": dev.metrics, "intervals": dev.intervals()}} | {
        name: assess(splits, config.task, name, directions[name], threshold, str(config.metric)) for name in tested
    }
    for name, scores in {"dev": dev_scores, "test": directions["test"].min(axis=1)}.items():
        sink = pa.BufferOutputStream()
        pq.write_table(
            splits[name].select(["id", "premise", "hypothesis", "label"]).append_column("score", [scores]), sink
        )
        run.scores(name).write_bytes(sink.getvalue().to_pybytes())

    remarks = [f"On {name}: {verdict_on_controls(assessments[name])}" for name in tested]
    card = model_card(scored.spec, plan.describe_trial(top)[0], assessments, remarks)
    (run.best / CARD).write_bytes(card.encode())
    return {
        "id": top.number,
        "params": top.params,
        "config": plan.stored_config(top),
        "threshold": threshold,
        "model_revision": plan.pretrained[config.model].revision,
        "columns": scored.columns,
        "dev": top.best.metrics,
        "test": assessments["test"]["metrics"],
        "assessments": assessments,
        "seeds": seeds,
        "over_seeds": {split: over_seeds([seed[split] for seed in seeds]) for split in ("dev", "test")},
        "neighbours": scored.neighbours,
    }
