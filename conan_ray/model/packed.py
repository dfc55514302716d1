"""The packed encoder: the library's own forward pass, on one long row with no padding.

Only attention sees the padded grid. The last layer is finished only for the tokens that the head reads.
"""

from contextvars import ContextVar
from typing import Any

import torch
import torch.nn.functional as F
from transformers import AttentionInterface, PreTrainedConfig, PreTrainedModel

from conan_ray.model.batch import Batch
from conan_ray.model.kernels import dropout as cheap_dropout

ATTENTION = "conan_packed"

# Per architecture, the module of the last layer from which on tokens no longer interact.
_AFTER_LAST_ATTENTION = {
    **dict.fromkeys(("bert", "roberta", "xlm-roberta", "electra"), "encoder.layer.{}.attention.output"),
    "distilbert": "transformer.layer.{}.sa_layer_norm",
}
# A context variable, since hooks take no arguments and threads may score with one model at once.
_batch: ContextVar[Batch] = ContextVar("packed_batch")


def can_pack(config: PreTrainedConfig) -> bool:
    return config.model_type in _AFTER_LAST_ATTENTION and not getattr(config, "is_decoder", False)


def first_position(config: PreTrainedConfig) -> int:
    """RoBERTa and its relatives count positions from behind the padding id."""
    counts_from_padding = "roberta" in config.model_type or config.model_type in ("camembert", "mpnet")
    return config.pad_token_id + 1 if counts_from_padding else 0


def enable_packing(model: PreTrainedModel) -> None:
    AttentionInterface.register(ATTENTION, _attention)
    model.set_attn_implementation(ATTENTION)
    name = _AFTER_LAST_ATTENTION[model.config.model_type].format(model.config.num_hidden_layers - 1)
    model.base_model.get_submodule(name).register_forward_pre_hook(_keep_first_tokens)


def packed_logits(model: PreTrainedModel, batch: Batch, with_type_ids: bool) -> torch.Tensor:
    positions = (batch.cells % batch.ids.shape[1]) * batch.mask.view(-1)[batch.cells]
    inputs = {
        "input_ids": batch.ids.view(-1)[batch.cells],
        "position_ids": positions + first_position(model.config),
    }
    if with_type_ids:
        inputs["token_type_ids"] = batch.type_ids.view(-1)[batch.cells]
    token = _batch.set(batch)
    try:
        return model(**{name: row[None] for name, row in inputs.items()}).logits
    finally:
        _batch.reset(token)


def _keep_first_tokens(_: torch.nn.Module, states: tuple[torch.Tensor, ...]) -> tuple[torch.Tensor, ...]:
    # [1, tokens, hidden] to [sequences, 1, hidden], which the stock head reads as it would a padded batch
    return tuple(state[0].index_select(0, _batch.get().firsts)[:, None] for state in states)


def _attention(
    module: torch.nn.Module,
    query: torch.Tensor,  # [1, heads, tokens, head size], as are key and value
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: None,
    scaling: float,
    dropout: float = 0.0,
    **_: Any,
) -> tuple[torch.Tensor, None]:
    batch = _batch.get()
    query, key, value = (
        _Spread.apply(states[0].transpose(0, 1), batch.cells, batch.ids.numel())
        .unflatten(0, batch.ids.shape)
        .transpose(1, 2)
        for states in (query, key, value)
    )  # [sequences, heads, length, head size]
    visible = batch.mask[:, None, None, :]
    if dropout and query.device.type == "cpu":  # torch has no fused CPU kernel with dropout
        logits = (query @ key.mT).float().mul(scaling).masked_fill(~visible, -torch.inf)
        output = cheap_dropout(logits.softmax(-1), dropout) @ value
    else:
        output = F.scaled_dot_product_attention(query, key, value, visible, dropout, scale=scaling)
    grid = output.transpose(1, 2).flatten(0, 1)
    return _Collect.apply(grid, batch.cells)[None], None


def _spread(rows: torch.Tensor, cells: torch.Tensor, size: int) -> torch.Tensor:
    grid = rows.new_zeros(size, *rows.shape[1:])
    return grid.index_copy_(0, cells, rows)


class _Spread(torch.autograd.Function):
    """Packed rows into the grid. Cells are distinct, so unlike in torch's indexing no gradient needs a sum."""

    @staticmethod
    def forward(ctx: Any, rows: torch.Tensor, cells: torch.Tensor, size: int) -> torch.Tensor:
        ctx.cells = cells
        return _spread(rows, cells, size)

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, None, None]:
        return gradient.index_select(0, ctx.cells), None, None


class _Collect(torch.autograd.Function):
    """The inverse of `_Spread`."""

    @staticmethod
    def forward(ctx: Any, grid: torch.Tensor, cells: torch.Tensor) -> torch.Tensor:
        ctx.cells, ctx.size = cells, len(grid)
        return grid.index_select(0, cells)

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, None]:
        return _spread(gradient, ctx.cells, ctx.size), None
