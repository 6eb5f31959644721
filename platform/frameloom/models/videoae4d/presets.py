from ..spec import Preset
from ..videoae.config import SceneConfig
from ..videoae.presets import SMALL, TINY
from .config import FlowConfig, VideoAE4DConfig, scene_of

# fmt: off
PRESETS = {
    "videoae4d-tiny": Preset(
        VideoAE4DConfig(
            steps=20, batch_size=4, lr=1e-3, frames=3, test_frames=(3, 4), test_clips=4, vgg="",
            model=FlowConfig(variant="M4"), base=scene_of(TINY),
        ),
        "For tests; --init-from a videoae model", "seconds",
    ),
    "videoae4d-small": Preset(
        VideoAE4DConfig(
            steps=1500, batch_size=4, lr=3e-3, schedule="decay", frames=3, strides=(1, 2), test_frames=(3, 6),
            test_clips=64, perceptual_size=32, base=scene_of(SMALL),
            model=FlowConfig(variant="M4", pairs=1, saliency="target", middle_pose="halved"),
        ),
        "New moments and views at 64 px; --init-from videoae-small", "5 min on two cores",
    ),
    "videoae4d-base": Preset(
        VideoAE4DConfig(
            steps=80_000, batch_size=8, lr=1e-3, schedule="decay", frames=3, strides=(1, 2), test_frames=(3, 6),
            perceptual_size=None, base=scene_of(SMALL),
            model=FlowConfig(
                size=256, shrinks=(16, 8, 4, 2, 2), flow_channels=96, pairs=1, saliency="target", middle_pose="halved"
            ),
        ),
        "New moments and views at 256 px, on builtin:videoae or --init-from", "a night on one GPU",
        init_from="builtin:videoae",
    ),
    "videoae4d-hmdb51": Preset(
        # The authors take 11 steps on each of 100 clips in each of 100 epochs.
        VideoAE4DConfig(steps=110_000, batch_size=1, lr=2e-4, frames=4, model=FlowConfig(), base=SceneConfig()),
        "The poster's model for HMDB51; --init-from videoae-matterport3d", "needs a GPU",
    ),
}
# fmt: on
