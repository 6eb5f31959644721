import math
from dataclasses import replace
from typing import Any

from ..spec import Preset
from .config import Augmentation, MonkeyNetConfig, MonkeyNetModelConfig, PredictorTraining


def _published(
    data: str, videos: int, batch_size: int, epochs: int, drop: int, model: dict[str, Any], **more: Any
) -> Preset:
    """The paper counts in epochs of one pair per video; steps follow from the number of training videos."""
    first = epochs * (videos // batch_size)
    per_epoch = math.ceil(min(videos, more.pop("predictor_videos", videos)) / 256)
    second = more.pop("predictor_epochs", 1000) * per_epoch
    config = MonkeyNetConfig(
        steps=first + second,
        batch_size=batch_size,
        lr=2e-4,
        lr_drop=drop / epochs,
        model=MonkeyNetModelConfig(**model),
        predictor=PredictorTraining(
            share=second / (first + second), steps_per_epoch=per_epoch, frames=more.get("test_frames", 32)
        ),
        **more,
    )
    return Preset(config, f"The paper's model for {data}", "needs a GPU")


# fmt: off
_WIDE = {"max_width": 1024}

PRESETS = {
    "monkeynet-tiny": Preset(
        MonkeyNetConfig(
            steps=20, batch_size=4, lr=1e-3, lr_drop=0.5, test_frames=6, test_clips=4, backbone="",
            model=MonkeyNetModelConfig(
                size=32, motion_size=32, keypoints=3, width=4, max_width=16, motion_depth=3, depth=3, residual_blocks=1,
                critic_blocks=2, critic_width=8, map_divisor=10, predictor_width=16,
            ),
            predictor=PredictorTraining(share=0.2, frames=6, batch_size=4, steps_per_epoch=1),
        ),
        "For tests", "seconds",
    ),
    "monkeynet-small": Preset(
        MonkeyNetConfig(
            steps=2600, batch_size=8, lr=3e-3, lr_drop=None, test_clips=48,
            model=MonkeyNetModelConfig(
                motion_size=32, width=8, max_width=64, motion_depth=4, depth=4, residual_blocks=0, critic_blocks=0,
                coarse_weight=10, equivariance_weight=1, predictor_width=128,
                group_blocks=0, map_divisor=1, from_warp=True, field_resize="bilinear",
            ),
            augment=Augmentation(hue=0.5),
            predictor=PredictorTraining(share=0.05, frames=16, batch_size=8, lr=3e-3),
        ),
        "Animates stills of one kind of subject, at their own size", "8 min on two cores",
        earlier={"steps": 3000, "model.equivariance_weight": 0},
    ),
    "monkeynet-base": Preset(
        MonkeyNetConfig(
            steps=80_000, batch_size=16, lr=4e-4, lr_drop=None,
            model=MonkeyNetModelConfig(
                size=256, keypoints=16, max_width=256, residual_blocks=2, coarse_weight=10,
                equivariance_weight=1, perceptual_weight=0.5, feature_weight=2, adversarial_weight=0.1,
                predictor_width=512, group_blocks=0, map_divisor=1, from_warp=True, field_resize="bilinear",
            ),
            augment=Augmentation(zoom=0.1, hue=0.1),
            predictor=PredictorTraining(share=0.05, frames=16, batch_size=32),
        ),
        "monkeynet-small, wider, at 256 px and with a critic and a perceptual loss", "a night on one GPU",
    ),
    "monkeynet-shapes": _published(
        "moving shapes", 6400, 16, 8, 4,
        {"keypoints": 4, "width": 16, "max_width": 128, "group_blocks": 0, "map_divisor": 10, "variance_floor": 0,
         "hold_covariance": True},
        predictor_videos=100, predictor_epochs=100,
    ),
    "monkeynet-actions": _published(
        "Weizmann actions", 57, 32, 4500, 3000, {"variance_floor": 0}, augment=Augmentation(tilt=10, zoom=0.1, hue=0.5)
    ),
    "monkeynet-nemo": _published("UvA-Nemo faces", 1110, 32, 750, 500, {}),
    "monkeynet-bair": _published(
        "the BAIR robot arm", 40960, 32, 15, 10, {"map_divisor": None, "warp_weight": 10},
        predictor_videos=5000, test_frames=30, augment=Augmentation(reverse=False),
    ),
    "monkeynet-taichi": _published("Tai-Chi", 3288, 32, 750, 500, _WIDE),
    "monkeynet-mgif": _published(
        "cartoon animals", 900, 64, 750, 500,
        _WIDE | {"size": 128, "depth": 6, "shift_planes": True, "transfer": "absolute"},
        augment=Augmentation(zoom=0.1, hue=0.5),
    ),
    "monkeynet-vox": replace(
        _published(
            "VoxCeleb faces", 20000, 20, 20, 20, _WIDE | {"size": 256, "depth": 7, "field_resize": "bilinear"},
            predictor_videos=500,
        ),
        earlier={"steps": 99000, "predictor.share": 79 / 99, "predictor.steps_per_epoch": 79},
    ),
}
# fmt: on
