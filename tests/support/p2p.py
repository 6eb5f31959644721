"""Miniature Point-to-Point models in float64, and inputs for them."""

import torch

from frameloom.fields import with_fields
from frameloom.models.catalog import preset
from frameloom.training.trainer import new_model

SVG = {"descriptor": False, "alpha_cpc": 0, "p_skip": 0}


def small(network, **settings):
    settings = {"network": network, "beta": 0.1, "alpha_align": 0.5} | settings
    model = new_model(with_fields(preset("p2p-tiny"), {f"model.{key}": value for key, value in settings.items()}))
    generator = torch.Generator().manual_seed(0)
    with torch.no_grad():  # layers that start at or near zero would hide what lies behind them
        for parameter in model.parameters():
            parameter.add_(0.1 * torch.randn(parameter.shape, generator=generator))
    return model.double()


def clips_for(model, batch=3, length=7, seed=0):
    frame = (17, 3) if model.skeleton else (3, 64, 64)
    return torch.rand(batch, length, *frame, dtype=torch.float64, generator=torch.Generator().manual_seed(seed))


def gradients(model, objectives):
    found = {}
    for update in model.config.stages()[0].updates:
        parameters = [p for part in update.parts for p in model.get_submodule(part).parameters()]
        parts = torch.autograd.grad(objectives[update.name], parameters, retain_graph=True)
        found[update.name] = torch.cat([part.flatten() for part in parts])
    return found
