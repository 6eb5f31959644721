"""Miniature Monkey-Nets in float64, and inputs for them."""

import torch
import torch.nn.functional as F

from frameloom.fields import with_fields
from frameloom.models.catalog import preset

from .models import stirred


def small(spread=0.03, **settings):
    changes = {key if "." in key else f"model.{key}": value for key, value in settings.items()}
    return stirred(with_fields(preset("monkeynet-tiny"), changes), spread)


def pictures(*lead, size=32, seed=0):
    coarse = torch.rand(*lead, 3, 6, 6, dtype=torch.float64, generator=torch.Generator().manual_seed(seed))
    return F.interpolate(coarse.flatten(0, -4), size, mode="bilinear").unflatten(0, lead)
