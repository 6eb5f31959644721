"""`frameloom.evaluate`"""

import contextlib
import logging
import os
import shlex
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any, Literal

from ..errors import UserError
from .call import Place, prepare_torch
from .process import in_own_process

if TYPE_CHECKING:
    from ..evaluation.page import Film
    from ..evaluation.report import Evaluation

log = logging.getLogger(__name__)
MAX_CLIPS, MAX_SAMPLES = 1_000_000, 10_000  # the plan of all clips, and the noise of a batch, are held in memory


@dataclass(frozen=True)
class EvaluateResult:
    """The first model's scores. `models` has the same for each, from `model` to `scored_against`."""

    model: str
    version: str
    overlap: list[str]
    """Held-out sources that the model has trained on."""
    metrics: dict[str, float]
    baselines: dict[str, dict[str, float]]
    intervals: dict[str, dict[str, float | None]]
    curves: dict[str, dict[str, list[float]]]
    unavailable: dict[str, str]
    protocols: list[dict[str, Any]]
    left_out: dict[str, Any]
    scored_against: str
    dataset: str
    split: str
    lossy_targets: bool
    html: str | None
    models: list[dict[str, Any]]


@in_own_process
def evaluate(
    *models: Place | Sequence[Place],
    data: Place,
    split: Literal["test", "val", "train"] = "test",
    clips: int | None = None,
    samples: int | None = None,
    no_lpips: bool = False,
    workers: int | None = None,
    html: Place | None = None,
    picture: Place | None = None,
) -> EvaluateResult:
    """Score models on held-out clips, with 95% intervals, beside trivial baselines.

    Args:
        *models: models:/NAME/latest, models:/NAME/3, models:/NAME@ALIAS or a model's folder or URL.
        data: The dataset: a path or URL, with @VERSION for an earlier version.
        split: The part of the dataset to score on.
        clips: Clips to score in each protocol, at most. By default, the most that a model of the family asks for.
        samples: Draws for each clip, for models that sample. By default the model decides.
        no_lpips: Leave LPIPS out. It is slow on a CPU, and downloads VGG-16 (553 MB) unless FRAMELOOM_VGG has it.
        workers: Score as a Ray Data job, on this many CPUs or GPUs. With RAY_ADDRESS set, as in a Ray job, on all by
            default.
        html: A file or URL for the report, which also goes to each registered model's MLflow run.
        picture: A .png or .gif file or URL for some of the first model's results, beside the truth.
    """
    from ..media.outputs import check_file

    groups = ([one] if isinstance(one, str | os.PathLike) else one for one in models)
    if not (names := list(dict.fromkeys(os.fspath(name) for group in groups for name in group))):
        raise UserError("Name at least one model, such as models:/NAME/latest.")
    if any(count is not None and count < 1 for count in (clips, samples, workers)):
        raise UserError("--clips, --samples and --workers must be at least 1.")
    if (clips or 0) > MAX_CLIPS or (samples or 0) > MAX_SAMPLES:
        raise UserError(f"--clips can be at most {MAX_CLIPS:,}, and --samples at most {MAX_SAMPLES:,}.")
    html, picture = (os.fspath(file) if file else None for file in (html, picture))
    for file, endings in ((html, (".html", ".htm")), (picture, (".png", ".gif"))):
        if file:
            check_file(file, endings)

    vgg = "" if no_lpips else os.environ.get("FRAMELOOM_VGG", "timm/vgg16.tv_in1k")
    limits = split, clips, samples, os.path.abspath(vgg) if os.path.exists(vgg) else vgg
    evaluations = _evaluations(names, data, limits, workers)
    dataset = evaluations[0].protocols[0].held_out.dataset
    if picture:
        from ..evaluation.validation import write_picture

        write_picture(picture, evaluations[0].model, dataset, split)
    if html:
        pinned = [
            one.uri if one.uri.startswith("models:") else name for name, one in zip(names, evaluations, strict=True)
        ]
        flags = {"--data": dataset.pinned, "--split": split, "--clips": clips, "--samples": samples, "--html": html}
        words = [str(word) for pair in flags.items() if pair[1] for word in pair] + ["--no-lpips"] * no_lpips
        write_report(html, evaluations, command=shlex.join(["frameloom", "evaluate", *pinned, *words]))
    each: list[dict[str, Any]] = [
        {"model": name, "version": one.uri, "overlap": one.overlap, **asdict(one.report)}
        for name, one in zip(names, evaluations, strict=True)
    ]
    return EvaluateResult(
        **each[0], dataset=dataset.pinned, split=split, lossy_targets=dataset.lossy, html=html, models=each
    )


def _evaluations(
    names: list[str], data: Place, limits: tuple[str, int | None, int | None, str], workers: int | None
) -> list["Evaluation"]:
    from ..datasets.dataset import open_dataset
    from ..models.folder import read_config
    from ..runs.loading import load_folder, locate

    dataset = open_dataset(data)
    located = [locate(name) for name in names]
    from ..evaluation.report import evaluate, trials
    from ..evaluation.score import in_this_process

    sets = trials([read_config(folder) for _, folder in located], dataset, *limits)
    if dataset.lossy:
        log.info("The targets were stored as JPEG. For figures to publish, shard with --lossless.")
    scoring: Any = contextlib.nullcontext(in_this_process)
    if workers or os.environ.get("RAY_ADDRESS"):
        from ..cluster.evaluate import on_cluster

        scoring = on_cluster(dataset, workers)
    prepare_torch()
    with scoring as scorer:
        return [
            evaluate(uri if uri.startswith(("models:", "run:")) else name, folder, load_folder(folder), own, scorer)
            for name, (uri, folder), own in zip(names, located, sets, strict=True)
        ]


def write_report(
    path: str, evaluations: Sequence["Evaluation"], films: Sequence["Film"] = (), command: str = ""
) -> None:
    from ..evaluation.page import render
    from ..media.outputs import staged
    from ..storage.files import as_user_error

    page = render(evaluations, films, command)
    with as_user_error(path), staged(path) as partial:
        partial.write_text(page, encoding="utf-8")
    if registered := [one.uri for one in evaluations if one.uri.startswith("models:")]:
        from ..tracking.registry import attach_report

        try:
            attach_report(registered, page)
        except UserError as error:
            log.warning("The report is written, and could not be logged. %s", error)
