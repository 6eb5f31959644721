"""The authors' checkpoint, which holds the Video Autoencoder too."""

from ..published import Layout
from ..videoae.published import SCENE

FLOW = ("down1", "down2", "middle", "up1", "up2")

LAYOUT = Layout(
    presets=("videoae4d-hmdb51",),
    files="It takes one file, from the link in the README of https://github.com/KathyFeiyang/cs231n-project.",
    terms="The authors' repository is under the MIT licence, but the file also holds the Video Autoencoder's weights, "
    "which have no licence.",
    names={
        **SCENE,
        **{f"flow.{layer}": f"encoder_flow/conv3d_{i}" for i, layer in enumerate(FLOW, 1)},
        **{f"correction.conv{i}": f"flow_correction/conv3d_{i}" for i in (1, 2)},
    },
    note="The file holds no settings, so they are the preset's. The authors' reconstruction applies the correction "
    "network, as the variants M4 and M5 do. Their interpolation skips it, as M3 does.",
)
