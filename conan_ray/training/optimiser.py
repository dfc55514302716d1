"""AdamW with the papers' schedules and clipping."""

from typing import Any

import torch
from torch import nn

from conan_ray.config.settings import Train
from conan_ray.model.network import Network
from conan_ray.training.graphs import capturing


def learning_rate(train: Train, step: int, total_steps: int) -> float:
    """The rate of update `step`, counted from 0."""
    warmup = round(train.warmup * total_steps)
    if step < warmup:
        return train.lr * (step + 1) / warmup
    return train.lr if train.schedule == "constant" else train.lr * (total_steps - step) / (total_steps - warmup)


def _total_norm(gradients: list[torch.Tensor]) -> torch.Tensor:
    if gradients[0].device.type != "cpu":
        return nn.utils.get_total_norm(gradients)
    # torch's norm uses one thread, and its dot product all of them.
    return torch.stack([torch.dot(flat := gradient.flatten(), flat) for gradient in gradients]).sum().sqrt()


class Optimiser:
    def __init__(
        self, network: Network, train: Train, total_steps: int, scaler: torch.amp.GradScaler, graphed: bool
    ) -> None:
        """`graphed` needs each parameter to keep one tensor as its gradient."""
        self.steps = 0
        self.decay = 1.0  # the factor by which a weight with no gradient has shrunk so far
        self._train, self._total_steps, self._scaler = train, total_steps, scaler
        self._named = dict(network.named_parameters())
        self._parameters = list(self._named.values())
        decayed = [p for name, p in network.named_parameters() if p.ndim > 1 and "bias" not in name]
        decayed_ids = set(map(id, decayed))
        spared = [p for p in self._parameters if id(p) not in decayed_ids]  # biases and layer norms
        groups = [
            {"params": decayed, "weight_decay": train.weight_decay},
            {"params": spared, "weight_decay": 0.0},
        ]
        self._adamw = torch.optim.AdamW(groups, lr=train.lr, eps=1e-8, fused=True)
        self._rate_on_gpu = torch.zeros((), device=network.device) if graphed else None  # a graph fixes a float
        self._graph: torch.cuda.CUDAGraph | None = None

    def step(self) -> None:
        rate = learning_rate(self._train, self.steps, self._total_steps)
        if self._rate_on_gpu is None:
            self._apply(lr=rate)
        elif self._graph:
            self._rate_on_gpu.fill_(rate)
            self._graph.replay()
        else:
            self._apply(lr=self._rate_on_gpu.fill_(rate))  # which makes the moments that the graph then changes
            with capturing(self._rate_on_gpu.device) as self._graph:
                self._apply(capturable=True)
        self.steps += 1
        self.decay *= 1 - rate * self._train.weight_decay

    def _apply(self, **options: Any) -> None:
        for group in self._adamw.param_groups:
            group.update(options)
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
