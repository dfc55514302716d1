"""A pretrained checkpoint: found once, pinned to its revision, and made into an untrained classifier."""

import copy
import hashlib
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import try_to_load_from_cache
from torch import nn
from transformers import AutoConfig, AutoModelForSequenceClassification, AutoTokenizer, PreTrainedConfig
from transformers.utils import cached_file

from conan_ray.config.settings import Config
from conan_ray.errors import UserError
from conan_ray.model.classes import NEW_CLASSES, OTHER_CLASSES, class_names
from conan_ray.model.classifier import PairClassifier, load_model, quiet_transformers
from conan_ray.model.network import head_modules
from conan_ray.model.packed import can_pack, first_position
from conan_ray.model.patterns import pattern_token_count
from conan_ray.model.spec import ModelSpec, local_folder


@dataclass(frozen=True)
class Pretrained:
    name: str
    folder: Path
    revision: str  # the hub's commit, or a digest of a local folder's files
    is_nli: bool
    packs: bool
    max_length: int
    parameters: int
    on_hub: bool
    saved: ModelSpec | None  # of a model that this project trained

    def length_limit(self, config: Config) -> int:
        return min(config.max_length, self.max_length)

    def tokenizer(self) -> Any:
        return _load_tokenizer(*self._source(), self.revision)

    def fetch_weights(self) -> None:
        """Download and open the weights once, before any worker needs them."""
        source, revision = self._source()
        with _explained(self.name):
            self.tokenizer()
            model, report = load_model(source, revision=revision, output_loading_info=True)
        prefix = f"{model.base_model_prefix}."
        missing = [key for key in report["missing_keys"] if key.startswith(prefix) and "pooler" not in key]
        if missing:
            raise UserError(f"the model {self.name} lacks {len(missing)} encoder weights, such as {min(missing)}")

    def new_classifier(self, config: Config, seed: int, plain: bool = False) -> PairClassifier:
        """The classifier before training. Its new weights depend on the seed alone."""
        assert config.task is not None  # the plan settles these two
        assert config.head != "auto"
        classes = NEW_CLASSES[config.task] if config.head == "new" else None
        with _explained(self.name):
            loaded, untrained = _load_once(*self._source(), self.revision, classes, config.train.dropout)
        model = copy.deepcopy(loaded)
        deviation = getattr(model.config, "initializer_range", None) or getattr(model.config, "init_std", 0.02)
        torch.manual_seed(seed)
        for layer in map(model.get_submodule, untrained):
            nn.init.normal_(layer.weight, std=deviation)
            if layer.bias is not None:
                nn.init.zeros_(layer.bias)
        table = model.get_input_embeddings().weight
        first_pattern_token = self.saved.first_pattern_token if self.saved else len(table)
        # Not resize_token_embeddings, which draws a whole new table and by default makes all new rows one vector.
        pattern_tokens = torch.randn(pattern_token_count(config.pattern), table.shape[1]) * deviation
        if config.pattern.start == "separator" and (separator := self.tokenizer().sep_token_id) is not None:
            pattern_tokens += table.data[separator]  # which stood between the sentences in earlier training
        if self.saved and self.saved.pattern.k == config.pattern.k:  # its patterns go on, as far as there are any
            learned = table.data[first_pattern_token:][: len(pattern_tokens)]
            pattern_tokens[: len(learned)] = learned
        table.data = torch.cat([table.data[:first_pattern_token], pattern_tokens])
        model.config.vocab_size = len(table)
        spec = ModelSpec(
            task=config.task,
            pattern=config.pattern,
            max_length=self.length_limit(config),
            first_pattern_token=first_pattern_token,
            base_model=self.name,
            base_revision=self.revision,
            other_classes=OTHER_CLASSES[config.task] if config.other_classes == "auto" else config.other_classes,
        )
        return PairClassifier(model, self.tokenizer(), spec, plain)

    def _source(self) -> tuple[str, str | None]:
        """The hub is asked only by a node whose cache lacks the files, and then for the same revision."""
        if not self.on_hub and not self.folder.is_dir():
            if "://" in self.name:
                return str(local_folder(self.name)), None
            raise UserError(f"the node {socket.gethostname()} lacks the model's folder, {self.folder}")
        return (self.name, self.revision) if self.on_hub and not _is_whole(self.folder) else (str(self.folder), None)


