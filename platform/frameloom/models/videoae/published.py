"""The authors' checkpoints."""

from ..published import Layout

SCENE = {
    "scene.encoder.trunk.conv1": "encoder_3d/feature_extraction.0",
    "scene.encoder.trunk.bn1": "encoder_3d/feature_extraction.1",
    **{f"scene.encoder.trunk.layer{i}": f"encoder_3d/feature_extraction.{i + 3}" for i in range(1, 5)},
    "scene.encoder.up1": "encoder_3d/conv3d_1",
    "scene.encoder.up2": "encoder_3d/conv3d_2",
    **{f"scene.trajectory.layers.{2 * i}": f"encoder_traj/conv{i + 1}.0" for i in range(7)},
    "scene.trajectory.head": "encoder_traj/pose_pred",
    "scene.renderer.refine1": "rotate/conv3d_1",
    "scene.renderer.refine2": "rotate/conv3d_2",
    "scene.renderer.mix": "decoder/conv3",
    "scene.renderer.up1": "decoder/upconv3",
    "scene.renderer.up2": "decoder/upconv4",
    "scene.renderer.out": "decoder/upconv_final",
}

LAYOUT = Layout(
    presets=("videoae-realestate10k", "videoae-matterport3d", "videoae-matterport3d-walks"),
    files="It takes one file, from the links in the README of https://github.com/zlai0/VideoAutoencoder.",
    terms="The authors give no licence for their code or weights.",
    names={**SCENE, "critic": ()},
    note="The file holds no settings, such as the two pose scales, so they are the preset's. It holds no critic "
    "either, so fine-tuning starts with an untrained one.",
)
