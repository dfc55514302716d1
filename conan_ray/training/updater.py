"""One update after another, on one rank."""

from dataclasses import dataclass

import numpy as np
import torch

from conan_ray.config.settings import Config
from conan_ray.model.classifier import PairClassifier
from conan_ray.model.patterns import pattern_token_count
from conan_ray.model.precision import resolve_precision
from conan_ray.training.batches import Item, share_of
from conan_ray.training.embeddings import CompactEmbeddings
from conan_ray.training.gradients import Gradients
from conan_ray.training.optimiser import Optimiser
from conan_ray.training.team import Team


@dataclass(frozen=True)
class Snapshot:
    weights: list[torch.Tensor] | None  # None: the live ones, since no update follows
    decay: float


class Updater:
    """Changes a classifier's weights. Until `finish`, the classifier knows only the declared token ids."""

    def __init__(
        self, classifier: PairClassifier, config: Config, total_steps: int, token_ids: np.ndarray, team: Team
    ) -> None:
        self._classifier, self._team = classifier, team
        network, train = classifier.network, config.train
        self.precision = resolve_precision(train.precision, network.device)
        fixed = [token for template in classifier.templates for token in template.fixed_ids]
        learned = np.arange(pattern_token_count(classifier.spec.pattern)) + classifier.spec.first_pattern_token
        reachable = np.concatenate([token_ids, fixed, learned, classifier.tokenizer.all_special_ids])
        self._embeddings = CompactEmbeddings(network.model, reachable)
        scaler = torch.amp.GradScaler(network.device.type, enabled=self.precision == "fp16")
        self._gradients = Gradients(network, self.precision, team.size, scaler, config.resources.cuda_graphs)
        self._optimiser = Optimiser(network, train, total_steps, scaler)

    def update(self, items: list[Item]) -> torch.Tensor:
        """One step on a global batch. Returns this rank's part of the loss."""
        if not self._classifier.network.training:
            self._classifier.network.train()
        loss = self._gradients.compute(share_of(items, self._classifier, self._team.rank, self._team.size))
        self._optimiser.step()
        return loss

    def snapshot(self, is_last: bool = False) -> Snapshot:
        parameters = self._classifier.network.parameters()
        return Snapshot(None if is_last else [p.detach().clone() for p in parameters], self._optimiser.decay)

    @torch.no_grad()
    def finish(self, snapshot: Snapshot) -> None:
        """Leave the classifier with the snapshot's weights and its whole vocabulary."""
        network = self._classifier.network
        if snapshot.weights is not None:
            for parameter, weights in zip(network.parameters(), snapshot.weights, strict=True):
                parameter.copy_(weights)
        self._gradients.release()
        network.eval()
        self._embeddings.restore(snapshot.decay)
