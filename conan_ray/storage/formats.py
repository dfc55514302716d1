"""The version of each stored format. A change to one needs a new number and a tested migration."""

from collections.abc import Mapping
from typing import Any, Literal

from conan_ray.errors import UserError

Kind = Literal["model", "run", "study", "checkpoint", "summary", "paper_row"]

FORMATS: dict[Kind, int] = {"model": 2, "run": 1, "study": 1, "checkpoint": 1, "summary": 1, "paper_row": 1}
MODEL_MANIFEST = "conan.json"


def stamped(kind: Kind, content: Mapping[str, Any]) -> dict[str, Any]:
    return {"format": FORMATS[kind], **content}


def unstamped(kind: Kind, stored: Any, where: object) -> dict[str, Any]:
    """The content of what `stamped` made, in this release or an earlier one."""
    if not isinstance(stored, dict) or not isinstance(version := stored.get("format"), int):
        raise UserError(f"{where} is damaged: it states no {kind} format")
    if version > FORMATS[kind]:
        raise UserError(
            f"{where} has {kind} format {version}, and this release reads up to {FORMATS[kind]}: upgrade conan_ray"
        )
    return {name: value for name, value in stored.items() if name != "format"}
