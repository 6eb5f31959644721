"""The fast convolutions against PyTorch's own."""

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from frameloom.models.layers import convolutions, winograd
from frameloom.models.layers.warp import sample_masked

KINDS = {
    "3×3": (2, 3, 1, 1, False),
    "4×4": (2, 4, 1, 0, False),
    "4×4 strided": (2, 4, 2, 1, False),
    "3×3 transposed": (2, 3, 1, 1, True),
    "4×4 transposed": (2, 4, 2, 1, True),
    "3×3×3": (3, 3, 1, 1, False),
}


def compare(kind, count, channels, sides, dtype, learning=(True, True)):
    dims, kernel, stride, padding, transposed = KINDS[kind]
    generator = torch.Generator().manual_seed(0)
    shapes = (
        (count, channels[0], *sides[-dims:]),
        (*channels[:: 1 if transposed else -1], *[kernel] * dims),
        channels[1:],
    )
    maps, weight, bias = (torch.randn(shape, dtype=dtype, generator=generator) for shape in shapes)
    given = [one.requires_grad_() for one, learns in zip((maps, weight), learning, strict=True) if learns]
    ours = (convolutions.conv_transpose if transposed else convolutions.conv)(maps, weight, bias, stride, padding)
    plain = (F.conv_transpose2d if transposed else F.conv2d if dims == 2 else F.conv3d)(
        maps, weight, bias, stride, padding
    )
    assert "Convolution" not in ours.grad_fn.name()
    pull = torch.randn(plain.shape, dtype=dtype, generator=generator)
    found, wanted = ((made, *torch.autograd.grad(made, given, pull)) for made in (ours, plain))
    return max(float((a - b).detach().norm() / b.detach().norm()) for a, b in zip(found, wanted, strict=True))


@pytest.mark.parametrize("kind", KINDS)
@given(
    st.integers(1, 3),
    st.tuples(st.integers(1, 5), st.integers(1, 5)),
    st.tuples(st.integers(1, 4), st.integers(4, 19), st.integers(4, 19)),
    st.sampled_from([(True, True), (True, False), (False, True)]),
    st.sampled_from([1, 7, 96]),
)
def test_values_and_gradients_are_the_same_at_any_size_and_in_any_parts(kind, count, channels, sides, learning, rows):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(convolutions, "is_quicker", lambda plan, slowness: True)
        patch.setattr(winograd, "VALUES_AT_ONCE", 1)
        patch.setattr(winograd, "LEAST_ROWS", rows)
        assert compare(kind, count, channels, sides, torch.float64, learning) < 1e-12


@pytest.mark.parametrize("kind", KINDS)
def test_wide_layers_take_the_fast_way_and_lose_only_rounding(kind):
    assert compare(kind, 16, (256, 256), (1, 32, 32), torch.float32) < 2e-5


@pytest.mark.parametrize("gap", [2, 4, 5])
def test_a_dilated_convolution_is_the_same(gap):
    maps, layer = torch.rand(2, 3, 8, 12), convolutions.Conv2d(3, 4, 3, 1, gap, gap)
    torch.testing.assert_close(layer(maps), F.conv2d(maps, layer.weight, layer.bias, 1, gap, gap))


def test_masked_sampling_is_the_same_in_either_layout():
    maps, points = torch.rand(2, 32, 7, 9), 2.4 * torch.rand(2, 2, 5, 6) - 1.2
    by_rows = sample_masked(maps.contiguous(memory_format=torch.channels_last), points)
    torch.testing.assert_close(by_rows, sample_masked(maps, points))
