"""What a user does with a trained scene model."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from ...clips.footage import Footage, Frame
from ...errors import UserError
from ...metrics.image import psnr, quantise, ssim
from ..contract import PerceptualModel, Scores
from ..layers.voxels import pose_matrix
from ..tensors import autocast, to_device
from ..workers import FrameWorkers
from .config import ViewingConfig
from .network import Scene, VoxelScene
from .paths import camera_path, poses_of, rigid
from .planes import PlaneScene, motion_of, traced
from .source import Source
from .stabiliser import default_smooth, stabilised, windows
from .task import AMOUNT, FRAMES, evenly

PIXELS_AT_ONCE = 2**16
T = TypeVar("T")


class Viewer(PerceptualModel):
    """Pictures are uint8 H×W×3, and `options` the command's other flags, such as `size`.

    Methods that return an iterator compute frames as they are asked for, so a video may be of any length.
    """

    config: ViewingConfig

    def __init__(self, config: ViewingConfig) -> None:
        super().__init__(config)
        settings = config.scene
        self.shape = settings.shape
        self.scene: Scene = (VoxelScene if settings.network == "voxels" else PlaneScene)(settings)

    def view(self, picture: np.ndarray, path: str | np.ndarray = "circle", **options: Any) -> Iterator[np.ndarray]:
        """One picture, seen along a named path or from T×3×4 cameras such as `trajectory` gives."""
        return self.run([picture], **_path_option(path), **options)

    def follow(self, picture: np.ndarray, driver: Iterable[np.ndarray], **options: Any) -> Iterator[np.ndarray]:
        """One picture, seen as the camera of another video moves."""
        return self.run([picture], follow=driver, **options)

    def stabilise(self, video: Iterable[np.ndarray], smooth: int | None = None, **options: Any) -> Iterator[np.ndarray]:
        return self.run(video, stabilise=True, smooth=smooth, **options)

    def at(
        self, video: Iterable[np.ndarray], times: Sequence[float], path: str | np.ndarray | None = None, **options: Any
    ) -> Iterator[np.ndarray]:
        """With a 4D model, moments of a video: 0.5 lies between its first two frames."""
        if not len(times):
            raise UserError("Give one or more times.")
        return self.run(video, time=tuple(times), **_path_option(path), **options)

    def trajectory(self, video: Iterable[np.ndarray]) -> np.ndarray:
        """T×3×4 camera-to-world matrices. The world is the first frame's camera, and its unit is not metric."""
        return self.cameras_of(iter(Footage(video)))

    def camera_path(self, path: str | np.ndarray, frames: int = FRAMES, amount: float = AMOUNT) -> np.ndarray:
        """T×3×4 cameras for a path's name. Cameras that are given come back relative to their first."""
        return pose_matrix(torch.from_numpy(self.poses(path, frames, amount)))[:, :3].numpy()

    # What the task calls. Pictures come back in the pixel format of the frame that they were made from.

    def poses(self, path: str | np.ndarray, frames: int, amount: float) -> np.ndarray:
        return camera_path(path, frames, amount, self.scene.pivot) if isinstance(path, str) else poses_of(path)

    @torch.inference_mode()
    def cameras_of(self, frames: Iterator[Frame]) -> np.ndarray:
        pictures, aspect = self._to_align(frames)
        tracked = self.scene.tracked(map(torch.cat, self._runs(pictures)), aspect)
        return rigid(torch.stack([camera for _, camera in tracked]).cpu().numpy())

    @torch.inference_mode()
    def along(self, frame: Frame, poses: np.ndarray) -> Iterator[Any]:
        source, volume = self._encoded(frame)
        yield from self._pictures(source, self._moved(volume, poses, source.aspect))

    @torch.inference_mode()
    def following(self, frame: Frame, driver: Iterator[Frame]) -> Iterator[Any]:
        (source, volume), (pictures, aspect) = self._encoded(frame), self._to_align(driver)
        yield from self._pictures(source, self.scene.followed(volume, pictures, source.aspect, aspect))

    @torch.inference_mode()
    def steadied(self, frames: Iterator[Frame], smooth: int | None, again: Iterable[Frame] | None) -> Iterator[Frame]:
        if smooth is None:
            smooth, frames = default_smooth(frames)
        if not self.scene.paints:
            yield from stabilised(frames, smooth, again)
            return
        # The paper's way: each frame from the mean of the cameras around it, or from the first one.
        scene, first = self.scene, next(frames)
        runs = map(torch.cat, self._runs(map(self.fitted, chain([first], frames))))
        if smooth:
            aimed = (
                (near[at][0][None], torch.linalg.solve(near[at][1], torch.stack([c for _, c in near]).mean(0))[None])
                for near, at in windows(scene.tracked(runs), smooth, smooth)
            )
        else:
            aimed = ((run, scene.between(run, self.fitted(first).expand_as(run))) for run in runs)
        volumes = (scene.move(scene.encoder(run), aim.float()) for run, aim in aimed)
        yield from evenly(first, self._pictures(self._source(first), volumes), 1 / (first.end - first.start))

    def moments(self, frames: Iterator[Frame], times: Sequence[float], poses: np.ndarray) -> Iterator[Any]:
        raise UserError("--time needs a videoae4d model. This one moves only the camera.")

    def _computing(self) -> torch.autocast:
        return autocast(self.config.precision, self.device)

    def _source(self, frame: Frame) -> Source:
        return (
            Source(small := self.fitted(frame), small, small)
            if self.scene.paints
            else Source.of(frame, self.shape, self.device)
        )

    def _encoded(self, frame: Frame) -> tuple[Source, Tensor]:
        source = self._source(frame)
        with self._computing():
            volume = self.scene.encoder(source.small)
        return source, volume if self.scene.paints else traced(volume)

    def _to_align(self, frames: Iterator[Frame]) -> tuple[Iterator[Tensor], float]:
        first = self._source(next(frames))
        return chain([first.fine], (self._source(frame).fine for frame in frames)), first.aspect

    def _moved(self, volume: Tensor, poses: np.ndarray, aspect: float | None) -> Iterator[Tensor]:
        matrices = self.scene.matrix(to_device(poses.astype(np.float32), self.device))
        return (self.scene.transform(volume, torch.stack(run)[None], aspect) for run in self._runs(iter(matrices)))

    def _pictures(self, source: Source, volumes: Iterator[Tensor]) -> Iterator[Any]:
        def views() -> list[tuple[Tensor, ...]]:
            if (batch := next(volumes, None)) is None:
                return []
            fields = self.scene.picture(batch), *(() if self.scene.paints else motion_of(batch))
            return list(zip(*(field.split(1) for field in fields), strict=True))

        with FrameWorkers(self.device, self.config.precision, light=not self.scene.paints) as workers:
            yield from workers.map_ahead(source.enlarged, chain.from_iterable(iter(lambda: workers.call(views), [])))

    def _runs(self, items: Iterator[T]) -> Iterator[list[T]]:
        """As many frames' worth as are computed at once."""
        while run := list(islice(items, max(1, PIXELS_AT_ONCE // math.prod(self.shape)))):
            yield run


def _path_option(path: str | np.ndarray | None) -> dict[str, Any]:
    return {"path" if isinstance(path, str) else "cameras": path}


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
