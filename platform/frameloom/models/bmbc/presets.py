from ..spec import Preset
from .config import FilterNet, MotionNet, PaperConfig, PaperNet, SmallConfig, SmallNet

_REDUCED = PaperNet(
    motion=MotionNet(
        widths=(8, 12, 16), convolutions=2, radii=(1, 2), dense=(24, 16), refiner=(16, 16), dilations=(1, 2), unit=4
    ),
    filter=FilterNet(context=4, width=16, blocks=1, layers=3, growth=8, size=3),
    context_weights="",
    quick_start=True,
)
_SMALL = SmallNet(context=64, structure_weight=0.1)
_BASE = SmallNet(width=64, context=128, scenes=1, structure_weight=0.15)

PRESETS = {
    "bmbc-tiny": Preset(
        PaperConfig(
            steps=20,
            batch_size=8,
            lr=2e-3,
            crop=32,
            val_clips=4,
            test_clips=8,
            model=_REDUCED,
            shares=(0.15, 0.85, 0.1),
            max_grad_norm=1,
        ),
        "For tests",
        "seconds",
    ),
    "bmbc-small": Preset(
        SmallConfig(steps=3000, batch_size=6, lr=2e-3, crop=64, val_clips=8, test_clips=42, model=_SMALL),
        "Frame interpolation for real footage, up to 4K",
        "8 min on two cores",
        {"steps": 5500, "lr": 3e-3, "model.context": 0, "model.structure_weight": 0},
    ),
    "bmbc-base": Preset(
        SmallConfig(steps=160_000, batch_size=16, lr=5e-4, crop=256, val_clips=32, test_clips=420, model=_BASE),
        "builtin:bmbc, twice as wide and trained on your footage",
        "a night on one GPU",
        init_from="builtin:bmbc",
    ),
    "bmbc-vimeo90k": Preset(
        PaperConfig(steps=3_750_000, batch_size=4, lr=1e-4, crop=256, val_clips=64, test_clips=4000, model=PaperNet()),
        "The paper's model and schedule, for Vimeo-90K triplets",
        "needs a GPU",
        earlier={"model.context_weights": "timm/resnet18.a1_in1k"},
    ),
}
