"""A sweep's pictures: the score against each setting, their importance, and the trade-off front."""

import io
import warnings
from typing import Any

import optuna
from matplotlib.figure import Figure
from PIL import Image

from ..models.spec import Range, TrainConfig
from .search import QUARTERS, Space, Trial, can_prune, study_of

MARKS: dict[str, dict[str, Any]] = {"completed": {"marker": "o", "s": 45}, "pruned": {"marker": "x", "s": 30}}


def plots(config: TrainConfig, space: Space, trials: list[Trial]) -> dict[str, Image.Image]:
    """By file name. One that the trials are too few for is left out."""
    figures = {
        "scores.png": _scores(config, space, trials),
        "importance.png": _importance(config, space, trials),
        "trade-off.png": _trade_off(config, trials),
    }
    pictures: dict[str, Image.Image] = {}
    for name, figure in figures.items():
        if figure is not None:
            figure.savefig(png := io.BytesIO(), format="png", dpi=110)
            pictures[name] = Image.open(png)
    return pictures


def front(points: list[tuple[float, float]], *, higher_is_better: bool) -> list[tuple[float, float]]:
    """The points that no other beats on both measures, from the best x to the best y."""
    sign, kept = (1 if higher_is_better else -1), list[tuple[float, float]]()
    for point in sorted(points, reverse=higher_is_better):
        if not kept or sign * point[1] > sign * kept[-1][1]:
            kept.append(point)
    return kept


def _scores(config: TrainConfig, space: Space, trials: list[Trial]) -> Figure:
    figure = Figure((3.4 * len(space) + 0.6, 3.6), layout="constrained")
    row = figure.subplots(1, len(space), sharey=True, squeeze=False)[0]
    for axes, (name, values) in zip(row, space.items(), strict=True):
        for status, mark in MARKS.items():
            own = [trial for trial in trials if trial.status == status]
            places = [trial.params[name] if isinstance(values, Range) else str(trial.params[name]) for trial in own]
            label = status + ", when stopped" * (status == "pruned")
            axes.scatter(places, [trial.scores[-1] for trial in own], label=label, **mark)
        if isinstance(values, Range) and values.log:
            axes.set_xscale("log")
        axes.set_xlabel(name)
    row[0].set_ylabel(f"validation {config.objective().metric}")
    figure.legend(*row[0].get_legend_handles_labels(), loc="outside upper center", ncols=2, frameon=False)
    return figure


def _importance(config: TrainConfig, space: Space, trials: list[Trial]) -> Figure | None:
    """From the first scores that can rank trials, the only such ones that pruned and completed trials all have."""
    quarter = next((number for number in range(1, QUARTERS) if can_prune(config, number)), QUARTERS)
    scored = [trial for trial in trials if trial.score is not None and len(trial.scores) >= quarter]
    alike = [Trial(t.number, t.params, "completed", scores=t.scores[:quarter]) for t in scored]
    study = study_of(config, space, alike)
    if len({trial.value for trial in study.trials}) < 2:
        return None
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        evaluator = optuna.importance.PedAnovaImportanceEvaluator(target_quantile=0.3)
        shares = optuna.importance.get_param_importances(study, evaluator=evaluator)
    figure = Figure((6, 1.4 + 0.45 * len(shares)), layout="constrained")
    axes = figure.subplots()
    axes.barh(list(shares)[::-1], list(shares.values())[::-1])
    axes.set_xlabel(f"importance (PED-ANOVA; {len(study.trials)} trials, after {quarter}/{QUARTERS} of the steps)")
    return figure


def _trade_off(config: TrainConfig, trials: list[Trial]) -> Figure | None:
    objective, scored = config.objective(), [trial for trial in trials if trial.status in MARKS]
    if len(objective.trade_off) < 2:
        return None
    x, y, *third = objective.trade_off
    shades = [trial.metrics[third[0]] if third else 0.0 for trial in scored]
    figure = Figure((6.8, 5), layout="constrained")
    axes = figure.subplots()
    for status, mark in MARKS.items():
        own = [
            (t.metrics[x], t.metrics[y], shade) for t, shade in zip(scored, shades, strict=True) if t.status == status
        ]
        if own:
            across, up, colours = zip(*own, strict=True)
            dots = axes.scatter(across, up, c=colours, vmin=min(shades), vmax=max(shades), label=status, **mark)
    for trial in scored:
        axes.annotate(str(trial.number), (trial.metrics[x], trial.metrics[y]), (4, 4), textcoords="offset points")
    completed = [(trial.metrics[x], trial.metrics[y]) for trial in scored if trial.status == "completed"]
    best = front(completed, higher_is_better=objective.trade_off_rises)
    axes.plot(*zip(*best, strict=True), color="grey", linestyle="--", zorder=0, label="front")
    axes.set(xlabel=x, ylabel=y)
    axes.legend()
    if third:
        figure.colorbar(dots, label=third[0])
    return figure
