"""CUDA graphs. At these batch sizes a GPU mostly waits for Python to launch its thousand small kernels."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch

_MAX_GRAPHS = 64


class _Captured(NamedTuple):
    graph: torch.cuda.CUDAGraph
    inputs: list[torch.Tensor]
    loss: torch.Tensor


class GraphedBackward:
    """Computes a loss and its gradients by replaying one graph per shape of the inputs."""

    def __init__(self, loss_of: Callable[..., torch.Tensor], parameters: Sequence[torch.nn.Parameter]) -> None:
        self._loss_of, self._parameters = loss_of, parameters
        self._gradients = [torch.zeros_like(parameter) for parameter in parameters]
        self._graphs: dict[tuple[torch.Size, ...], _Captured] = {}
        self._seen: set[tuple[torch.Size, ...]] = set()
        self._pool = torch.cuda.graph_pool_handle()  # graphs never overlap, so they can share their memory
        self._stream = torch.cuda.Stream()

    def __call__(self, inputs: Sequence[torch.Tensor]) -> torch.Tensor:
        """Overwrite each parameter's gradient, and return the loss."""
        shapes = tuple(tensor.shape for tensor in inputs)
        if self._parameters[0].grad is not self._gradients[0]:
            for parameter, gradient in zip(self._parameters, self._gradients, strict=True):
                parameter.grad = gradient
        if shapes not in self._graphs:
            # A shape's first run warms up the libraries, and a shape that never recurs costs no capture.
            if shapes not in self._seen or len(self._graphs) == _MAX_GRAPHS:
                self._seen.add(shapes)
                return self._backward(inputs)
            self._graphs[shapes] = self._capture(inputs)
        captured = self._graphs[shapes]
        torch._foreach_copy_(captured.inputs, list(inputs))
        captured.graph.replay()
        return captured.loss.clone()

    def _backward(self, inputs: Sequence[torch.Tensor]) -> torch.Tensor:
        loss = self._loss_of(*inputs)
        torch._foreach_copy_(self._gradients, torch.autograd.grad(loss, self._parameters))
        return loss.detach()

    def _capture(self, inputs: Sequence[torch.Tensor]) -> _Captured:
        graph, static = torch.cuda.CUDAGraph(), [tensor.clone() for tensor in inputs]
        # thread_local, because Ray's and NCCL's own threads may call CUDA meanwhile
        with torch.cuda.graph(graph, self._pool, self._stream, capture_error_mode="thread_local"):
            loss = self._backward(static)
        return _Captured(graph, static, loss)
