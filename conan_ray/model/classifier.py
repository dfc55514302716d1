"""`PairClassifier`: scores pairs, and is saved as a Hugging Face folder plus one JSON file."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from safetensors import SafetensorError
from transformers import AutoModelForSequenceClassification, AutoTokenizer, PreTrainedModel
from transformers.utils import logging as transformers_logging

from conan_ray.config.settings import Pattern, Precision, Task
from conan_ray.errors import UserError
from conan_ray.model.batch import TOKEN_BUDGET, under_budget
from conan_ray.model.classes import class_names, combine_patterns
from conan_ray.model.network import Network
from conan_ray.model.patterns import build_templates, slots_of
from conan_ray.model.precision import autocast
from conan_ray.model.tokens import sentence_tokenizer

FORMAT = 1
SPEC_FILE = "conan.json"
# Sequences that are built, deduplicated and sorted together. Bounds memory on any number of pairs.
_SEQUENCES_PER_CHUNK = 50_000

OnScored = Callable[[float], object]


@dataclass
class ModelSpec:
    """What a saved model holds beside its weights and tokenizer."""

    task: Task
    pattern: Pattern
    max_length: int
    first_pattern_token: int
    base_model: str
    base_revision: str
    threshold: float = 0.0


class PairClassifier:
    """Says whether a premise entails a hypothesis, or whether two sentences are paraphrases."""

    def __init__(self, model: PreTrainedModel, tokenizer: Any, spec: ModelSpec, plain: bool = False) -> None:
        self.spec = spec
        self.network = Network(model, tokenizer, plain).eval()
        self.tokenizer = tokenizer
        self.classes = class_names(model.config.id2label or {})
        self.sentences = sentence_tokenizer(tokenizer)
        self.templates = build_templates(spec.pattern, self.sentences, spec.first_pattern_token, spec.max_length)
        reverse = [template.swapped() for template in self.templates] if spec.task == "paraphrase" else []
        self._scored_templates = self.templates + reverse

    @classmethod
    def from_pretrained(cls, folder: str | Path, device: str | None = None) -> "PairClassifier":
        """Load a saved model onto `device`: by default a GPU, if there is one."""
        folder = Path(folder).expanduser()
        try:
            saved = json.loads((folder / SPEC_FILE).read_bytes())
        except (OSError, ValueError) as error:
            hint = f"Did you mean {folder / 'best'}?" if (folder / "best").is_dir() else str(error)
            raise UserError(f"{folder} is not a saved model, which has a {SPEC_FILE}. {hint}") from None
        if (version := saved.pop("format")) > FORMAT:
            raise UserError(f"{folder} has model format {version}, and this release reads {FORMAT}: upgrade it")
        pattern: Any = {name: tuple(v) if isinstance(v, list) else v for name, v in saved.pop("pattern").items()}
        if not (folder / "tokenizer.json").is_file():
            raise UserError(f"the saved model {folder} is damaged: its tokenizer.json is missing")
        try:
            with quiet_transformers():
                model, tokenizer = load_model(str(folder)), AutoTokenizer.from_pretrained(folder)
        except (OSError, ValueError, SafetensorError) as error:
            raise UserError(f"the saved model {folder} is damaged: {error}") from error
        classifier = cls(model, tokenizer, ModelSpec(pattern=Pattern(**pattern), **saved))
        classifier.network.to(device or ("cuda" if torch.cuda.is_available() else "cpu"))
        return classifier

    def save_pretrained(self, folder: str | Path) -> None:
        folder = Path(folder).expanduser()
        with quiet_transformers():
            self.network.model.save_pretrained(folder)
            self.tokenizer.save_pretrained(folder)
        # Last, so that a folder with this file is whole.
        (folder / SPEC_FILE).write_text(json.dumps({"format": FORMAT, **asdict(self.spec)}, indent=2))

    @property
    def threshold(self) -> float:
        return self.spec.threshold

    def score(self, pairs: Iterable[Sequence[str]] | pa.Table, on_scored: OnScored | None = None) -> np.ndarray:
        """One score in [-1, 1] per (premise, hypothesis), or per row of a table with those columns.

        `on_scored` is told how many more pairs are done.
        """
        table = pairs if isinstance(pairs, pa.Table) else _as_table(pairs)
        slots = slots_of(self._scored_templates)
        if missing := sorted({slot.column for slot in slots} - set(table.column_names)):
            raise UserError(f"this model's patterns need the columns {', '.join(missing)}, which the pairs lack")
        scores = [
            self.score_tokens(self.sentences.tokenise(chunk, slots, self.spec.max_length), "fp32", on_scored)
            for chunk in self._chunks(table)
        ]
        return np.concatenate([np.empty(0), *scores])

    def predict(self, pairs: Iterable[Sequence[str]] | pa.Table) -> np.ndarray:
        return self.score(pairs) > self.threshold

    def score_tokens(self, tokens: pa.Table, precision: Precision, on_scored: OnScored | None = None) -> np.ndarray:
        scores = [self._score_chunk(chunk, precision, on_scored) for chunk in self._chunks(tokens)]
        return np.concatenate([np.empty(0), *scores])

    def _chunks(self, table: pa.Table) -> Iterator[pa.Table]:
        rows = _SEQUENCES_PER_CHUNK // sum(template.outputs for template in self._scored_templates)
        return (table.slice(start, rows) for start in range(0, len(table), rows))

    @torch.no_grad()
    def _score_chunk(self, tokens: pa.Table, precision: Precision, on_scored: OnScored | None) -> np.ndarray:
        sequences = [
            template.fill(row, self.spec.max_length)
            for row in tokens.to_pylist()
            for template in self._scored_templates
        ]
        # A total order, so that batches, and with them rounding, don't depend on the order of the input.
        distinct = sorted(set(sequences), key=lambda sequence: (len(sequence.ids), sequence))
        lengths = [len(sequence.ids) for sequence in distinct]
        pairs_per_token = len(tokens) / sum(lengths)
        device = self.network.device
        logits = []
        with autocast(precision, device):
            for run in under_budget(lengths, TOKEN_BUDGET[device.type]):
                logits.append(self.network(self.network.collate(distinct[run])))
                if on_scored:
                    on_scored(sum(lengths[run]) * pairs_per_token)
        position = {sequence: index for index, sequence in enumerate(distinct)}
        in_order = torch.cat(logits).cpu().view(len(distinct), -1)[[position[sequence] for sequence in sequences]]
        anti = np.array([template.anti for template in self.templates for _ in range(template.outputs)])
        by_direction = in_order.view(len(tokens), -1, len(anti), len(self.classes))
        return combine_patterns(by_direction, self.classes.index("entailment"), anti).min(axis=1)


def load_model(source: str, **options: Any) -> Any:
    with quiet_transformers():
        return AutoModelForSequenceClassification.from_pretrained(source, dtype=torch.float32, **options)


@contextmanager
def quiet_transformers() -> Iterator[None]:
    """Hide the library's bars and its report on the new head. The hub's download bars stay."""
    verbosity = transformers_logging.get_verbosity()
    transformers_logging.set_verbosity_error()
    hook = transformers_logging.set_tqdm_hook(lambda bar, args, kwargs: bar(*args, **kwargs | {"disable": True}))
    try:
        yield
    finally:
        transformers_logging.set_tqdm_hook(hook)
        transformers_logging.set_verbosity(verbosity)


def _as_table(pairs: Iterable[Sequence[str]]) -> pa.Table:
    rows = list(pairs)
    for index, pair in enumerate(rows):
        is_pair = isinstance(pair, tuple | list | np.ndarray) and len(pair) == 2
        if not is_pair or not all(isinstance(sentence, str) for sentence in pair):
            raise UserError(f"pairs must be a list of (premise, hypothesis) strings, but item {index} is {pair!r}")
    sides = {"premise": [pair[0] for pair in rows], "hypothesis": [pair[1] for pair in rows]}
    return pa.table({name: pa.array(sentences, pa.string()) for name, sentences in sides.items()})
