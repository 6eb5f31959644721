"""Checkpoints as the papers' authors saved them."""

import argparse
from collections import OrderedDict, defaultdict
from unittest import mock

import torch


def by_entry(tensors):
    """`entry/key` names as the state dictionaries of a checkpoint."""
    entries = defaultdict(OrderedDict)
    for name, tensor in tensors.items():
        entry, key = name.split("/")
        entries[entry][key] = tensor
    return dict(entries)


def save_on_a_gpu(value, path, *, legacy=True):
    """Tagged for CUDA, and by default in the format from before PyTorch 1.6."""
    with mock.patch("torch.serialization.location_tag", return_value="cuda:0"):
        torch.save(value, path, _use_new_zipfile_serialization=not legacy)
    return str(path)


def adam_state():
    moments = {"step": 7, "exp_avg": torch.ones(3), "exp_avg_sq": torch.ones(3)}
    return {"state": {140213: moments}, "param_groups": [{"lr": 2e-4, "betas": (0.5, 0.999), "params": [140213]}]}


def p2p_arguments(**changes):
    usual = {"dataset": "mnist", "backbone": "dcgan", "image_width": 64, "n_past": 1, "last_frame_skip": False}
    return argparse.Namespace(optimizer=torch.optim.Adam, **usual | changes)
