"""A Hugging Face sequence classifier as a function from token sequences to logits."""

import inspect
from collections.abc import Sequence

import torch
from torch import nn
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from conan_ray.model.batch import Batch, collate
from conan_ray.model.kernels import use_fast_layers
from conan_ray.model.packed import can_pack, enable_packing, packed_logits
from conan_ray.model.patterns import TokenSequence
from conan_ray.model.precision import keep_in_fp32

# oneDNN compiles a kernel for each new shape, so token counts are rounded up to a multiple of this.
_TOKEN_STEP = 16


class Network(nn.Module):
    """Packed where the architecture allows it. `plain` is the twin that the fast paths are tested against."""

    def __init__(self, model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, plain: bool = False) -> None:
        super().__init__()
        self.model = model
        self.packed = not plain and can_pack(model.config)
        self.pad_id: int = tokenizer.pad_token_id
        self._pad_left = model.config.model_type == "xlnet"  # it classifies from its last position
        self._with_type_ids = (
            "token_type_ids" in inspect.signature(model.forward).parameters
            and getattr(model.config, "type_vocab_size", 2) > 1
        )
        if self.packed:
            enable_packing(model)
        if not plain:
            use_fast_layers(model)
        for head in head_modules(model):
            keep_in_fp32(head)

    @property
    def device(self) -> torch.device:
        return self.model.device

    def collate(self, sequences: Sequence[TokenSequence]) -> Batch:
        tokens = sum(len(sequence.ids) for sequence in sequences)
        rounded = tokens + -tokens % _TOKEN_STEP
        return collate(sequences, self.pad_id, self._pad_left, min_tokens=rounded).to(self.device)

    def forward(self, batch: Batch) -> torch.Tensor:
        """[sequences, classes]"""
        if self.packed:
            return packed_logits(self.model, batch, self._with_type_ids)
        type_ids = {"token_type_ids": batch.type_ids} if self._with_type_ids else {}
        return self.model(input_ids=batch.ids, attention_mask=batch.mask.long(), **type_ids).logits


def head_modules(model: PreTrainedModel) -> list[nn.Module]:
    return [child for child in model.children() if child is not model.base_model]
