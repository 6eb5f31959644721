"""Runs as `frameloom train` leaves them, trained in this process and without Ray."""

import contextlib

import torch

from frameloom.errors import Stopped
from frameloom.fields import with_fields
from frameloom.models.catalog import preset
from frameloom.runs.record import RunRecord, folder_of, working_on, write_origin, write_record
from frameloom.runs.request import RunRequest
from frameloom.runs.snapshot import origin_of
from frameloom.tracking.connection import connect
from frameloom.tracking.runs import Run
from frameloom.training.checkpoints import Checkpoints
from frameloom.training.loop import Loop
from frameloom.training.timeline import Event
from frameloom.training.trainer import Trainer, new_model


def request_for(name, dataset, steps=8, **options):
    config = with_fields(preset("p2p-tiny"), {"steps": steps, "batch_size": 2})
    return RunRequest("p2p-tiny", config, dataset.url, name, **options)


@contextlib.contextmanager
def training(request, dataset, scores):
    """Yields `until(step)`, which trains on and gives the model. `scores`, by step, stand in for validation's."""
    config, folder = request.config, folder_of("runs", request.name, request.storage)

    def scored(model, step):
        return Event(step, {"val/score": scores[step], "baseline/fade/score": 0.5})

    with contextlib.suppress(Stopped), working_on(folder, dataset) as lease:
        (run := Run(connect(), None, lease)).begin(request.name, {}, request.tags(dataset))
        request.base(lease)
        write_origin(lease, origin_of(config, dataset, request.tags(dataset)))
        write_record(lease, RunRecord(request.settings(dataset), dataset.url, run.id))
        loop = Loop(
            Trainer(config, new_model(config), torch.device("cpu")),
            lambda stage, steps, rows: dataset.clips(stage.clips).batches(0, steps, stage.batch_size, rows),
            Checkpoints(folder, lease),
            lambda model: model.prepare(dataset.samples("train")),
            scored,
            frozenset(scores),
            checkpoint_every=1,
        )
        events = loop.run()

        def until(step):
            for event in events:
                run.add(event)
                if event.step == step:
                    break
            return loop.trainer.model

        with run.ended_by_errors():
            yield until
            if loop.checkpoints.newest_step() < config.steps:
                raise Stopped
        run.end("FINISHED")
