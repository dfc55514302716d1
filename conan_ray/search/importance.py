"""Which settings mattered."""

import warnings
from collections.abc import Sequence

import optuna

from conan_ray.config.space import Space
from conan_ray.search.sampling import as_optuna
from conan_ray.training.events import TrialRecord

FEWEST_TRIALS = 6


def importances(space: Space, records: Sequence[TrialRecord]) -> dict[str, float]:
    """Optuna's shares, by how far the best trials' values differ from all trials'. Empty with too few.

    Pruned trials count with the score that they had, since most of a search is pruned.
    """
    scored = [record for record in records if record.best and not record.is_repeat and not record.was_cut_off]
    if len(scored) < FEWEST_TRIALS or len({record.objective for record in scored}) == 1:
        return {}
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    study = optuna.create_study(direction="maximize")
    for record in scored:
        params, distributions = as_optuna(space, record.params)
        study.add_trial(optuna.create_trial(params=params, distributions=distributions, value=record.objective))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        # Optuna's default, the best tenth, is one trial of a small search.
        evaluator = optuna.importance.PedAnovaImportanceEvaluator(target_quantile=max(3 / len(scored), 0.1))
        names = [name for name in space.dimensions if any(name in record.params for record in scored)]
        return optuna.importance.get_param_importances(study, evaluator=evaluator, params=names)
