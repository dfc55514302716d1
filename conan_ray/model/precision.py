"""Which precision a device computes in."""

import torch
from torch import nn

from conan_ray.config.settings import Precision

HALF_DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16}


def resolve_precision(precision: Precision, device: torch.device) -> Precision:
    if precision != "auto":
        return precision
    if has_fast_bf16(device):
        return "bf16"
    has_tensor_cores = device.type == "cuda" and torch.cuda.get_device_capability(device) >= (7, 0)
    return "fp16" if has_tensor_cores else "fp32"


def has_fast_bf16(device: torch.device) -> bool:
    """Emulated bf16 is far slower than fp32, and so is Intel's AVX512-BF16 where there is no AMX."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    processor = torch.cpu.get_capabilities()
    return bool(processor.get("amx_tile") or (processor.get("avx512_bf16") and "AMD" in processor.get("cpu_name", "")))


def autocast(precision: Precision, device: torch.device) -> torch.autocast:
    return torch.autocast(device.type, HALF_DTYPES.get(precision), enabled=precision in HALF_DTYPES)


def keep_in_fp32(head: nn.Module) -> None:
    """In bf16 a logit has three digits, so scores would tie."""
    for layer in head.modules():
        if isinstance(layer, nn.Linear):
            layer.__class__ = _Float32Linear


class _Float32Linear(nn.Linear):
    def forward(self, states: torch.Tensor) -> torch.Tensor:
        with torch.autocast(states.device.type, enabled=False):
            return super().forward(states.float())
