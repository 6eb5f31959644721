"""The Video Autoencoder behind the model contract."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ...errors import UserError
from ..contract import Draws, Losses, Scores
from ..layers.hub import load_into
from ..layers.losses import wasserstein
from ..spec import Protocol
from .config import CRITIC, FROZEN, SCENE, VideoAEConfig
from .network import VoxelEncoder, critic
from .viewer import Viewer, score_frames


class VideoAutoencoder(Viewer):
    config: VideoAEConfig

    def __init__(self, config: VideoAEConfig) -> None:
        super().__init__(config)
        self.can_widen = not self.scene.paints and config.model.critic == "none"
        if config.model.critic != "none":
            self.critic = critic(config.model)

    def prepare(self, training_data: Iterable[np.ndarray]) -> None:
        settings = self.config.model
        if settings.trunk:
            if not isinstance(self.scene.encoder, VoxelEncoder):
                raise UserError("Only the `voxels` network starts from a ResNet-50: leave --model.trunk empty.")
            load_into(self.scene.encoder.trunk, settings.trunk)

    def compilable(self) -> Iterator[nn.Module]:
        """Not the critic: its gradient penalty is differentiated twice, which compiled code cannot be."""
        return self.scene.children()

    def losses(self, clips: Tensor, stage: str, draws: Draws) -> Losses:
        """For B×T×3×H×W clips, with the paper's weights: L = 10·L_1 + 0.1·L_perc + L_cons + 0.01·L_adv.

        L_1 = mean|Î_k − I_k|. L_cons = mean|U_k − E(I_k)|, where U_0 = E(I_0) and U_k is U_k−1 moved by the pose from
        I_k−1 to I_k. L_perc is `VGG16.loss`, and L_adv is from `wasserstein`.
        """
        settings, scene, (count, length) = self.config.model, self.scene, clips.shape[:2]
        frames = clips.flatten(0, 1)
        # Every frame is encoded once, and all poses come from one batch: from the first frame, then step by step.
        chained = bool(settings.consistency_weight)
        sources = torch.cat([clips[:, :1].expand_as(clips), clips[:, 1 : length - 1 if chained else 1]], 1)
        targets = torch.cat([clips, clips[:, 2 : length if chained else 2]], 1)
        matrices = scene.between(sources.flatten(0, 1), targets.flatten(0, 1)).unflatten(0, (count, -1))
        views = scene.transform(scene.encoder(clips[:, 0]), matrices[:, :length])
        made = scene.renderer(views)

        terms = {"pixel": F.l1_loss(made, frames)}
        if settings.perceptual_weight:
            side = self.config.perceptual_size
            terms["perceptual"] = self.vgg.loss(made, self.vgg.targets(frames, side), side)
        if chained:
            carried = [views.unflatten(0, (count, length))[:, 1]]
            for step in matrices[:, length:].unbind(1):
                carried.append(scene.move(carried[-1], step))
            # As in the authors' code, the later frames have batch statistics of their own, apart from the first's.
            volumes = scene.encoder(clips[:, 1:].flatten(0, 1)).unflatten(0, (count, -1)).unbind(1)
            terms["consistency"] = torch.stack([*map(F.l1_loss, carried, volumes)]).mean()
        others = {}
        if settings.critic != "none":
            terms["adversarial"], others[CRITIC] = wasserstein(self.critic, made, frames, draws.uniform(length))
        total = torch.stack([getattr(settings, f"{name}_weight") * term for name, term in terms.items()]).sum()
        return Losses({SCENE: total, **others}, terms | others)

    def score(self, clips: Tensor, protocol: Protocol, draws: Draws) -> Mapping[str, Scores]:
        scores = score_frames(self._predictions(clips), clips, slice(1, None))
        places = torch.stack(
            [torch.stack([camera[:3, 3] for _, camera in self.scene.tracked([clip])]) for clip in clips]
        )
        straight = torch.arange(clips.shape[1], device=clips.device)[:, None].expand_as(places)
        return scores | {"model": replace(scores["model"], path=places), "straight path": Scores({}, path=straight)}

    def preview(self, clips: Tensor, draws: Draws) -> Mapping[str, Tensor]:
        made = torch.cat([clips[:, :1], self._predictions(clips)["model"]], 1)
        rows, every = {"truth": clips, "model": made, "copy": clips[:, :1].expand_as(clips)}, -(-clips.shape[1] // 8)
        return {name: frames[:, ::every] for name, frames in rows.items()}

    def _predictions(self, clips: Tensor) -> dict[str, Tensor]:
        """Of every frame but the first, which is given."""
        with self._computing():
            volumes = self.scene.followed(self.scene.encoder(clips[:, 0]), clips.unbind(1))
            made = torch.stack([*map(self.scene.picture, volumes)], 1)
        return {"model": made[:, 1:], "copy": clips[:, :1], FROZEN: made[:, :1]}
