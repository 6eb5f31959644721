from typing import Any

from ..spec import Preset
from .config import P2PConfig, P2PModelConfig


def _config(steps: int, batch_size: int, lr: float = 2e-3, **model: Any) -> P2PConfig:
    return P2PConfig(steps=steps, batch_size=batch_size, lr=lr, model=P2PModelConfig(**model))


# fmt: off
PRESETS = {
    "p2p-tiny": Preset(
        _config(
            20, 4, network="warp", width=4, code=8, latent=4, lstm=16, min_length=4, max_length=6,
            beta=1e-4, alpha_cpc=100, alpha_align=1e-3, p_skip=0.3, test_lengths=(6,), test_clips=8, test_samples=2,
        ),
        "For tests", "seconds",
    ),
    "p2p-small": Preset(
        _config(
            1500, 8, network="flow", width=16, code=32, latent=8, lstm=64, min_length=6, max_length=10,
            beta=2e-4, alpha_cpc=100, alpha_align=1e-4, p_skip=0.5, coarse_weight=1,
            mirror=True, reverse=True, decay=True, test_lengths=(8, 6, 10), test_clips=96, test_samples=10,
        ),
        "Clips between two pictures of any size; warps both of them", "3 min on one core",
        {"steps": 3000, "model.network": "warp"},
    ),
    "p2p-base": Preset(
        _config(
            100_000, 16, 5e-4, network="flow", size=256, width=48, code=128, latent=16, lstm=256,
            min_length=6, max_length=12, beta=2e-4, alpha_cpc=100, alpha_align=1e-4, p_skip=0.5,
            coarse_weight=1, perceptual_weight=1e-3, mirror=True, reverse=True, decay=True,
            test_lengths=(8, 6, 12), test_samples=10,
        ),
        "p2p-small, wider, at 256 px and with a perceptual loss", "a night on one GPU",
    ),
    "p2p-mnist": Preset(
        _config(
            60_000, 100, network="paper", channels=1, code=128, latent=10, lstm=256, min_length=9, max_length=15,
            beta=1e-4, alpha_cpc=100, alpha_align=0.5, p_skip=0.5, test_lengths=(12, 9, 15),
        ),
        "The paper's model for Stochastic Moving MNIST", "needs a GPU",
    ),
    "p2p-weizmann": Preset(
        _config(
            60_000, 64, network="paper", code=512, latent=64, lstm=1024, min_length=12, max_length=18,
            beta=1e-5, alpha_cpc=1e5, alpha_align=0.1, p_skip=0.3, mirror=True, test_lengths=(10, 6, 8),
        ),
        "The paper's model for Weizmann actions", "needs a GPU",
    ),
    "p2p-human36m": Preset(
        _config(
            60_000, 128, network="skeleton", code=512, latent=32, lstm=1024, min_length=24, max_length=30, stride=6,
            beta=1e-5, alpha_cpc=1e5, alpha_align=1.0, p_skip=0.3, test_lengths=(30, 24, 27),
        ),
        "The paper's model for Human3.6M skeletons", "needs a GPU",
    ),
}
# fmt: on
