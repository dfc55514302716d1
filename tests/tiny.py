"""Tiny real models of each architecture, built from their configs, and small data to train them on."""

import functools
import random

import pyarrow as pa
import torch
import transformers as hf

from conan_ray.config.loading import build_config
from conan_ray.data.loading import load_pairs
from conan_ray.data.nli import to_nli_rows
from conan_ray.model.pretrained import find_pretrained
from conan_ray.model.tokens import Slot
from conan_ray.training.batches import TrainingData
from conan_ray.training.events import Verdict

_BERT = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 64}
_BART = {
    f"{side}_{name}": size
    for side in ("encoder", "decoder")
    for name, size in {"layers": 1, "attention_heads": 4, "ffn_dim": 64}.items()
}
_DEBERTA = _BERT | {
    "relative_attention": True,
    "position_buckets": 16,  # so few that the tests' pairs reach the logarithmic buckets
    "max_relative_positions": 24,  # and go past the last
    "pos_att_type": ["p2c", "c2p"],
    "share_att_key": True,
    "norm_rel_ebd": "layer_norm",
    "position_biased_input": False,
    "pooler_hidden_size": 32,
}
ARCHITECTURES = {
    "roberta": (hf.RobertaTokenizer, _BERT | {"type_vocab_size": 1}),
    "bert": (hf.BertTokenizer, _BERT),
    "xlm-roberta": (hf.XLMRobertaTokenizer, _BERT | {"type_vocab_size": 1}),
    "electra": (hf.BertTokenizer, _BERT | {"embedding_size": 16}),
    "distilbert": (hf.BertTokenizer, {"dim": 32, "n_layers": 2, "n_heads": 4, "hidden_dim": 64}),
    "deberta-v2": (hf.DebertaV2Tokenizer, _DEBERTA | {"conv_kernel_size": 3}),
    "deberta-v3": (hf.DebertaV2Tokenizer, _DEBERTA),
    "modernbert": (hf.RobertaTokenizer, _BERT | {"local_attention": 8}),
    "xlnet": (hf.XLNetTokenizer, {"d_model": 32, "n_layer": 2, "n_head": 4, "d_inner": 64}),
    "bart": (hf.RobertaTokenizer, _BART | {"d_model": 32}),
}
PACKED = ("roberta", "bert", "xlm-roberta", "electra", "distilbert", "deberta-v3")
# The paper's recipe, which suits a model that knows nothing.
CONAN = {"head": "new", "pattern.n": 5, "pattern.start": "random", "train.epochs": 5, "train.batch_size": 10}
ALL_SLOTS = [Slot(side, spaced) for side in ("premise", "hypothesis") for spaced in (False, True)]


@functools.cache
def _tokenizer(tokenizer_class):
    train = load_pairs("sample").splits["train"]
    corpus = [*train["premise"].to_pylist(), "<>/[]_0123456789.,SEPCLSMASKPAD qxzj"]
    return tokenizer_class().train_new_from_iterator(corpus, vocab_size=500, show_progress=False)


def build_model(folder, architecture="roberta", classes=None):
    """A checkpoint with random weights: a bare encoder or, with `classes`, an NLI classifier."""
    tokenizer_class, sizes = ARCHITECTURES[architecture]
    tokenizer = _tokenizer(tokenizer_class)
    ids = {"pad_token_id": tokenizer.pad_token_id, "bos_token_id": tokenizer.cls_token_id}
    ids["eos_token_id"] = tokenizer.sep_token_id
    if architecture == "modernbert":
        ids |= {"cls_token_id": tokenizer.cls_token_id, "sep_token_id": tokenizer.sep_token_id}
    # Wide weights, so that a fault in masks or positions moves the logits by more than rounding does.
    model_type = architecture.replace("-v3", "-v2")
    config = hf.AutoConfig.for_model(model_type, vocab_size=len(tokenizer), initializer_range=0.1, **sizes, **ids)
    torch.manual_seed(0)
    if classes:
        config.id2label = dict(enumerate(classes))
        config.label2id = {name: index for index, name in enumerate(classes)}
    (hf.AutoModelForSequenceClassification if classes else hf.AutoModel).from_config(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


def learnable_pairs(rows, seed=0):
    """Pairs of varied length whose label one word of the hypothesis gives away."""
    draw = random.Random(seed)
    words = ["the", "a", "house", "dog", "car", "Ann", "book", "city", "team", "old"]

    def sentence():
        return " ".join(draw.choices(words, k=draw.randint(2, 7)))

    labels = [index % 2 for index in range(rows)]
    return pa.table(
        {
            "id": range(rows),
            "premise": [sentence() for _ in labels],
            "hypothesis": [f"{sentence()} {'won' if label else 'tried'}" for label in labels],
            "label": pa.array(labels, pa.int8()),
        }
    )


def make_config(model, **settings):
    """Dotted names are spelt with two underscores."""
    defaults = CONAN | {"task": "entailment", "metric": "roc_auc", "train.precision": "fp32", "train.lr": 1e-3}
    return build_config(defaults | {"model": model} | {name.replace("__", "."): v for name, v in settings.items()})


def make_classifier(config, seed=0, plain=False):
    return find_pretrained(config.model).new_classifier(config, seed, plain)


def training_data(classifier, train_rows=24, dev_rows=12):
    train = learnable_pairs(train_rows)
    if classifier.spec.task == "paraphrase":
        train = to_nli_rows(train, 0)
    splits = (train, learnable_pairs(dev_rows, seed=1))
    return TrainingData.in_memory(*(classifier.sentences.tokenise(pairs, ALL_SLOTS, 256) for pairs in splits))


class Recorder:
    """An observer that answers the given verdicts in turn, and then lets training go on."""

    def __init__(self, *verdicts, stop_at=None):
        self.verdicts, self.stop_at = list(verdicts), stop_at
        self.evaluations, self.fractions = [], []

    def should_stop(self, fraction_done):
        self.fractions.append(fraction_done)
        return self.stop_at is not None and fraction_done >= self.stop_at

    def evaluated(self, evaluation, is_last):
        self.evaluations.append(evaluation)
        return self.verdicts.pop(0) if self.verdicts else Verdict.CONTINUE
