"""The authors' checkpoints. Their convolutions are 3D ones, one frame deep."""

from ..published import Layout, Names


def _unet(ours: str, theirs: str) -> Names:
    names = {f"{ours}.decoder.blocks": f"{theirs}decoder.up_blocks", f"{ours}.head": f"{theirs}decoder.conv"}
    return names | _blocks(f"{ours}.encoder.blocks", f"{theirs}encoder.down_blocks")


def _blocks(ours: str, theirs: str) -> dict[str, str]:
    return {f"{ours}.{i}.{j}": f"{theirs}.{i}.{layer}" for i in range(8) for j, layer in enumerate(("conv", "norm"))}


NAMES: Names = {
    **_unet("detector.unet", "kp_detector/predictor."),
    **_unet("motion.unet", "generator/dense_motion_module.hourglass."),
    **{
        f"motion.groups.{3 * i + j}": f"generator/dense_motion_module.group_blocks.{i}.{layer}"
        for i in range(8)
        for j, layer in enumerate(("conv", "norm"))
    },
    **_blocks("generator.encoder.blocks", "generator/appearance_encoder.down_blocks"),
    "generator.decoder.blocks": "generator/video_decoder.up_blocks",
    **{
        f"generator.refine.{i}.{j}": f"generator/refinement_module.r{i}.{layer}"
        for i in range(8)
        for j, layer in {0: "norm1", 2: "conv1", 3: "norm2", 5: "conv2"}.items()
    },
    "generator.head": "generator/refinement_module.conv-last",
    **_blocks("critic.blocks", "discriminator/down_blocks"),
    "critic.head": "discriminator/conv",
    "predictor": (),
}

LAYOUT = Layout(
    presets=tuple(f"monkeynet-{data}" for data in ("shapes", "actions", "nemo", "bair", "taichi", "mgif", "vox")),
    files="It takes one .pth.tar file, from the links in the README and issues of "
    "https://github.com/AliaksandrSiarohin/monkey-net.",
    terms="The authors give no licence for their code or weights.",
    names=NAMES,
    stored_shape=lambda shape: (*shape[:2], 1, *shape[2:]) if len(shape) == 4 else shape,
    settings=lambda entries: {"predictor.share": 0},
    note="The file holds no settings, so they are the preset's: those for actions, nemo and bair differ, although "
    "their shapes are equal. It holds no keypoint predictor either, so `animate` needs a driver.",
)
