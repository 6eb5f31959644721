"""Miniature Point-to-Point models in float64, and inputs for them."""

import torch

from frameloom.fields import with_fields
from frameloom.models.catalog import preset

from .models import stirred

SVG = {"descriptor": False, "alpha_cpc": 0, "p_skip": 0}


def small(network, **settings):
    settings = {"network": network, "beta": 0.1, "alpha_align": 0.5} | settings
    return stirred(with_fields(preset("p2p-tiny"), {f"model.{key}": value for key, value in settings.items()}))


def clips_for(model, batch=3, length=7, seed=0):
    frame = (17, 3) if model.skeleton else (3, 64, 64)
    return torch.rand(batch, length, *frame, dtype=torch.float64, generator=torch.Generator().manual_seed(seed))
