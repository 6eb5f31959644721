"""The authors' tensors as one of our models, by its family's `Layout`."""

import contextlib
from collections.abc import Mapping

import torch

from ..errors import UserError
from ..fields import with_fields
from ..models.catalog import preset
from ..models.contract import VideoModel
from ..models.published import Layout, Shape
from ..models.spec import TrainConfig
from .torch_files import Saved
from .trainer import new_model

COUNTER = ".num_batches_tracked"
"""Batch norms have it since PyTorch 0.4.1, and nothing here reads it."""


def converted(saved: Saved, layout: Layout, config: TrainConfig) -> VideoModel:
    """In evaluation mode. `config` is one for which `misfits` finds none."""
    model = new_model(config)
    for name, tensor in model.state_dict().items():
        if sources := [source for source in layout.sources(name) or () if source in saved.tensors]:
            pieces = [saved.tensors[source] for source in sources]
            tensor.copy_((torch.cat(pieces) if pieces[1:] else pieces[0]).detach().reshape(tensor.shape))
            if not tensor.isfinite().all():
                raise UserError(f"{' or '.join(sources)} is not finite, so the training that saved it had diverged.")
    return model.eval()


def stored_shapes(layout: Layout, config: TrainConfig) -> dict[str, Shape]:
    """What the authors' files of this network hold."""
    with torch.device("meta"):  # a file's settings may ask for any size
        ours = config.build().state_dict()
    shapes: dict[str, Shape] = {}
    for name, tensor in ours.items():
        if (sources := layout.sources(name)) is None:
            raise UserError(f"With these settings the network has {name}, which the authors' does not.")
        piece = (len(tensor) // len(sources), *tensor.shape[1:]) if sources[1:] else tuple(tensor.shape)
        shapes |= dict.fromkeys(sources, layout.stored_shape(piece))
    return shapes


def misfits(saved: Saved, layout: Layout, config: TrainConfig) -> list[str]:
    """A sentence for each kind of difference between the files and the network."""
    wanted = stored_shapes(layout, config)
    held = {name: tuple(tensor.shape) for name, tensor in saved.tensors.items() if name not in layout.unused}
    kinds = {
        "Unknown": [name for name in held if name not in wanted],
        "Missing": [name for name in wanted if name not in held and not name.endswith(COUNTER)],
        "Wrong shape": [
            f"{name} is {_shown(held[name])} in place of {_shown(shape)}"
            for name, shape in wanted.items()
            if held.get(name, shape) != shape
        ],
    }
    return [
        f"{kind}: {', '.join(names[:3])}{f' and {len(names) - 3} more' * (len(names) > 3)}."
        for kind, names in kinds.items()
        if names
    ]


def fitting_presets(saved: Saved, layouts: Mapping[str, Layout]) -> list[str]:
    fitting = []
    for name, layout in layouts.items():
        with contextlib.suppress(UserError):
            if not misfits(saved, layout, with_fields(preset(name), layout.settings(saved.entries))):
                fitting.append(name)
    return fitting


def _shown(shape: Shape) -> str:
    return "×".join(map(str, shape)) or "one number"
