"""A model that asks all of the contract, and batches without a dataset."""

from typing import ClassVar

import numpy as np
import torch
from torch import nn

from frameloom.clips.spec import ClipSpec
from frameloom.models.contract import Losses, VideoModel
from frameloom.models.schedules import linear_decay
from frameloom.models.spec import Stage, TrainConfig, Update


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
        return (
            Stage("adversarial", ClipSpec(length=2, size=(8, 8)), self.batch_size, rivals, share=2),
            Stage("predict", ClipSpec(length=4, size=(6, 6)), 3, (Update("predictor", ("predictor",), self.lr),)),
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

    score = preview = predict = example = None


def random_clips(spec, count, seed=0):
    rng = np.random.default_rng(seed)
    if spec.kind == "skeleton":
        return rng.normal(size=(count, spec.length, 17, 3)).astype(np.float32)
    width, height = spec.size or (64, 64)
    return rng.integers(0, 256, (count, spec.length, height, width, 3), np.uint8)


def random_batches(stage, steps, rows):
    for step in steps:
        yield random_clips(stage.clips, stage.batch_size, step)[rows.start : rows.stop]
