"""Changes to training that no setting offers, for `benchmarks.ablate` to try."""

from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import torch

from conan_ray.model import attention
from conan_ray.model.classifier import PairClassifier
from conan_ray.model.precision import autocast

_TEXT_SEES_TEXT = attention._additive_mask


def _text_sees_all(batch: Any) -> torch.Tensor:
    keys, queries = batch.branches[:, None, None, :], batch.branches[:, None, :, None]
    return _TEXT_SEES_TEXT(batch).masked_fill((queries == 0) & (keys > 0), 0)


class _Rates(dict[str, Any]):
    """A parameter group that trains at a share of the rate."""

    def __setitem__(self, key: str, value: Any) -> None:
        super().__setitem__(key, value * self["share"] if key == "lr" else value)


class make:
    def __init__(self, names: tuple[str, ...], classifier: PairClassifier, seed: int) -> None:
        self._names, self._classifier = names, classifier
        model: Any = classifier.network.model
        attention._additive_mask = _text_sees_all if "joint" in names else _TEXT_SEES_TEXT
        if "separator" in names:
            table = model.get_input_embeddings().weight.data
            table[classifier.spec.first_pattern_token :] += table[classifier.tokenizer.sep_token_id]

    def rows(self, converted: pa.Table, pairs: pa.Table) -> pa.Table:
        if "either" in self._names:
            return pairs
        return converted.drop_columns("nli_label") if "any-class" in self._names else converted

    def begin(self, updater: Any, total_steps: int) -> None:
        model: Any = self._classifier.network.model
        self._total, self._parameters, layers = total_steps, list(model.parameters()), model.base_model.encoder.layer
        if "frozen" in self._names:
            for module in (model.base_model.embeddings, *layers[: len(layers) // 2]):
                module.requires_grad_(False)
            if hasattr(model.base_model.encoder, "rel_embeddings"):
                model.base_model.encoder.rel_embeddings.requires_grad_(False)
                model.base_model.encoder.LayerNorm.requires_grad_(False)
        if "layer-decay" in self._names:
            modules = enumerate((*reversed(layers), model.base_model.embeddings))
            shares = {p: 0.75 ** (6 * depth / len(layers)) for depth, module in modules for p in module.parameters()}
            shares |= {
                p: 0.75**6 for name, p in model.named_parameters() if "encoder." in name and ".layer." not in name
            }
            adamw = updater._optimiser._adamw
            adamw.param_groups = [
                _Rates(group | {"params": [p], "share": shares.get(p, 1)})
                for group in adamw.param_groups
                for p in group["params"]
            ]
        if "averaged" in self._names:
            self._start = [p.detach().clone() for p in self._parameters]
            self._mean, self._count = [p.detach().clone() for p in self._parameters], 0

    def update(self, updater: Any, items: list[Any]) -> None:
        classifier = self._classifier
        patterns = classifier.network.model.get_input_embeddings().weight.data[-classifier.spec.pattern.k :]
        before = patterns.clone()
        if "either" in self._names:
            self._update_on_pairs(updater, items)
        else:
            updater.update(items)
        if "pattern-rate" in self._names:
            patterns.copy_(before + 100 * (patterns - before))
        if "averaged" in self._names and updater.steps > self._total / 2 and updater.steps % 4 == 0:
            self._count += 1
            torch._foreach_lerp_(self._mean, [p.detach() for p in self._parameters], 1 / self._count)

    def afterwards(self) -> Iterator[str]:
        """Sets the weights of each variant that needs no training of its own, and names it."""
        if "averaged" in self._names:
            last = [p.detach().clone() for p in self._parameters]
            for name, weights in {
                "averaged": self._mean,
                "towards-start": torch._foreach_lerp(last, self._start, 0.25),
            }.items():
                torch._foreach_copy_([p.data for p in self._parameters], weights)
                yield name

    def _update_on_pairs(self, updater: Any, items: list[Any]) -> None:
        """A pair is a paraphrase with the product of its two directions' probabilities."""
        classifier, network = self._classifier, self._classifier.network.train()
        updater._seed_dropout()
        network.zero_grad()
        (template,) = classifier.templates
        sequences = [t.fill(item.row, 256) for item in items for t in (template, template.swapped())]
        with autocast(updater.precision, network.device):
            logits = network(network.collate(sequences))
        both = logits.double().log_softmax(-1)[:, classifier.classes.index("entailment")].view(-1, 2).sum(1)
        positive = torch.tensor([bool(item.row["label"]) for item in items])
        (-torch.where(positive, both, (-both.expm1()).log()).mean()).backward()
        updater._optimiser.step()
