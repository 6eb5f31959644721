"""`frameloom sweep`"""

import dataclasses
from typing import TYPE_CHECKING, Any

import tyro

from .. import open_dataset
from ..errors import UserError
from .common import emit, table
from .settings import RunOptions, parse_run
from .train import dry_run

if TYPE_CHECKING:
    from ..models.spec import Objective
    from ..runs.ledger import SweepResult

MAX_TRIALS = 2000


@dataclasses.dataclass(frozen=True, kw_only=True)
class SweepOptions(RunOptions):
    """Search a preset's loss weights and register the best trial's model. The same command again resumes."""

    trials: int = 16
    """Trials in all. The first has the settings as given; raising it later adds more."""
    search: tyro.conf.UseAppendAction[tuple[tuple[str, ...], ...]] = ()
    """Changes to the model's search space: NAME=LOW:HIGH, NAME=LOW:HIGH:log, NAME=A,B,C or NAME=off."""
    search_only: bool = False
    """Search nothing but what --search and the file's `search` section name."""
    at_once: int | None = None
    """Trials to run at a time. By default, as many as have a GPU or a core for each worker."""


def main(argv: list[str]) -> None:
    options, config, section = parse_run(SweepOptions, argv, "sweep")
    if not 1 <= options.trials <= MAX_TRIALS or (options.at_once is not None and options.at_once < 1):
        raise UserError(f"--trials must be from 1 to {MAX_TRIALS}, and --at-once at least 1.")
    from ..runs.search import describe_space, search_space

    flags = [flag for group in options.search for flag in group]
    request = options.request(config).as_begun("sweeps")
    space = search_space(request.config, section, flags, only=options.search_only)
    if options.dry_run:
        from ..runs.ledger import check_sweep

        dataset, _ = check_sweep(request, space, open_dataset(request.data))
        dry_run(request, dataset, {"search": describe_space(space)}, as_json=options.json)
        return
    from ..cluster.sweep import sweep

    swept = sweep(request, space, options.trials, options.at_once)
    result = {
        "model": swept.model,
        "run_id": swept.run_id,
        "best": swept.best.params,
        "best_trial": swept.best.number,
        "config_file": str(swept.config_file),
        "steps_saved": swept.steps_saved,
        "trials": [dataclasses.asdict(trial) | {"score": trial.score} for trial in swept.trials],
    }
    emit(result, _text(swept, config.objective()), as_json=options.json)


def _text(swept: "SweepResult", objective: "Objective") -> list[str]:
    def cell(value: Any) -> str:
        return "" if value is None else f"{value:.4g}" if isinstance(value, float) else str(value)

    others = [name for name in objective.trade_off if name != objective.metric]
    header = ["trial", "status", "step", objective.metric, *others, *swept.best.params]
    rows = [
        [
            f"{trial.number}{'*' * (trial is swept.best)}",
            trial.status,
            trial.step,
            *map(cell, [trial.score, *map(trial.metrics.get, others), *trial.params.values()]),
        ]
        for trial in swept.trials
    ]
    return [
        *table(header, rows),
        "",
        f"Early stopping saved {swept.steps_saved:.0%} of the steps. "
        f"Registered trial {swept.best.number} as {swept.model}.",
        f"Its settings, for `train --config`: {swept.config_file}",
    ]
