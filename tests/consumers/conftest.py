from types import SimpleNamespace

import pytest

from frameloom.datasets.synthetic import write_arrays
from frameloom.media.writer import write_clip, write_image
from frameloom.models.catalog import preset
from support.commands import gliding_squares
from support.models import stirred
from support.registered import register

FAMILIES = ("p2p", "bmbc", "monkeynet", "videoae", "videoae4d")


@pytest.fixture(scope="package")
def shelf(private_home, tmp_path_factory):
    """A registry with one version of each family, under the family's name, and some files to use them on."""
    folder = tmp_path_factory.mktemp("shelf")
    clips = {name.replace("clip", "<b>clip&"): clip for name, clip in gliding_squares().items()}
    dataset, clip = write_arrays(folder / "data", clips), gliding_squares()["clip0"][:5]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FRAMELOOM_HOME", str(folder / "home"))
        for family in FAMILIES:
            # The tiny scene's output hardly depends on its input, so it would hide a wrong mode.
            name = f"{family}-{'small' if family.startswith('videoae') else 'tiny'}"
            config = preset(name).model_copy(update={"vgg": "", "test_clips": 4} if "small" in name else {})
            register(family, stirred(config, 0.01).float().eval(), dataset, preset=name)
        for size, frames in ("64", clip), ("32", clip[:, ::2, ::2]):
            write_clip(f"{folder}/clip{size}/", frames, 25)
            write_image(folder / f"a{size}.png", frames[0])
            write_image(folder / f"b{size}.png", frames[-1])
        write_clip(f"{folder}/clip.mp4", clip, 25)
        patch.chdir(folder)
        yield SimpleNamespace(folder=folder, dataset=dataset, clips=clips, clip=clip, home=folder / "home")