def find_pretrained(name: str, hub_revision: str | None = None) -> Pretrained:
    """Check a model's name or folder, fetching only its small files."""
    local = local_folder(name)
    if not local.is_dir() and (name.startswith((".", "/", "~")) or name.count("/") > 1):
        raise UserError(f"there is no model folder {local.absolute()}")
    saved = ModelSpec.of(name)
    with _explained(name), quiet_transformers():
        source = str(local.resolve()) if local.is_dir() else _cached_folder(name, hub_revision) or name
        folder = Path(cached_file(source, "config.json", revision=hub_revision) or source).parent
        revision = _digest(folder) if local.is_dir() else folder.name
        pinned = revision if source == name and not local.is_dir() else None
        architecture = AutoConfig.from_pretrained(source, revision=pinned)
        tokenizer = _load_tokenizer(source, pinned, revision)
        with torch.device("meta"):
            skeleton = AutoModelForSequenceClassification.from_config(architecture)
    # Without its files transformers silently builds a tokenizer of special tokens alone.
    if not hasattr(tokenizer, "backend_tokenizer") or len(tokenizer) <= len(tokenizer.all_special_ids) + 1:
        raise UserError(f"the model {name} has no usable tokenizer: it needs a tokenizer.json")
    if tokenizer.pad_token_id is None:
        raise UserError(f"the model {name} has no padding token; use an encoder such as FacebookAI/roberta-base")
    positions = max(getattr(architecture, "max_position_embeddings", 0) - first_position(architecture), 0)
    return Pretrained(
        name=name,
        folder=folder,
        revision=revision,
        is_nli=_has_classification_head(architecture) and "entailment" in class_names(architecture.id2label),
        packs=can_pack(architecture),
        max_length=min(tokenizer.model_max_length, positions or tokenizer.model_max_length),
        parameters=skeleton.num_parameters(),
        on_hub=not local.is_dir(),
        saved=saved,
    )


def _cached_folder(name: str, revision: str | None) -> str | None:
    """A model that was fetched once is used as it is: offline too, and unmoved by a new commit on the hub."""
    config = try_to_load_from_cache(name, "config.json", revision=revision)
    return str(Path(config).parent) if isinstance(config, str) and _is_whole(Path(config).parent) else None


def _is_whole(folder: Path) -> bool:
    has_weights = any((folder / name).exists() for name in ("model.safetensors", "pytorch_model.bin"))
    return has_weights and any((folder / name).exists() for name in ("tokenizer.json", "tokenizer_config.json"))


@lru_cache(maxsize=1)
def _load_once(
    source: str, revision: str | None, _digest: str, new_classes: tuple[str, ...] | None, dropout: float
) -> tuple[Any, list[str]]:
    """The checkpoint, kept for a warm worker's next trial, and the names of the layers that start anew."""
    architecture = AutoConfig.from_pretrained(source, revision=revision)
    replaces_head = new_classes and _has_classification_head(architecture)
    if new_classes:
        architecture.id2label = dict(enumerate(new_classes))
        architecture.label2id = {name: index for index, name in enumerate(new_classes)}
    _set_dropout(architecture, dropout)
    model, report = load_model(
        source, revision=revision, config=architecture, ignore_mismatched_sizes=True, output_loading_info=True
    )
    old_head = set(nn.ModuleList(head_modules(model)).modules()) if replaces_head else set()
    return model, [
        name
        for name, layer in model.named_modules()
        if isinstance(layer, nn.Linear) and (layer in old_head or f"{name}.weight" in report["missing_keys"])
    ]


@lru_cache(maxsize=4)
def _load_tokenizer(source: str, revision: str | None, _digest: str) -> Any:
    with quiet_transformers():
        return AutoTokenizer.from_pretrained(source, revision=revision)


def _has_classification_head(architecture: PreTrainedConfig) -> bool:
    return any(name.endswith("ForSequenceClassification") for name in architecture.architectures or ())


def _set_dropout(architecture: PreTrainedConfig, p: float) -> None:
    for name, value in architecture.to_dict().items():
        if "dropout" in name and isinstance(value, int | float) and not isinstance(value, bool):
            setattr(architecture, name, float(p))


def _digest(folder: Path) -> str:
    digest = hashlib.sha256()
    for path in sorted(folder.iterdir()):
        if path.suffix in (".json", ".safetensors", ".bin"):
            with path.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()[:40]


@contextmanager
def _explained(name: str) -> Iterator[None]:
    try:
        yield
    except UserError:
        raise
    except Exception as error:  # the hub, transformers and safetensors share no base class
        reason = str(error).strip().partition("\n")[0]
        raise UserError(
            f"cannot load the model {name!r}, which must be an encoder's Hugging Face id or folder: {reason}"
        ) from error
