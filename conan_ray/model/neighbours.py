"""The words that lie nearest to the learned pattern tokens."""

from typing import Any, cast

import torch
import torch.nn.functional as F

from conan_ray.model.classifier import PairClassifier

_MOST_TOKENS, _NEIGHBOURS = 30, 5


@torch.no_grad()
def nearest_words(classifier: PairClassifier) -> list[dict[str, Any]]:
    """Per pattern token, from the first: the vocabulary's tokens of the highest cosine."""
    first, k = classifier.spec.first_pattern_token, classifier.spec.pattern.k
    if not classifier.spec.pattern.continuous:
        return []
    table = F.normalize(cast(torch.Tensor, classifier.network.model.get_input_embeddings().weight), dim=1)
    words = table[: min(first, len(classifier.tokenizer))]  # a table may have spare rows
    all_cosines = table[first : first + _MOST_TOKENS] @ words.T
    all_cosines[:, classifier.tokenizer.all_special_ids] = -1  # the separator is where a token may have started
    cosines, ids = all_cosines.topk(_NEIGHBOURS)
    return [
        {
            "pattern": token // k + 1,
            "token": token % k + 1,
            "nearest": [[classifier.tokenizer.decode([word]), cosine] for word, cosine in zip(*found, strict=True)],
        }
        for token, found in enumerate(zip(ids.tolist(), cosines.tolist(), strict=True))
    ]
