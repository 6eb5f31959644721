"""Where results may go, and how they come to appear whole or not at all."""

import os
import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from PIL import Image

from ..errors import UserError

MOVIES = (".mp4", ".mkv")
ENDINGS = (*MOVIES, ".gif", ".npy")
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
    check_place(out, ending_of(out), inputs)


def check_file(out: str, endings: Sequence[str], inputs: Iterable[str | Path] = ()) -> None:
    """The same for a result that is no clip."""
    if re.match(r"\w{2,}://", out) or not out.lower().endswith(tuple(endings)):
        raise UserError(f"{out} must be a local file that ends in {' or '.join(endings)}.")
    check_place(out, endings[0], inputs)


def check_place(out: str, ending: str, inputs: Iterable[str | Path] = ()) -> None:
    """The same whatever the name. `ending` is `FOLDER` for a folder."""
    path = _resolve(out)
    with _writing(out):
        with suppress(FileNotFoundError, NotADirectoryError):
            path.stat()  # `exists` would take a loop of links for nothing there
        for source in filter(os.path.exists, map(os.path.expanduser, inputs)):
            place = _resolve(source)
            if path.exists() and any(path.samefile(holder) for holder in (place, *place.parents)):
                raise UserError(f"The output {out} would overwrite the input {source}. Choose another.")
        if ending != FOLDER and path.is_dir():
            raise UserError(f"{out} is a folder. Name a file, or end the name in / for PNG frames.")
        if ending == FOLDER and path.exists():
            if not path.is_dir():
                raise UserError(f"{out} is a file, not a folder.")
            _check_replaceable(path)
        holder = next(folder for folder in path.parents if folder.exists())
        if not holder.is_dir() or not os.access(holder, os.W_OK | os.X_OK):
            raise UserError(f"Cannot write {out}: {holder} is not a folder that you may write to.")


@contextmanager
def staged(out: str | Path) -> Iterator[Path]:
    """A path to make a file or a folder at. It becomes `out` if the block ends without an error."""
    path = _resolve(out)
    with _writing(out):
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=_STAGING, dir=path.parent) as scratch:
            partial, earlier = Path(scratch, "new" + path.suffix), Path(scratch, "earlier")
            yield partial
            try:
                # No rename replaces a full folder. A kill between these two leaves none there, but never a part.
                if partial.is_dir() and path.is_dir():
                    _check_replaceable(path)
                    shutil.copymode(path, partial)
                    path.rename(earlier)
                partial.replace(path)
            finally:
                if earlier.exists() and not path.exists():
                    earlier.rename(path)


@contextmanager
def _writing(out: str | Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UserError(f"Cannot write {out}: {error.strerror or error}.") from error


def _resolve(path: str | Path) -> Path:
    return Path(os.path.realpath(os.path.expanduser(path)))


def _check_replaceable(folder: Path) -> None:
    """It may hold nothing but the frames of an earlier result."""
    for entry in folder.iterdir():
        if not entry.name.startswith(_LITTER) and not _is_earlier_frame(entry):
            raise UserError(f"{folder} holds other files, such as {entry.name}. Name a new or empty folder.")
    if folder.is_mount() or folder.samefile("."):
        raise UserError(f"{folder} is the current folder or a mount point, so it cannot be replaced. Name one in it.")


def _is_earlier_frame(path: Path) -> bool:
    if not re.fullmatch(r"\d+\.png", path.name):
        return False
    try:
        with Image.open(path) as image:
            return image.info.get("Software") == SOFTWARE
    except OSError:
        return False
