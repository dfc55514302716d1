"""Text patterns: the built-in templates, ranked files of them, and their syntax."""

from dataclasses import replace
from pathlib import Path
from string import Formatter

from conan_ray.config.settings import MAX_PATTERNS, Pattern
from conan_ray.config.text import PART_COLUMNS, SIDES
from conan_ray.errors import UserError

BUILT_IN_TEMPLATES = (
    "{premise}, and so {hypothesis}.",
    "Given that {premise}, we know that {hypothesis}.",
    "{premise}. Put differently, {hypothesis}.",
    "It must be true that {hypothesis}, since {premise}.",
    "Whenever {premise}, {hypothesis}.",
)
BUILT_IN_ANTIPATTERNS = (
    "{premise}, yet it is unclear whether {hypothesis}.",
    "Although {premise}, we cannot tell that {hypothesis}.",
    "{premise}. That is no reason to think that {hypothesis}.",
    "It may be false that {hypothesis}, even if {premise}.",
    "{premise}, rather than {hypothesis}.",
)

TEXT_COLUMNS = SIDES + PART_COLUMNS
# Ranked files use these names for the predicates.
_ALIASES = {"prem": "premise_predicate", "hypo": "hypothesis_predicate"}


def text_templates(pattern: Pattern) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The templates and the antipatterns that a text pattern uses."""
    if pattern.templates is None:
        return (
            BUILT_IN_TEMPLATES,
            BUILT_IN_ANTIPATTERNS if pattern.antipatterns is None else pattern.antipatterns,
        )
    return pattern.templates[: pattern.n if pattern.file else None], pattern.antipatterns or ()


def parse_template(template: str) -> list[tuple[str, str | None]]:
    """Each stretch of literal text, with the column that follows it."""
    try:
        pieces = [(text, _ALIASES.get(name or "", name)) for text, name, _, _ in Formatter().parse(template)]
    except ValueError as error:
        raise UserError(f"cannot read the template {template!r}: {error}") from None
    columns = {column for _, column in pieces if column is not None}
    if not columns <= set(TEXT_COLUMNS) or {column.partition("_")[0] for column in columns} != set(SIDES):
        known = ", ".join(f"{{{name}}}" for name in (*TEXT_COLUMNS, *_ALIASES))
        raise UserError(f"the template {template!r} must use both sentences, through these fields alone: {known}")
    return pieces


def with_ranked_templates(pattern: Pattern) -> Pattern:
    """Read `pattern.file` into `pattern.templates`, so that workers and saved models don't need the file."""
    if pattern.file is None:
        return pattern
    if pattern.templates is not None:
        raise UserError("set pattern.file or pattern.templates, not both")
    try:
        lines = Path(pattern.file).expanduser().read_text(encoding="utf-8-sig").splitlines()
    except (OSError, UnicodeDecodeError) as error:
        raise UserError(f"cannot read pattern.file {pattern.file} as UTF-8 text: {error}") from None
    templates = []
    for number, line in enumerate(lines[:MAX_PATTERNS], start=1):
        _, tab, template = line.partition("\t")
        if tab:
            templates.append(template.strip())
        elif line.strip():
            raise UserError(f"{pattern.file}, line {number}: expected a score, a tab and a template, not {line!r}")
    if not templates:
        raise UserError(f"pattern.file {pattern.file} holds no template")
    return replace(pattern, templates=tuple(templates))
