"""`frameloom sweep`"""

from typing import Any

import tyro

from ..api.settings import DryRun
from ..api.sweep import SweepResult, sweep
from .common import emit, table
from .keywords import call
from .settings import parse_run, show_dry_run


def main(argv: list[str]) -> None:
    keywords, as_json = parse_run(sweep, argv, search=tyro.conf.UseAppendAction[tuple[tuple[str, ...], ...]])
    keywords["search"] = [change for group in keywords["search"] for change in group]
    if isinstance(result := call(sweep, keywords), DryRun):
        return show_dry_run(result, as_json=as_json)
    return emit(vars(result), _text(result), as_json=as_json)


def _text(swept: SweepResult) -> list[str]:
    def cell(value: Any) -> str:
        return "" if value is None else f"{value:.4g}" if isinstance(value, float) else str(value)

    rows = [
        [
            f"{trial['number']}{'*' * (trial['number'] == swept.best_trial)}",
            trial["status"],
            trial["step"],
            *map(cell, [trial["score"], *map(trial["metrics"].get, swept.objective[1:]), *trial["params"].values()]),
        ]
        for trial in swept.trials
    ]
    return [
        *table(["trial", "status", "step", *swept.objective, *swept.best], rows),
        "",
        f"Early stopping saved {swept.steps_saved:.0%} of the steps. "
        f"Registered trial {swept.best_trial} as {swept.model}.",
        f"Its settings, for `train --config`: {swept.config_file}",
    ]
