"""`frameloom evaluate`"""

import dataclasses
import logging
from typing import TYPE_CHECKING, Literal

import tyro

from ..errors import UserError
from .common import emit, parse, table

if TYPE_CHECKING:
    from ..evaluation.report import Report

log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Arguments:
    """Score models on held-out clips, with 95% intervals, beside trivial baselines."""

    models: tyro.conf.Positional[tuple[str, ...]]
    """models:/NAME/latest, models:/NAME/3, models:/NAME@ALIAS or a model's folder."""
    data: str
    """The dataset: a path or URL, with @VERSION for an earlier version."""
    split: Literal["test", "val", "train"] = "test"
    clips: int | None = None
    """Clips to score in each protocol, at most. By default the model decides."""
    samples: int | None = None
    """Draws for each clip, for models that sample. By default the model decides."""
    picture: str | None = None
    """A PNG file for some of the first model's results, beside the truth."""
    json: bool = False
    """Print the result as JSON."""


def main(argv: list[str]) -> None:
    arguments = parse(Arguments, argv, "evaluate")
    if not arguments.models:
        raise UserError("Name at least one model, such as models:/NAME/latest.")
    if any(count is not None and count < 1 for count in (arguments.clips, arguments.samples)):
        raise UserError("--clips and --samples must be at least 1.")
    if arguments.picture and not arguments.picture.lower().endswith(".png"):
        raise UserError("--picture must end in .png.")
    from .. import load_model, open_dataset

    dataset = open_dataset(arguments.data)
    from ..evaluation.picture import held_out_batches, picture
    from ..evaluation.report import evaluate
    from ..media.writer import write_image
    from ..models.tensors import tune_host

    tune_host()
    models = {uri: load_model(uri) for uri in arguments.models}
    if dataset.lossy:
        log.info("The targets were stored as JPEG. For figures to publish, shard with --lossless.")
    reports = {
        uri: evaluate(model, dataset, arguments.split, arguments.clips, arguments.samples)
        for uri, model in models.items()
    }
    first = arguments.models[0]
    if arguments.picture:
        write_image(
            arguments.picture, picture(models[first], held_out_batches(models[first], dataset, arguments.split))
        )
    result = {
        **dataclasses.asdict(reports[first]),
        "dataset": dataset.pinned,
        "split": arguments.split,
        "lossy_targets": dataset.lossy,
        "models": [{"model": uri, **dataclasses.asdict(report)} for uri, report in reports.items()],
    }
    emit(result, "\n\n".join(_text(uri, report) for uri, report in reports.items()), as_json=arguments.json)


def _text(uri: str, report: "Report") -> str:
    predictors = {"model": report.metrics, **report.baselines}

    def cell(predictor: str, name: str) -> str:
        if name not in predictors[predictor]:
            return ""
        interval = report.intervals[predictor].get(name)
        return f"{predictors[predictor][name]:.4g}" + ("" if interval is None else f" ±{interval:.2g}")

    protocols = ", ".join(f"{one['name']} ({one['clips']} clips × {one['samples']})" for one in report.protocols)
    parts = [
        f"{uri}: {protocols}",
        table(
            ["", *predictors], [[name, *(cell(predictor, name) for predictor in predictors)] for name in report.metrics]
        ),
    ]
    parts += [f"{name} is unavailable. {reason}" for name, reason in report.unavailable.items()]
    curves = [
        [f"{name}, {predictor}", " ".join(f"{value:8.3g}" for value in values[:: -(-len(values) // 12)])]
        for predictor, own in report.curves.items()
        for name, values in own.items()
        if "/" not in name and any(values)
    ]
    return "\n\n".join(parts + [table(["through time", ""], curves)] * bool(curves))
