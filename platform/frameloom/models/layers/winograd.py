"""Convolutions with a fraction of the multiplications (Toom-Cook; Lavin and Gray, 2016), as matrix products.

PyTorch's CPU kernels multiply every tap, so wide layers are bound by arithmetic. Here each tile of the picture is
carried into a space where convolving is one product for each place, and back. The result differs only by rounding.
A stride of 2 is first folded into the channels. Depth is convolved in the plain way, on the transformed tiles.

All tensors are N×D×H×W×C. `wide` is the side of a convolution that its kernel slides over, and `narrow` the other.
"""

import functools
import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

TILE = 4
POINTS = (0, 1, -1, 2, -0.5, 0.5)
VALUES_AT_ONCE = 2**21
"""Of transformed tiles, so that they stay in the processor's cache between one product and the next."""
LEAST_ROWS = 96
"""Of a product, or it would be bound by reading the weights."""


@functools.cache
@torch.inference_mode(False)  # a cached tensor may later meet autograd
def _transforms(taps: int, dtype: torch.dtype) -> tuple[Tensor, ...]:
    """Along one side of a tile: of the wide side, of the kernel, and of the narrow side."""
    span = TILE + taps - 1

    def evaluation(terms: int) -> np.ndarray:
        """Of a polynomial at the points, and at infinity."""
        return np.vstack([np.vander(np.array(POINTS[: span - 1], float), terms, increasing=True), np.eye(terms)[-1]])

    matrices = np.linalg.inv(evaluation(span)).T, evaluation(taps), evaluation(TILE)
    return tuple(torch.tensor(matrix, dtype=dtype, device="cpu") for matrix in matrices)


def _both_ways(matrix: Tensor, tiles: Tensor) -> Tensor:
    """An M×N matrix, applied across and down tiles whose N×N places come first. Gives M×M×the rest."""
    rows, side = matrix.shape
    across = torch.bmm(matrix.expand(side, -1, -1), tiles.contiguous().view(side, side, -1))
    return (matrix @ across.view(side, -1)).view(rows, rows, -1)


class Part(NamedTuple):
    """What is computed at once: some pictures, and a run of their rows of tiles."""

    pictures: slice
    top: int
    rows: int


