"""One piece of the work of `gpu.py`. Each result is printed as a line of JSON."""

import argparse
import contextlib
import fcntl
import functools
import gc
import json
import signal
import time
from unittest import mock

import numpy as np
import psutil
import torch

from frameloom.datasets.ingest.generated import moving_shape
from frameloom.fields import with_fields
from frameloom.models.catalog import preset
from frameloom.models.contract import Draws, PerceptualModel
from frameloom.models.layers.vgg import VGG16
from frameloom.models.tensors import best_device, place, to_device, to_float, tune_host, without_tf32
from frameloom.training.graphs import Graphs
from frameloom.training.loop import on_device
from frameloom.training.timeline import timeline
from frameloom.training.trainer import Trainer, new_model

DEVICE = best_device()
IS_GPU = DEVICE.type == "cuda"
STEPS, SECONDS_TO_TIME, LONGEST_TURN = 3, 0.4, 60
TRAINING_VIDEOS, HELD_OUT_VIDEOS = 512, 32


def tell(**result):
    print("RESULT", json.dumps(result), flush=True)


def trainer_for(config, mode, model):
    """`graphs` is bf16 with CUDA graphs, and `compiled` is bf16 with all of --compile."""
    config = with_fields(config, {"precision": "fp32" if mode == "eager" else "bf16"})
    trainer = Trainer(config, model, DEVICE, compiled=mode == "compiled")
    if mode == "graphs":
        trainer.graphs = Graphs()
    return trainer


@contextlib.contextmanager
def turn(lock):
    """One process is timed at once. One that hangs is ended, which frees the lock."""
    with open(lock) as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        signal.alarm(LONGEST_TURN)
        try:
            yield
        finally:
            signal.alarm(0)
            gc.collect()
            torch.cuda.empty_cache()


def measure(config, mode, model, before_timing):
    """The same few steps of the longest stage, again and again. The best round counts: others may be compiling."""
    stage, steps = max(timeline(config), key=lambda entry: len(entry[1]))
    rng, shape = np.random.default_rng(0), (stage.batch_size, stage.clips.length)
    if stage.clips.kind == "skeleton":
        batch = to_device(rng.standard_normal((*shape, 17, 3), np.float32), DEVICE)
    else:
        batch = to_device(rng.integers(0, 256, (*shape, *stage.clips.size[::-1], 3), np.uint8), DEVICE)
    if IS_GPU:
        torch.cuda.reset_peak_memory_stats()
    trainer = trainer_for(config, mode, model)

    def one_round():
        began = time.perf_counter()
        terms = [trainer.step(step, batch) for step in steps[:STEPS]]
        loss = float(next(iter(terms[-1].values())))  # waits for the device
        return (time.perf_counter() - began) / len(terms), loss

    warm_up, _ = one_round()
    with before_timing:
        until, rounds = time.perf_counter() + SECONDS_TO_TIME, [one_round()]
        while time.perf_counter() < until:
            rounds.append(one_round())
    seconds = min(rounds)[0]
    return {
        "stage": stage.name,
        "step_ms": 1000 * seconds,
        "clips_per_second": stage.batch_size / seconds,
        "hours": len(steps) * seconds / 3600,
        "peak_gb": (torch.cuda.max_memory_allocated() if IS_GPU else psutil.Process().memory_info().rss) / 1e9,
        "warm_up_seconds": warm_up * STEPS,
        "loss": rounds[0][1],
    }


def time_preset(given):
    config = preset(given.preset)
    torch.compile = functools.partial(torch.compile, backend=given.backend)
    # An untrained VGG costs as much as the real one, and needs no download.
    vgg = functools.cache(lambda: place(VGG16(), DEVICE).eval().requires_grad_(False))
    torch.manual_seed(0)
    torch.ones(1, device=DEVICE)  # the device starts up before this process has its turn
    with mock.patch.object(PerceptualModel, "vgg", property(lambda _: vgg())):
        for mode in given.modes:
            model, turns = new_model(config), [turn(given.lock), contextlib.nullcontext()]
            whole, timing = turns[::-1] if mode == "compiled" else turns  # compiling is mostly the CPU's work
            with whole:
                try:
                    found = measure(config, mode, model, timing)
                except Exception as error:
                    found = {"error": f"{type(error).__name__}: {error}"[:300].replace("\n", " ")}
                del model
            tell(preset=given.preset, mode=mode, **found)


@torch.no_grad()
@without_tf32()
def held_out_scores(model, videos):
    protocol, found = model.config.validation(), []
    for batch in np.split(videos[:, :: protocol.clips.strides[0]][:, : protocol.clips.length], len(videos) // 4):
        found.append(model.score(to_float(to_device(batch, DEVICE)), protocol, Draws((0,), range(4), DEVICE)))
    return {
        name: {
            metric: float(torch.cat([one[name].metrics[metric] for one in found]).mean()) for metric in ("l1", "psnr")
        }
        for name in found[0]
    }


def train(given):
    """Monkey-Net's first stage, with its schedule shrunk to the time that there is."""
    config, (mode,) = with_fields(preset(given.preset), {"predictor.share": 0}), given.modes
    places = np.ix_(*(np.arange(side) * 64 // side for side in config.stages()[0].clips.size[::-1]))
    videos = np.stack([moving_shape(clip)[0][:, *places] for clip in range(HELD_OUT_VIDEOS + TRAINING_VIDEOS)])
    held_out, videos = np.split(videos, [HELD_OUT_VIDEOS])
    before = held_out_scores(place(new_model(config), DEVICE).eval(), held_out)["model"]
    step_ms = measure(config, mode, new_model(config), contextlib.nullcontext())["step_ms"]
    steps = min(given.steps, max(1, int(0.7 * (given.until - time.time()) * 1000 / step_ms)))

    config, rng, size = with_fields(config, {"steps": steps}), np.random.default_rng(0), config.batch_size
    pairs = (videos[rng.integers(len(videos), size=(size, 1)), rng.integers(32, size=(size, 2))] for _ in range(steps))
    trainer, began = trainer_for(config, mode, new_model(config)), time.time()
    for step, batch in enumerate(on_device(pairs, DEVICE)):
        trainer.step(step, batch)
    scores = held_out_scores(trainer.evaluating(), held_out)
    tell(mode=mode, steps=steps, seconds=time.time() - began, held_out={"untrained": before} | scores)


def describe(given):
    name = torch.cuda.get_device_name() if IS_GPU else f"{torch.get_num_threads()} CPU threads"
    memory = torch.cuda.mem_get_info()[0] if IS_GPU else psutil.virtual_memory().available
    tell(device=name, is_gpu=IS_GPU, gb=round(memory / 1e9), torch=torch.__version__)


if __name__ == "__main__":
    commands = {"describe": describe, "time": time_preset, "train": train}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", choices=commands)
    parser.add_argument("preset", nargs="?")
    parser.add_argument("--modes", nargs="+")
    parser.add_argument("--lock")
    parser.add_argument("--backend", default="inductor")
    parser.add_argument("--steps", type=int)
    parser.add_argument("--until", type=float)
    given = parser.parse_args()
    tune_host()
    commands[given.command](given)
