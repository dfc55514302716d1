"""Settings from YAML files and the command line, validated, and addressed by dotted names."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import asdict, fields, is_dataclass
from difflib import get_close_matches
from functools import cache
from pathlib import Path
from typing import Any

import yaml
from pydantic import TypeAdapter, ValidationError

from conan_ray.config.settings import Config
from conan_ray.errors import UserError

_SECONDS_PER_UNIT = {"h": 3600, "m": 60, "s": 1}
_DURATIONS = ("search.time_budget", "resources.checkpoint_every", "resources.wait")
_SETTING_OF_OPTION = {"trials": "search.trials", "time_budget": "search.time_budget", "workers": "resources.workers"}


class _SettingsLoader(yaml.SafeLoader):
    """Refuses a repeated key, where PyYAML would drop the first value, and does not read `1:30` as 90."""

    def resolve(self, kind: Any, value: Any, implicit: Any) -> str:
        is_text = kind is yaml.ScalarNode and ":" in value
        return self.DEFAULT_SCALAR_TAG if is_text else super().resolve(kind, value, implicit)

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        keys = [key.value for key, _ in node.value]
        for position, (key, _) in enumerate(node.value):
            if key.value in keys[:position]:
                raise UserError(f"{key.value} is set twice, the second time on line {key.start_mark.line + 1}")
        return super().construct_mapping(node, deep)


def read_settings(path: Path) -> dict[str, Any]:
    """The settings that a YAML file states, by dotted name."""
    try:
        document = yaml.load(path.expanduser().read_bytes(), _SettingsLoader)
    except OSError as error:
        raise UserError(f"cannot read the settings file {path.absolute()}: {error.strerror}") from None
    except (yaml.YAMLError, UserError) as error:
        raise UserError(f"{path} is not valid YAML: {error}") from None
    if not isinstance(document, dict | None):
        raise UserError(f"{path} must hold settings as `name: value` lines. (Data is given with --data.)")
    return flatten(document or {})


def packaged_space(name: str) -> Path:
    return Path(__file__).with_name("spaces") / f"{name}.yaml"


def parse_assignments(assignments: Iterable[str]) -> dict[str, Any]:
    """`--set KEY=VALUE` arguments, each value read as YAML."""
    settings: dict[str, Any] = {}
    for assignment in assignments:
        name, equals, text = assignment.partition("=")
        if not equals:
            raise UserError(f"--set takes KEY=VALUE, such as train.lr=1e-5, not {assignment!r}")
        try:
            value = yaml.load(text, _SettingsLoader)
        except yaml.YAMLError:
            value = text  # such as a column called `#1 String` or `[masked`
        # A label or column may be called `no` or `#1`, which YAML reads as something else.
        literal = name.startswith("columns.") and not isinstance(value, list)
        settings |= flatten({name.strip(): text if literal else value})
    return settings


def with_options(settings: Mapping[str, Any], **options: Any) -> dict[str, Any]:
    """By dotted name: `settings`, and over them those of a command's own options that were given."""
    given = {_SETTING_OF_OPTION.get(name, name): value for name, value in options.items() if value is not None}
    return {name: str(v) if isinstance(v, Path) else v for name, v in (flatten(settings) | given).items()}


def flatten(nested: Mapping[Any, Any], prefix: str = "") -> dict[str, Any]:
    """Sections become dotted names. A dimension of the space stays whole, since a range is a mapping."""
    flat: dict[str, Any] = {}
    for key, value in nested.items():
        name = f"{prefix}{key}"
        is_section = name in (*_sections(), "search.space")
        is_space_section = name.removeprefix("search.space.") in _sections() and isinstance(value, Mapping)
        if is_space_section or (is_section and isinstance(value, Mapping | None)):
            flat |= flatten(value or {}, f"{name}.")
        else:
            flat[name] = value
    return flat


def settings_of(config: Config) -> dict[str, Any]:
    return flatten(asdict(config))


def build_config(stated: Mapping[str, Any], fixed: Mapping[str, Any] | None = None) -> Config:
    """A config from dotted names. What is `fixed` wins over what is `stated`, and leaves the space."""
    fixed = fixed or {}
    left_out = {f"search.space.{name}" for name in fixed}
    settings = {name: value for name, value in stated.items() if name not in left_out} | dict(fixed)
    nested: dict[str, Any] = {}
    for name, value in settings.items():
        section, _, key = name.partition(".")
        if name.startswith("search.space."):
            if value is not None:
                nested.setdefault("search", {}).setdefault("space", {})[key.removeprefix("space.")] = value
            continue
        require_known(name)
        if name in _DURATIONS and isinstance(value, str):
            value = parse_duration(value, name)
        elif name == "seeds" and isinstance(value, int):
            value = [value]
        if key:
            nested.setdefault(section, {})[key] = value
        else:
            nested[name] = value
    try:
        return _adapter().validate_python(nested)
    except ValidationError as error:
        raise UserError(_explain(error)) from None


def require_known(name: str) -> None:
    known = _known_names()
    if name in known:
        return
    if name in (*_sections(), "search.space"):
        raise UserError(f"{name} is a section, and must hold `name: value` lines")
    same_ending = [other for other in known if other.rpartition(".")[2] == name.rpartition(".")[2]]
    closest = same_ending or get_close_matches(name, known, n=1)
    hint = f"Did you mean {closest[0]}?" if closest else f"The settings are {', '.join(known)}."
    raise UserError(f"unknown setting {name}. {hint}")


def parse_duration(text: str, name: str = "search.time_budget") -> float:
    """Seconds in `90`, `45m` or `1h30m`."""
    if text.isdecimal():
        return float(text)
    part = r"(\d+(?:\.\d+)?) ?(h|m|s)(?:in)? ?"
    if not re.fullmatch(f"(?:{part})+", text):
        raise UserError(f"{name} must be a time such as 90s, 45m or 1h30m, not {text!r}")
    return sum(float(number) * _SECONDS_PER_UNIT[unit] for number, unit in re.findall(part, text))


def _explain(error: ValidationError) -> str:
    problem = error.errors()[0]
    if isinstance(cause := problem.get("ctx", {}).get("error"), UserError):
        return str(cause)
    path = [str(part) for part in problem["loc"]]
    name = ".".join(path[:2]) if path[0] in _sections() else path[0]
    wanted = dict.fromkeys(
        other["msg"].removeprefix("Input should be ").partition(", unable")[0].replace("tuple", "list")
        for other in error.errors()
        if other["loc"][: name.count(".") + 1] == problem["loc"][: name.count(".") + 1]
    )
    return f"{name} must be {' or '.join(wanted)}, not {problem['input']!r}"


@cache
def _adapter() -> TypeAdapter[Config]:
    return TypeAdapter(Config)


@cache
def _sections() -> tuple[str, ...]:
    return tuple(field.name for field in fields(Config) if is_dataclass(field.type))


@cache
def _known_names() -> tuple[str, ...]:
    return tuple(settings_of(Config()))
