"""A Hugging Face sequence classifier as a function from token sequences to logits."""

import inspect
from collections.abc import Callable, Sequence

import torch
from torch import nn
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from conan_ray.model.batch import PADDING, TOKEN_BUDGET, Batch, collate, under_budget
from conan_ray.model.kernels import use_fast_layers
from conan_ray.model.packed import can_pack, enable_packing, packed_logits
from conan_ray.model.patterns import TokenSequence
from conan_ray.model.precision import keep_in_fp32


class Network(nn.Module):
    """Packed where the architecture allows it. `plain` is the twin that the fast paths are tested against."""

    def __init__(self, model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, plain: bool = False) -> None:
        super().__init__()
        self.model = model
        self.packed = not plain and can_pack(model.config)
        self.pad_id: int = tokenizer.pad_token_id
        self._lowered_budget: int | None = None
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

    @property
    def token_budget(self) -> int:
        """Tokens in one pass."""
        return self._lowered_budget or TOKEN_BUDGET[self.device.type]

    @token_budget.setter
    def token_budget(self, tokens: int) -> None:
        self._lowered_budget = tokens

    def halve_token_budget(self, lengths: Sequence[int]) -> bool:
        """After memory ran out on sequences of these lengths. False where each already had a pass of its own."""
        if self.token_budget <= min(lengths):
            return False
        self.token_budget = min(self.token_budget, sum(lengths)) // 2
        return True

    def logits(self, sequences: Sequence[TokenSequence], on_tokens: Callable[[int], object]) -> torch.Tensor:
        """Of sequences that are sorted by length, in passes that fit the memory."""
        lengths, passes, start = [len(sequence.ids) for sequence in sequences], [], 0
        while start < len(sequences):
            size = next(under_budget(lengths[start : start + self.token_budget], self.token_budget)).stop
            run = slice(start, start + size)
            try:
                passes.append(self(self.collate(sequences[run])))
            except torch.OutOfMemoryError:
                if not self.halve_token_budget(lengths[run]):
                    raise
            else:
                start += size
                on_tokens(sum(lengths[run]))
        return torch.cat(passes)

    def collate(self, sequences: Sequence[TokenSequence]) -> Batch:
        """Sizes are rounded up, since oneDNN compiles a kernel, and CUDA captures a graph, for each new shape."""
        lengths = [len(sequence.ids) for sequence in sequences]
        if self.packed and self.device.type == "cuda":
            length, tokens = gpu_shape(lengths)
        else:
            length, tokens = 0, sum(lengths) + -sum(lengths) % 16
        return collate(sequences, self.pad_id, self._pad_left, length, tokens).to(self.device)

    def forward(self, batch: Batch) -> torch.Tensor:
        """[outputs, classes]: one row per sequence or, in the shared layout, per branch."""
        if self.packed:
            return packed_logits(self.model, batch, self._with_type_ids)
        type_ids = {"token_type_ids": batch.type_ids} if self._with_type_ids else {}
        return self.model(input_ids=batch.ids, attention_mask=(batch.branches != PADDING).long(), **type_ids).logits


def gpu_shape(lengths: Sequence[int]) -> tuple[int, int]:
    """The padded length and the packed tokens of a batch."""
    return coarse(max(lengths), least_step=32), coarse(sum(lengths), least_step=256)


def coarse(size: int, least_step: int) -> int:
    """`size` rounded up to one of four values per doubling."""
    step = max(2 ** (size.bit_length() - 3), least_step)
    return size + -size % step


def head_modules(model: PreTrainedModel) -> list[nn.Module]:
    return [child for child in model.children() if child is not model.base_model]
