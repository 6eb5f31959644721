"""Frameloom's clips in a plain Ray Train loop: `python examples/ray_trainer.py DATASET`"""

import sys
import tempfile

import ray.train
import torch
from ray.train.torch import TorchTrainer, prepare_model

import frameloom
from frameloom.clips.spec import ClipSpec


def loop() -> list[str]:
    network, lines = prepare_model(torch.nn.Conv2d(3, 3, 3, padding=1)), []
    optimizer = torch.optim.Adam(network.parameters(), 0.01)
    for batch in ray.train.get_dataset_shard("train").iter_torch_batches(batch_size=8):
        first, second = (batch["clip"].movedim(-1, 2) / 255).unbind(1)  # from uint8 B×T×H×W×3
        loss = (network(first) - second).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        lines.append(f"step {batch['step'][0]}: brightness {batch['clip'].double().mean():.4f}, loss {loss:.4f}")
    return lines


clips = frameloom.open_dataset(sys.argv[1]).clips(ClipSpec(length=2, size=(32, 32), mirror=True))
with tempfile.TemporaryDirectory() as storage:
    trainer = TorchTrainer(
        loop,
        datasets={"train": clips.to_ray(seed=0, batch_size=8, steps=200)},
        scaling_config=ray.train.ScalingConfig(num_workers=1),
        run_config=ray.train.RunConfig(storage_path=storage),
    )
    print("\n".join(trainer.fit().return_value))
