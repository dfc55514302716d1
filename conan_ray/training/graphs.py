"""CUDA graphs. At these batch sizes a GPU mostly waits for Python to launch its thousand small kernels."""

import gc
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple

import torch

from conan_ray.config.settings import Precision
from conan_ray.model.network import Network
from conan_ray.model.precision import HALF_DTYPES, has_fast_bf16
from conan_ray.training.products import Products

_MAX_GRAPHS = 64


def can_capture(network: Network, precision: Precision) -> bool:
    """Older cards have no product from bf16 into fp32."""
    return network.packed and network.device.type == "cuda" and (precision != "bf16" or has_fast_bf16(network.device))


class _Captured(NamedTuple):
    graph: torch.cuda.CUDAGraph
    inputs: list[torch.Tensor]
    loss: torch.Tensor


class GraphedBackward:
    """Computes a loss and its gradients by replaying one graph per shape of the inputs.

    Each parameter must have a gradient, and keep that tensor.
    """

    def __init__(
        self, loss_of: Callable[..., torch.Tensor], network: Network, precision: Precision, scaler: torch.amp.GradScaler
    ) -> None:
        torch.cuda.empty_cache()  # of earlier trials' graphs, which nothing else can reuse
        self._loss_of, self._device, self._scaler = loss_of, network.device, scaler
        dtype = HALF_DTYPES.get(precision, torch.float32)
        self._products = Products(network.model.base_model, dtype, _streams(self._device)[1])
        self._other_parameters = [p for p in network.parameters() if p not in self._products.casts]
        self._graphs: dict[tuple[torch.Size, ...], _Captured] = {}
        self._is_warm = False
        self._pool = torch.cuda.graph_pool_handle()  # graphs never overlap, so they can share their memory

    def __call__(self, inputs: Sequence[torch.Tensor]) -> torch.Tensor:
        """Overwrite each parameter's gradient, and return the loss."""
        shapes = tuple(tensor.shape for tensor in inputs)
        if shapes not in self._graphs:
            # The libraries cannot set themselves up during a capture.
            if not self._is_warm or len(self._graphs) == _MAX_GRAPHS:
                self._is_warm = True
                with _on_capture_stream(self._device):
                    return self._backward(inputs)
            static = [tensor.clone() for tensor in inputs]
            with capturing(self._device, self._pool) as graph:
                loss = self._backward(static)
            self._graphs[shapes] = _Captured(graph, static, loss)
        captured = self._graphs[shapes]
        torch._foreach_copy_(captured.inputs, list(inputs))
        captured.graph.replay()
        return captured.loss.clone()

    def _backward(self, inputs: Sequence[torch.Tensor]) -> torch.Tensor:
        with self._products.one_pass():
            with self._products:
                loss = self._loss_of(*inputs)
            gradients = torch.autograd.grad(self._scaler.scale(loss), self._other_parameters)
            torch._foreach_copy_([p.grad for p in self._other_parameters], gradients)  # type: ignore[misc]
        return loss.detach()


@contextmanager
def capturing(device: torch.device, pool: Any = None) -> Iterator[torch.cuda.CUDAGraph]:
    """Not `torch.cuda.graph`, which first waits for the GPU and empties the allocator's cache."""
    graph = torch.cuda.CUDAGraph()
    with _on_capture_stream(device):
        # thread_local, because Ray's and NCCL's own threads may call CUDA meanwhile
        graph.capture_begin(pool, capture_error_mode="thread_local")
        gc.disable()  # destroying an older graph would end this capture
        try:
            yield graph
        finally:
            gc.enable()
            graph.capture_end()


@contextmanager
def _on_capture_stream(device: torch.device) -> Iterator[None]:
    usual, stream = torch.cuda.current_stream(device), _streams(device)[0]
    stream.wait_stream(usual)
    try:
        with torch.cuda.stream(stream):
            yield
    finally:
        usual.wait_stream(stream)


@cache
def _streams(device: torch.device) -> tuple[torch.cuda.Stream, torch.cuda.Stream]:
    """The same for every trial, since cuBLAS keeps memory for each stream that it has met."""
    return torch.cuda.Stream(device, priority=-1), torch.cuda.Stream(device)
