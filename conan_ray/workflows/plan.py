"""Everything that is settled and checked before a worker starts."""

from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, replace
from functools import partial
from itertools import islice
from typing import Any

import pyarrow as pa

from conan_ray.config.loading import settings_of
from conan_ray.config.settings import DEFAULT_TRIALS, Config
from conan_ray.config.space import MAX_GRID_POINTS, Space, settings_in_effect
from conan_ray.data.pairs import PairData
from conan_ray.errors import UserError
from conan_ray.model.patterns import Template, build_templates, slots_of
from conan_ray.model.pretrained import Pretrained, find_pretrained
from conan_ray.model.tokens import SentenceTokenizer, Slot
from conan_ray.training.events import TrialRecord

# These change how much is run, or where, and so may differ when a search goes on.
_NOT_THE_EXPERIMENT = ("resources.", "search.trials", "search.time_budget", "search.keep_checkpoints")
# Sooner than this, dev shows a model's start and not what it learns. After 32 updates a new head's score is luck.
_FIRST_LOOK_EPOCHS, _FIRST_LOOK_UPDATES = 1 / 3, {"keep": 20, "new": 150}


@dataclass(frozen=True)
class Plan:
    config: Config
    data: PairData
    space: Space
    trials: int  # configurations
    pretrained: dict[str, Pretrained]
    tokenizers: dict[str, SentenceTokenizer]
    slots: list[Slot]  # all that any trial reads

    @property
    def all_trials(self) -> int:
        """With the finalists' further seeds."""
        return self.trials + min(self.trials, self.config.search.finalists) * (len(self.config.seeds) - 1)

    def experiment(self) -> dict[str, Any]:
        """What a repeated name must repeat."""
        revisions = {f"revision of {name}": model.revision for name, model in self.pretrained.items()}
        settings = settings_of(self.config).items()
        # The same rows may move, so the data counts by its digest.
        shaping = {n: value for n, value in settings if n != "data" and not n.startswith(_NOT_THE_EXPERIMENT)}
        return shaping | revisions | {"data digest": self.data.digest}

    def describe_search(self) -> tuple[dict[str, Any], dict[str, str]]:
        """The settings that are not searched, and the search's tags."""
        settings = settings_of(self.config).items()
        fixed = {name: value for name, value in settings if value is not None and name not in self.space.dimensions}
        revisions = ", ".join(model.revision for model in self.pretrained.values())
        return fixed, {"data_digest": self.data.digest, "model_revision": revisions}

    def cut_counter(self) -> Callable[[pa.Table], int]:
        """Counts the tokenised rows that are too long for the first trial."""
        config = self.first_config()
        templates, max_length = _templates(config, self.pretrained, self.tokenizers)
        return partial(max(templates, key=lambda template: len(template.fixed_ids)).count_cut, max_length=max_length)

    def first_config(self) -> Config:
        """The starting point, with the first value of each setting whose stated one is not in the space."""
        firsts = {name: self.space.values(name)[0] for name in self.space.dimensions}
        return self.space.config_at(firsts | self.space.start())

    def trial_config(self, record: TrialRecord) -> Config:
        return self.space.config_at(record.params | {"seeds": [record.seed]})

    def describe_trial(self, record: TrialRecord) -> tuple[dict[str, Any], dict[str, str]]:
        """The settings that shaped a trial's model, and its tags."""
        config = self.trial_config(record)
        return settings_in_effect(config, record.seed), {"model_revision": self.pretrained[config.model].revision}

    def stored_config(self, record: TrialRecord) -> dict[str, Any]:
        return {name: value for name, value in asdict(self.trial_config(record)).items() if name != "search"}


def make_plan(config: Config, data: PairData, earlier: Mapping[str, Any] | None = None) -> Plan:
    """`earlier` is the experiment of a run that goes on. It keeps its models, whatever the hub holds by now."""
    pretrained = {
        name: find_pretrained(name, (earlier or {}).get(f"revision of {name}"))
        for name in Space(config).values("model")
    }
    nli_models = {name for name, model in pretrained.items() if model.is_nli}
    if config.search.prune and config.search.first_look is None:
        first_look = _first_look(Space(config, nli_models), len(data.splits["train"]))
        config = replace(config, search=replace(config.search, first_look=first_look))
    space = Space(config, nli_models)
    conflicts = [space.conflict(corner) for corner in space.corners("model", "head", "train.epochs")]
    if all(conflicts):
        raise UserError(conflicts[0])
    tokenizers = {name: SentenceTokenizer(model.tokenizer()) for name, model in pretrained.items()}
    slots = _needed_slots(space, pretrained, tokenizers)
    for name, split in data.splits.items():
        if missing := sorted({slot.column for slot in slots} - set(split.column_names)):
            raise UserError(f"the text patterns need the columns {', '.join(missing)}, which the {name} split lacks")
    return Plan(config, data, space, _count_trials(space), pretrained, tokenizers, slots)


def _first_look(space: Space, train_rows: int) -> float:
    updates = max(_FIRST_LOOK_UPDATES[space.settings_at(corner)["head"]] for corner in space.corners("model", "head"))
    train = space.config.train
    earliest = min(_FIRST_LOOK_EPOCHS, 1 / train.evals_per_epoch)
    return min(max(updates * train.batch_size / train_rows, earliest), 1)


def _count_trials(space: Space) -> int:
    search = space.config.search
    wanted = search.trials or (MAX_GRID_POINTS if search.sampler == "grid" else DEFAULT_TRIALS)
    return sum(1 for _ in islice(space.grid(), wanted)) if space.size <= MAX_GRID_POINTS else wanted


def _needed_slots(
    space: Space, pretrained: Mapping[str, Pretrained], tokenizers: Mapping[str, SentenceTokenizer]
) -> list[Slot]:
    """Builds the patterns at the corners of the space, which also refuses any that cannot be built."""
    shaping = [name for name in space.dimensions if name.startswith("pattern.") or name in ("model", "max_length")]
    slots = set()
    for corner in space.corners(*shaping):
        config = space.config_at(corner)
        if config.pattern.continuous and config.pattern.layout == "shared" and not pretrained[config.model].packs:
            raise UserError(
                "pattern.layout shared needs a BERT, RoBERTa, XLM-R, ELECTRA, DistilBERT or DeBERTa-v3 model, "
                f"not {config.model}"
            )
        slots.update(slots_of(_templates(config, pretrained, tokenizers)[0]))
    if "paraphrase" in space.values("task"):
        slots |= {slot.swapped() for slot in slots}
    return sorted(slots)


def _templates(
    config: Config, pretrained: Mapping[str, Pretrained], tokenizers: Mapping[str, SentenceTokenizer]
) -> tuple[list[Template], int]:
    max_length = pretrained[config.model].length_limit(config)
    return build_templates(config.pattern, tokenizers[config.model], 0, max_length), max_length
