"""Which files of a folder are which split. A wrong guess would train on test rows, so doubt is refused."""

import re
from collections import defaultdict
from pathlib import Path

from conan_ray.data.formats.files import is_table
from conan_ray.data.pairs import SPLITS
from conan_ray.errors import UserError

SPLIT_WORDS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("dev", "development", "val", "valid", "validation"), "dev"),
    **dict.fromkeys(("test", "testing"), "test"),
}
NLI_ROWS = "train_nli"  # what `convert --nli` writes beside the splits
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_FILLER = re.compile(r"(data|sets?|pairs|split|file)+$|^data")
_SHARD_NUMBER = re.compile(r"\d+(?:-of-\d+)?(?:[-_][0-9a-f]{6,})*")
_MARKED_SHARD = re.compile(r"part|shard|chunk|\d-of-\d", re.IGNORECASE)
_VARIANT = re.compile(r"(?:(?<![a-z])(?:v|ver|rev|cv|run)|version|fold|seed|split)[-_. =]?\d[\d.]*|\(\d+\)")
_NOT_DATA = re.compile(r"[._~]|(readme|licen[cs]e|dataset_infos?)\b", re.IGNORECASE)


def find_splits(folder: Path, notes: list[str]) -> dict[str, list[Path]]:
    """A file belongs to the split that its name or its subfolder's says. Shards differ only in a number."""
    files = _tables(folder)
    families: dict[str, dict[tuple[str, ...], list[Path]]] = defaultdict(lambda: defaultdict(list))
    for file in files:
        if _stem(file) != NLI_ROWS:
            for split in _splits_of(file) or ["all"]:
                families[split][_family(file)].append(file)
    if not families:
        besides = f", besides {NLI_ROWS}, which is never a split" if files else ""
        raise UserError(f"{folder}: no CSV, TSV, JSON, Parquet or xlsx file is in it{besides}")

    named = [split for split in SPLITS if split in families] or ["all"]
    chosen = {split: _choose(list(families[split].values()), split, folder) for split in named}
    _refuse_mixed_splits(chosen, folder)
    for split, shards in chosen.items():
        if len(shards) > 1:
            notes.append(f"Read {len(shards)} files as {split}: {list_files(shards)}.")
    if unread := sorted(set(files).difference(*chosen.values())):
        notes.append(f"Not read, as their names are not those of a split: {list_files(unread)}.")
    return {split: [folder / file for file in shards] for split, shards in chosen.items()}


def split_files(folder: Path) -> list[Path]:
    """The files in a folder whose names claim a split, relative to it."""
    return [f for f in _tables(folder) if _stem(f) != NLI_ROWS and (_splits_of(f) or _stem(f) == "all")]


def list_files(files: list[Path]) -> str:
    return ", ".join(map(str, files[:5])) + (", ..." if len(files) > 5 else "")


def _tables(folder: Path) -> list[Path]:
    files = (path.relative_to(folder) for path in folder.rglob("*") if is_table(path) and path.is_file())
    return sorted((file for file in files if not any(map(_NOT_DATA.match, file.parts))), key=_natural_order)


def _natural_order(path: Path) -> str:
    return re.sub(r"\d+", lambda number: number[0].zfill(20), str(path))


def _stem(file: Path) -> str:
    return file.name.lower().partition(".")[0]


def _split_of_word(word: str) -> str | None:
    return SPLIT_WORDS.get(_FILLER.sub("", word.lower()).strip("-_ "))


def _split_folder(file: Path) -> Path | None:
    return next((parent for parent in file.parents if _split_of_word(parent.name)), None)


def _splits_of(file: Path) -> set[str]:
    """What the innermost name that tells a split says, and what a folder with just a split's name says."""
    told = (set(filter(None, map(_split_of_word, _WORD.findall(part)))) for part in reversed(file.parts))
    splits = next(filter(None, told), set())
    return splits | set(filter(None, [_split_of_word(file.parent.name)]))


def _family(file: Path) -> tuple[str, ...]:
    """The same for the shards of one table. The number of a version or of a fold is not a shard's."""
    place = _split_folder(file) or file.with_name(_SHARD_NUMBER.sub("#", file.name))
    return (str(place), *_VARIANT.findall(str(file).lower()))


def _choose(families: list[list[Path]], split: str, folder: Path) -> list[Path]:
    """test.csv wins over test_hard.csv; between train.csv and train.parquet only the user knows."""
    plain = [shards for shards in families if _is_plain(shards[0])]
    candidates = plain or families
    if len(candidates) == 1:
        return candidates[0]
    listed = list_files([shards[0] for shards in candidates])
    if split == "all":
        raise UserError(
            f"{folder}: the names of {listed} tell neither splits nor shards. Name them train, dev and test, "
            "or number them (part-1, part-2) if they are one table."
        )
    raise UserError(f"{folder}: any of {listed} may be the {split} split. Keep one of them there.")


def _is_plain(file: Path) -> bool:
    name = re.sub(r"[-_ ]*(part|shard)?[-_ ]*" + _SHARD_NUMBER.pattern, "", _stem(file))
    return bool(name == "all" or _split_of_word(name) or _split_folder(file))


def _refuse_mixed_splits(chosen: dict[str, list[Path]], folder: Path) -> None:
    numbered: dict[tuple[str, ...], list[Path]] = {}
    for shards in chosen.values():
        for file in shards:
            if len(splits := _splits_of(file)) > 1:
                raise UserError(f"{folder}: {file} may be {' or '.join(sorted(splits))}. Rename or move it.")
        if len(shards) > 1 and not (_split_folder(shards[0]) or _MARKED_SHARD.search(shards[0].name)):
            numbers = tuple(number for file in shards for number in re.findall(r"\d+", file.name))
            if numbers in numbered:
                raise UserError(
                    f"{folder}: {list_files(numbered[numbers][:2] + shards[:2])} may be shards or folds. "
                    "Keep one fold there, or put shards into subfolders named train, dev and test."
                )
            numbered[numbers] = shards
