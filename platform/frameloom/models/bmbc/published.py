"""The authors' three flat files. No key is in two of them, so their names and order do not matter."""

from ..published import Layout

NAMES = {
    "motion.refiner.6": "dc_conv7",
    "filter.first": "SFE_First",
    "filter.second": "SFE_Second",
    "filter.fuse": "Global_feature_fusion",
    "filter.out": "Conv_Output",
    "context.weight": "weight",
}
for level in range(1, 7):
    endings = ("aa", "a", "b") if level == 6 else ("a", "aa", "b")
    NAMES |= {f"motion.levels.{level - 1}.{i}": f"conv{level}{ending}" for i, ending in enumerate(endings)}
    NAMES[f"motion.refiner.{level - 1}"] = f"dc_conv{level}"
for level in range(2, 7):
    parts = {"head": f"predict_flow{level}", "up_motion": f"deconv{level}", "up_features": f"upfeat{level}"}
    parts |= {f"dense.{i}": f"conv{level}_{i}" for i in range(5)}
    NAMES |= {f"motion.decoders.{level - 2}.{ours}": theirs for ours, theirs in parts.items()}
for block in range(4):
    NAMES |= {f"filter.blocks.{block}.layers.{i}": f"GRL.{block}.Layer.{i}.dense_layer.0" for i in range(6)}
    NAMES[f"filter.blocks.{block}.fuse"] = f"GRL.{block}.local_feature_fusion"

LAYOUT = Layout(
    presets=("bmbc-vimeo90k",),
    files="It takes BMNet_weights.pth, DFNet_weights.pth and context_layer.pth, from the BMBC_Weights.zip that the "
    "README of https://github.com/JunHeum/BMBC links to.",
    terms="The authors' repository is under the MIT licence, © 2020 Junheum Park. "
    "The weights have no terms of their own.",
    names=NAMES,
    unused=("deconv2.weight", "deconv2.bias"),
)
