import numpy as np
import pytest
import torch
from scipy.ndimage import gaussian_filter

from frameloom.metrics.image import psnr, ssim


def test_ssim_matches_an_independent_implementation():
    rng = np.random.default_rng(0)
    a = rng.random((3, 30, 41))
    b = (a + rng.normal(0, 0.2, (2, 3, 30, 41))).clip(0, 1)

    def blur(x):
        return gaussian_filter(x, 1.5, radius=5, axes=(-2, -1))[..., 5:-5, 5:-5]

    mean_a, mean_b = blur(a), blur(b)
    luminance = (2 * mean_a * mean_b + 1e-4) / (mean_a**2 + mean_b**2 + 1e-4)
    structure = (2 * (blur(a * b) - mean_a * mean_b) + 9e-4) / (
        blur(a * a) - mean_a**2 + blur(b * b) - mean_b**2 + 9e-4
    )
    np.testing.assert_allclose(ssim(torch.tensor(a), torch.tensor(b)), (luminance * structure).mean((1, 2, 3)))


def test_psnr_is_per_picture_and_finite():
    pictures = torch.tensor([0.1, 0.01, 0.0])[:, None, None, None].expand(3, 3, 4, 4)
    assert psnr(pictures, torch.zeros(3, 4, 4)).tolist() == pytest.approx([20, 40, 100])
