"""The encoder's linear layers inside a CUDA graph, where a pass lasts as long as its longest chain of kernels."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
import torch.nn.functional as F
from torch import nn
from torch.overrides import TorchFunctionMode


class Products(TorchFunctionMode):
    """Takes two kinds of work out of that chain.

    All weights are cast at once, where autocast takes a kernel for each. And no later layer waits for a weight's
    gradient, so it is written over `.grad` on a second stream. A layer may therefore run only once in a pass.
    """

    def __init__(self, encoder: nn.Module, dtype: torch.dtype, stream: torch.cuda.Stream) -> None:
        super().__init__()
        layers = [layer for layer in encoder.modules() if isinstance(layer, nn.Linear)]
        self.casts: dict[torch.Tensor, torch.Tensor] = {
            parameter: parameter.detach().to(dtype) for layer in layers for parameter in layer.parameters()
        }
        self._stream = stream
        self._in_use: list[torch.Tensor] = []  # by that stream, which the allocator does not know

    @contextmanager
    def one_pass(self) -> Iterator[None]:
        """Around the forward and the backward pass."""
        with torch.no_grad():
            torch._foreach_copy_(list(self.casts.values()), list(self.casts))
        self._stream.wait_stream(torch.cuda.current_stream())
        try:
            yield
            assert len(self._in_use) == len(self.casts), "each linear layer must run once, through F.linear"
        finally:
            torch.cuda.current_stream().wait_stream(self._stream)
            self._in_use.clear()

    def __torch_function__(self, function: Callable[..., Any], _: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function is F.linear and args[1] in self.casts:
            states, weight, bias = args
            return _Product.apply(states.to(self.casts[weight].dtype), weight, bias, self)
        return function(*args, **kwargs or {})

    def write_gradients(self, rows: torch.Tensor, gradient: torch.Tensor, weight: Any, bias: Any) -> None:
        self._in_use += [rows, gradient]
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            torch.mm(gradient.T, rows, out_dtype=torch.float32, out=weight.grad)
            torch.sum(gradient, 0, dtype=torch.float32, out=bias.grad)


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, states: torch.Tensor, weight: Any, bias: Any, products: Products) -> torch.Tensor:
        ctx.save_for_backward(states)
        ctx.layer = weight, bias, products
        return F.linear(states, products.casts[weight], products.casts[bias])

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, None, None, None]:
        (states,), (weight, bias, products) = ctx.saved_tensors, ctx.layer
        products.write_gradients(states.flatten(0, -2), gradient.flatten(0, -2), weight, bias)
        return gradient @ products.casts[weight], None, None, None
