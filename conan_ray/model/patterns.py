"""Patterns: how a pair of sentences becomes the sequences that the encoder reads."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from conan_ray.config.settings import Pattern
from conan_ray.config.templates import parse_template, text_templates
from conan_ray.errors import UserError
from conan_ray.model.tokens import SentenceTokenizer, Slot

Piece = Slot | list[int]


class TokenSequence(NamedTuple):
    ids: tuple[int, ...]
    type_ids: tuple[int, ...]
    positions: tuple[int, ...] = ()  # these two only in the shared layout
    branches: tuple[int, ...] = ()


@dataclass(frozen=True)
class Template:
    """One pattern: fixed tokens and slots for the pair's text, each with its type id."""

    pieces: tuple[tuple[Piece, int], ...]
    anti: bool = False  # an antipattern fits a non-entailment
    # In the shared layout, the tokens of every pattern. `pieces` hold the first one's.
    shared: tuple[tuple[int, ...], ...] = ()

    @property
    def outputs(self) -> int:
        """How many rows of logits one sequence gives."""
        return len(self.shared) or 1

    @cached_property
    def slots(self) -> list[Slot]:
        return [piece for piece, _ in self.pieces if isinstance(piece, Slot)]

    @cached_property
    def fixed_ids(self) -> list[int]:
        return [token for piece, _ in self.pieces if not isinstance(piece, Slot) for token in piece]

    def swapped(self) -> Template:
        pieces = ((piece.swapped() if isinstance(piece, Slot) else piece, kind) for piece, kind in self.pieces)
        return replace(self, pieces=tuple(pieces))

    def fill(self, row: Mapping[str, list[int]], max_length: int) -> TokenSequence:
        """The sequence for one tokenised pair. If it is too long its longest sentences are cut."""
        lengths = [len(row[slot.name]) for slot in self.slots]
        longest = _longest_that_fits(lengths, max_length - len(self.fixed_ids))
        ids: list[int] = []
        type_ids: list[int] = []
        for piece, type_id in self.pieces:
            tokens = row[piece.name][:longest] if isinstance(piece, Slot) else piece
            ids += tokens
            type_ids += [type_id] * len(tokens)
        return self._branched(ids, type_ids) if self.shared else TokenSequence(tuple(ids), tuple(type_ids))

    def count_cut(self, tokens: pa.Table, max_length: int) -> int:
        lengths = sum(pc.list_value_length(tokens[slot.name]).to_numpy() for slot in self.slots)
        return int(np.sum(lengths > max_length - len(self.fixed_ids)))

    def _branched(self, ids: list[int], type_ids: list[int]) -> TokenSequence:
        """The text once, then per pattern a first token and its own, at the positions that they would have had."""
        spots = [position for position, token in enumerate(ids) if token in self.shared[0]]
        text = [position for position in range(len(ids)) if position not in spots]
        positions = (*text, *(0, *spots) * self.outputs)
        return TokenSequence(
            ids=(*(ids[position] for position in text), *(token for own in self.shared for token in (ids[0], *own))),
            type_ids=tuple(type_ids[position] for position in positions),
            positions=positions,
            branches=(0,) * len(text) + tuple(i + 1 for i in range(self.outputs) for _ in range(len(spots) + 1)),
        )


def pattern_token_count(pattern: Pattern) -> int:
    return pattern.n * pattern.k if pattern.continuous else 0


def build_templates(
    pattern: Pattern, tokenizer: SentenceTokenizer, first_pattern_token: int, max_length: int
) -> list[Template]:
    if pattern.continuous:
        tokens = np.arange(pattern_token_count(pattern)).reshape(pattern.n, pattern.k) + first_pattern_token
        frame = tokenizer.frame(1)
        templates = [_framed(frame, [_continuous(own, pattern.type)]) for own in tokens.tolist()]
        if pattern.layout == "shared":
            templates = [replace(templates[0], shared=tuple(map(tuple, tokens.tolist())))]
    elif pattern.type == "text":
        templates = [
            _framed(tokenizer.frame(1), [_written(text, tokenizer)], anti)
            for anti, texts in zip((False, True), text_templates(pattern), strict=True)
            for text in texts
        ]
    else:
        templates = [_framed(tokenizer.frame(2), [[Slot("premise", False)], [Slot("hypothesis", False)]])]
    needed = max(len(template.fixed_ids) + len(template.slots) for template in templates)
    if needed > max_length:
        raise UserError(
            f"this pattern leaves no room for the sentences: it needs a max_length of at least {needed}, "
            f"and the limit is {max_length}"
        )
    return templates


def slots_of(templates: Sequence[Template]) -> list[Slot]:
    return sorted({slot for template in templates for slot in template.slots})


def _continuous(tokens: list[int], pattern_type: str) -> list[Piece]:
    """CONAN's equations 1 (alpha) and 2 (beta)."""
    k = len(tokens)
    before = k // 3 if pattern_type == "alpha" else 0
    between = k // 3 + k % 3 if pattern_type == "alpha" else k
    return [
        tokens[:before],
        Slot("premise", spaced=before > 0),
        tokens[before : before + between],
        Slot("hypothesis", spaced=True),
        tokens[before + between :],
    ]


def _written(template: str, tokenizer: SentenceTokenizer) -> list[Piece]:
    pieces: list[Piece] = []
    for text, column in parse_template(template):
        literal = text.rstrip(" ")
        # Encoded behind a word where it follows a slot, or SentencePiece would put a space before a comma.
        word, behind_word, alone = tokenizer.encode(["a", "a" + literal, literal])
        pieces.append(behind_word[len(word) :] if pieces and behind_word[: len(word)] == word else alone)
        if column is not None:
            pieces.append(Slot(column, spaced=text.endswith(" ")))
    return pieces


def _framed(frame: list[tuple[int | None, int]], bodies: list[list[Piece]], anti: bool = False) -> Template:
    remaining = iter(bodies)
    pieces: list[tuple[Piece, int]] = []
    for token, type_id in frame:
        pieces += [(piece, type_id) for piece in next(remaining)] if token is None else [([token], type_id)]
    return Template(tuple(pieces), anti)


def _longest_that_fits(lengths: list[int], room: int) -> int:
    """The highest cap on each length that brings their sum within `room`. Their order does not matter."""
    for position, length in enumerate(sorted(lengths)):
        share = room // (len(lengths) - position)
        if length > share:
            return share
        room -= length
    return max(lengths)
