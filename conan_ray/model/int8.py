"""Scoring with 8-bit matrix products on a CPU.

Each token has its own scale. torch's dynamic quantisation has one per batch, which a few outliers set.
"""

import torch
from torch import nn


def quantise(encoder: nn.Module) -> None:
    """Leaves the layers in fp32 on a processor for which torch has no fast 8-bit product."""
    if torch.cpu._is_vnni_supported():
        quantised: type[nn.Module] = _VnniLinear
    elif torch.cpu._is_avx2_supported() and torch.backends.mkldnn.is_available():
        quantised = _Avx2Linear
    else:
        return
    for parent in list(encoder.modules()):
        for name, layer in parent.named_children():
            if isinstance(layer, nn.Linear):
                setattr(parent, name, quantised(layer))


def _to_int8(rows: torch.Tensor, largest: int = 127) -> tuple[torch.Tensor, torch.Tensor]:
    scales = rows.abs().amax(-1, keepdim=True).clamp_(min=1e-12) / largest
    return (rows / scales).round_().to(torch.int8), scales


class _Int8Linear(nn.Module):
    def __init__(self, layer: nn.Linear) -> None:
        super().__init__()
        self._bias = torch.zeros(layer.out_features) if layer.bias is None else layer.bias.detach()

    def forward(self, states: torch.Tensor) -> torch.Tensor:
        rows, scales = _to_int8(states.flatten(0, -2))
        products = self._times_weights(rows)
        return torch.addcmul(self._bias, products, scales, out=products).unflatten(0, states.shape[:-1])

    def _times_weights(self, rows: torch.Tensor) -> torch.Tensor:
        raise NotImplementedError


class _VnniLinear(_Int8Linear):
    """Without AVX512-VNNI this product is a plain loop, at a fiftieth of fp32's rate."""

    def __init__(self, layer: nn.Linear) -> None:
        super().__init__(layer)
        self._weight, self._scales = (part.T.contiguous() for part in _to_int8(layer.weight.detach()))

    def _times_weights(self, rows: torch.Tensor) -> torch.Tensor:
        return torch._int_mm(rows, self._weight) * self._scales


class _Avx2Linear(_Int8Linear):
    """Weights get 7 bits, since AVX2 adds each two products in 16."""

    def __init__(self, layer: nn.Linear) -> None:
        super().__init__(layer)
        weight, scales = _to_int8(layer.weight.detach(), largest=63)
        zero_points = torch.zeros(len(weight), dtype=torch.int64)
        self._weights = torch.ops.onednn.qlinear_prepack(weight, None), scales.flatten(), zero_points

    def _times_weights(self, rows: torch.Tensor) -> torch.Tensor:
        unsigned = rows.view(torch.uint8) ^ 128  # adds 128. Signed rows take up to four times as long.
        return torch.ops.onednn.qlinear_pointwise(
            unsigned, 1.0, 128, *self._weights, None, 1.0, 0, torch.float32, "none", [], ""
        )
