"""What a file's name says: whether it is a picture, and its place among a folder's frames."""

import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import PurePosixPath

PICTURE_SUFFIXES = {
    ".png", ".jpg", ".jpeg", ".jfif", ".bmp", ".tif", ".tiff", ".webp", ".avif", ".ppm", ".pgm", ".pnm", ".tga", ".jp2",
}  # fmt: skip
# Named, because some of Pillow's other readers start programs.
PICTURE_FORMATS = ("PNG", "JPEG", "WEBP", "BMP", "TIFF", "AVIF", "PPM", "JPEG2000", "TGA")
_NUMBER = re.compile(r"([0-9]+)")


def suffix(name: str) -> str:
    return PurePosixPath(name).suffix.lower()


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name in ("__MACOSX", "@eaDir", "$RECYCLE.BIN")


def in_order(name: str) -> tuple[tuple[str | int, ...], str]:
    """A sort key that puts 9 before 10."""
    return tuple(int(part) if odd % 2 else part for odd, part in enumerate(_NUMBER.split(name.casefold()))), name


def sequences(names: Iterable[str]) -> dict[str, list[str]]:
    """One folder's pictures as runs of frames, by pattern, such as `img_#`.

    Pictures that follow no pattern, such as a cover, are left out where there is a run, and otherwise are the run.
    """
    pictures = sorted(
        (name for name in names if suffix(name) in PICTURE_SUFFIXES and not is_hidden(name)), key=in_order
    )
    runs = defaultdict(list)
    for name in pictures:
        runs[_NUMBER.sub("#", name.rpartition(".")[0].casefold())].append(name)
    for pattern, run in list(runs.items()):
        if len({name.rpartition(".")[0] for name in run}) < len(run):  # 1.jpg and 1.png are two runs
            for name in runs.pop(pattern):
                runs[pattern + suffix(name)].append(name)
    numbered = {pattern: run for pattern, run in runs.items() if len(run) > 1}
    return numbered or ({"*": pictures} if pictures else {})
