"""Train only the rows of the embedding table that the data can reach."""

from typing import cast

import numpy as np
import torch
from torch import nn
from transformers import PreTrainedModel


class CompactEmbeddings:
    """Swaps the table, a third of a base model, for its reachable rows until `restore`.

    The other rows never get a gradient, so AdamW would only decay them, which has a closed form.
    """

    def __init__(self, model: PreTrainedModel, reachable: np.ndarray) -> None:
        self._table = cast(nn.Parameter, model.get_input_embeddings().weight)
        # An encoder and a decoder may share the table.
        self._layers = [m for m in model.modules() if isinstance(m, nn.Embedding) and m.weight is self._table]
        self._padding_ids = [layer.padding_idx for layer in self._layers]
        padding = [token for token in self._padding_ids if token is not None]
        kept = np.union1d(reachable, padding).astype(np.int64)
        self._kept = torch.from_numpy(kept).to(self._table.device)
        # An id that was not declared gets a row that does not exist, and so fails loudly.
        self._row_of = torch.full((len(self._table),), len(kept), device=self._table.device)
        self._row_of[self._kept] = torch.arange(len(kept), device=self._table.device)
        self._rows = nn.Parameter(self._table.detach()[self._kept])
        self._hooks = [layer.register_forward_pre_hook(self._to_rows) for layer in self._layers]
        for layer in self._layers:
            layer.weight = self._rows
            if layer.padding_idx is not None:
                layer.padding_idx = int(self._row_of[layer.padding_idx])

    @torch.no_grad()
    def restore(self, decay: float) -> None:
        """Put the whole table back. `decay` is the factor by which AdamW would have shrunk an idle row."""
        self._table.mul_(decay)[self._kept] = self._rows
        for layer, padding_id, hook in zip(self._layers, self._padding_ids, self._hooks, strict=True):
            layer.weight, layer.padding_idx = self._table, padding_id
            hook.remove()

    def _to_rows(self, _: nn.Module, arguments: tuple[torch.Tensor]) -> torch.Tensor:
        return self._row_of[arguments[0]]
