"""What the metrics that several models share mean. Free of PyTorch."""

from typing import NamedTuple


class Meaning(NamedTuple):
    text: str
    higher_is_better: bool | None = None
    """None where it depends on the data, or neither way is better."""


GLOSSARY = {
    "psnr": Meaning("Decibels for each predicted 8-bit RGB frame, then the mean. An exact frame counts as 100.", True),
    "ssim": Meaning("For each channel, with an 11×11 Gaussian window of σ 1.5, where the window fits.", True),
    "ie": Meaning("Middlebury's interpolation error: the root mean square difference, in levels of 255.", False),
    "lpips": Meaning(
        "How different two pictures look, by VGG-16 with weights fitted to people's votes. 0 is equal.", False
    ),
    "ate": Meaning("Mean distance from the true camera positions, in their units, after similarity alignment.", False),
    "ate_rmse": Meaning("The root mean square of those distances in a clip.", False),
    "ate_max": Meaning("The largest of those distances in a clip.", False),
}
