"""Scoring with 8-bit matrix products on a CPU."""

import torch
from torch import nn


def quantise(encoder: nn.Module) -> None:
    for parent in list(encoder.modules()):
        for name, layer in parent.named_children():
            if isinstance(layer, nn.Linear):
                setattr(parent, name, _Int8Linear(layer))


def _to_int8(rows: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    scales = rows.abs().amax(-1, keepdim=True).clamp_(min=1e-12) / 127
    return (rows / scales).round_().to(torch.int8), scales


class _Int8Linear(nn.Module):
    """Each token has its own scale. torch's dynamic quantisation has one per batch, which a few outliers set."""

    def __init__(self, layer: nn.Linear) -> None:
        super().__init__()
        self._weight, self._scales = (part.T.contiguous() for part in _to_int8(layer.weight.detach()))
        self._bias = torch.zeros(layer.out_features) if layer.bias is None else layer.bias.detach()

    def forward(self, states: torch.Tensor) -> torch.Tensor:
        rows, scales = _to_int8(states.flatten(0, -2))
        products = torch._int_mm(rows, self._weight) * scales
        return torch.addcmul(self._bias, products, self._scales, out=products).unflatten(0, states.shape[:-1])
