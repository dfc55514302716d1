"""AdamW, its rate by step and by layer, and clipping."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import nn

from conan_ray.config.settings import Train
from conan_ray.model.network import Network


def learning_rate(train: Train, step: int, total_steps: int) -> float:
    """The rate of update `step`, counted from 0."""
    warmup = round(train.warmup * total_steps)
    if step < warmup:
        return train.lr * (step + 1) / warmup
    return train.lr if train.schedule == "constant" else train.lr * (total_steps - step) / (total_steps - warmup)


def rate_shares(encoder: nn.Module, depth_decay: float) -> dict[nn.Parameter, float]:
    """Falling by one factor from the top layer's 1 to the embeddings' `depth_decay`. A pooler counts as the head."""
    layers = list(_layers(encoder))
    below = {p: depth_decay for name, p in encoder.named_parameters() if not name.startswith("pooler")}
    return below | {
        parameter: depth_decay ** (depth / len(layers))
        for depth, layer in enumerate(reversed(layers))
        for parameter in layer.parameters()
    }


def _layers(module: nn.Module) -> Iterator[nn.Module]:
    for child in module.children():
        yield from child if isinstance(child, nn.ModuleList) else _layers(child)


def _total_norm(gradients: list[torch.Tensor]) -> torch.Tensor:
    if gradients[0].device.type != "cpu":
        return nn.utils.get_total_norm(gradients)
    # torch's norm uses one thread, and its dot product all of them.
    return torch.stack([torch.dot(flat := gradient.flatten(), flat) for gradient in gradients]).sum().sqrt()


class Optimiser:
    def __init__(self, network: Network, train: Train, total_steps: int, scaler: torch.amp.GradScaler) -> None:
        self.steps = 0
        self.decay = 1.0  # the factor by which an embedding with no gradient has shrunk so far
        self._train, self._total_steps, self._scaler = train, total_steps, scaler
        self._named = dict(network.named_parameters())
        self._parameters = list(self._named.values())
        shares = rate_shares(network.model.base_model, train.depth_decay)
        alike: dict[tuple[float, float], list[nn.Parameter]] = {}
        for name, parameter in self._named.items():
            is_decayed = parameter.ndim > 1 and "bias" not in name  # not biases and layer norms
            alike.setdefault((shares.get(parameter, 1), train.weight_decay * is_decayed), []).append(parameter)
        groups = [{"params": params, "share": share, "weight_decay": decay} for (share, decay), params in alike.items()]
        self._adamw = torch.optim.AdamW(groups, lr=train.lr, eps=1e-8, fused=True)

    def step(self) -> None:
        rate = learning_rate(self._train, self.steps, self._total_steps)
        for group in self._adamw.param_groups:
            group["lr"] = rate * group["share"]
        if self._scaler.is_enabled():
            self._scaler.unscale_(self._adamw)
            if self._train.clip is not None:
                nn.utils.clip_grad_norm_(self._parameters, self._train.clip)
            self._scaler.step(self._adamw)
            self._scaler.update()
        else:
            if self._train.clip is not None:
                norm = _total_norm([p.grad for p in self._parameters if p.grad is not None])
                # The fused kernel divides gradients by this as it reads them, which saves a pass over them.
                self._adamw.grad_scale = ((norm + 1e-6) / self._train.clip).clamp(min=1)  # type: ignore[attr-defined]
            self._adamw.step()
        self.steps += 1
        self.decay *= 1 - rate * self._train.depth_decay * self._train.weight_decay

    def state(self) -> tuple[dict[str, Any], dict[str, torch.Tensor]]:
        facts = {"steps": self.steps, "decay": self.decay, "scaler": self._scaler.state_dict()}
        moments = {
            f"{name}/{kind}": tensor
            for name, parameter in self._named.items()
            for kind, tensor in self._adamw.state.get(parameter, {}).items()
        }
        return facts, moments

    def restore(self, facts: dict[str, Any], moments: dict[str, torch.Tensor]) -> None:
        self.steps, self.decay = facts["steps"], facts["decay"]
        if facts["scaler"]:
            self._scaler.load_state_dict(facts["scaler"])
        for key, tensor in moments.items():
            name, kind = key.split("/")
            self._adamw.state[self._named[name]][kind] = tensor.to(self._named[name].device)
