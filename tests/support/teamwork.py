"""One step of each stage of every tiny model, as one member of a team: `python -m support.teamwork FOLDER RANK`."""

import sys

import safetensors.torch
import torch
import torch.distributed as dist

from frameloom.models.catalog import presets
from frameloom.models.layers.norms import TeamBatchNorm
from frameloom.models.tensors import to_float
from frameloom.training.timeline import rows_of, timeline
from frameloom.training.trainer import Trainer

from .models import StagedConfig, random_batches, stirred

TINY = {name: preset.config for name, preset in presets().items() if name.endswith("-tiny")}


def gradients_and_terms():
    found = {}
    for name, config in (TINY | {"staged": StagedConfig(steps=9, batch_size=5, lr=0.01)}).items():
        config = config.model_copy(update={"batch_size": 5})  # two workers get two clips and three
        for stage, steps in timeline(config):
            model = stirred(config, 0.02)
            # Batch statistics amplify rounding until ReLUs flip, so models that share them are compared in float64.
            dtype = torch.float64 if any(isinstance(part, TeamBatchNorm) for part in model.modules()) else torch.float32
            model.to(dtype)
            trainer = Trainer(config, model, torch.device("cpu"))
            rows = rows_of(trainer.team.rank, trainer.team.size, stage.batch_size)
            terms = trainer.step(steps[0], to_float(torch.tensor(next(random_batches(stage, steps, rows)))).to(dtype))
            found[f"{name}/{stage.name}/terms"] = torch.stack(list(terms.values()))
            for update in stage.updates:
                gradients = trainer.optimizers[update.name].gradients
                found[f"{name}/{stage.name}/{update.name}"] = torch.cat([gradient.flatten() for gradient in gradients])
    return found


if __name__ == "__main__":
    folder, rank = sys.argv[1], int(sys.argv[2])
    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{folder}/store", world_size=2, rank=rank)
    safetensors.torch.save_file(gradients_and_terms(), f"{folder}/{rank}.safetensors")
    dist.destroy_process_group()