@dataclass(frozen=True)
class Plan:
    """One layer on one size of input."""

    count: int
    depth: int
    wide: tuple[int, int]
    """Height and width."""
    weight: tuple[int, int, int, int, int]
    """Narrow channels, wide channels, depth, height and width."""
    stride: int
    padding: int

    @property
    def taps(self) -> int:
        return self.weight[-1] // self.stride

    @property
    def span(self) -> int:
        return TILE + self.taps - 1

    @property
    def narrow(self) -> tuple[int, ...]:
        return tuple((side + 2 * self.padding - self.weight[-1]) // self.stride + 1 for side in self.wide)

    @property
    def tiles(self) -> tuple[int, ...]:
        return tuple(-(-side // TILE) for side in self.narrow)

    def kernels(self, weight: Tensor) -> Tensor:
        """places×depth×narrow channels×(phases and wide channels)."""
        narrow, wide, depth, *_ = self.weight
        phases = weight.reshape(narrow, wide, depth, self.taps, self.stride, self.taps, self.stride)
        flat = phases.permute(3, 5, 2, 0, 4, 6, 1).reshape(self.taps**2, -1)
        return _both_ways(_transforms(self.taps, weight.dtype)[1], flat).view(self.span**2, depth, narrow, -1)

    def forward(self, wide: Tensor, kernels: Tensor, narrow: Tensor) -> None:
        """Fills `narrow`."""
        back = _transforms(self.taps, wide.dtype)[2].T
        for part, tiles in self._wide_parts(wide):
            first, *others = self._slices(tiles)
            products = torch.bmm(first, kernels[:, 0].mT)
            for tap, rows in enumerate(others, 1):
                products.baddbmm_(rows, kernels[:, tap].mT)
            own = self._narrow_part(narrow, part)
            whole = own.new_empty(self._rounded(own)) if own.shape != self._rounded(own) else own
            target = _tiles(whole)
            target.copy_(_both_ways(back, products).view(target.shape))
            if whole is not own:
                own.copy_(whole[:, :, : own.shape[2], : own.shape[3]])

    def adjoint(self, narrow: Tensor, kernels: Tensor, wide: Tensor) -> None:
        """Adds to `wide` what `forward` passes back to its input."""
        back = _transforms(self.taps, narrow.dtype)[0].T
        for part in self._parts():
            tiles = self._from_narrow(narrow, part)
            if (depth := self.weight[2]) == 1:
                products = torch.bmm(tiles, kernels[:, 0])
            else:
                rows = tiles.shape[1] // self.depth * (self.depth + depth - 1)
                products = tiles.new_zeros(len(tiles), rows, kernels.shape[-1])
                for tap, met in enumerate(self._slices(products)):
                    met.add_(torch.bmm(tiles, kernels[:, tap]))
            window = wide.new_zeros(self._window_shape(part))
            target = self._overlapping(window)
            values = _both_ways(back, products).view(target.shape)
            for piece in itertools.product((slice(TILE), slice(TILE, None)), repeat=2):  # in each, no tiles overlap
                target[piece].add_(values[piece])
            own, inner = self._meeting(wide, window, part)
            own.add_(inner)

    def weight_gradient(self, wide: Tensor, narrow: Tensor) -> Tensor:
        outputs, inputs, depth, *_ = self.weight
        sums = narrow.new_empty(depth, self.span**2, outputs, inputs * self.stride**2)
        for number, (part, tiles) in enumerate(self._wide_parts(wide)):
            pulled = self._from_narrow(narrow, part).mT
            for total, rows in zip(sums, self._slices(tiles), strict=True):
                total.baddbmm_(pulled, rows, beta=min(1, number))
        back = _transforms(self.taps, narrow.dtype)[1].T
        taps = torch.stack([_both_ways(back, total) for total in sums])
        taps = taps.view(depth, self.taps, self.taps, outputs, self.stride, self.stride, inputs)
        return taps.permute(3, 0, 1, 4, 2, 5, 6).reshape(outputs, *self.weight[2:], inputs).movedim(-1, 1)

    def _parts(self) -> Iterator[Part]:
        down, across = self.tiles
        channels = max(self.weight[0], self.weight[1] * self.stride**2)
        rows = -(-max(LEAST_ROWS, VALUES_AT_ONCE // (self.span**2 * channels)) // (self.depth * across))
        pictures = max(1, rows // down)
        for first, top in itertools.product(range(0, self.count, pictures), range(0, down, rows)):
            yield Part(slice(first, min(self.count, first + pictures)), top, min(rows, down - top))

    def _slices(self, tiles: Tensor) -> list[Tensor]:
        """For each tap in depth, the rows that it meets."""
        each = tiles.shape[1] // (self.depth + self.weight[2] - 1)
        return [tiles[:, tap * each : (tap + self.depth) * each] for tap in range(self.weight[2])]

    def _wide_parts(self, wide: Tensor) -> Iterator[tuple[Part, Tensor]]:
        """Each part's transformed tiles, places×rows×channels."""
        forth = _transforms(self.taps, wide.dtype)[0]
        for part in self._parts():
            own, inner = self._meeting(wide, window := wide.new_zeros(self._window_shape(part)), part)
            inner.copy_(own)
            tiles = _both_ways(forth, self._overlapping(window))
            yield part, tiles.view(self.span**2, -1, self.weight[1] * self.stride**2)

    def _window_shape(self, part: Part) -> tuple[int, ...]:
        """Of all that a part reads on the wide side, padding included."""
        sides = (self.stride * (TILE * tiles + self.taps - 1) for tiles in (part.rows, self.tiles[1]))
        return part.pictures.stop - part.pictures.start, self.depth + self.weight[2] - 1, *sides, self.weight[1]

    def _meeting(self, wide: Tensor, window: Tensor, part: Part) -> tuple[Tensor, Tensor]:
        """Where a part's window lies on the picture, as a view of each."""
        top, front, edge = self.stride * TILE * part.top - self.padding, self.weight[2] // 2, self.padding
        own = wide[part.pictures, :, max(0, top) : top + window.shape[2], : window.shape[3] - edge]
        inner = window[:, front : front + self.depth, max(0, -top) :, edge:]
        return own, inner[:, :, : own.shape[2], : own.shape[3]]

    def _overlapping(self, window: Tensor) -> Tensor:
        """A view of its tiles: span×span×D×N×down×across×phases and channels."""
        (count, depth, height, *_), (n, d, y, x, _), step = window.shape, window.stride(), self.stride
        size = (
            self.span,
            self.span,
            depth,
            count,
            (height // step - self.taps + 1) // TILE,
            self.tiles[1],
            step,
            step * x,
        )
        return window.as_strided(size, (step * y, step * x, d, n, TILE * step * y, TILE * step * x, y, 1))

    def _narrow_part(self, narrow: Tensor, part: Part) -> Tensor:
        return narrow[part.pictures, :, TILE * part.top : TILE * (part.top + part.rows)]

    def _rounded(self, own: Tensor) -> tuple[int, ...]:
        """Its shape in whole tiles."""
        return *own.shape[:2], *(side + -side % TILE for side in own.shape[2:4]), own.shape[4]

    def _from_narrow(self, narrow: Tensor, part: Part) -> Tensor:
        own = self._narrow_part(narrow, part)
        if own.shape != self._rounded(own):
            own = F.pad(own, (0, 0, 0, -own.shape[3] % TILE, 0, -own.shape[2] % TILE))
        tiles = _both_ways(_transforms(self.taps, narrow.dtype)[2], _tiles(own))
        return tiles.view(self.span**2, -1, self.weight[0])


def _tiles(narrow: Tensor) -> Tensor:
    """A view: TILE×TILE×D×N×down×across×channels."""
    return narrow.unflatten(3, (-1, TILE)).unflatten(2, (-1, TILE)).permute(3, 5, 1, 0, 2, 4, 6)
