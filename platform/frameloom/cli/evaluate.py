"""`frameloom evaluate`"""

import contextlib
import dataclasses
import logging
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal

import tyro

from ..errors import UserError
from .common import Json, emit, parse, prepare_torch, table

if TYPE_CHECKING:
    from ..evaluation.page import Film
    from ..evaluation.report import Evaluation, Report

log = logging.getLogger(__name__)
MAX_CLIPS, MAX_SAMPLES = 1_000_000, 10_000  # the plan of all clips, and the noise of a batch, are held in memory


@dataclasses.dataclass(frozen=True)
class EvaluateArguments:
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
    no_lpips: bool = False
    """Leave LPIPS out. It is slow on a CPU, and downloads VGG-16 (553 MB) unless FRAMELOOM_VGG has it."""
    workers: int | None = None
    """Score as a Ray Data job, on this many CPUs or GPUs. With RAY_ADDRESS set, as in a Ray job, on all by default."""
    html: str | None = None
    """A file for the report, which also goes to each registered model's MLflow run."""
    picture: str | None = None
    """A .png or .gif file for some of the first model's results, beside the truth."""
    json: Json = False


def main(argv: list[str]) -> None:
    arguments = parse(EvaluateArguments, argv, "evaluate")
    from ..media.outputs import check_file

    if not arguments.models:
        raise UserError("Name at least one model, such as models:/NAME/latest.")
    if any(count is not None and count < 1 for count in (arguments.clips, arguments.samples, arguments.workers)):
        raise UserError("--clips, --samples and --workers must be at least 1.")
    if (arguments.clips or 0) > MAX_CLIPS or (arguments.samples or 0) > MAX_SAMPLES:
        raise UserError(f"--clips can be at most {MAX_CLIPS:,}, and --samples at most {MAX_SAMPLES:,}.")
    for file, endings in ((arguments.html, (".html", ".htm")), (arguments.picture, (".png", ".gif"))):
        if file:
            check_file(file, endings)

    evaluations = _evaluations(arguments)
    first, held_out = evaluations[0], evaluations[0].protocols[0].held_out
    if arguments.picture:
        from ..evaluation.validation import write_picture

        write_picture(arguments.picture, first.model, held_out.dataset, arguments.split)
    if arguments.html:
        write_report(arguments.html, evaluations)
    models = [
        {"model": typed, "version": one.uri, "overlap": one.overlap, **dataclasses.asdict(one.report)}
        for typed, one in zip(dict.fromkeys(arguments.models), evaluations, strict=True)
    ]
    result = {
        **models[0],
        "dataset": held_out.dataset.pinned,
        "split": arguments.split,
        "lossy_targets": held_out.dataset.lossy,
        "html": arguments.html,
        "models": models,
    }
    lines = [line for one in evaluations for line in ("", *_text(one.uri, one.report))][1:]
    emit(result, lines + ["", f"Report: {arguments.html}"] * bool(arguments.html), as_json=arguments.json)


def _evaluations(arguments: EvaluateArguments) -> list["Evaluation"]:
    from .. import open_dataset
    from ..models.folder import read_config
    from ..runs.loading import load_folder, locate

    dataset = open_dataset(arguments.data)
    located = [locate(uri) for uri in dict.fromkeys(arguments.models)]
    from ..evaluation.report import evaluate, held_out_sets
    from ..evaluation.score import in_this_process

    vgg = "" if arguments.no_lpips else os.environ.get("FRAMELOOM_VGG", "timm/vgg16.tv_in1k")
    limits = arguments.split, arguments.clips, arguments.samples, os.path.abspath(vgg) if os.path.exists(vgg) else vgg
    sets = [held_out_sets(read_config(folder), dataset, *limits) for _, folder in located]
    if dataset.lossy:
        log.info("The targets were stored as JPEG. For figures to publish, shard with --lossless.")
    scoring: Any = contextlib.nullcontext(in_this_process)
    if arguments.workers or os.environ.get("RAY_ADDRESS"):
        from ..cluster.evaluate import on_cluster

        scoring = on_cluster(dataset, arguments.workers)
    prepare_torch()
    with scoring as scorer:
        return [
            evaluate(uri if uri.startswith("models:") else typed, folder, load_folder(folder), own, scorer)
            for typed, (uri, folder), own in zip(dict.fromkeys(arguments.models), located, sets, strict=True)
        ]


def write_report(path: str, evaluations: Sequence["Evaluation"], films: Sequence["Film"] = ()) -> None:
    from ..evaluation.page import render
    from ..media.outputs import staged
    from ..storage.files import as_user_error

    page = render(evaluations, films)
    with as_user_error(path), staged(path) as partial:
        partial.write_text(page, encoding="utf-8")
    if registered := [one.uri for one in evaluations if one.uri.startswith("models:")]:
        from ..tracking.registry import attach_report

        try:
            attach_report(registered, page)
        except UserError as error:
            log.warning("The report is written, and could not be logged. %s", error)


def _text(uri: str, report: "Report") -> list[str]:
    from ..evaluation.score import ONE_SOURCE

    predictors = {"model": report.metrics, **report.baselines}

    def cell(predictor: str, name: str) -> str:
        if name not in predictors[predictor]:
            return ""
        interval = report.intervals[predictor].get(name)
        return f"{predictors[predictor][name]:.4g}" + ("" if interval is None else f" ±{interval:.2g}")

    protocols = ", ".join(
        "{name} ({clips} clips × {samples}, sources: {sources})".format(**one) for one in report.protocols
    )
    parts = [
        f"{uri}: {protocols}" + f", against {report.scored_against}" * bool(report.scored_against),
        "",
        *table(
            ["", *predictors], [[name, *(cell(predictor, name) for predictor in predictors)] for name in report.metrics]
        ),
    ]
    notes = [f"{name}: {own}" for name, own in report.left_out.items()]
    if lone := [str(one["name"]) for one in report.protocols if one["sources"] == 1]:
        notes.append(f"{', '.join(lone)}: {ONE_SOURCE}")
    notes += [f"{name} is unavailable. {reason}" for name, reason in report.unavailable.items()]
    parts += ["", *notes] * bool(notes)
    curves = [
        [f"{name}, {predictor}", " ".join(f"{value:8.3g}" for value in values[:: -(-len(values) // 12)])]
        for predictor, own in report.curves.items()
        for name, values in own.items()
        if "/" not in name and any(values)
    ]
    return parts + ["", *table(["through time", ""], curves)] * bool(curves)
