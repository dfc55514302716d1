"""The packed encoder: the library's own forward pass, on one long row with no padding.

Only attention sees the padded grid. The last layer is finished only for the tokens that the head reads.
"""

from typing import Any

import torch
from transformers import AttentionInterface, PreTrainedConfig, PreTrainedModel

from conan_ray.model.attention import attend, current_batch, on_grid, packing
from conan_ray.model.batch import Batch

ATTENTION = "conan_packed"

# Per architecture, the module of the last layer from which on tokens no longer interact.
_AFTER_LAST_ATTENTION = {
    **dict.fromkeys(("bert", "roberta", "xlm-roberta", "electra", "deberta-v2"), "encoder.layer.{}.attention.output"),
    "distilbert": "transformer.layer.{}.sa_layer_norm",
}


def can_pack(config: PreTrainedConfig) -> bool:
    if config.model_type == "deberta-v2":
        return _is_deberta_v3(config)
    return config.model_type in _AFTER_LAST_ATTENTION and not getattr(config, "is_decoder", False)


def first_position(config: PreTrainedConfig) -> int:
    """RoBERTa and its relatives count positions from behind the padding id."""
    counts_from_padding = "roberta" in config.model_type or config.model_type in ("camembert", "mpnet")
    return config.pad_token_id + 1 if counts_from_padding else 0


def enable_packing(model: PreTrainedModel) -> None:
    if model.config.model_type == "deberta-v2":
        from conan_ray.model.deberta import pack_attention  # its classes take a while to import

        pack_attention(model.base_model.get_submodule("encoder"), model.config.max_position_embeddings)
    else:
        AttentionInterface.register(ATTENTION, _attention)
        model.set_attn_implementation(ATTENTION)
    name = _AFTER_LAST_ATTENTION[model.config.model_type].format(model.config.num_hidden_layers - 1)
    model.base_model.get_submodule(name).register_forward_pre_hook(_keep_read_tokens)


def packed_logits(model: PreTrainedModel, batch: Batch, with_type_ids: bool) -> torch.Tensor:
    grids = {"input_ids": batch.ids, "position_ids": batch.positions + first_position(model.config)}
    if with_type_ids:
        grids["token_type_ids"] = batch.type_ids
    inputs = {name: grid.view(-1)[batch.cells][None] for name, grid in grids.items()}
    if model.config.model_type == "deberta-v2":  # which without a mask looks for padding, and so waits for a GPU
        inputs["attention_mask"] = torch.ones_like(inputs["input_ids"])
    with packing(batch):
        return model(**inputs).logits


def _is_deberta_v3(config: PreTrainedConfig) -> bool:
    longest = config.max_relative_positions if config.max_relative_positions > 0 else config.max_position_embeddings
    return (
        config.relative_attention
        and set(config.pos_att_type or ()) == {"c2p", "p2c"}
        and getattr(config, "share_att_key", False)
        and not getattr(config, "conv_kernel_size", 0)  # version 2's would run from one sequence into the next
        and longest >= 1.5 * getattr(config, "position_buckets", 0)  # or a bucket could exceed its distance
    )


def _keep_read_tokens(_: torch.nn.Module, states: tuple[torch.Tensor, ...]) -> tuple[torch.Tensor, ...]:
    # [1, tokens, hidden] to [outputs, 1, hidden], which the stock head reads as it would a padded batch
    return tuple(state.squeeze(0).index_select(0, current_batch().reads)[:, None] for state in states)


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
    query, key, value = (on_grid(states.squeeze(0).transpose(0, 1)) for states in (query, key, value))
    return attend(query, key, value, scaling, dropout), None
