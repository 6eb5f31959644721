"""What the names in a report mean, where several models share them. Free of PyTorch."""

from typing import NamedTuple


class Meaning(NamedTuple):
    """Of a metric, a baseline or a protocol. A glossary's key may be a pattern, such as `length_*`."""

    text: str
    higher_is_better: bool | None = None
    """None where it depends on the data, or neither way is better."""
    is_reference: bool = False
    """Marks a baseline that is no trivial answer, such as a ceiling or the model with a part switched off."""


GLOSSARY = {
    "psnr": Meaning(
        "How close the pixels are to the truth, in decibels for each predicted frame. 3 dB more is half the squared "
        "error, and an exact frame counts as 100. It rewards blur.",
        True,
    ),
    "ssim": Meaning(
        "How alike the local brightness, contrast and structure are: 1 is equal, and 0 unrelated. It is taken for "
        "each channel, with an 11×11 Gaussian window of σ 1.5.",
        True,
    ),
    "ie": Meaning("Middlebury's interpolation error: the root mean square difference, in levels of 255.", False),
    "lpips": Meaning(
        "How different two pictures look, by VGG-16 with weights fitted to people's votes. 0 is equal.", False
    ),
    "ate": Meaning("Mean distance from the true camera positions, in their units, after similarity alignment.", False),
    "ate_rmse": Meaning("The root mean square distance from the true camera positions in a clip.", False),
    "ate_max": Meaning("The largest distance from the true camera positions in a clip.", False),
    "repeat": Meaning("Shows a given frame again, as if nothing moved."),
    "blend": Meaning("Fades from the given frame before to the one after, without moving anything."),
    "demo": Meaning("The short test that training uses to check its progress."),
}
