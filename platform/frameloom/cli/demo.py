"""`frameloom demo`"""

import hashlib
import logging
import shlex
import shutil
import statistics
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..config import home, storage_root
from ..errors import UserError
from ..models.spec import TrainConfig
from .common import emit, parse

if TYPE_CHECKING:
    from ..datasets.dataset import Dataset

log = logging.getLogger(__name__)
DEFAULT_PRESET = "p2p-small"
STEPS = {DEFAULT_PRESET: 1000, "bmbc-small": 600}


@dataclass(frozen=True)
class Arguments:
    """Shard some footage, train a generator and a frame interpolator briefly, and picture their held-out results."""

    videos: str | None = None
    """Your own footage: a folder, file or bucket. By default, moving digits and three sample clips."""
    json: bool = False
    """Print the result as JSON."""


def main(argv: list[str]) -> None:
    arguments = parse(Arguments, argv, "demo")
    from ..cluster.runtime import connect
    from ..tracking.store import is_embedded, tracking_uri, without_credentials

    if arguments.videos:
        own = _shard(arguments.videos)
        datasets = dict.fromkeys(STEPS, own)
    else:
        datasets = {DEFAULT_PRESET: _digits(), "bmbc-small": _sample_clips()}
    with connect():
        results = [_train_and_show(preset, dataset, own=bool(arguments.videos)) for preset, dataset in datasets.items()]

    mlflow = Path(sys.executable).with_name("mlflow")
    opener = shlex.join([str(mlflow), "ui", "--backend-store-uri", tracking_uri()])
    opener = f"MLFLOW_DISABLE_TELEMETRY=true {opener}" if is_embedded() else without_credentials(tracking_uri())
    lines = [
        f"{one['model']}: {one['verdict']}\n  picture  {one['picture']}\n  clip     {one['clip']}" for one in results
    ]
    emit({"models": results, "mlflow": opener}, "\n".join([*lines, f"MLflow: {opener}"]), as_json=arguments.json)


def default_run() -> list[str]:
    """The arguments of `train` when it is given none."""
    arguments = [DEFAULT_PRESET, "--data", _digits().url, "--name", "demo-p2p", "--steps", str(STEPS[DEFAULT_PRESET])]
    log.info("No arguments, so this trains the demo preset on the demo data: frameloom train %s", shlex.join(arguments))
    return arguments


def _digits() -> "Dataset":
    from ..datasets.demo import digits_dataset

    return digits_dataset(f"{storage_root()}/datasets/demo-digits")


def _sample_clips() -> "Dataset":
    from ..datasets.demo import sample_clips

    with tempfile.TemporaryDirectory() as folder:
        for clip in sample_clips():
            shutil.copy2(clip, folder)
        return _shard(folder, "demo-clips")


def _shard(source: str, name: str | None = None) -> "Dataset":
    from ..datasets.ingest import ingest
    from ..datasets.recipe import Recipe
    from ..storage import absolute_url

    name = name or f"demo-{hashlib.sha256(absolute_url(source).encode()).hexdigest()[:8]}"
    return ingest(source, f"{storage_root()}/datasets/{name}", Recipe(size="256")).dataset


def _has_clips(dataset: "Dataset", config: TrainConfig, split: str) -> bool:
    try:
        dataset.clips(config.validation().clips, split)
    except UserError:
        return False
    return True


def _train_and_show(preset: str, dataset: "Dataset", *, own: bool) -> dict[str, Any]:
    from .. import load_model
    from ..cluster.request import Request
    from ..cluster.train import train
    from ..evaluation.picture import animation, held_out_batches, picture
    from ..evaluation.score import score
    from ..fields import with_fields
    from ..media.writer import write_clip, write_image
    from ..models import catalog

    config = with_fields(catalog.preset(preset), {"steps": STEPS[preset]})
    name = f"demo-{config.family}" + (f"-{dataset.version[:6]}" if own else "")
    split = next((split for split in ("test", "val") if _has_clips(dataset, config, split)), "train")
    trained = train(Request(preset, config, dataset.pinned, name))

    model = load_model(trained.model)
    batches = held_out_batches(model, dataset, split)
    still, moving = home() / "demo" / f"{name}.png", home() / "demo" / f"{name}.gif"
    write_image(still, picture(model, batches))
    write_clip(str(moving), animation(model, batches), 4)
    # The median, because a clip in which nothing moves gives a baseline 100 dB.
    scored = score(model, config.validation(), batches)
    psnr = {who: statistics.median(scores.metrics["psnr"].tolist()) for who, scores in scored.items()}
    verdict = f"median PSNR on {split} clips: " + ", ".join(f"{who} {value:.1f} dB" for who, value in psnr.items())
    return {"model": trained.model, "picture": str(still), "clip": str(moving), "psnr": psnr, "verdict": verdict}
