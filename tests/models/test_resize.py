import pytest
import torch
import torch.nn.functional as F

from frameloom.models.layers.warp import resize


@pytest.mark.parametrize("size", [(8, 8), (8, 700), (1, 1)])
def test_no_antialiased_pass_shrinks_more_than_cuda_can(monkeypatch, size):
    picture = F.interpolate(torch.rand(1, 1, 30, 40, generator=torch.Generator().manual_seed(0)), (1200, 1600))
    plain, shrinks = F.interpolate, []

    def watched(maps, size, **options):
        shrinks.extend(have / want for have, want in zip(maps.shape[-2:], size, strict=True))
        return plain(maps, size, **options)

    monkeypatch.setattr(F, "interpolate", watched)
    expected = plain(picture, size, mode="bilinear", antialias=True)
    torch.testing.assert_close(resize(picture, size, antialias=True), expected, atol=1 / 255, rtol=0)
    assert max(shrinks) < 94


@pytest.mark.parametrize("size", [(10, 14), (3, 20), (1, 1)])
def test_planes_that_are_learned_resize_like_any_others(size):
    planes = torch.rand(3, 2, 5, 7, requires_grad=True)
    torch.testing.assert_close(resize(planes, size), torch.nn.functional.interpolate(planes, size, mode="bilinear"))
