"""Sentences to token ids. Needs neither torch nor transformers, so that data workers start quickly."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from tokenizers import Tokenizer

from conan_ray.config.text import clean_text, other_side


class Slot(NamedTuple):
    """A text column as it stands in a sequence. Most tokenizers give a word another id after a space."""

    column: str
    spaced: bool

    @property
    def name(self) -> str:
        return f"{self.column}_ids_spaced" if self.spaced else f"{self.column}_ids"

    def swapped(self) -> Slot:
        return Slot(other_side(self.column), self.spaced)


class SentenceTokenizer:
    """Tokenises text as text: a sentence that spells `</s>` does not get the special token's id."""

    def __init__(self, tokenizer: Any) -> None:
        self._backend = Tokenizer.from_str(tokenizer.backend_tokenizer.to_str())
        self._backend.no_truncation()
        self._backend.no_padding()
        # SentencePiece vocabularies hold the special tokens as ordinary pieces too, and still match them.
        self._spelled = {
            token_id: [piece for letter in token for piece in self._encode([letter])[0]]
            for token, token_id in zip(tokenizer.all_special_tokens, tokenizer.all_special_ids, strict=True)
            if token_id != tokenizer.unk_token_id and len(token) > 1
        }

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        special = self._spelled.keys()
        return [
            ids if special.isdisjoint(ids) else [piece for i in ids for piece in self._spelled.get(i, (i,))]
            for ids in self._encode(texts)
        ]

    def tokenise(self, pairs: pa.Table, slots: Sequence[Slot], max_length: int) -> pa.Table:
        """The pairs' labels, and one column of token ids per slot."""
        columns = {name: pairs[name] for name in ("label", "nli_label") if name in pairs.column_names}
        for spaced in {slot.spaced for slot in slots}:
            alike = [slot for slot in slots if slot.spaced == spaced]
            # A sentence often stands in several rows, and on both sides.
            sentences = pa.chunked_array(c for slot in alike for c in clean_text(pairs[slot.column]).cast("str").chunks)
            distinct = sentences.combine_chunks().dictionary_encode()
            ids = self.encode([text and " " * spaced + text for text in distinct.dictionary.to_pylist()])
            lists = pa.array([sentence[:max_length] for sentence in ids], pa.list_(pa.int32()))
            for position, slot in enumerate(alike):
                columns[slot.name] = lists.take(distinct.indices.slice(position * len(pairs), len(pairs)))
        return pa.table(columns)

    def frame(self, sentences: int) -> list[tuple[int | None, int]]:
        """How the model frames one or two sentences: (token id, type id), with None for a sentence."""
        encoding = self._backend.encode("a", "a" if sentences == 2 else None)
        frame: list[tuple[int | None, int]] = []
        previous = None
        for token, type_id, sentence in zip(encoding.ids, encoding.type_ids, encoding.sequence_ids, strict=True):
            if sentence is None or sentence != previous:
                frame.append((token if sentence is None else None, type_id))
            previous = sentence
        return frame

    def _encode(self, texts: Sequence[str]) -> list[list[int]]:
        self._backend.encode_special_tokens = True  # set per call, because pickling drops it
        return [encoding.ids for encoding in self._backend.encode_batch_fast(texts, add_special_tokens=False)]


@lru_cache(maxsize=4)
def sentence_tokenizer(tokenizer: Any) -> SentenceTokenizer:
    """Copying a vocabulary takes a noticeable part of a short trial."""
    return SentenceTokenizer(tokenizer)


def token_ids_in(tokens: pa.Table) -> np.ndarray:
    columns = [column for column in tokens.columns if pa.types.is_list(column.type)]
    return np.unique(np.concatenate([pc.list_flatten(column).unique().to_numpy() for column in columns]))
