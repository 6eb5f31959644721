"""What a user does with a trained scene model. Pictures are uint8 H×W×3 of any size; results have the model's."""

from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from ...errors import UserError, suggest
from ...metrics.image import psnr, quantise, ssim
from ..contract import Scores, VideoModel
from ..layers.hub import pretrained
from ..layers.vgg import VGG16
from ..layers.voxels import pose_matrix
from ..tensors import autocast, to_device, to_uint8
from .config import ViewingConfig
from .network import Scene, VoxelScene
from .planes import PlaneScene
from .task import AMOUNT, FRAMES

SMOOTH, LOCKED_UP_TO = 15, 32
PIXELS_AT_ONCE = 2**16
T = TypeVar("T")
# Axis and direction, with x right, y down and z forward.
STRAIGHT = {"right": (3, 1), "left": (3, -1), "down": (4, 1), "up": (4, -1), "forward": (5, 1), "back": (5, -1)}
PATHS = ("circle", "orbit", "still", *STRAIGHT)
MAX_FRAMES = 10_000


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
        return rigid(torch.stack([camera for _, camera in tracked]).cpu().numpy())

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
        return camera_path(path, frames, amount, self.scene.pivot) if isinstance(path, str) else poses_of(path)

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


def score_frames(made: Mapping[str, Tensor], clips: Tensor, scored: slice) -> dict[str, Scores]:
    """`made` holds each predictor's frames at the `scored` places of the B×T×3×H×W clips, or one frame for all."""
    truth, scores = clips[:, scored], {}
    for name, frames in made.items():
        whole = clips.clone()
        whole[:, scored] = frames = quantise(frames)
        curves = {"psnr": psnr(frames, truth), "ssim": ssim(frames, truth)}
        means = {metric: values.mean(1) for metric, values in curves.items()}
        scores[name] = Scores(means, curves if truth.shape[1] > 1 else {}, frames=whole, predicted=scored)
    return scores


def camera_path(name: str, frames: int, amount: float, pivot: float) -> np.ndarray:
    """`amount` is the farthest move in half-widths of the picture, or for `orbit` the widest turn in radians."""
    if name not in PATHS:
        raise UserError(f"There is no path {name}. {suggest(name, PATHS)}")
    if not 1 <= frames <= MAX_FRAMES:
        raise UserError(f"A path has from 1 to {MAX_FRAMES:,} frames, not {frames}.")
    if not 0 <= amount <= 1:
        raise UserError(f"The amount of a move must be from 0 to 1, not {amount}.")
    poses, angle = np.zeros((frames, 6)), 2 * np.pi * np.arange(frames) / frames
    if name in STRAIGHT:
        axis, direction = STRAIGHT[name]
        poses[:, axis] = direction * amount * (np.linspace(0, 1, frames) if frames > 1 else 1)
    elif name == "circle":
        poses[:, 3], poses[:, 4] = amount / 2 * np.sin(angle), amount / 2 * (np.cos(angle) - 1)
    elif name == "orbit":
        yaw = poses[:, 0] = amount * np.sin(angle)
        poses[:, 3], poses[:, 5] = -pivot * np.sin(yaw), pivot * (1 - np.cos(yaw))
    return poses


def poses_of(cameras: np.ndarray) -> np.ndarray:
    """T×3×4 camera-to-world matrices, as poses that are relative to the first."""
    cameras = np.asarray(cameras, np.float64)
    if cameras.ndim != 3 or cameras.shape[1:] != (3, 4) or not 1 <= len(cameras) <= MAX_FRAMES:
        raise UserError(f"A path is from 1 to {MAX_FRAMES:,} matrices of 3×4, not an array of {cameras.shape}.")
    turns, places = cameras[..., :3], cameras[..., 3]
    if not np.isfinite(cameras).all() or not np.allclose(turns @ turns.transpose(0, 2, 1), np.eye(3), atol=0.01):
        raise UserError("The first three columns of each of a path's matrices must be a rotation.")
    r, shift = turns[0].T @ turns, (places - places[0]) @ turns[0]
    yaw, pitch = np.arcsin(r[:, 0, 2].clip(-1, 1)), np.arctan2(-r[:, 1, 2], r[:, 2, 2])
    return np.column_stack([yaw, pitch, np.arctan2(-r[:, 0, 1], r[:, 0, 0]), shift])


def rigid(matrices: np.ndarray) -> np.ndarray:
    """T×4×4 matrices that may hold a scale, as T×3×4 rotations and positions."""
    turns = matrices[:, :3, :3]
    return np.concatenate([turns / np.cbrt(np.linalg.det(turns))[:, None, None], matrices[:, :3, 3:]], 2)
