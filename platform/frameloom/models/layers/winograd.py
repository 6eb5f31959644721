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

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

TILE = 4
POINTS = (0, 1, -1, 2, -0.5, 0.5)
VALUES_AT_ONCE = 2**20
"""Of transformed tiles, so that they stay in the processor's cache between one product and the next."""
LEAST_ROWS = 96
"""Of a product, or it would be bound by reading the weights."""


@functools.cache
@torch.inference_mode(False)  # a cached tensor may later meet autograd
def _transforms(taps: int, dtype: torch.dtype) -> tuple[Tensor, ...]:
    """For flattened square tiles: of the wide side, of the kernel, and of the narrow side."""
    span = TILE + taps - 1

    def evaluation(terms: int) -> np.ndarray:
        """Of a polynomial at the points, and at infinity."""
        return np.vstack([np.vander(np.array(POINTS[: span - 1], float), terms, increasing=True), np.eye(terms)[-1]])

    matrices = np.linalg.inv(evaluation(span)).T, evaluation(taps), evaluation(TILE)
    return tuple(torch.tensor(np.kron(matrix, matrix), dtype=dtype, device="cpu") for matrix in matrices)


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
        """places×depth×wide channels×narrow channels."""
        narrow, wide, depth, *_ = self.weight
        phases = weight.reshape(narrow, wide, depth, self.taps, self.stride, self.taps, self.stride)
        flat = phases.permute(3, 5, 2, 4, 6, 0, 1).reshape(self.taps**2, -1)
        kernels = (_transforms(self.taps, weight.dtype)[1] @ flat).view(-1, depth, self.stride**2, narrow, wide)
        return kernels.transpose(2, 3).flatten(3).mT

    def forward(self, wide: Tensor, kernels: Tensor) -> Tensor:
        padded, narrow = self._padded(wide), self._blank_narrow(wide)
        back = _transforms(self.taps, wide.dtype)[2].T
        for part in self._parts():
            first, *others = self._slices(self._from_wide(padded, part))
            products = torch.bmm(first, kernels[:, 0])
            for tap, rows in enumerate(others, 1):
                products.baddbmm_(rows, kernels[:, tap])
            target = self._narrow_tiles(narrow, part)
            target.copy_((back @ products.flatten(1)).view(target.shape))
        return narrow[:, :, : self.narrow[0], : self.narrow[1]]

    def backward(self, narrow: Tensor, kernels: Tensor | None, wide: Tensor | None) -> tuple[Tensor, Tensor]:
        """The adjoint of `forward` for its input, given `kernels`, and for its weight, given `wide`. Else, empty."""
        outputs, inputs, depth, *_ = self.weight
        forth, of_kernel, of_narrow = _transforms(self.taps, narrow.dtype)
        extra = [TILE * tiles - side for tiles, side in zip(self.tiles, self.narrow, strict=True)]
        narrow = F.pad(narrow, (0, 0, 0, extra[1], 0, extra[0])) if any(extra) else narrow.contiguous()
        padded = None if wide is None else self._padded(wide)
        spread = narrow.new_zeros(self._padded_shape() if kernels is not None else 0)
        sums = narrow.new_zeros(depth * (wide is not None), self.span**2, outputs, inputs * self.stride**2)
        for part in self._parts():
            tiles = (of_narrow @ self._narrow_tiles(narrow, part).reshape(TILE**2, -1)).view(self.span**2, -1, outputs)
            if padded is not None:
                for total, rows in zip(sums, self._slices(self._from_wide(padded, part)), strict=True):
                    total.baddbmm_(tiles.mT, rows)
            if kernels is not None:
                self._add_to_wide(spread, part, forth.T @ self._products_back(tiles, kernels).flatten(1))
        if kernels is not None:
            (height, width), edge, front = self.wide, self.padding, depth // 2
            spread = spread[:, front : front + self.depth, edge : edge + height, edge : edge + width]
        if wide is not None:
            taps = (of_kernel.T @ sums.flatten(2)).view(
                depth, self.taps, self.taps, outputs, self.stride, self.stride, -1
            )
            sums = taps.permute(3, 0, 1, 4, 2, 5, 6).reshape(outputs, *self.weight[2:], inputs).movedim(-1, 1)
        return spread, sums

    def _products_back(self, tiles: Tensor, kernels: Tensor) -> Tensor:
        if (depth := self.weight[2]) == 1:
            return torch.bmm(tiles, kernels[:, 0].mT)
        products = tiles.new_zeros(
            len(tiles), tiles.shape[1] // self.depth * (self.depth + depth - 1), kernels.shape[2]
        )
        for tap, rows in enumerate(self._slices(products)):
            rows.add_(torch.bmm(tiles, kernels[:, tap].mT))
        return products

    def _parts(self) -> Iterator[tuple[slice, slice]]:
        """Runs of pictures, and of their rows of tiles."""
        down, across = self.tiles
        channels = max(self.weight[0], self.weight[1] * self.stride**2)
        rows = max(1, max(LEAST_ROWS, VALUES_AT_ONCE // (self.span**2 * channels)) // (self.depth * across))
        pictures = max(1, rows // down)
        for first, top in itertools.product(range(0, self.count, pictures), range(0, down, rows)):
            yield slice(first, first + pictures), slice(top, top + rows)

    def _slices(self, tiles: Tensor) -> list[Tensor]:
        """For each tap in depth, the rows that it meets."""
        each = tiles.shape[1] // (self.depth + self.weight[2] - 1)
        return [tiles[:, tap * each : (tap + self.depth) * each] for tap in range(self.weight[2])]

    def _padded_shape(self) -> tuple[int, ...]:
        sides = (self.stride * (TILE * tiles + self.taps - 1) for tiles in self.tiles)
        return self.count, self.depth + self.weight[2] - 1, *sides, self.weight[1]

    def _padded(self, wide: Tensor) -> Tensor:
        (_, _, height, width, _), edge, front = self._padded_shape(), self.padding, self.weight[2] // 2
        return F.pad(
            wide, (0, 0, edge, width - self.wide[1] - edge, edge, height - self.wide[0] - edge, front, front)
        ).contiguous()

    def _blank_narrow(self, like: Tensor) -> Tensor:
        return like.new_empty(self.count, self.depth, *(TILE * tiles for tiles in self.tiles), self.weight[0])

    def _wide_tiles(self, padded: Tensor, part: tuple[slice, slice]) -> Tensor:
        """A view, span×span×D×N×down×across×phases and channels, whose tiles overlap."""
        n, d, y, x, _ = padded.stride()
        step, size = self.stride, (self.span, self.span, padded.shape[1], self.count, *self.tiles)
        strides = step * y, step * x, d, n, TILE * step * y, TILE * step * x, y, 1
        return padded.as_strided((*size, step, step * x), strides)[:, :, :, part[0], part[1]]

    def _narrow_tiles(self, narrow: Tensor, part: tuple[slice, slice]) -> Tensor:
        tiles = narrow.view(self.count, self.depth, self.tiles[0], TILE, self.tiles[1], TILE, -1)
        return tiles.permute(3, 5, 1, 0, 2, 4, 6)[:, :, :, part[0], part[1]]

    def _from_wide(self, padded: Tensor, part: tuple[slice, slice]) -> Tensor:
        tiles = _transforms(self.taps, padded.dtype)[0] @ self._wide_tiles(padded, part).reshape(self.span**2, -1)
        return tiles.view(self.span**2, -1, self.weight[1] * self.stride**2)

    def _add_to_wide(self, padded: Tensor, part: tuple[slice, slice], values: Tensor) -> None:
        """In four pieces, within each of which no two tiles overlap."""
        target = self._wide_tiles(padded, part)
        for piece in itertools.product((slice(TILE), slice(TILE, None)), repeat=2):
            target[piece].add_(values.view(target.shape)[piece])
