"""One step of each stage of every network, as one member of a team: `python -m support.teamwork FOLDER RANK DEVICE`."""

import os
import subprocess
import sys
from pathlib import Path
from unittest import mock

import safetensors.torch
import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn

from frameloom.models.layers.norms import TeamBatchNorm
from frameloom.models.tensors import to_float
from frameloom.training.timeline import rows_of, timeline
from frameloom.training.trainer import Trainer, new_model

from .models import StagedConfig, random_batches
from .networks import NETWORKS, precise


def batch_norm_aside():
    """With its running statistics, batch norm treats each clip by itself."""

    def forward(norm, features, groups=1):
        return F.batch_norm(features, norm.running_mean, norm.running_var, norm.weight, norm.bias)

    return mock.patch.object(TeamBatchNorm, "forward", forward)


def batch_norms(model):
    return [part for part in model.modules() if isinstance(part, nn.BatchNorm2d)]


def one_step_of_each_stage(config, device, micro_batch=None):
    found = {}
    for stage, steps in timeline(config):
        with precise(config) as (model, dtype):
            trainer = Trainer(config, model, device, micro_batch=micro_batch)
            rows = rows_of(trainer.group.rank, trainer.group.size, stage.batch_size)
            clips = to_float(torch.tensor(next(random_batches(stage, steps, rows))))
            terms = trainer.step(steps[0], clips.to(device, dtype))
        found[f"{stage.name}/terms"] = torch.stack(list(terms.values()))
        if norms := batch_norms(model):
            running = [values for norm in norms for values in (norm.running_mean, norm.running_var)]
            found[f"{stage.name}/running statistics"] = torch.cat(running)
        for update in stage.updates:
            gradients = trainer.optimizers[update.name].gradients
            found[f"{stage.name}/{update.name}"] = torch.cat([gradient.flatten() for gradient in gradients])
    return {name: values.cpu() for name, values in found.items()}


def gradients_and_terms(device):
    # Of three clips, one worker gets one. Not so for `Staged`: InstanceNorm2d's gradient is wrong for a lone picture.
    configs = {name: config.model_copy(update={"batch_size": 3}) for name, config in NETWORKS.items()}
    configs["staged"] = StagedConfig(steps=9, batch_size=5, lr=0.01)
    if device.type == "cuda":  # only batch norm is shared in another way there
        configs = {name: config for name, config in configs.items() if batch_norms(new_model(config))}
    found = {name: one_step_of_each_stage(config, device) for name, config in configs.items()}
    # That worker is also a clip short of a second pass. Without one, the other's batch norm would wait for ever.
    one_step_of_each_stage(configs["monkeynet-tiny"], device, micro_batch=1)
    with batch_norm_aside():
        micro_batch = 1 if dist.is_initialized() else None
        found["micro-batches"] = one_step_of_each_stage(configs["monkeynet-tiny"], device, micro_batch)
    return {f"{name}/{key}": values for name, own in found.items() for key, values in own.items()}


def assert_two_workers_equal_one(folder, device):
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    command, tests = [sys.executable, "-m", "support.teamwork", str(folder)], Path(__file__).parents[1]
    workers = [subprocess.Popen([*command, str(rank), device], cwd=tests, env=environment) for rank in range(2)]
    try:
        alone = gradients_and_terms(torch.device(device))
        assert [worker.wait(120) for worker in workers] == [0, 0]
    finally:
        for worker in workers:
            worker.kill()
    first, second = (safetensors.torch.load_file(folder / f"{rank}.safetensors") for rank in range(2))
    assert first.keys() == alone.keys()
    for name, expected in alone.items():
        assert torch.equal(first[name], second[name]), name
        assert (first[name] - expected).norm() < 1e-4 * expected.norm(), name


if __name__ == "__main__":
    folder, rank = sys.argv[1], int(sys.argv[2])
    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{folder}/store", world_size=2, rank=rank)
    safetensors.torch.save_file(gradients_and_terms(torch.device(sys.argv[3])), f"{folder}/{rank}.safetensors")
    dist.destroy_process_group()
