"""What a run should end with, and waiting for one to get somewhere."""

import tempfile
import time
import uuid

import torch

from frameloom.fields import with_fields
from frameloom.models.catalog import preset
from frameloom.models.weights import weights_sha256
from frameloom.storage.lease import acquire
from frameloom.training.checkpoints import Checkpoints
from frameloom.training.loop import Loop
from frameloom.training.trainer import Trainer, new_model


def writable(folder):
    """Checkpoints under a lease of their own, which lies beside their folder and has no heartbeat."""
    return Checkpoints(str(folder), acquire(f"{folder}-{uuid.uuid4().hex}", uuid.uuid4().hex, ""))


def unbroken_weights(name, steps, dataset, base=None):
    """Of one worker on one thread, in this process, with no Ray and nothing in the way."""
    config = with_fields(preset(name), {"steps": steps})
    trainer, threads = Trainer(config, new_model(config), torch.device("cpu")), torch.get_num_threads()
    torch.set_flush_denormal(True)
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder:
        loop = Loop(
            trainer,
            lambda stage, steps, rows: dataset.clips(stage.clips).batches(0, steps, stage.batch_size, rows),
            writable(f"{folder}/run"),
            lambda model: model.start_from(base) if base else model.prepare(dataset.samples("train")),
        )
        list(loop.run())
    torch.set_num_threads(threads)
    return weights_sha256(trainer.model)


def wait_for_step(folder, process, step=None, seconds=240):
    """Until a checkpoint reaches `step`, or by default until there is a newer one."""
    checkpoints, until = Checkpoints(str(folder)), time.monotonic() + seconds
    step = step or checkpoints.newest_step() + 1
    while checkpoints.newest_step() < step:
        assert process.poll() is None, "".join(process.communicate())
        assert time.monotonic() < until, f"no checkpoint of step {step}"
        time.sleep(0.02 if "://" not in str(folder) else 0.3)
