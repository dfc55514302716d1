"""`PairClassifier`: scores pairs, and is saved as a Hugging Face folder plus one JSON file."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, get_args

import numpy as np
import pyarrow as pa
import torch
from safetensors import SafetensorError
from transformers import AutoModelForSequenceClassification, AutoTokenizer, PreTrainedModel
from transformers.utils import logging as transformers_logging

from conan_ray.config.settings import Precision, ScoringPrecision
from conan_ray.config.text import PART_COLUMNS, SIDES
from conan_ray.errors import UserError
from conan_ray.model.classes import class_names, combine_patterns
from conan_ray.model.int8 import quantise
from conan_ray.model.network import Network
from conan_ray.model.patterns import build_templates, slots_of
from conan_ray.model.precision import autocast, has_fast_bf16
from conan_ray.model.spec import ModelSpec
from conan_ray.model.tokens import sentence_tokenizer
from conan_ray.storage.places import Place

# Sequences that are built, deduplicated and sorted together. Bounds memory on any number of pairs.
_SEQUENCES_PER_CHUNK = 50_000

type OnScored = Callable[[float], object]


class PairClassifier:
    """Says whether a premise entails a hypothesis, or whether two sentences are paraphrases."""

    def __init__(self, model: PreTrainedModel, tokenizer: Any, spec: ModelSpec, plain: bool = False) -> None:
        self.spec = spec
        self.precision: ScoringPrecision = "fp32"
        self.network = Network(model, tokenizer, plain).eval()
        self.tokenizer = tokenizer
        self.classes = class_names(model.config.id2label or {})
        self.sentences = sentence_tokenizer(tokenizer)
        self.templates = build_templates(spec.pattern, self.sentences, spec.first_pattern_token, spec.max_length)
        reverse = [template.swapped() for template in self.templates] if spec.task == "paraphrase" else []
        self._scored_templates = self.templates + reverse

    @classmethod
    def from_pretrained(
        cls, folder: str | Path, device: str | None = None, precision: ScoringPrecision = "fp32"
    ) -> PairClassifier:
        """Load a saved model, from a folder or a URI, onto `device`: by default a GPU, if there is one."""
        if precision not in get_args(ScoringPrecision):
            raise UserError(f"precision must be {' or '.join(get_args(ScoringPrecision))}, not {precision!r}")
        device = device or ("cuda" if torch.cuda.is_available() and precision != "int8" else "cpu")
        if precision == "int8" and device != "cpu":
            raise UserError(f"int8 runs on a CPU, not on {device}: on a GPU use bf16")
        if device.startswith("cuda") and not torch.cuda.is_available():
            raise UserError(f"the device is {device}, but this machine has no GPU that torch can use")
        with Place.at(folder).reading() as local:
            spec = ModelSpec.read(local)
            if not (local / "tokenizer.json").is_file():
                raise UserError(f"the saved model {folder} is damaged: its tokenizer.json is missing")
            try:
                with quiet_transformers():
                    classifier = cls(load_model(str(local)), AutoTokenizer.from_pretrained(local), spec)
            except (OSError, ValueError, SafetensorError) as error:
                raise UserError(f"the saved model {folder} is damaged: {error}") from error
        classifier.network.to(device)
        is_emulated = precision == "bf16" and not has_fast_bf16(classifier.network.device)
        classifier.precision = "fp32" if is_emulated else precision
        if precision == "int8":
            quantise(classifier.network.model.base_model)
        return classifier

    def save_pretrained(self, folder: str | Path) -> None:
        if self.precision == "int8":
            raise UserError("an int8 model has lost its weights' last digits: load it in fp32 to save it")
        folder = Path(folder).expanduser()
        with quiet_transformers():
            self.network.model.save_pretrained(folder)
            try:
                self.tokenizer.save_pretrained(folder)
            except Exception as error:  # the tokenizers library has no class for a full disk
                raise OSError(str(error)) from error
        self.spec.write(folder)  # last, so that a folder with this file is whole

    @property
    def columns(self) -> list[str]:
        """Those that a table of pairs must have."""
        used = {slot.column for slot in slots_of(self._scored_templates)}
        return [column for column in (*SIDES, *PART_COLUMNS) if column in used]

    @property
    def threshold(self) -> float:
        return self.spec.threshold

    def score(self, pairs: Iterable[Sequence[str]] | pa.Table, on_scored: OnScored | None = None) -> np.ndarray:
        """One score in [-1, 1] per (premise, hypothesis), or per row of a table with those columns.

        `on_scored` is told how many more pairs are done.
        """
        return self.score_directions(pairs, on_scored).min(axis=1)

    def score_directions(
        self, pairs: Iterable[Sequence[str]] | pa.Table, on_scored: OnScored | None = None
    ) -> np.ndarray:
        """[pairs, directions]: the score as the pair stands and, for paraphrases, then as it is reversed."""
        table = pairs if isinstance(pairs, pa.Table) else _as_table(pairs)
        if missing := sorted(set(self.columns) - set(table.column_names)):
            raise UserError(f"this model needs the columns {', '.join(missing)}, which the pairs lack")
        slots, precision = slots_of(self._scored_templates), "bf16" if self.precision == "bf16" else "fp32"
        tokens = (self.sentences.tokenise(chunk, slots, self.spec.max_length) for chunk in self._chunks(table))
        return self._joined(self._score_chunk(chunk, precision, on_scored) for chunk in tokens)  # type: ignore[arg-type]

    def predict(self, pairs: Iterable[Sequence[str]] | pa.Table) -> np.ndarray:
        return self.score(pairs) > self.threshold

    def score_tokens(self, tokens: pa.Table, precision: Precision, on_scored: OnScored | None = None) -> np.ndarray:
        return self._joined(self._score_chunk(chunk, precision, on_scored) for chunk in self._chunks(tokens))

    def _joined(self, scores: Iterable[np.ndarray]) -> np.ndarray:
        return np.concatenate([np.empty((0, len(self._scored_templates) // len(self.templates))), *scores])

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
        pairs_per_token = len(tokens) / sum(len(sequence.ids) for sequence in distinct)
        with autocast(precision, self.network.device):
            logits = self.network.logits(distinct, lambda done: on_scored and on_scored(done * pairs_per_token))
        position = {sequence: index for index, sequence in enumerate(distinct)}
        in_order = logits.cpu().view(len(distinct), -1)[[position[sequence] for sequence in sequences]]
        anti = np.array([template.anti for template in self.templates for _ in range(template.outputs)])
        by_direction = in_order.view(len(tokens), -1, len(anti), len(self.classes))
        return combine_patterns(by_direction, self.classes.index("entailment"), anti, self.spec.other_classes)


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


def _as_table(pairs: Any) -> pa.Table:
    if hasattr(pairs, "columns"):  # a DataFrame, which would iterate over its columns' names
        columns = {name: pairs[name].tolist() for name in (*SIDES, *PART_COLUMNS) if name in pairs.columns}
        for name, texts in columns.items():
            if (row := next((i for i, text in enumerate(texts) if not isinstance(text, str)), None)) is not None:
                raise UserError(f"row {row}: {name} must be a sentence, not {texts[row]!r}")
        return pa.table({name: pa.array(texts, pa.string()) for name, texts in columns.items()})
    rows = list(pairs)
    for index, pair in enumerate(rows):
        is_pair = isinstance(pair, tuple | list | np.ndarray) and len(pair) == 2
        if not is_pair or not all(isinstance(sentence, str) for sentence in pair):
            raise UserError(f"pairs must be a list of (premise, hypothesis) strings, but item {index} is {pair!r}")
    sides = {"premise": [pair[0] for pair in rows], "hypothesis": [pair[1] for pair in rows]}
    return pa.table({name: pa.array(sentences, pa.string()) for name, sentences in sides.items()})
