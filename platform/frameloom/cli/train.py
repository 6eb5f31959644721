"""`frameloom train`"""

import dataclasses
import logging
from typing import TYPE_CHECKING, Any

from .. import open_dataset
from ..errors import UserError
from .common import emit
from .settings import RunOptions, parse_run

if TYPE_CHECKING:
    from ..datasets.dataset import Dataset
    from ..runs.request import RunRequest

log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True, kw_only=True)
class TrainOptions(RunOptions):
    """Train a preset and register the model. The same command again resumes. With no arguments, trains the demo."""

    checkpoint_every: int | None = None
    """Steps between checkpoints. By default, about a minute's worth."""


def main(argv: list[str]) -> None:
    if not any(word != "--json" for word in argv):
        from .demo import default_run

        argv = default_run() + argv
    options, config, _ = parse_run(TrainOptions, argv, "train")
    if options.checkpoint_every is not None and options.checkpoint_every < 1:
        raise UserError("--checkpoint-every must be at least 1.")
    request = options.request(config, options.checkpoint_every).as_begun()
    if options.dry_run:
        from ..runs.request import check_run

        dry_run(request, check_run(request, open_dataset(request.data))[0], {}, as_json=options.json)
        return
    from ..cluster.train import train

    trained = train(request)
    text = f"Registered {trained.model} (step {trained.step}). Use it with `frameloom {request.config.task.command}`."
    emit(dataclasses.asdict(trained), text, as_json=options.json)


def dry_run(request: "RunRequest", dataset: "Dataset", more: dict[str, Any], *, as_json: bool) -> None:
    from ..evaluation import left_out
    from ..training.timeline import timeline

    request.base(lease=None)
    for stage, steps in timeline(request.config):
        log.info(
            "Stage %s: %d steps of %d clips of %d frames.", stage.name, len(steps), stage.batch_size, stage.clips.length
        )
    result = {"preset": request.preset, "dataset": dataset.pinned, "config": request.config.model_dump(mode="json")}
    result |= {"left_out": left_out.as_json(left_out.left_out_of_run(request.config, dataset))}
    emit(result | more, request.as_yaml(more).splitlines(), as_json=as_json)
