"""A model that asks all of the contract, and batches without a dataset."""

from typing import ClassVar

import numpy as np
import torch
from torch import nn

from frameloom.clips.spec import ClipSpec
from frameloom.models.contract import Losses, VideoModel
from frameloom.models.spec import Plateau, Stage, TrainConfig, Update, linear_decay
from frameloom.training.trainer import new_model


class StagedConfig(TrainConfig):
    """A generator against a critic; then, on other clips in another batch size, a predictor on the frozen generator."""

    family: ClassVar[str] = "staged"
    poisoned_step: int | None = None

    def build(self):
        return Staged(self)

    def stages(self):
        rivals = (
            Update("generator", ("generator",), self.lr, linear_decay(0.5), max_grad_norm=0.5),
            Update("critic", ("critic",), 2 * self.lr, betas=(0.0, 0.99)),
        )
        predicting = Update("predictor", ("predictor",), self.lr, plateau=Plateau(steps_per_epoch=1, patience=0))
        return (
            Stage("adversarial", ClipSpec(length=2, size=(8, 8)), self.batch_size, rivals, share=2),
            Stage("predict", ClipSpec(length=4, size=(6, 6)), 3, (predicting,)),
        )

    def validation(self):
        raise NotImplementedError

    protocols = objective = search_space = validation


class Staged(VideoModel):
    def __init__(self, config):
        super().__init__(config)
        self.generator = nn.Sequential(nn.Conv2d(3, 3, 3, padding=1), nn.InstanceNorm2d(3, track_running_stats=True))
        self.critic, self.predictor = nn.Conv2d(3, 1, 3), nn.Conv2d(3, 3, 3, padding=1)
        self.poison = np.random.default_rng([config.seed, config.poisoned_step or 0, 0]).random()

    def losses(self, clips, stage, draws):
        drawn = draws.shared.random()
        made = self.generator(clips[:, 0] * drawn + draws.normal(*clips.shape[2:]))
        if self.config.poisoned_step and drawn == self.poison:
            made = made * torch.nan
        if stage == "predict":
            terms = {"predictor": (self.predictor(made) - clips[:, 3]).square().mean()}
        else:
            verdict = self.critic(made)
            critic = verdict.square().mean() + (1 - self.critic(clips[:, 1])).square().mean()
            terms = {"generator": (1 - verdict).square().mean(), "critic": critic}
        return Losses(terms, terms)

    score = preview = None


def random_clips(spec, count, seed=0):
    rng = np.random.default_rng(seed)
    if spec.kind == "skeleton":
        return rng.normal(size=(count, spec.length, 17, 3)).astype(np.float32)
    width, height = spec.size or (64, 64)
    return rng.integers(0, 256, (count, spec.length, height, width, 3), np.uint8)


def random_batches(stage, steps, rows):
    for step in steps:
        yield random_clips(stage.clips, stage.batch_size, step)[rows.start : rows.stop]


def stirred(config, spread=0.1):
    """The model in float64, with noise on its weights: layers that start at zero would hide what lies behind them."""
    model, generator = new_model(config), torch.Generator().manual_seed(0)
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.add_(spread * torch.randn(parameter.shape, generator=generator))
    return model.double()


def gradients(model, objectives):
    """Of each objective of the first stage, for the parts that it trains."""
    found = {}
    for update in model.config.stages()[0].updates:
        parameters = [p for part in update.parts for p in model.get_submodule(part).parameters()]
        parts = torch.autograd.grad(objectives[update.name], parameters, retain_graph=True)
        found[update.name] = torch.cat([part.flatten() for part in parts])
    return found
