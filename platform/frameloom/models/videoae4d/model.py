"""The 4D Video Autoencoder behind the model contract."""

import functools
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, groupby, repeat
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ...clips.footage import Frame
from ...errors import UserError
from ..contract import Draws, Losses, Scores, VideoModel, between_ends
from ..spec import Protocol
from ..videoae.network import ANCHOR_EVERY
from ..videoae.viewer import Viewer, score_frames
from .config import FLOW, PHASES, RECONSTRUCTION, VideoAE4DConfig
from .losses import saliency, weighted_errors
from .network import PlaneCorrection, PlaneFlow, VoxelCorrection, VoxelFlow


class Change(NamedTuple):
    """All that is computed once for a pair of frames."""

    volume: Tensor
    """The first frame's."""
    pose: Tensor
    flow: Tensor
    aspect: float | None


class VideoAutoencoder4D(Viewer):
    config: VideoAE4DConfig

    def __init__(self, config: VideoAE4DConfig) -> None:
        super().__init__(config)
        is_voxels, channels = config.base.network == "voxels", self.scene.channels
        self.flow = VoxelFlow(channels) if is_voxels else PlaneFlow(config.model)
        self.correction = VoxelCorrection(channels) if is_voxels else PlaneCorrection(config.model.flow_channels)

    def prepare(self, training_data: Iterable[np.ndarray]) -> None:
        raise UserError("This model is built on a trained videoae model: give --init-from models:/NAME/latest.")

    def start_from(self, other: VideoModel) -> None:
        if isinstance(other, VideoAutoencoder4D):
            super().start_from(other)
        else:
            self.scene.load_state_dict(other.get_submodule("scene").state_dict())

    def losses(self, clips: Tensor, stage: str, draws: Draws) -> Losses:
        """For B×T×3×H×W clips: L_rec over pairs of frames, plus L_int over middle frames, which get half the flow."""
        settings, scene, length = self.config.model, self.scene, clips.shape[1]
        has_phases = settings.phases and settings.rung >= 3
        phase = draws.choice(lambda own: PHASES[own.key[-1] % len(PHASES)]) if has_phases else None
        frames = (clips.flip(1) if phase == "backwards" else clips).unbind(1)
        # The frozen base costs far more than the flow, so each frame's part is computed once, and only if needed.
        volume = functools.cache(lambda i: scene.encoder(frames[i]))
        pose = functools.cache(lambda i, j: scene.trajectory(frames[i], frames[j]))
        seen = functools.cache(lambda i, j: scene.move(volume(i), scene.matrix(pose(i, j))))

        errors: dict[str, list[Tensor]] = defaultdict(list)
        if phase in (None, "pairs"):
            drawn = draws.choice(lambda own: frozenset(own.shared.choice(length**2, settings.pairs, False).tolist()))
            for j, pairs in groupby(sorted(divmod(number, length) for number in drawn), lambda pair: pair[0]):
                target = seen(j, j)
                moves = [(seen(i, j), self.flow(seen(i, j), target)) for _, i in pairs]
                self._compare(moves, target, frames[j], 1 / settings.pairs, errors)
        if settings.rung >= 3 and phase != "pairs":
            for i in range(length - 2):
                if settings.middle_pose == "true":
                    source = seen(i, i + 1)
                else:
                    source = scene.move(volume(i), scene.matrix(pose(i, i + 2) / 2))
                move = source, self.flow(seen(i, i + 2), volume(i + 2)) / 2
                self._compare([move], volume(i + 1), frames[i + 1], 1 / (length - 2), errors)
        terms = {name: torch.stack(values).sum() for name, values in errors.items()}
        total = torch.stack([getattr(settings, f"{name}_weight") * term for name, term in terms.items()]).sum()
        return Losses({FLOW: total}, terms)

    def _compare(
        self,
        moves: Sequence[tuple[Tensor, Tensor]],
        target: Tensor,
        picture: Tensor,
        share: float,
        errors: dict[str, list[Tensor]],
    ) -> None:
        """Scores each N×C×D×h×w volume X, before and after correction, against the target Z and its picture I.

        With the authors' weights, ℓ = mean (1 − cos(X′, Z′)) + 1000·mean|X′ − Z′| + 0.1·L_perc(render(X), I), where
        X′ and Z′ are gated, and weighted by the larger of the two saliencies.
        """
        settings, scene, side = self.config.model, self.scene, self.config.perceptual_size
        influence = saliency(scene.renderer, target) if settings.rung >= 2 else None
        features = self.vgg.targets(picture, side) if settings.rung == 5 and settings.perceptual_weight else None
        for source, flow in moves:
            warped = scene.displace(source, flow)
            for made in [warped, self.correction(warped, flow)] if settings.rung >= 4 else [warped]:
                if influence is None:
                    errors["l1"].append(share * F.l1_loss(made, target))
                    continue
                both = settings.saliency == "both"
                weights = torch.maximum(influence, saliency(scene.renderer, made)) if both else influence
                for name, error in zip(("cosine", "l1"), weighted_errors(made, target, weights), strict=True):
                    errors[name].append(share * error)
                if features:
                    errors["perceptual"].append(share * self.vgg.loss(scene.renderer(made), features, side))

    def change(
        self, first: Tensor, last: Tensor, volumes: Sequence[Tensor] = (), aspect: float | None = None
    ) -> Change:
        """`volumes` are the two frames' own, if they are known."""
        scene = self.scene
        source, target = volumes or scene.encoder(torch.cat([first, last])).chunk(2)
        pose, still = scene.trajectory(torch.cat([first, last]), torch.cat([last, last]), aspect).chunk(2)
        flow = self.flow(
            scene.move(source, scene.matrix(pose), aspect), scene.move(target, scene.matrix(still), aspect)
        )
        return Change(source, pose, flow, aspect)

    def static(self, change: Change, time: float) -> Tensor:
        """The volume at a time from 0 to 1, were the camera all that moved. This is M0."""
        return self.scene.move(change.volume, self.scene.matrix(time * change.pose), change.aspect)

    def moment(self, change: Change, time: float) -> Tensor:
        warped = self.scene.displace(self.static(change, time), flow := time * change.flow)
        return self.correction(warped, flow) if self.config.model.rung >= 4 else warped

    def score(self, clips: Tensor, protocol: Protocol, draws: Draws) -> Mapping[str, Scores]:
        rebuild = protocol.name == RECONSTRUCTION
        return score_frames(self._predictions(clips, rebuild), clips, slice(1, None if rebuild else -1))

    def preview(self, clips: Tensor, draws: Draws) -> Mapping[str, Tensor]:
        made = self._predictions(clips, rebuild=False)
        return {"truth": clips} | {name: between_ends(clips, made[name]) for name in ("model", "M0", "blend")}

    def _predictions(self, clips: Tensor, rebuild: bool) -> dict[str, Tensor]:
        """Each inner frame from its two neighbours or, to `rebuild`, each later frame from itself and its anchor."""
        scene, frames, rows = self.scene, clips.unbind(1), defaultdict(list)
        volume = functools.lru_cache(4)(lambda i: scene.encoder(frames[i]))
        with self._computing():
            for at in range(1, len(frames) - (not rebuild)):
                a, b, time = ((at - 1) // ANCHOR_EVERY * ANCHOR_EVERY, at, 1.0) if rebuild else (at - 1, at + 1, 0.5)
                change = self.change(frames[a], frames[b], (volume(a), volume(b)))
                volumes = {"model": self.moment(change, time), "M0": self.static(change, time), "ceiling": volume(at)}
                made = {name: scene.picture(own) for name, own in volumes.items()} | {"repeat": frames[a]}
                for name, picture in (made if rebuild else made | {"blend": (frames[a] + frames[b]) / 2}).items():
                    rows[name].append(picture)
        return {name: torch.stack(pictures, 1) for name, pictures in rows.items()}

    @torch.inference_mode()
    def moments(self, frames: Iterator[Frame], times: Sequence[float], poses: np.ndarray) -> Iterator[Any]:
        """Time passes evenly through `times` while the camera takes the poses."""
        moments = np.interp(np.linspace(0, len(times) - 1, len(poses)), range(len(times)), times).tolist()
        pairs = [(math.floor(time), math.ceil(time)) for time in moments]
        last_use, numbered = {i: row for row, pair in enumerate(pairs) for i in pair}, enumerate(frames)
        kept: dict[int, Frame] = {}
        for (i, j), group in groupby(range(len(pairs)), pairs.__getitem__):
            rows = list(group)
            while j not in kept:
                if (item := next(numbered, None)) is None:
                    raise UserError(f"The video ends before the time {max(moments):g}. Its first frame is at 0.")
                kept.update([item] if item[0] in last_use else [])
            (source, volume), last = self._encoded(kept[i]), self._source(kept[j])
            with self._computing():
                volumes = volume[:, : self.scene.channels], self.scene.encoder(last.small)
                change = self.change(source.fine, last.fine, volumes, source.aspect)._replace(volume=volume)
            seen = (self._seen(change, time % 1, poses[list(own)]) for time, own in groupby(rows, moments.__getitem__))
            yield from self._pictures(source, chain.from_iterable(seen))
            kept = {number: frame for number, frame in kept.items() if last_use[number] > rows[-1]}

    def _seen(self, change: Change, time: float, poses: np.ndarray) -> Iterator[Tensor]:
        volume = self.moment(change, time)
        return self._moved(volume, poses, change.aspect) if poses.any() else repeat(volume, len(poses))
