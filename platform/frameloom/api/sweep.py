"""`frameloom.sweep`"""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from ..errors import UserError
from .call import Place, given
from .process import in_own_process, rehearsable
from .settings import DryRun, configure, rehearse, run_request

MAX_TRIALS = 2000


@dataclass(frozen=True)
class SweepResult:
    model: str
    """The best trial's registered version."""
    run_id: str
    objective: list[str]
    """The metric that ranks the trials, then those that trade off against it."""
    best: dict[str, Any]
    """The best trial's values of the searched settings."""
    best_trial: int
    config_file: str
    """All of its settings, as `train` takes them in `config`."""
    steps_saved: float
    """The share of all the trials' steps that early stopping left out."""
    trials: list[dict[str, Any]]


@rehearsable
@in_own_process
def sweep(
    preset: str = "",
    *,
    data: Place,
    name: str = "",
    steps: int | None = None,
    trials: int = 16,
    search: Mapping[str, Any] | Sequence[str] = (),
    search_only: bool = False,
    at_once: int | None = None,
    config: Place | Mapping[str, Any] | None = None,
    workers: int | str | None = None,
    init_from: Place | None = None,
    storage: Place | None = None,
    compile: bool = False,
    micro_batch: int | None = None,
    dry_run: bool = False,
    **settings: Any,
) -> SweepResult | DryRun:
    """Search a preset's loss weights and register the best trial's model. Run it again to resume.

    Args:
        trials: Trials in all. The first has the settings as given; raising it later adds more.
        search: Changes to the model's search space: NAME=LOW:HIGH, NAME=LOW:HIGH:log, NAME=A,B,C or NAME=off.
        search_only: Search nothing but what `search` and the file's section of that name hold.
        at_once: Trials to run at a time. By default, as many as have a GPU or a core for each worker; up to four
            trials of a small preset share a GPU.

    The other keywords are those of `frameloom.train`. `search` is a list of such strings, or a mapping such as
    `{"model.beta": "1e-6:1e-2:log", "lr": [1e-3, 2e-3]}`.
    """
    configured = configure(preset, config, settings | given(steps=steps))
    if not 1 <= trials <= MAX_TRIALS or (at_once is not None and at_once < 1):
        raise UserError(f"--trials must be from 1 to {MAX_TRIALS}, and --at-once at least 1.")
    from ..runs.search import describe_space, search_space

    request = run_request(
        configured, data, name, workers, init_from, storage, compiled=compile, micro_batch=micro_batch
    )
    space_of = functools.partial(search_space, section=configured.search, changes=search, only=search_only)
    if dry_run:
        from ..datasets.dataset import open_dataset
        from ..runs.ledger import check_sweep

        request, space, dataset, _ = check_sweep(request, space_of, open_dataset(data))
        return rehearse(request, dataset, describe_space(space))
    from ..cluster.sweep import sweep

    swept, objective = sweep(request, space_of, trials, at_once), request.config.objective()
    return SweepResult(
        model=swept.model,
        run_id=swept.run_id,
        objective=list(dict.fromkeys([objective.metric, *objective.trade_off])),
        best=swept.best.params,
        best_trial=swept.best.number,
        config_file=str(swept.config_file),
        steps_saved=swept.steps_saved,
        trials=[asdict(trial) | {"score": trial.score} for trial in swept.trials],
    )
