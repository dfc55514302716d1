"""DeBERTa-v3's attention on packed tokens. The library's has no place to plug one in."""

from typing import Any

import torch
from torch import nn
from transformers.models.deberta_v2.modeling_deberta_v2 import DisentangledSelfAttention, make_log_bucket_position

from conan_ray.model.attention import attend, current_batch, on_grid


def pack_attention(encoder: Any, longest: int) -> None:
    distances = torch.arange(-longest, longest + 1)
    if encoder.position_buckets > 0:
        distances = make_log_bucket_position(distances, encoder.position_buckets, encoder.max_relative_positions)
    encoder.register_buffer("buckets", distances.long(), persistent=False)
    encoder.register_forward_pre_hook(_with_distances, with_kwargs=True)
    for layer in encoder.layer:
        layer.attention.self.__class__ = _PackedAttention


def _reach(span: int) -> int:
    """How many embeddings of a distance, to either side, this batch can use. The library projects all 256."""
    return min(current_batch().ids.shape[1], span)


def _with_distances(encoder: Any, arguments: tuple[torch.Tensor, ...], options: dict[str, Any]) -> tuple[Any, Any]:
    """Left alone, the encoder would build a mask and distances between all the tokens of the packed row."""
    states, positions = arguments[0], current_batch().positions
    reach = _reach(encoder.rel_embeddings.num_embeddings // 2)
    buckets = encoder.buckets[positions[:, None, :, None] - positions[:, None, None, :] + len(encoder.buckets) // 2]
    return (states, states.new_ones(1, 1)), options | {"relative_pos": (buckets + reach).clamp(0, 2 * reach - 1)}


class _PackedAttention(DisentangledSelfAttention):
    def forward(  # type: ignore[override]
        self, states: torch.Tensor, *_: Any, relative_pos: torch.Tensor, rel_embeddings: torch.Tensor, **__: Any
    ) -> tuple[torch.Tensor, None]:
        span, tokens = self.pos_ebd_size, states.shape[1]
        distances = self.pos_dropout(rel_embeddings[span - _reach(span) : span + _reach(span)])
        rows = torch.cat([states.squeeze(0), distances])  # one product for both, since they share their weights
        query, query_of_distance = self._heads(self.query_proj, rows).split([tokens, len(distances)])
        key, key_of_distance = self._heads(self.key_proj, rows).split([tokens, len(distances)])
        query, key, value = map(on_grid, (query, key, self._heads(self.value_proj, states.squeeze(0))))
        index = relative_pos.expand(-1, self.num_attention_heads, -1, -1)  # [sequences, heads, query, key]
        by_distance = (query @ key_of_distance.permute(1, 2, 0)).gather(-1, index)
        by_distance = by_distance + (query_of_distance.transpose(0, 1) @ key.mT).gather(-2, index)
        scaling, dropout = (3 * self.attention_head_size) ** -0.5, self.dropout.p if self.training else 0.0
        return attend(query, key, value, scaling, dropout, by_distance).flatten(2), None

    def _heads(self, projection: nn.Module, rows: torch.Tensor) -> torch.Tensor:
        return projection(rows).unflatten(1, (self.num_attention_heads, -1))
