"""Counts a training step's arithmetic, operations and memory on meta tensors, which takes seconds and needs no GPU.

    python benchmarks/count.py PRESET...

Memory is the most that tensors hold at once. A GPU also needs room for its kernels' workspace and for fragments.
"""

import argparse
import weakref
from unittest import mock

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from torch.utils.flop_counter import flop_registry

from frameloom.models.catalog import preset
from frameloom.models.contract import PerceptualModel
from frameloom.models.layers.vgg import VGG16
from frameloom.training.timeline import timeline
from frameloom.training.trainer import Trainer

META = torch.device("meta")
STEPS = 4
FLOPS, BYTES, LAUNCH = 20e12, 600e9, 10e-6
"""What a 24 GB GPU is assumed to sustain in a second, and the seconds that starting an operation takes."""


class Traffic(TorchDispatchMode):
    """The operations that are not views, their arithmetic, the bytes that they move, and those that are alive."""

    def __init__(self):
        super().__init__()
        self.operations = self.flops = self.moved = self.peak = 0
        self.alive = {}

    def hold(self, tensors):
        for storage in (tensor.untyped_storage() for tensor in tensors):
            if id(storage) not in self.alive:
                self.alive[id(storage)] = storage.nbytes()
                weakref.finalize(storage, self.alive.pop, id(storage))
        self.peak = max(self.peak, sum(self.alive.values()))

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = None if "fused_adam" in str(function) else function(*args, **(kwargs or {}))  # no meta kernel
        tensors = [one for one in tree_leaves((args, kwargs, result)) if isinstance(one, torch.Tensor) and one.is_meta]
        if tensors and not function.is_view:
            self.operations += 1
            if formula := flop_registry.get(function.overloadpacket):
                self.flops += formula(*args, **(kwargs or {}), out_val=result)
            self.moved += sum(min(one.nbytes, one.untyped_storage().nbytes()) for one in tensors)
            self.hold(tensors)
        return result


def count(name):
    config = preset(name)
    with META:
        model, vgg = config.build(), VGG16().requires_grad_(False)
    trainer, seconds = Trainer(config, model, META), 0
    print(f"{name}: {sum(parameter.numel() for parameter in model.parameters()):,} parameters")
    for stage, steps in timeline(config):
        shape = stage.batch_size, stage.clips.length, *stage.clips.size[::-1], 3
        with mock.patch.object(PerceptualModel, "vgg", vgg), Traffic() as own:
            own.hold(trainer.state().values())
            for step in steps[:STEPS]:
                trainer.step(step, torch.empty(shape, dtype=torch.uint8, device=META))
        work, moved, operations = (total / STEPS for total in (own.flops, own.moved, own.operations))
        seconds += len(steps) * (work / FLOPS + moved / BYTES + operations * LAUNCH)
        print(
            f"  {stage.name}: {len(steps):,} steps of {work / 1e9:,.0f} GFLOP, {moved / 1e9:.0f} GB moved and "
            f"{operations:,.0f} operations; {own.peak / 1e9:.1f} GB at most"
        )
    print(f"  {seconds / 3600:.1f} hours, if arithmetic, memory and launches do not overlap")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("presets", nargs="+")
    for name in parser.parse_args().presets:
        count(name)
