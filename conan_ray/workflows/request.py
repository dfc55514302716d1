"""From what the user typed to checked settings and data. Light, so that a mistake is reported at once."""

from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import pyarrow as pa

from conan_ray.config.loading import build_config, flatten, packaged_space, read_settings
from conan_ray.config.settings import Config, Task
from conan_ray.config.space import Space
from conan_ray.config.templates import text_templates, with_ranked_templates
from conan_ray.data.loading import load_pairs
from conan_ray.data.pairs import PairData
from conan_ray.data.sources import without_secrets
from conan_ray.errors import UserError
from conan_ray.model.spec import ModelSpec

_RANKED_TEMPLATES = 5  # of a file, unless pattern.n is stated


def load_stated_pairs(
    config: Config, data_dir: Path | None, for_training: bool, tables: Mapping[str, pa.Table] | None = None
) -> PairData:
    return load_pairs(
        config.data,
        data_dir=data_dir,
        columns=config.columns,
        negatives=config.negatives,
        seed=config.data_seed,
        for_training=for_training,
        tables=tables,
    )


def read_request(
    source: Path | Mapping[str, Any] | None,
    fixed: Mapping[str, Any],
    data_dir: Path | None,
    searching: bool,
    tables: Mapping[str, pa.Table] | None = None,
) -> tuple[Config, PairData]:
    """With no `source` of settings, they are the packaged ones of the sample or of the data's task."""
    stated = read_settings(source) if isinstance(source, Path) else flatten(source or {})
    config = build_config(stated, fixed)
    Space(config)  # checks it, before any data is read
    saved = ModelSpec.of(config.model)
    data = load_stated_pairs(config, data_dir, for_training=True, tables=tables)
    task = config.task or _implied_task(config, data, saved)
    kept = _settings_of_saved(saved) if saved else {}
    if source is None:
        is_sample = config.data == "sample" and task == "entailment"
        packaged = read_settings(packaged_space("sample" if is_sample else task))
        stated = {name: value for name, value in packaged.items() if name.removeprefix("search.space.") not in kept}
    ranked = {"pattern.n": _RANKED_TEMPLATES} if config.pattern.file else {}
    config = build_config(kept | ranked | stated, fixed)
    search = config.search
    if not searching:
        budget = search.time_budget if "search.time_budget" in fixed else None
        search = replace(search, space={}, trials=1, prune=False, sampler="grid", time_budget=budget)
    _refuse_idle_pattern_settings(config, fixed, searching)
    pattern = with_ranked_templates(config.pattern)
    config = replace(config, data=without_secrets(config.data))  # from here on it is only shown and stored
    return replace(config, task=task, metric=config.metric or data.metric, pattern=pattern, search=search), data


def _implied_task(config: Config, data: PairData, saved: ModelSpec | None) -> Task:
    if searched := config.search.space.get("task"):
        return data.task or next(iter(searched))
    if saved and not data.is_benchmark:
        # Paraphrases are often kept under the names premise and hypothesis.
        if data.task not in (None, saved.task):
            raise UserError(
                f"the model was trained for {saved.task}, but {data.name} looks like {data.task} data: "
                f"add --task {saved.task} or --task {data.task}"
            )
        return saved.task
    if data.task is None:
        raise UserError(
            f"the column names of {data.name} don't tell the task: add --task entailment or --task paraphrase"
        )
    return data.task


def _refuse_idle_pattern_settings(config: Config, fixed: Mapping[str, Any], searching: bool) -> None:
    types = Space(config).values("pattern.type")
    texts = [name for name in ("templates", "antipatterns", "file") if getattr(config.pattern, name)]
    if texts and "text" not in types and config.pattern.type != "text":
        raise UserError(f"pattern.{texts[0]} would have no effect: it needs pattern.type: text")
    given = [name for name in fixed if name.startswith("pattern.")]
    if given and (types if searching else (config.pattern.type,)) == ("none",) and "pattern.type" not in fixed:
        raise UserError(
            f"{given[0]} would have no effect, since pattern.type is none here: add --set pattern.type=alpha"
        )


def _settings_of_saved(saved: ModelSpec) -> dict[str, Any]:
    """Training goes on with a saved model's own head and patterns, unless others are stated."""
    pattern = replace(saved.pattern, file=None)
    if saved.pattern.file:  # of which the model holds the templates
        pattern = replace(pattern, templates=text_templates(saved.pattern)[0])
    return flatten({"head": "keep", "max_length": saved.max_length, "pattern": asdict(pattern)})
