"""Frameloom's clips in a plain PyTorch loop: `python examples/torch_loop.py DATASET`"""

import sys

import torch
from torch.utils.data import DataLoader

import frameloom
from frameloom.clips.spec import ClipSpec

if __name__ == "__main__":  # spawned workers import this file
    clips = frameloom.open_dataset(sys.argv[1]).clips(ClipSpec(length=2, size=(32, 32), mirror=True))
    batches = clips.to_torch(seed=0, batch_size=8, steps=20)

    network = torch.nn.Conv2d(3, 3, 3, padding=1)
    optimizer = torch.optim.Adam(network.parameters(), 0.01)
    for step, batch in enumerate(DataLoader(batches, batch_size=None, num_workers=2, multiprocessing_context="spawn")):
        first, second = (batch.movedim(-1, 2) / 255).unbind(1)  # from uint8 B×T×H×W×3
        loss = (network(first) - second).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        print(f"step {step}: brightness {batch.double().mean():.4f}, loss {loss:.4f}")
