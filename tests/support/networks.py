"""Every distinct network of the catalogue, shrunk, and a record of what each one computes.

To record again after a deliberate change, run `python -m support.networks` in `tests/`.
"""

import contextlib
import functools
import json
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from torch import nn

from frameloom.fields import fields_of, with_fields
from frameloom.models.bmbc.config import SmallConfig
from frameloom.models.catalog import presets
from frameloom.models.contract import PerceptualModel
from frameloom.models.layers import vgg
from frameloom.training.timeline import timeline
from frameloom.training.trainer import Trainer, new_model

from .calls import stored_call
from .models import random_clips, stirred
from .moving import pan

RECORD = Path(__file__).parents[1] / "training/networks.json"
STEPS, VALUES = 3, 96
# fmt: off
LIMITS = {
    "steps": 20, "batch_size": 3, "crop": 32, "frames": 3, "perceptual_size": 16, "size": 32, "width": 4,
    "code": 8, "latent": 4, "lstm": 8, "min_length": 4, "max_length": 5,
    "motion_size": 32, "keypoints": 3, "max_width": 8, "motion_depth": 3, "depth": 3, "residual_blocks": 1,
    "critic_blocks": 2, "critic_width": 4, "predictor_width": 8,
    "widths": (4, 6, 8), "radii": (1, 2), "dense": (8, 4), "refiner": (4, 4), "dilations": (1, 2), "convolutions": 2,
    "unit": 4, "context": 4, "layers": 2, "growth": 4, "filter.blocks": 2, "flow_channels": 32,
    "model.blocks": (1, 2, 1, 1), "base.blocks": (1,) * 4,
}
"""The most that a setting may be, by the end of its name."""
# fmt: on


def shrunk(config):
    fields = fields_of(config)
    changes = {
        name: limit if isinstance(limit, tuple) else min(value, limit)
        for name, value in fields.items()
        for ending, limit in LIMITS.items()
        if f".{name}".endswith(f".{ending}") and value is not None
    }
    if config.family == "p2p":
        changes["model.size"] = 64  # as recorded
    if "model.motion_size" in fields and fields["model.motion_size"] < fields["model.size"]:
        changes["model.motion_size"] = changes["model.size"] // 2
    return with_fields(config, changes)


def _distinct():
    """Presets share a network if their models' settings agree in every word, and in what is switched off or zero."""
    found = {}
    for name, preset in presets().items():
        settings = [value for key, value in fields_of(preset.config).items() if key.startswith(("model.", "base."))]
        switches = tuple(value if isinstance(value, str) else bool(value) for value in settings)
        found.setdefault((type(preset.config), switches), (name, shrunk(preset.config)))
    return dict(found.values())


NETWORKS = _distinct()


@functools.cache
def _narrow_vgg(device, dtype):
    with mock.patch.object(vgg, "STAGES", [(4, count) for _, count in vgg.STAGES]), torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        network = vgg.VGG16()
        for layer in network.features:
            if isinstance(layer, nn.Conv2d):
                nn.init.kaiming_normal_(layer.weight)
    return network.to(device, dtype).requires_grad_(False)


@contextlib.contextmanager
def narrow_vgg():
    """The perceptual loss on a shrunk, seeded VGG, in the model's own precision."""
    own = property(lambda model: _narrow_vgg(model.device, next(model.parameters()).dtype))
    with mock.patch.object(PerceptualModel, "vgg", own):
        yield


@contextlib.contextmanager
def precise(config):
    """A stirred model and its dtype: float64, since fp32's rounding flips ReLUs and can move a gradient by 0.3%."""
    dtype = torch.float32 if isinstance(config, SmallConfig) else torch.float64  # its search has fp32 constants
    with narrow_vgg(), mock.patch.object(torch.Tensor, "float", lambda values: values.to(dtype)):
        yield stirred(config, 0.02).to(dtype), dtype


def lively(config):
    """With enough noise on its weights that the input reaches the output, and is not clamped to black there."""
    model, generator = new_model(config), torch.Generator().manual_seed(0)
    for name, parameter in model.named_parameters():
        if parameter.ndim > 1:
            parameter.data += torch.randn(parameter.shape, generator=generator) / parameter[0].numel() ** 0.5
        elif name.endswith("renderer.out.bias"):
            parameter.data += 0.5
    return model


def predicted(model):
    """The stored call, on moving textures or on random poses."""
    inputs, params = stored_call(model)
    for name, array in inputs.items():
        if array.dtype == np.uint8:
            inputs[name] = pan(len(array) if array.ndim == 4 else 1, *array.shape[-3:-1]).reshape(array.shape)
        else:
            inputs[name] = np.random.default_rng(0).normal(size=array.shape).astype(array.dtype)
    return model.predict(inputs, params)


def _clips(spec, count, step):
    if spec.kind == "skeleton":
        return random_clips(spec, count, step)
    return np.stack([pan(spec.length, *spec.size[::-1], step=1, seed=[step, row]) for row in range(count)])


@narrow_vgg()
def measured(config):
    """Values from all over a seeded model's outputs, and its loss terms in the first steps of each stage."""
    found = {}
    for name, array in predicted(lively(config).eval()).items():
        found[f"output/{name}"] = np.random.default_rng(0).choice(array.ravel(), VALUES).tolist()
    for stage, steps in timeline(config):
        # Afresh: Adam turns rounding into drift of the biases before a batch norm, which a later stage would see.
        trainer = Trainer(config, stirred(config, 0.02).float(), torch.device("cpu"))
        for step in steps[:STEPS]:
            for name, term in trainer.step(step, _clips(stage.clips, stage.batch_size, step)).items():
                found.setdefault(f"{stage.name}/{name}", []).append(term.item())
    return found


if __name__ == "__main__":
    record = {name: measured(config) for name, config in NETWORKS.items()}
    rounded = json.loads(json.dumps(record), parse_float=lambda number: float(f"{float(number):.6g}"))
    RECORD.write_text(
        json.dumps(rounded).replace("], ", "],\n  ").replace("}, ", "},\n").replace(": {", ": {\n  ") + "\n"
    )
