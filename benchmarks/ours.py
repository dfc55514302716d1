"""conan_ray's own paths, as a trial and `PairClassifier` run them."""

from dataclasses import replace
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa

from benchmarks.work import Round, Work
from conan_ray.config.settings import Config, Pattern, Resources, ScoringPrecision, Train
from conan_ray.model.classifier import PairClassifier
from conan_ray.model.memory import reuse_freed_memory
from conan_ray.model.patterns import slots_of
from conan_ray.model.pretrained import find_pretrained
from conan_ray.training.batches import TrainingData, global_batches, pattern_groups
from conan_ray.training.team import Team
from conan_ray.training.updater import Updater

# As many embedding rows as a whole benchmark reaches, since a few rounds alone would flatter the optimiser.
_REACHABLE_ROWS = 15_000


def train(layout: str, work: Work, graphs: bool = False, precision: str | None = None) -> Round:
    reuse_freed_memory()
    classifier = _classifier(layout, work)
    tokens = [classifier.sentences.tokenise(table, slots_of(classifier.templates), 256) for table in work.rounds]
    seen = TrainingData.in_memory(pa.concat_tables(tokens), tokens[0]).token_ids
    reachable = np.union1d(seen, np.arange(min(_REACHABLE_ROWS, classifier.spec.first_pattern_token)))
    recipe = Train(lr=1e-5, clip=1.0 if work.n else None, precision=precision or work.precision)  # type: ignore[arg-type]
    updater = Updater(
        classifier, Config(train=recipe, resources=Resources(cuda_graphs=graphs)), 10**6, reachable, Team()
    )
    groups = pattern_groups(classifier.templates)
    rounds = [TrainingData.in_memory(table, table) for table in tokens]

    def run(number: int) -> None:
        for items in global_batches(rounds[number], groups, work.batch_size, seed=0, epoch=0):
            updater.update(items)

    return run


def score(layout: str, work: Work, precision: ScoringPrecision = "fp32") -> Round:
    reuse_freed_memory()
    with TemporaryDirectory() as folder:
        _classifier(layout, work).save_pretrained(folder)
        classifier = PairClassifier.from_pretrained(folder, None if precision == "int8" else work.device, precision)
    return lambda number: classifier.score(work.rounds[number])


def _classifier(layout: str, work: Work) -> PairClassifier:
    config = Config(task="entailment", model=work.model, pattern=Pattern(type="none"), head="keep")
    if work.n:
        config = replace(config, pattern=Pattern(n=work.n, k=work.k, layout=layout), head="new")  # type: ignore[arg-type]
    classifier = find_pretrained(work.model).new_classifier(config, seed=0)
    classifier.network.to(work.device)
    return classifier
