from ..spec import Preset
from .config import VideoAEConfig, VideoAEModelConfig

# fmt: off
TINY = VideoAEModelConfig(size=32, fit="crop", width=4, blocks=(1, 1, 1, 1), perceptual_weight=0, trunk="")
SMALL = VideoAEModelConfig(
    network="planes", size=64, fit="crop", turns=True, width=16,
    consistency_weight=0.1, perceptual_weight=0, adversarial_weight=0, critic="none", trunk="",
)
BASE = SMALL.model_copy(update={"size": 256, "width": 64, "perceptual_weight": 0.1})
_PAPER = VideoAEConfig(steps=240_000, batch_size=4, lr=2e-4, frames=6, model=VideoAEModelConfig())

PRESETS = {
    "videoae-tiny": Preset(
        VideoAEConfig(steps=20, batch_size=4, lr=1e-3, frames=3, test_frames=(4,), test_clips=4, vgg="", model=TINY),
        "For tests", "seconds",
    ),
    "videoae-small": Preset(
        VideoAEConfig(
            steps=600, batch_size=6, lr=3e-3, schedule="decay", frames=3, strides=(1, 2, 3), augment=True,
            test_frames=(6, 30), test_clips=32, perceptual_size=32, model=SMALL,
        ),
        "New views, stabilising and camera paths at any size", "4 min on two cores", earlier={"model.turns": False},
    ),
    "videoae-base": Preset(
        VideoAEConfig(
            steps=100_000, batch_size=8, lr=5e-4, schedule="decay", frames=3, strides=(1, 2, 4, 8), augment=True,
            test_frames=(6, 30), perceptual_size=None, model=BASE,
        ),
        "builtin:videoae, wider, at 256 px and with a perceptual loss", "a night on one GPU",
        init_from="builtin:videoae",
    ),
    "videoae-realestate10k": Preset(
        _PAPER.model_copy(update={"strides": (3,)}), "The paper's model for RealEstate10K", "needs a GPU"
    ),
    "videoae-matterport3d-walks": Preset(_PAPER, "The paper's pre-training on Matterport3D's walks", "needs a GPU"),
    "videoae-matterport3d": Preset(
        _PAPER.model_copy(update={"frames": 2, "test_frames": (2,), "test_clips": 3000}),
        "Its fine-tuning on pairs, with --init-from", "needs a GPU",
    ),
}
# fmt: on
