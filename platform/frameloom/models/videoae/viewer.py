"""What a user does with a trained scene model. Pictures are uint8 H×W×3 of any size; results have the model's."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from ...errors import UserError
from ..contract import VideoModel
from ..layers.hub import pretrained
from ..layers.vgg import VGG16
from ..layers.voxels import pose_matrix
from ..tensors import autocast, to_device, to_uint8
from . import paths
from .config import ViewingConfig
from .plane_scene import PlaneScene
from .scene import Scene
from .task import AMOUNT, FRAMES
from .voxel_scene import VoxelScene

SMOOTH, LOCKED_UP_TO = 15, 32
PIXELS_AT_ONCE = 2**16
T = TypeVar("T")


class Viewer(VideoModel):
    """Methods that return an iterator compute each frame when it is asked for, so a video may be of any length."""

    config: ViewingConfig

    def __init__(self, config: ViewingConfig) -> None:
        super().__init__(config)
        settings = config.scene
        self.size = settings.size
        self.scene: Scene = (VoxelScene if settings.network == "voxels" else PlaneScene)(settings)

    @property
    def vgg(self) -> VGG16:
        if not self.config.vgg:
            raise UserError("The perceptual loss needs VGG-16: give --vgg a hub name or a folder.")
        return pretrained(VGG16, self.config.vgg, self.device)

    def camera_path(self, path: str | np.ndarray, frames: int = FRAMES, amount: float = AMOUNT) -> np.ndarray:
        """T×3×4 cameras for a path's name. Cameras that are given come back relative to their first."""
        return pose_matrix(torch.from_numpy(self._poses(path, frames, amount)))[:, :3].numpy()

    @torch.inference_mode()
    def view(
        self,
        picture: np.ndarray,
        path: str | np.ndarray = "circle",
        *,
        frames: int = FRAMES,
        amount: float = AMOUNT,
    ) -> Iterator[np.ndarray]:
        """One picture, seen along a named path or from T×3×4 cameras such as `trajectory` gives."""
        matrices = self._matrices(self._poses(path, frames, amount))
        with self._computing():
            volume = self.scene.encoder(self.fitted(picture))
        yield from self._rendered(volume, matrices)

    @torch.inference_mode()
    def follow(self, picture: np.ndarray, driver: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        """One picture, seen as the camera of another video moves."""
        yield from self._delivered(self.scene.followed(self.fitted(picture), self._pictures(driver)))

    @torch.inference_mode()
    def trajectory(self, video: Iterable[np.ndarray]) -> np.ndarray:
        """T×3×4 camera-to-world matrices. The world is the first frame's camera, and its unit is not metric."""
        tracked = self.scene.tracked(map(torch.cat, self._runs(self._pictures(video))))
        return paths.rigid(torch.stack([camera for _, camera in tracked]).cpu().numpy())

    @torch.inference_mode()
    def stabilise(self, video: Iterable[np.ndarray], smooth: int | None = None) -> Iterator[np.ndarray]:
        """Each frame from the mean viewpoint of `smooth` frames either side, or with 0 from the first frame's.

        By default a clip of up to 32 frames is held still, and a longer one is smoothed over 15.
        """
        if smooth is not None and not 0 <= smooth <= 1000:
            raise UserError(f"Smoothing takes from 0 to 1000 frames either side, not {smooth}.")
        frames = self._pictures(video)
        head = list(islice(frames, LOCKED_UP_TO + 1))
        smooth = SMOOTH * (len(head) > LOCKED_UP_TO) if smooth is None else smooth
        scene, runs = self.scene, map(torch.cat, self._runs(chain(head, frames)))
        if smooth:
            aimed = (
                tuple(map(torch.stack, zip(*run, strict=True)))
                for run in self._runs(_smoothed(scene.tracked(runs), smooth))
            )
        else:
            aimed = ((run, scene.between(run, head[0].expand_as(run))) for run in runs)
        yield from self._delivered(scene.picture(scene.move(scene.encoder(run), aim.float())) for run, aim in aimed)

    def at(
        self,
        video: Iterable[np.ndarray],
        times: Sequence[float],
        path: str | np.ndarray | None = None,
        *,
        frames: int | None = None,
        amount: float = AMOUNT,
    ) -> Iterator[np.ndarray]:
        raise UserError("--time needs a videoae4d model. This one moves only the camera.")

    def _computing(self) -> torch.autocast:
        return autocast(self.config.precision, self.device)

    def _delivered(self, batches: Iterator[Tensor]) -> Iterator[np.ndarray]:
        """Autocast must be off while the caller has a frame."""
        while True:
            with self._computing():
                if (batch := next(batches, None)) is None:
                    return
            yield from to_uint8(batch)

    def _runs(self, items: Iterator[T]) -> Iterator[list[T]]:
        """As many frames' worth as are computed at once."""
        while run := list(islice(items, max(1, PIXELS_AT_ONCE // self.size**2))):
            yield run

    def _rendered(self, volume: Tensor, matrices: Tensor) -> Iterator[np.ndarray]:
        parts = map(torch.stack, self._runs(iter(matrices)))
        return self._delivered(self.scene.picture(self.scene.transform(volume, part[None])) for part in parts)

    def _poses(self, path: str | np.ndarray, frames: int, amount: float) -> np.ndarray:
        return (
            paths.camera_path(path, frames, amount, self.scene.pivot) if isinstance(path, str) else paths.poses_of(path)
        )

    def _matrices(self, poses: np.ndarray) -> Tensor:
        return self.scene.matrix(to_device(poses.astype(np.float32), self.device))

    def _pictures(self, video: Iterable[np.ndarray]) -> Iterator[Tensor]:
        frames = iter(video)
        if (first := next(frames, None)) is None:
            raise UserError("The video has no frames.")
        return map(self.fitted, chain([first], frames))


def _smoothed(tracked: Iterator[tuple[Tensor, Tensor]], reach: int) -> Iterator[tuple[Tensor, Tensor]]:
    """Each frame, with the matrix from its camera to the mean of those within `reach`."""
    ahead, behind = deque(islice(tracked, reach + 1)), deque[Tensor](maxlen=reach)
    while ahead:
        frame, camera = ahead[0]
        # Seen from this camera the others are all near the identity, where matrices may be averaged.
        yield frame, torch.linalg.solve(camera, torch.stack([*behind, *(other for _, other in ahead)]).mean(0))
        behind.append(ahead.popleft()[1])
        ahead.extend(islice(tracked, 1))
