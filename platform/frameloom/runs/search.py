"""Proposing trials with Optuna. The study is rebuilt from the trials each time, so a resumed sweep needs no state."""

import contextlib
import warnings
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.study import StudyDirection
from optuna.trial import TrialState

from ..fields import fields_of
from ..models.spec import Range, TrainConfig
from .space import Space
from .trials import Trial

RANDOM_TRIALS = 6

optuna.logging.set_verbosity(optuna.logging.ERROR)


def propose(config: TrainConfig, space: Space, trials: list[Trial]) -> dict[str, Any]:
    """The next trial's settings. The first trial is `config` itself."""
    if not trials:
        return {name: fields_of(config)[name] for name in space}
    study = study_of(config, space, trials)
    for _ in range(20):  # among a few choices, one that was tried may come up again
        params = study.ask(_distributions(config, space)).params
        if all(params != trial.params for trial in trials):
            break
    return params


def study_of(config: TrainConfig, space: Space, trials: list[Trial]) -> optuna.Study:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        seed = (config.seed + 7919 * len(trials)) % 2**32
        sampler = optuna.samplers.TPESampler(n_startup_trials=RANDOM_TRIALS, seed=seed, constant_liar=True)
    direction = StudyDirection.MAXIMIZE if config.objective().higher_is_better else StudyDirection.MINIMIZE
    study = optuna.create_study(sampler=sampler, direction=direction)
    for trial in trials:
        # A trial that diverged counts as pruned before its first score, which ranks it last.
        state = {"completed": TrialState.COMPLETE, "running": TrialState.RUNNING}.get(trial.status, TrialState.PRUNED)
        with contextlib.suppress(ValueError):  # the first trial may lie outside the space
            study.add_trial(
                optuna.trial.create_trial(
                    state=state,
                    value=trial.score if state == TrialState.COMPLETE else None,
                    params=trial.params,
                    distributions=_distributions(config, space),
                    intermediate_values={} if trial.score is None else dict(enumerate(trial.scores)),
                )
            )
    return study


def _distributions(config: TrainConfig, space: Space) -> dict[str, BaseDistribution]:
    def distribution(name: str, values: Range | tuple[Any, ...]) -> BaseDistribution:
        if not isinstance(values, Range):
            return CategoricalDistribution(values)
        if isinstance(fields_of(config)[name], int):
            return IntDistribution(int(values.low), int(values.high), values.log)
        return FloatDistribution(values.low, values.high, values.log)

    return {name: distribution(name, values) for name, values in space.items()}
