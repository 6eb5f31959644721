"""Videos that slide one pixel a frame, and that only their label tells apart."""

import numpy as np
import pytest

from frameloom.datasets.ingest.pipeline import ingest
from frameloom.datasets.ingest.recipe import Recipe


@pytest.fixture(scope="session")
def labelled(private_home, tmp_path_factory):
    from frameloom.media.writer import write_clip

    folder, rng = tmp_path_factory.mktemp("labelled"), np.random.default_rng(0)
    for split in ("train", "val", "test"):
        for label, shift in (("left", -1), ("right", 1)):
            picture = rng.integers(0, 256, (8, 8, 3), np.uint8).repeat(4, 0).repeat(4, 1)
            video = folder / "videos" / split / f"{label}.mp4"
            write_clip(str(video), np.stack([np.roll(picture, shift * time, 1) for time in range(12)]), 25)
            video.with_suffix(".cls").write_text(label)
    (folder / "videos/train/left.txt").write_text("Blocks slide to the left.")
    splits = {split: {"match": f"{split}/*"} for split in ("train", "val", "test")}
    return ingest(folder / "videos", folder / "data", Recipe(size=32, cuts=False, splits=splits)).dataset
