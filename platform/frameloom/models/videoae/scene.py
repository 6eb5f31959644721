"""What both networks offer: a picture to a volume, a pair to a pose, and a moved volume to a picture."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator

import torch
from torch import Tensor, nn

ANCHOR_EVERY = 12


class Scene(nn.Module, ABC):
    encoder: nn.Module
    """N×3×H×W in [0, 1] to N volumes."""
    trajectory: nn.Module
    """Two such batches, the source first, to N×6 poses."""
    renderer: nn.Module
    """N volumes to pictures, not clamped."""
    channels: int
    pivot: float
    """How far the scene's middle lies ahead of the point that a pose turns about."""

    @abstractmethod
    def matrix(self, poses: Tensor) -> Tensor:
        """…×6 to …×4×4."""

    @abstractmethod
    def transform(self, volumes: Tensor, matrices: Tensor) -> Tensor:
        """N volumes under N×K×4×4 matrices, as N·K volumes."""

    @abstractmethod
    def displace(self, volumes: Tensor, flow: Tensor) -> Tensor:
        """The volumes read at u + flow(u). `flow` is N×D×H×W×3."""

    def move(self, volumes: Tensor, matrices: Tensor) -> Tensor:
        """`transform` with one matrix for each volume."""
        return self.transform(volumes, matrices[:, None])

    def between(self, source: Tensor, target: Tensor) -> Tensor:
        return self.matrix(self.trajectory(source, target))

    def step(self, source: Tensor, target: Tensor) -> Tensor:
        """`between`, less what the network gives for two equal frames."""
        still, moving = self.between(torch.cat([source, source]), torch.cat([source, target])).double().chunk(2)
        return torch.linalg.solve_ex(still, moving).result

    def picture(self, volumes: Tensor) -> Tensor:
        return self.renderer(volumes).float().clamp(0, 1)

    def followed(self, pictures: Tensor, driver: Iterable[Tensor]) -> Iterator[Tensor]:
        """The pictures, seen as the driver's camera moves. Every twelfth prediction becomes the new source."""
        volumes, anchor = self.encoder(pictures), None
        for number, frames in enumerate(driver):
            anchor = frames if anchor is None else anchor
            yield (made := self.picture(self.move(volumes, self.between(anchor, frames))))
            if number and number % ANCHOR_EVERY == 0:
                volumes, anchor = self.encoder(made), frames

    def tracked(self, runs: Iterable[Tensor]) -> Iterator[tuple[Tensor, Tensor]]:
        """Of a video in runs of frames: each frame, and the float64 camera that takes its points to the first's."""
        before: Tensor | None = None
        for run in runs:
            if before is None:
                before, run, camera = run[:1], run[1:], torch.eye(4, dtype=torch.float64, device=run.device)
                yield before[0], camera
            if len(run):
                for frame, step in zip(run, self.step(torch.cat([before, run[:-1]]), run), strict=True):
                    yield frame, (camera := camera @ step)
                before = run[-1:]
