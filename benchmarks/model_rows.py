"""The work that `models.py` times, on random weights and inputs, and what it costs in the authors' code."""

import functools
import tempfile
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import safetensors.torch
import torch

from frameloom.fields import with_fields
from frameloom.models.catalog import preset
from frameloom.models.layers.vgg import VGG16
from frameloom.models.p2p import model as p2p
from frameloom.models.p2p.network import roll_out
from frameloom.models.tensors import autocast, place
from frameloom.training.trainer import Trainer, new_model


class Row(NamedTuple):
    prepare: Callable
    """Given a device, a precision and whether to compile: the work."""
    authors_units: float
    goal: float
    authors_gb: float | None = None


def step(name, batch_size, length=None, kept=None):
    """One whole optimiser step of the preset's first stage. P2P's random length and skipped frames are fixed."""

    def prepare(device, precision, compiled):
        changes = {"batch_size": batch_size, "precision": precision}
        if kept:
            changes |= {"model.min_length": length, "model.max_length": length}
            p2p.kept_steps = lambda *_: np.linspace(1, length - 1, kept).round().astype(int).tolist()
        with tempfile.TemporaryDirectory() as folder:
            if has_vgg := hasattr(preset(name), "vgg"):
                safetensors.torch.save_file(VGG16().state_dict(), f"{folder}/model.safetensors")
            config = with_fields(preset(name), changes | ({"vgg": folder} if has_vgg else {}))
            trainer = Trainer(config, new_model(config), device, compiled=compiled)
            _ = has_vgg and trainer.model.vgg
        spec, rng = config.stages()[0].clips, np.random.default_rng(0)
        if spec.kind == "skeleton":
            batch = rng.standard_normal((batch_size, spec.length, 17, 3), np.float32)
        else:
            batch = rng.integers(0, 256, (batch_size, spec.length, *spec.size, 3), np.uint8)
        if device.type == "meta":  # it only counts operations, and has no AdamW kernel
            for optimizer in trainer.optimizers.values():
                optimizer.step = lambda *_: None
        return functools.partial(trainer.step, 0, batch)

    return prepare


def using(name, make_work):
    def prepare(device, precision, compiled):
        model = place(new_model(preset(name)), device).eval().requires_grad_(False)
        for module in model.compilable() if compiled else ():
            module.compile()

        def pictures(count, height, width):
            return torch.rand(count, height, width, 3).to(device).movedim(-1, 1)

        def computing(function):
            return torch.no_grad()(autocast(precision, device)(function))

        return computing(computing(make_work)(model, pictures))

    return prepare


def sampling(model, pictures):
    (start, end), noise = model.to_network(pictures(2, 64, 64)).split(1), torch.randn(100, 1, 29, 10).to(model.device)
    return lambda: roll_out(model, start, end, noise)


def animating(model, pictures):
    """As `animate` does: the still is studied once, and the driver's frames go sixteen at a time."""
    still, driver = pictures(1, 64, 64), pictures(16, 64, 64)
    source = model.source(still, model.detector(still))
    return lambda: model.frames(source, model.detector(driver))


def interpolating(factor):
    def make_work(model, pictures):
        first, last = pictures(2, 256, 448).split(1)
        return lambda: model.between(first, last, [part / factor for part in range(1, factor)])

    return make_work


def rendering(model, pictures):
    scene, (first, last) = model.scene, pictures(2, 256, 256).split(1)
    volume, matrix = scene.encoder(first), scene.between(first, last)
    return lambda: scene.picture(scene.move(volume, matrix))


def middle_frame(model, pictures):
    first, last = pictures(2, 256, 256).split(1)
    return lambda: model.scene.picture(model.moment(model.change(first, last), 0.5))


ROWS = {
    "p2p-mnist-step": Row(step("p2p-mnist", 16, 12, 7), 72, 4, 1.1),
    "p2p-weizmann-step": Row(step("p2p-weizmann", 8, 15, 10), 135, 4, 2.0),
    "p2p-human36m-step": Row(step("p2p-human36m", 32, 27, 19), 108, 4, 1.5),
    "p2p-mnist-100x30": Row(using("p2p-mnist", sampling), 282, 4),
    "monkeynet-shapes-step": Row(step("monkeynet-shapes", 16), 37, 2.5, 1.2),
    "monkeynet-actions-step": Row(step("monkeynet-actions", 8), 46, 2.5),
    "monkeynet-16-frames": Row(using("monkeynet-actions", animating), 16 * 2.5, 7),
    "bmbc-x2": Row(using("bmbc-vimeo90k", interpolating(2)), 167, 3, 1.2),
    "bmbc-x8": Row(using("bmbc-vimeo90k", interpolating(8)), 1167, 6, 1.2),
    "videoae-frame": Row(using("videoae-realestate10k", rendering), 14, 2.5, 0.7),
    "videoae-step": Row(step("videoae-realestate10k", 1), 683, 2.5, 4.6),
    "videoae4d-middle-frame": Row(using("videoae4d-hmdb51", middle_frame), 38, 2.5, 0.7),
}
