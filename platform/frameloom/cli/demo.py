"""`frameloom demo`"""

import hashlib
import logging
import shlex
import shutil
import statistics
import sys
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..api.call import prepare_torch
from ..api.evaluate import write_report
from ..config import home, storage_root
from ..errors import UserError
from ..models.spec import TrainConfig
from .common import Json, emit, parse

if TYPE_CHECKING:
    from ..datasets.dataset import Dataset
    from ..evaluation.page import Film
    from ..evaluation.report import Evaluation
    from ..runs.request import RunRequest

log = logging.getLogger(__name__)
DEFAULT_PRESET = "p2p-small"
STEPS = {DEFAULT_PRESET: 1000, "bmbc-small": 600}
SAMPLE_START = 7.5
"""Seconds into the first sample clip, where someone walks past a bicycle."""


@dataclass(frozen=True)
class DemoArguments:
    """Show a shot slowed down and stabilised, then briefly train a generator and an interpolator, and score them."""

    videos: str | None = None
    """Your own footage: a folder, file or bucket. By default, moving digits and the three clips of the `demo` extra."""
    steps: int | None = None
    """Train each model for this many steps. By default 1,000 for the generator and 600 for the interpolator."""
    json: Json = False


def main(argv: list[str]) -> None:
    arguments = parse(DemoArguments, argv, "demo")
    if arguments.steps is not None and arguments.steps < 1:
        raise UserError("--steps must be at least 1.")
    report = home() / "demo" / "report.html"
    if films := _preview(arguments.videos):
        write_report(str(report), [], films)
        log.info("Slow motion and stabilising are ready to watch, while two models train: %s", report.as_uri())
    from ..cluster.runtime import connect
    from ..cluster.train import train
    from ..tracking.connection import is_embedded, shown_uri, tracking_uri

    if arguments.videos:
        own = _shard(arguments.videos)
        datasets = dict.fromkeys(STEPS, own)
    else:
        datasets = {DEFAULT_PRESET: _digits(), "bmbc-small": _sample_clips()}
    with connect():
        uris = [train(run_request(preset, dataset, arguments)).model for preset, dataset in datasets.items()]
    evaluations = [_evaluate(uri, dataset) for uri, dataset in zip(uris, datasets.values(), strict=True)]
    write_report(str(report), evaluations, films, shlex.join(["frameloom", "demo", *argv]))

    mlflow = Path(sys.executable).with_name("mlflow")
    opener = shlex.join([str(mlflow), "ui", "--backend-store-uri", tracking_uri()])
    opener = f"MLFLOW_DISABLE_TELEMETRY=true {opener}" if is_embedded() else shown_uri()
    results = [_summary(evaluation) for evaluation in evaluations]
    lines = [
        *(f"{one['model']}: {one['verdict']}" for one in results),
        f"MLflow: {opener}",
        f"Report: {report.as_uri()}",
    ]
    emit({"models": results, "mlflow": opener, "report": str(report)}, lines, as_json=arguments.json)


def default_run() -> list[str]:
    """The arguments of `train` when it is given none."""
    arguments = [DEFAULT_PRESET, "--data", _digits().url, "--name", "demo-p2p", "--steps", str(STEPS[DEFAULT_PRESET])]
    log.info("No arguments, so this trains the demo preset on the demo data: frameloom train %s", shlex.join(arguments))
    return arguments


def _preview(videos: str | None) -> list["Film"]:
    from ..datasets.excerpt import first_excerpt
    from ..datasets.synthetic.demo import sample_clips

    shot = first_excerpt(videos) if videos else first_excerpt(str(sample_clips()[0]), SAMPLE_START)
    if shot is None:
        log.warning("Found no shot to slow down and stabilise, so the demo goes on to training.")
        return []
    log.info("Slowing down and stabilising a shot from %s.", shot.source)
    from ..runs.loading import load
    from .preview import preview

    prepare_torch()
    return preview(shot, load)


def _digits() -> "Dataset":
    from ..datasets.synthetic.demo import digits_dataset

    return digits_dataset(f"{storage_root()}/datasets/demo-digits")


def _sample_clips() -> "Dataset":
    from ..datasets.synthetic.demo import sample_clips

    with tempfile.TemporaryDirectory() as folder:
        for clip in sample_clips():
            shutil.copy2(clip, folder)
        return _shard(folder, "demo-clips")


def _shard(source: str, name: str | None = None) -> "Dataset":
    from ..datasets.ingest.pipeline import ingest
    from ..datasets.ingest.recipe import Recipe
    from ..storage.files import absolute_url

    name = name or f"demo-{hashlib.sha256(absolute_url(source).encode()).hexdigest()[:8]}"
    return ingest(source, f"{storage_root()}/datasets/{name}", Recipe(size="256")).dataset


def _has_clips(dataset: "Dataset", config: TrainConfig, split: str) -> bool:
    try:
        dataset.clips(config.validation().clips, split)
    except UserError:
        return False
    return True


def run_request(preset: str, dataset: "Dataset", arguments: DemoArguments) -> "RunRequest":
    from ..fields import with_fields
    from ..models import catalog
    from ..runs.request import RunRequest

    config = with_fields(catalog.preset(preset), {"steps": arguments.steps or STEPS[preset]})
    # Other footage or another length is another run.
    name = "-".join(
        map(str, filter(None, ("demo", config.family, arguments.videos and dataset.version[:6], arguments.steps)))
    )
    return RunRequest(preset, config, dataset.pinned, name)


def _evaluate(uri: str, dataset: "Dataset") -> "Evaluation":
    """By the quick protocol, on the most honest split that has clips."""
    from ..evaluation.report import Trial, evaluate
    from ..evaluation.score import HeldOut
    from ..runs.loading import load_folder, locate

    model = load_folder(folder := locate(uri).folder)
    split = next((split for split in ("test", "val") if _has_clips(dataset, model.config, split)), "train")
    held_out = HeldOut(dataset, replace(model.config.validation(), name="demo"), split)
    return evaluate(uri, folder, model, Trial([held_out]))


def _summary(evaluation: "Evaluation") -> dict[str, Any]:
    [scored] = evaluation.protocols
    # The median, because a clip in which nothing moves gives a baseline 100 dB.
    psnr = {who: statistics.median(scores.metrics["psnr"].tolist()) for who, scores in scored.scores.items()}
    scores = ", ".join(f"{who} {value:.1f} dB" for who, value in psnr.items())
    return {"model": evaluation.uri, "psnr": psnr, "verdict": f"median PSNR on {scored.held_out.split} clips: {scores}"}
