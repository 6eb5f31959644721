"""A sweep's trials, the space that it searches, and Optuna's proposals.

Trials are plain JSON, and all that resuming needs: the study is rebuilt from them, and Tune's state is never read.
"""

import contextlib
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.study import StudyDirection
from optuna.trial import TrialState
from pydantic import ValidationError

from ..errors import UserError, suggest
from ..fields import describe, fields_of, require_field, with_fields
from ..models.spec import Range, TrainConfig
from ..training.timeline import timeline

Status = Literal["running", "stopped", "completed", "pruned", "diverged", "failed"]
QUARTERS = 4
"""A trial is scored this many times. ASHA may stop it after the first and the second."""
Space = dict[str, Range | tuple[Any, ...]]
FORMS = "LOW:HIGH, LOW:HIGH:log, a list A,B,C, or off"
RANDOM_TRIALS = 6
optuna.logging.set_verbosity(optuna.logging.ERROR)


@dataclass
class Trial:
    number: int
    params: dict[str, Any]
    status: Status = "running"
    run_id: str | None = None
    step: int = 0
    seconds: float = 0.0
    scores: list[float] = field(default_factory=list)
    """The objective after each quarter."""
    metrics: dict[str, float] = field(default_factory=dict)
    """The latest validation."""
    cause: str | None = None
    """Why it diverged or failed."""

    @property
    def ended(self) -> bool:
        return self.status not in ("running", "stopped")

    @property
    def score(self) -> float | None:
        return self.scores[-1] if self.scores and self.status not in ("diverged", "failed") else None


def best_of(trials: list[Trial], *, higher_is_better: bool) -> Trial | None:
    """Among those that ran to the end. A tie goes to the earlier one."""
    completed = [trial for trial in trials if trial.status == "completed"]
    return (max if higher_is_better else min)(completed, key=lambda trial: trial.scores[-1], default=None)


def quarter_steps(steps: int) -> list[int]:
    return [-(-steps * quarter // QUARTERS) for quarter in range(1, QUARTERS + 1)]


def can_prune(config: TrainConfig, quarter: int) -> bool:
    """Whether the score after a quarter, counted from 1, can rank trials."""
    last = quarter_steps(config.steps)[quarter - 1] - 1
    return any(stage.can_prune and last in steps for stage, steps in timeline(config))


def quarters_done(step: int, steps: int) -> int:
    return sum(end <= step for end in quarter_steps(steps))


def search_space(config: TrainConfig, section: Any, changes: Mapping[str, Any] | Iterable[str], *, only: bool) -> Space:
    """`only` leaves out the model's own space."""
    if not isinstance(section, Mapping | None):
        raise UserError("`search` must map settings to ranges, as in `model.beta: {low: 1e-6, high: 1e-2, log: true}`.")
    written = dict(_entries(section or {}))
    if isinstance(changes, Mapping):
        written, changes = written | dict(_entries(changes)), ()
    for flag in [changes] if isinstance(changes, str) else changes:
        name, equals, text = flag.partition("=")
        if not equals:
            raise UserError(f"--search takes NAME=VALUES, where VALUES is {FORMS}; not {flag}.")
        written[name.replace("-", "_")] = text

    space: Space = {} if only else dict(config.search_space())
    for name, value in written.items():
        require_field(config, name)
        if value is None or value is False or value == "off":
            space.pop(name, None)
        else:
            space[name] = _checked(config, name, _from_text(value) if isinstance(value, str) else value)
    if not space:
        raise UserError("There is nothing to search. Add --search NAME=LOW:HIGH.")
    return space


def describe_space(space: Space) -> dict[str, str]:
    """In the form that --search takes."""
    return {
        name: f"{values.low:g}:{values.high:g}{':log' * values.log}"
        if isinstance(values, Range)
        else ",".join(map(str, values))
        for name, values in space.items()
    }


def _entries(section: Mapping[Any, Any], prefix: str = "") -> Iterable[tuple[str, Any]]:
    for key, value in section.items():
        name = prefix + str(key).replace("-", "_")
        if name == "model" and isinstance(value, Mapping):
            yield from _entries(value, "model.")
        else:
            yield name, value


def _from_text(text: str) -> dict[str, Any] | list[str]:
    low, *rest = text.split(":")
    if len(rest) == 1 or rest[1:] == ["log"]:
        return {"low": low, "high": rest[0], "log": len(rest) == 2}
    return [choice.strip() for choice in text.split(",")]


def _checked(config: TrainConfig, name: str, value: Any) -> Range | tuple[Any, ...]:
    """Both ends, or every choice, must make a valid configuration: better refused now than in the fifth trial."""
    if isinstance(value, list) and value and not isinstance(fields_of(config)[name], list):
        return tuple(dict.fromkeys(fields_of(with_fields(config, {name: choice}))[name] for choice in value))
    if not isinstance(value, Mapping) or type(fields_of(config)[name]) not in (int, float):
        raise UserError(f"Cannot search {name} over {value!r}. Give {FORMS}.")
    for key in value.keys() - Range.model_fields.keys():
        raise UserError(f"The range of {name} has no {key}. {suggest(str(key), Range.model_fields)}")
    try:
        span = Range.model_validate(value)
    except ValidationError as error:
        raise UserError(f"In the range of {name}, {describe(error)}") from None
    if span.low >= span.high or (span.log and span.low <= 0):
        raise UserError(f"The range of {name} must have low below high and, on a log scale, above 0.")
    for end in (span.low, span.high):
        with_fields(config, {name: end})
    return span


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
