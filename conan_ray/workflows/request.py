"""From what the user typed to checked settings and data. Light, so that a mistake is reported at once."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from conan_ray.config.loading import build_config, packaged_space, read_settings
from conan_ray.config.settings import Config
from conan_ray.config.space import Space
from conan_ray.config.templates import with_ranked_templates
from conan_ray.data.loading import load_pairs
from conan_ray.data.pairs import PairData
from conan_ray.errors import UserError

# Sooner than this, dev shows a model's start and not what it learns.
_FIRST_LOOK_EPOCHS, _FIRST_LOOK_UPDATES = 1 / 3, 20


def load_stated_pairs(config: Config, data_dir: Path | None, for_training: bool) -> PairData:
    return load_pairs(
        config.data,
        data_dir=data_dir,
        columns=config.columns,
        negatives=config.negatives,
        seed=config.data_seed,
        for_training=for_training,
    )


def read_request(
    settings_file: Path | None, fixed: Mapping[str, Any], data_dir: Path | None, searching: bool
) -> tuple[Config, PairData]:
    """With no file, the settings are the packaged ones of the sample or of the data's task."""
    stated = read_settings(settings_file) if settings_file else {}
    config = build_config(stated, fixed)
    Space(config)  # checks it, before any data is read
    if searching and len(config.seeds) > 1:
        raise UserError(f"tune takes one seed, not {list(config.seeds)}; train takes several")
    data = load_stated_pairs(config, data_dir, for_training=True)
    task = config.task or data.task or next(iter(config.search.space.get("task", ())), None)
    if task is None:
        raise UserError(
            f"the column names of {config.data} don't tell the task: add --task entailment or --task paraphrase"
        )
    if settings_file is None:
        is_sample = config.data == "sample" and task == "entailment"
        config = build_config(read_settings(packaged_space("sample" if is_sample else task)), fixed)
    search = config.search
    if not searching:
        budget = search.time_budget if "search.time_budget" in fixed else None
        search = replace(search, space={}, trials=len(config.seeds), prune=False, sampler="grid", time_budget=budget)
    if search.prune and search.first_look is None:
        epochs = _FIRST_LOOK_UPDATES * config.train.batch_size / len(data.splits["train"])
        search = replace(search, first_look=min(max(epochs, _FIRST_LOOK_EPOCHS), 1))
    texts = [name for name in ("templates", "antipatterns", "file") if getattr(config.pattern, name)]
    if texts and "text" not in Space(config).values("pattern.type") and config.pattern.type != "text":
        raise UserError(f"pattern.{texts[0]} would have no effect: it needs pattern.type: text")
    pattern = with_ranked_templates(config.pattern)
    return replace(config, task=task, metric=config.metric or data.metric, pattern=pattern, search=search), data
