"""The packed encoder: the library's own forward pass, on one long row with no padding.

Only attention sees the padded grid. The last layer is finished only for the tokens that the head reads.
"""

from contextvars import ContextVar
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel
from transformers import AttentionInterface, PreTrainedConfig, PreTrainedModel

from conan_ray.model.batch import Batch
from conan_ray.model.kernels import dropout as cheap_dropout

ATTENTION = "conan_packed"

# Per architecture, the module of the last layer from which on tokens no longer interact.
_AFTER_LAST_ATTENTION = {
    **dict.fromkeys(("bert", "roberta", "xlm-roberta", "electra"), "encoder.layer.{}.attention.output"),
    "distilbert": "transformer.layer.{}.sa_layer_norm",
}
# Not cuDNN's, which builds a plan for each new shape.
_ATTENTION_KERNELS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


class _Packing(NamedTuple):
    batch: Batch
    bias: torch.Tensor


# A context variable, since hooks take no arguments and threads may score with one model at once.
_packing: ContextVar[_Packing] = ContextVar("packing")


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
    model.base_model.get_submodule(name).register_forward_pre_hook(_keep_read_tokens)


def packed_logits(model: PreTrainedModel, batch: Batch, with_type_ids: bool) -> torch.Tensor:
    grids = {"input_ids": batch.ids, "position_ids": batch.positions + first_position(model.config)}
    if with_type_ids:
        grids["token_type_ids"] = batch.type_ids
    token = _packing.set(_Packing(batch, _attention_bias(batch)))
    try:
        return model(**{name: grid.view(-1)[batch.cells][None] for name, grid in grids.items()}).logits
    finally:
        _packing.reset(token)


def _attention_bias(batch: Batch) -> torch.Tensor:
    """[sequences, 1, length, length]: every token sees the text and its own branch."""
    keys, queries = batch.branches[:, None, None, :], batch.branches[:, None, :, None]
    device = keys.device.type
    dtype = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else torch.float32
    return torch.where((keys == 0) | ((keys == queries) & (keys > 0)), 0, -torch.inf).to(dtype)


def _keep_read_tokens(_: torch.nn.Module, states: tuple[torch.Tensor, ...]) -> tuple[torch.Tensor, ...]:
    # [1, tokens, hidden] to [outputs, 1, hidden], which the stock head reads as it would a padded batch
    return tuple(state.squeeze(0).index_select(0, _packing.get().batch.reads)[:, None] for state in states)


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
    batch, bias = _packing.get()
    query, key, value = (
        _Spread.apply(states.squeeze(0).transpose(0, 1), batch).unflatten(0, batch.ids.shape).transpose(1, 2)
        for states in (query, key, value)
    )  # [sequences, heads, length, head size]
    if dropout and query.device.type == "cpu":  # torch has no fused CPU kernel with dropout
        weights = torch.add(bias, (query @ key.mT).float(), alpha=scaling).softmax(-1)
        output = cheap_dropout(weights, dropout) @ value
    else:
        with sdpa_kernel(_ATTENTION_KERNELS):
            output = F.scaled_dot_product_attention(query, key, value, bias, dropout, scale=scaling)
    return _Collect.apply(output.transpose(1, 2).flatten(0, 1), batch)[None], None


class _Spread(torch.autograd.Function):
    """Packed rows into the grid. Padding gets any row, since nothing reads it and so no gradient reaches it."""

    @staticmethod
    def forward(ctx: Any, rows: torch.Tensor, batch: Batch) -> torch.Tensor:
        ctx.batch = batch
        return rows.index_select(0, batch.sources)

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, None]:
        return gradient.index_select(0, ctx.batch.cells), None


class _Collect(torch.autograd.Function):
    """The grid's cells as packed rows. They are distinct, so unlike in torch's indexing no gradient is a sum."""

    @staticmethod
    def forward(ctx: Any, grid: torch.Tensor, batch: Batch) -> torch.Tensor:
        ctx.batch = batch
        return grid.index_select(0, batch.cells)

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, None]:
        grid = gradient.new_zeros(len(ctx.batch.sources), *gradient.shape[1:])
        return grid.index_copy_(0, ctx.batch.cells, gradient), None
