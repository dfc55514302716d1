"""One update after another, on one rank."""

import hashlib

import numpy as np
import torch

from conan_ray.config.settings import Config
from conan_ray.model.classifier import PairClassifier
from conan_ray.model.patterns import pattern_token_count
from conan_ray.model.precision import resolve_precision
from conan_ray.training.batches import Item, share_of
from conan_ray.training.checkpoints import State
from conan_ray.training.embeddings import CompactEmbeddings
from conan_ray.training.gradients import Gradients
from conan_ray.training.optimiser import Optimiser
from conan_ray.training.team import Team


class Updater:
    """Changes a classifier's weights. Until `finish`, the classifier knows only the declared token ids."""

    def __init__(
        self,
        classifier: PairClassifier,
        config: Config,
        total_steps: int,
        token_ids: np.ndarray,
        team: Team,
        seed: int = 0,
    ) -> None:
        self._classifier, self._team, self._seed = classifier, team, seed
        network, train = classifier.network, config.train
        self.precision = resolve_precision(train.precision, network.device)
        fixed = [token for template in classifier.templates for token in template.fixed_ids]
        learned = np.arange(pattern_token_count(classifier.spec.pattern)) + classifier.spec.first_pattern_token
        reachable = np.unique(np.concatenate([token_ids, fixed, learned, classifier.tokenizer.all_special_ids]))
        self._fingerprint = hashlib.sha256(np.append(reachable, total_steps).astype("<i8").data).hexdigest()
        self._embeddings = CompactEmbeddings(network.model, reachable)
        self._parameters = dict(network.named_parameters())
        scaler = torch.amp.GradScaler(network.device.type, enabled=self.precision == "fp16")
        self._gradients = Gradients(network, self.precision, team.size, scaler, config.resources.cuda_graphs)
        self._optimiser = Optimiser(network, train, total_steps, scaler, self._gradients.stay_in_place)
        self._loss_sum, self._losses = torch.zeros((), dtype=torch.float64, device=network.device), 0
        self._best: dict[str, torch.Tensor] = {}  # empty while the live weights stand for it
        self._best_decay = 1.0

    @property
    def steps(self) -> int:
        return self._optimiser.steps

    def update(self, items: list[Item]) -> torch.Tensor:
        """One step on a global batch. Returns this rank's part of the loss."""
        if not self._classifier.network.training:
            self._classifier.network.train()
        self._seed_dropout()
        loss = self._gradients.compute(share_of(items, self._classifier, self._team.rank, self._team.size))
        self._optimiser.step()
        self._loss_sum += loss
        self._losses += 1
        return loss

    def take_mean_loss(self) -> float:
        """Over all ranks, since the last call."""
        mean = sum(self._team.gather(self._loss_sum.item())) / self._losses
        self._loss_sum.zero_()
        self._losses = 0
        return mean

    def keep_as_best(self, is_last: bool = False) -> None:
        self._best = {}  # first, so that two copies are never held
        self._best = {} if is_last else {name: _copy_on_cpu(p) for name, p in self._parameters.items()}
        self._best_decay = self._optimiser.decay

    @torch.no_grad()
    def finish(self) -> None:
        """Leave the classifier with the best weights and its whole vocabulary."""
        for name, weights in self._best.items():
            self._parameters[name].copy_(weights)
        self._gradients.release()
        self._classifier.network.eval()
        self._embeddings.restore(self._best_decay)

    def state(self) -> State | None:
        """All that later updates depend on. Every rank calls this, and rank 0 gets it."""
        loss_sum = sum(self._team.gather(self._loss_sum.item()))
        if not self._team.leads:
            return None
        facts, moments = self._optimiser.state()
        facts |= {
            "fingerprint": self._fingerprint,
            "loss_sum": loss_sum,
            "losses": self._losses,
            "best_decay": self._best_decay,
            "device": self._classifier.network.device.type,
            "token_budget": self._classifier.network.token_budget,
        }
        live = _prefixed("weights", self._parameters) | _prefixed("adamw", moments)
        return State(facts, {name: _copy_on_cpu(t) for name, t in live.items()} | _prefixed("best", self._best))

    @torch.no_grad()
    def restore(self, state: State) -> bool:
        """False for a checkpoint of other tokens or steps, as a new release of a tokenizer could bring about."""
        facts, network = state.facts, self._classifier.network
        if facts["fingerprint"] != self._fingerprint:
            return False
        for name, weights in _under("weights", state.tensors).items():
            self._parameters[name].copy_(weights)
        self._optimiser.restore(facts, _under("adamw", state.tensors))
        self._best, self._best_decay = _under("best", state.tensors), facts["best_decay"]
        self._loss_sum.fill_(facts["loss_sum"] if self._team.leads else 0)
        self._losses = facts["losses"]
        if facts["device"] == network.device.type:
            network.token_budget = facts["token_budget"]
        return True

    def _seed_dropout(self) -> None:
        """Anew for each step, so that a checkpoint needs no generator's state and suits any number of ranks."""
        device = self._classifier.network.device
        generator = torch.cuda.default_generators[device.index] if device.type == "cuda" else torch.default_generator
        generator.manual_seed(
            int(np.random.SeedSequence((self._seed, self._team.rank, self.steps)).generate_state(1)[0])
        )


def _copy_on_cpu(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)


def _prefixed(prefix: str, tensors: dict[str, torch.nn.Parameter] | dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    return {f"{prefix}/{name}": tensor for name, tensor in tensors.items()}


def _under(prefix: str, tensors: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    return {name.partition("/")[2]: t for name, t in tensors.items() if name.startswith(f"{prefix}/")}
