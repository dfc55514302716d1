"""CUDA graphs' rules on a CPU. This shows faults of logic; the order of streams shows only on a GPU."""

from contextlib import contextmanager

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from conan_ray.model import kernels
from conan_ray.model.batch import collate
from conan_ray.model.network import Network, gpu_shape
from conan_ray.training import gradients

_collate = Network.collate


class EmulatedGraph(TorchDispatchMode):
    """A capture changes no tensor. A replay runs no Python: the same operations, on the same memory and numbers."""

    def __init__(self):
        super().__init__()
        self.replays, self._operations, self._overwritten = 0, [], []

    def capture_begin(self, *_, **__):
        self.__enter__()

    def __torch_dispatch__(self, operation, _, args=(), kwargs=None):
        assert operation is not torch.ops.aten._local_scalar_dense.default, "a capture cannot read a value"
        kwargs, parameters = kwargs or {}, operation._schema.arguments
        given = dict(zip((parameter.name for parameter in parameters), args, strict=False)) | kwargs
        written = [given[p.name] for p in parameters if p.alias_info and p.alias_info.is_write]
        self._overwritten += [(tensor, tensor.clone()) for tensor in tree_leaves(written)]
        result = operation(*args, **kwargs)
        if operation.namespace == "aten" and not operation.is_view:
            self._operations.append((operation, args, kwargs, result))
        return result

    @torch.no_grad()
    def capture_end(self):
        self.__exit__(None, None, None)
        for tensor, before in reversed(self._overwritten):
            tensor.copy_(before)

    @torch.no_grad()
    def replay(self):
        self.replays += 1
        for operation, args, kwargs, result in self._operations:
            for kept, new in zip(tree_leaves(result), tree_leaves(operation(*args, **kwargs)), strict=True):
                if kept is not None:
                    kept.copy_(new)


def _collate_as_for_a_gpu(network, sequences):
    if not network.packed:
        return _collate(network, sequences)
    return collate(sequences, network.pad_id, False, *gpu_shape([len(sequence.ids) for sequence in sequences]))


@contextmanager
def emulated_graphs():
    """Gives the list of the graphs that are made. Dropout must be 0, since a CPU's masks come from Python."""
    graphs = []
    stand_ins = {
        "CUDAGraph": lambda: graphs.append(EmulatedGraph()) or graphs[-1],
        "Stream": lambda *_, **__: torch.cpu.Stream(),
        "current_stream": torch.cpu.current_stream,
        "stream": torch.cpu.stream,
        "graph_pool_handle": object,
    }
    with pytest.MonkeyPatch.context() as patch, torch.library._scoped_library("aten", "IMPL") as library:
        for name, stand_in in stand_ins.items():
            patch.setattr(torch.cuda, name, stand_in)
        patch.setattr(gradients, "can_capture", lambda network, _: network.packed)
        patch.setattr(Network, "collate", _collate_as_for_a_gpu)
        patch.setattr(kernels, "_onednn_is_faster", lambda: False)
        library.impl("mm.dtype_out", lambda left, right, dtype, out: out.copy_(left.to(dtype) @ right.to(dtype)), "CPU")
        yield graphs
