"""`tune` and `train`: the same run, with or without a space."""

import shlex
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import ray

from conan_ray.cluster.capacity import Capacity
from conan_ray.cluster.nodes import fetch_on_every_node, require_shared
from conan_ray.cluster.placement import Placement
from conan_ray.cluster.session import ray_session
from conan_ray.cluster.streams import TokenStreams, tokenise_splits
from conan_ray.config.settings import BEFORE_THEY_EXISTED
from conan_ray.errors import UserError
from conan_ray.search.launcher import Launcher
from conan_ray.search.runner import Runner, start_study_actor
from conan_ray.storage.places import StorageError
from conan_ray.storage.runs import Claim, RunFolder
from conan_ray.tracking.store import tracking_uri
from conan_ray.tracking.tracker import Tracker
from conan_ray.workflows.conclusion import conclude, publish
from conan_ray.workflows.console import Console, console_apart_from, counted, duration
from conan_ray.workflows.mirror import Mirror
from conan_ray.workflows.monitor import Monitor
from conan_ray.workflows.plan import Plan
from conan_ray.workflows.verdict import closing_lines

# With fewer rows of a batch than this, a further GPU costs more in gradient exchange than it saves.
_ROWS_PER_GPU = 8
_SECONDS_BETWEEN_POLLS = 0.5

type Streams = dict[tuple[str, str | None], TokenStreams]


def dry_run(plan: Plan, run: RunFolder, searching: bool) -> None:
    """Check and fetch all that a run needs, and store nothing."""
    tracking_uri(run.place.parent)
    with (
        TemporaryDirectory() as scratch,
        console_apart_from(Path(scratch, "ray.log")) as console,
        ray_session() as may_grow,
    ):
        _prepare(plan, run, _capacity(plan, searching, may_grow), searching, console)
        console.say("Dry run: the settings, the data and the model are in order. Nothing was trained.")


def run_search(plan: Plan, run: RunFolder, searching: bool, started: float, register: str | None) -> dict[str, Any]:
    """Gives the summary. `started` is when the command began, from where the time budget counts."""
    tracking_uri(run.place.parent)
    with ExitStack() as stack:
        claim = stack.enter_context(run.claimed(plan.experiment(), BEFORE_THEY_EXISTED))
        console = stack.enter_context(console_apart_from(stack.enter_context(run.local_log())))
        capacity = _capacity(plan, searching, may_grow=stack.enter_context(ray_session()))
        budget = plan.config.search.time_budget
        deadline = started + budget if budget else None
        study = start_study_actor(run.study, plan.space, plan.trials, deadline)
        stack.callback(ray.kill, study)
        placement, streams = _prepare(plan, run, capacity, searching, console)
        runner = Runner(plan.space, study, plan.pretrained, streams, placement, run, plan.data.name, plan.data.digest)
        monitor = Monitor(study, plan, console, deadline)
        monitor.open()
        tracker = Tracker(run.place, plan.data.name, claim.search_id, *plan.describe_search(), plan.describe_trial)
        mirror, launcher = Mirror(tracker, plan.config, run, console), Launcher(runner, searching)
        closing = partial(_closing_early, tracker, run, console)
        # Inside the launcher's block, since `ray job stop` leaves less time than the workers take to end.
        with launcher.running(), closing(), mirror.following():
            _follow(launcher, monitor, mirror, capacity, placement, claim)
        with closing():
            records = monitor.records
            summary = conclude(plan, run, list(records.values()), placement, tracker, console)
            mirror.remove_spare_files(records, concluded=True)
            for line in closing_lines(summary, run, started):
                console.say(line)
            publish(summary, run, records, tracker, mirror.is_behind, register, console)
        return summary


def _follow(
    launcher: Launcher, monitor: Monitor, mirror: Mirror, capacity: Capacity, placement: Placement, claim: Claim
) -> None:
    ended = False
    while not ended:
        launcher.trials_at_once = capacity.trials_at_once(placement)
        ended = launcher.has_ended(_SECONDS_BETWEEN_POLLS)
        claim.check()
        monitor.poll(launcher.trials_at_once)
        mirror.records = monitor.records


@contextmanager
def _closing_early(tracker: Tracker, run: RunFolder, console: Console) -> Iterator[None]:
    """Whatever ends the search, no run stays open in MLflow, and the user hears how to go on."""
    go_on = f"To go on, repeat the command with --name {shlex.quote(run.place.name)}"
    try:
        yield
    except BaseException as error:
        interrupted = isinstance(error, KeyboardInterrupt | SystemExit)
        console.end_progress()
        if interrupted:
            console.say(f"Interrupted. {go_on}")
        with suppress(Exception):  # the user has been told if MLflow is down
            tracker.close("interrupted" if interrupted else "failed")
        if isinstance(error, StorageError | OSError | ray.exceptions.RayActorError):
            cause = (
                "the process that keeps the study died" if isinstance(error, ray.exceptions.RayActorError) else error
            )
            raise UserError(f"{cause}. The ended trials are safe. {go_on}") from error
        raise


def _capacity(plan: Plan, searching: bool, may_grow: bool) -> Capacity:
    parameters = max(model.parameters for model in plan.pretrained.values())
    return Capacity(plan.config.resources, plan.all_trials if searching else 1, parameters, may_grow)


def _prepare(
    plan: Plan, run: RunFolder, capacity: Capacity, searching: bool, console: Console
) -> tuple[Placement, Streams]:
    config, splits = plan.config, plan.data.splits
    useful_gpus = 1 if searching else max(config.train.batch_size // _ROWS_PER_GPU, 1)
    with console.waiting("waiting for nodes"):
        placement = capacity.first_placement(useful_gpus, console.say)
    if placement.device == "cpu" and "fp16" in plan.space.values("train.precision"):
        raise UserError("train.precision fp16 needs a GPU; on a CPU use auto, bf16 or fp32")
    require_shared(run.place.parent)
    budget = f" within {duration(config.search.time_budget)}" if config.search.time_budget else ""
    console.say(
        f"Plan: {plan.data.name} ({' and '.join(plan.space.values('task'))}) | {', '.join(plan.pretrained)} | "
        f"{counted(plan.all_trials, 'trial')}{budget}, {placement} | results in {run.place}"
    )
    if placement.device == "cpu" and placement.single_node and placement.workers > 1:
        console.say("  On one machine's CPUs, --workers 1 trains the same model in less time.")
    for line in plan.data.describe():
        console.say(f"  {line}")
    with console.waiting(f"fetching {', '.join(plan.pretrained)}"):
        fetch_on_every_node(plan.pretrained.values())
    longest, first = max(plan.space.values("max_length")), plan.first_config()
    with console.waiting("tokenising"):
        streams: Streams = {
            (model, task): tokenise_splits(
                splits["train"],
                splits["dev"],
                task,
                tokenizer,
                plan.slots,
                longest,
                config.data_seed,
                plan.cut_counter(),
            )
            for model, tokenizer in plan.tokenizers.items()
            for task in plan.space.values("task")
        }
    cut, limit = streams[first.model, first.task].cut_rows, plan.pretrained[first.model].length_limit(first)
    console.say(f"  cut to max_length {limit}: {cut:,} of the train and dev rows")
    return placement, streams
