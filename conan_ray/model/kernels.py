"""Stand-ins for torch layers that compute the same function, on the same parameters, in less time."""

from functools import cache
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn


def use_fast_layers(module: nn.Module) -> None:
    for layer in module.modules():
        if type(layer) is nn.Dropout:
            layer.__class__ = _Dropout
        elif type(layer) is nn.Linear and _onednn_is_faster():
            layer.__class__ = _OneDnnLinear


def dropout(states: torch.Tensor, p: float) -> torch.Tensor:
    """Dropout from 16 raw random bits per value: torch's CPU generator takes ten times as long."""
    if states.device.type != "cpu":
        return F.dropout(states, p)
    bits = np.random.SFC64(int(torch.randint(2**62, ()))).random_raw(states.numel() // 4 + 1)
    draws = torch.from_numpy(bits.view(np.int16)[: states.numel()]).view(states.shape)
    dropped = round(p * 2**16)
    # The scale is applied apart from the mask, where rounding it to bf16 would bias every activation.
    return (states * (draws >= dropped - 2**15).to(states.dtype)).mul_(2**16 / (2**16 - dropped))


class _Dropout(nn.Dropout):
    def forward(self, states: torch.Tensor) -> torch.Tensor:
        return dropout(states, self.p) if self.training and self.p else states


@cache
def _onednn_is_faster() -> bool:
    """torch sends fp32 products to MKL, which on AMD processors runs at half of oneDNN's rate."""
    if not torch.backends.mkldnn.is_available():
        return False
    processor = torch.cpu.get_capabilities()
    return "AMD" in processor.get("cpu_name", "") and bool(processor.get("avx512_f"))


class _OneDnnLinear(nn.Linear):
    def forward(self, states: torch.Tensor) -> torch.Tensor:
        if states.device.type != "cpu" or states.dtype != torch.float32 or torch.is_autocast_enabled("cpu"):
            return super().forward(states)
        return _OneDnnProduct.apply(states.flatten(0, -2), self.weight, self.bias).unflatten(0, states.shape[:-1])


def _product(left: torch.Tensor, right: torch.Tensor, bias: torch.Tensor | None = None) -> torch.Tensor:
    """left @ right.T + bias"""
    return torch.ops.mkldnn._linear_pointwise(left, right, bias, "none", [], "")


class _OneDnnProduct(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None) -> torch.Tensor:
        ctx.save_for_backward(rows, weight)
        return _product(rows, weight, bias)

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor | None]:
        rows, weight = ctx.saved_tensors
        for_bias = gradient.sum(0) if ctx.needs_input_grad[2] else None
        return _product(gradient, weight.T), _product(gradient.T, rows.T), for_bias
