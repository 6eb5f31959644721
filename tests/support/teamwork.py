"""One step of each stage of every network, as one member of a team: `python -m support.teamwork FOLDER RANK`."""

import sys

import safetensors.torch
import torch
import torch.distributed as dist
from torch import nn

from frameloom.models.tensors import to_float
from frameloom.training.timeline import rows_of, timeline
from frameloom.training.trainer import Trainer

from .models import StagedConfig, random_batches
from .networks import NETWORKS, precise


def gradients_and_terms():
    found = {}
    # Of three clips, one worker gets one. Not so for `Staged`: InstanceNorm2d's gradient is wrong for a lone picture.
    configs = {name: config.model_copy(update={"batch_size": 3}) for name, config in NETWORKS.items()}
    for name, config in (configs | {"staged": StagedConfig(steps=9, batch_size=5, lr=0.01)}).items():
        for stage, steps in timeline(config):
            with precise(config) as (model, dtype):
                trainer = Trainer(config, model, torch.device("cpu"))
                rows = rows_of(trainer.group.rank, trainer.group.size, stage.batch_size)
                clips = to_float(torch.tensor(next(random_batches(stage, steps, rows))))
                terms = trainer.step(steps[0], clips.to(dtype))
            found[f"{name}/{stage.name}/terms"] = torch.stack(list(terms.values()))
            if norms := [part for part in model.modules() if isinstance(part, nn.BatchNorm2d)]:
                running = [values for norm in norms for values in (norm.running_mean, norm.running_var)]
                found[f"{name}/{stage.name}/running statistics"] = torch.cat(running)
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
