"""The alternatives, on stock transformers. Their tokenising is not timed, except inside CrossEncoder."""

import tempfile
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from benchmarks.work import Round, Work

_PATTERNS_PER_ITEM = 5
_PI2NLI_LENGTH, _LENGTH = 156, 256  # its recipe's, and our default

type Pair = dict[str, Any]
# For some pairs and patterns, the inputs of each forward pass.
type Encode = Callable[[Any, Work, list[Pair], range], list[Any]]


def as_the_authors(tokenizer: Any, work: Work, pairs: list[Pair], patterns: range) -> list[Any]:
    """CONAN: one pass per pattern, on strings joined by spaces. PI2NLI: padded to a fixed length."""
    if not work.n:
        return [_plain_pairs(tokenizer, pairs, padding="max_length", length=_PI2NLI_LENGTH)]
    return [_padded(tokenizer, [_with_pattern(pair, work, i, " ") for pair in pairs]) for i in patterns]


def _as_best_stock_use(tokenizer: Any, work: Work, pairs: list[Pair], patterns: range) -> list[Any]:
    """One dynamically padded pass, with no stray space tokens."""
    if not work.n:
        return [_plain_pairs(tokenizer, pairs, padding=True, length=_LENGTH)]
    return [_padded(tokenizer, [_with_pattern(pair, work, i, "") for i in patterns for pair in pairs])]


def _train(encode: Encode, fused: bool, work: Work) -> Round:
    model, tokenizer = load_stock(work)
    model.train()
    optimiser = torch.optim.AdamW(model.parameters(), lr=1e-5, weight_decay=1e-3, fused=fused or None)
    groups = [range(i, min(i + _PATTERNS_PER_ITEM, work.n)) for i in range(0, work.n or 1, _PATTERNS_PER_ITEM)]
    rounds = [
        [
            (encode(tokenizer, work, pairs, group), torch.tensor([pair["label"] for pair in pairs]))
            for pairs in batches(table.to_pylist(), work.batch_size)
            for group in groups
        ]
        for table in work.rounds
    ]

    def run(number: int) -> None:
        for passes, labels in rounds[number]:
            with _autocast(work):
                logits = torch.cat([model(**inputs.to(work.device, non_blocking=True)).logits for inputs in passes])
            targets = labels.repeat(len(logits) // len(labels)).to(work.device, non_blocking=True)
            F.cross_entropy(logits.float(), targets).backward()
            if work.n:  # PI2NLI does not clip
                torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimiser.step()
            optimiser.zero_grad()

    return run


train_recipe = partial(_train, as_the_authors, False)
train_best_stock = partial(_train, _as_best_stock_use, True)


def score_recipe(work: Work) -> Round:
    model, tokenizer = load_stock(work)
    model.eval()
    rounds = [
        [as_the_authors(tokenizer, work, pairs, range(work.n)) for pairs in batches(t.to_pylist(), work.batch_size)]
        for t in work.rounds
    ]

    @torch.inference_mode()
    def run(number: int) -> list[torch.Tensor]:
        with _autocast(work):
            return [model(**inputs.to(work.device)).logits for passes in rounds[number] for inputs in passes]

    return run


def score_cross_encoder(work: Work) -> Round:
    model = _cross_encoder(work, _LENGTH)
    rounds = [[(pair["premise"], pair["hypothesis"]) for pair in table.to_pylist()] for table in work.rounds]
    return lambda number: model.predict(rounds[number], show_progress_bar=False)


def train_cross_encoder(work: Work) -> Round:
    from datasets import Dataset
    from sentence_transformers.cross_encoder import CrossEncoderTrainer, CrossEncoderTrainingArguments

    model = _cross_encoder(work, _PI2NLI_LENGTH)
    arguments = CrossEncoderTrainingArguments(
        tempfile.gettempdir(),
        num_train_epochs=1,
        per_device_train_batch_size=work.batch_size,
        learning_rate=1e-5,
        max_grad_norm=0,
        bf16=work.precision == "bf16",
        use_cpu=work.device == "cpu",
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
    )
    rounds = [Dataset(table.select(["premise", "hypothesis", "label"])) for table in work.rounds]
    trainers = [CrossEncoderTrainer(model, arguments, rows) for rows in rounds]
    return lambda number: trainers.pop(0).train()  # dropped after its round, with its optimiser


def _cross_encoder(work: Work, max_length: int) -> Any:
    from sentence_transformers import CrossEncoder

    # Or it would take the precision that the checkpoint is stored in.
    return CrossEncoder(work.model, device=work.device, max_length=max_length, model_kwargs={"dtype": torch.float32})


def load_stock(work: Work) -> tuple[Any, Any]:
    tokenizer = AutoTokenizer.from_pretrained(work.model)
    model = AutoModelForSequenceClassification.from_pretrained(work.model, dtype=torch.float32)
    if work.n:
        tokenizer.add_tokens([f"<C{i}>" for i in range(work.n * work.k)])
        model.resize_token_embeddings(len(tokenizer), mean_resizing=False)
    return model.to(work.device), tokenizer


def _with_pattern(pair: Pair, work: Work, pattern: int, glue: str) -> str:
    tokens = [f"<C{pattern * work.k + i}>" for i in range(work.k)]
    return f"{glue.join([pair['premise'], *tokens])} {pair['hypothesis']}"


def _padded(tokenizer: Any, texts: list[str]) -> Any:
    return tokenizer(texts, padding=True, return_tensors="pt")


def _plain_pairs(tokenizer: Any, pairs: list[Pair], padding: str | bool, length: int) -> Any:
    sides = ([pair[side] for pair in pairs] for side in ("premise", "hypothesis"))
    return tokenizer(*sides, padding=padding, truncation=True, max_length=length, return_tensors="pt")


def batches(pairs: list[Pair], size: int) -> list[list[Pair]]:
    return [pairs[start : start + size] for start in range(0, len(pairs), size)]


def _autocast(work: Work) -> torch.autocast:
    return torch.autocast(work.device, torch.bfloat16, enabled=work.precision == "bf16")
