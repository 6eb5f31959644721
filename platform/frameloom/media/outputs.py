"""Where results may go, and how they come to appear whole or not at all."""

import os
import re
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from PIL import Image

from ..errors import UserError

ENDINGS = (".mp4", ".gif", ".npy")
FOLDER = "/"
SOFTWARE = "Frameloom"
"""Every PNG written here names its maker, which tells an earlier result from the user's own numbered frames."""
_STAGING = ".frameloom-partial-"
_LITTER = (_STAGING, ".DS_Store")


def ending_of(out: str) -> str:
    """One of `ENDINGS`, or `FOLDER`."""
    if re.match(r"\w{2,}://", out):
        raise UserError(f"The output must be a local path, not a URL: {out}")
    ending = FOLDER if out.endswith(("/", os.sep)) else Path(out).suffix.lower()
    if ending not in (*ENDINGS, FOLDER):
        raise UserError(f"Cannot tell a format from {out}. End it in {', '.join(ENDINGS)}, or / for PNG frames.")
    return ending


def check_output(out: str, inputs: Iterable[str | Path] = ()) -> None:
    """Call before any work. Refuses an unknown format, and an output that would destroy an input or unrelated files."""
    _check_place(out, ending_of(out), inputs)


def check_file(out: str, endings: Sequence[str], inputs: Iterable[str | Path] = ()) -> None:
    """The same for a result that is no clip."""
    if re.match(r"\w{2,}://", out) or not out.lower().endswith(tuple(endings)):
        raise UserError(f"{out} must be a local file that ends in {' or '.join(endings)}.")
    _check_place(out, endings[0], inputs)


def _check_place(out: str, ending: str, inputs: Iterable[str | Path]) -> None:
    path = _resolve(out)
    for source in inputs:
        place = _resolve(source)
        if not place.exists():
            continue
        if path.exists() and any(path.samefile(holder) for holder in (place, *place.parents)):
            raise UserError(f"The output {out} would overwrite the input {source}. Choose another.")
    if ending != FOLDER and path.is_dir():
        raise UserError(f"{out} is a folder. Name a file, or end the name in / for PNG frames.")
    if ending == FOLDER and path.exists():
        if not path.is_dir():
            raise UserError(f"{out} is a file, not a folder.")
        _earlier_frames(path)
    holder = next(folder for folder in (path if ending == FOLDER else path.parent, *path.parents) if folder.exists())
    if not holder.is_dir() or not os.access(holder, os.W_OK | os.X_OK):
        raise UserError(f"Cannot write {out}: {holder} is not a folder that you may write to.")


@contextmanager
def staged(out: str | Path) -> Iterator[Path]:
    """A path to make a file or a folder of frames at. It becomes `out` if the block ends without an error."""
    path = _resolve(out)
    # An existing folder is filled, not replaced: it may be a mount point, or somebody's current folder.
    holder = path if path.is_dir() else path.parent
    holder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=_STAGING, dir=holder) as scratch:
        partial = Path(scratch, path.name)
        yield partial
        if partial.is_dir() and path.is_dir():
            for old in _earlier_frames(path):
                old.unlink()
            for frame in partial.iterdir():
                frame.replace(path / frame.name)
        else:
            partial.replace(path)


def _resolve(path: str | Path) -> Path:
    return Path(os.path.expanduser(path)).resolve()


def _earlier_frames(folder: Path) -> list[Path]:
    """The frames of an earlier result, which must be all that the folder holds."""
    entries = [entry for entry in folder.iterdir() if not entry.name.startswith(_LITTER)]
    for entry in entries:
        if not _is_earlier_frame(entry):
            raise UserError(f"{folder} holds other files, such as {entry.name}. Name a new or empty folder.")
    return entries


def _is_earlier_frame(path: Path) -> bool:
    if not re.fullmatch(r"\d+\.png", path.name):
        return False
    try:
        with Image.open(path) as image:
            return image.info.get("Software") == SOFTWARE
    except OSError:
        return False
