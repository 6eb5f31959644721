"""Where results may go, and how they come to appear whole or not at all."""

import io
import os
import re
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path, PurePath

from PIL import Image

from ..errors import UserError
from ..storage.files import absolute_url, atomic_write, is_local, list_folder, read_if_there
from ..storage.transfer import REQUESTS, upload

MOVIES = (".mp4", ".mkv")
ENDINGS = (*MOVIES, ".gif", ".npy")
FOLDER = "/"
SOFTWARE = "Frameloom"
"""Every PNG written here names its maker, which tells an earlier result from the user's own numbered frames."""
_STAGING = ".frameloom-partial-"
_LITTER = (_STAGING, ".DS_Store")


def ending_of(out: str) -> str:
    """One of `ENDINGS`, or `FOLDER`."""
    check_writable(out)
    ending = FOLDER if out.endswith(("/", os.sep)) else PurePath(out).suffix.lower()
    if ending not in (*ENDINGS, FOLDER):
        raise UserError(f"Cannot tell a format from {out}. End it in {', '.join(ENDINGS)}, or / for PNG frames.")
    return ending


def check_output(out: str, inputs: Iterable[str | Path] = ()) -> None:
    """Call before any work. Refuses an unknown format, and an output that would destroy an input or unrelated files."""
    check_place(out, ending_of(out), inputs)


def check_file(out: str, endings: Sequence[str], inputs: Iterable[str | Path] = ()) -> None:
    """The same for a result that is no clip."""
    check_writable(out)
    if not out.lower().endswith(tuple(endings)):
        raise UserError(f"{out} must be a file that ends in {' or '.join(endings)}.")
    check_place(out, endings[0], inputs)


def check_place(out: str, ending: str, inputs: Iterable[str | Path] = ()) -> None:
    """The same whatever the name. `ending` is `FOLDER` for a folder."""
    check_writable(out)
    is_remote, place = not is_local(out), real_url(out)
    sources = {real_url(source): source for source in inputs if source and is_local(source) != is_remote}
    for url, source in sources.items():
        is_frame = ending == ".png" and place.rpartition("/")[0] == url  # it would replace a frame, or become one
        if is_frame or (is_remote and holds(place, url)):
            raise UserError(f"The output {out} would overwrite the input {source}. Choose another.")
    if not is_remote:
        _check_path(out, ending, sources.values())
    elif (names := list_folder(url := absolute_url(out))) and ending != FOLDER:  # also tries the bucket and the keys
        raise _is_a_folder(out)
    else:
        _require_earlier_frames(url, names)


def plot_of(trajectory: str) -> str:
    return trajectory.removesuffix(PurePath(trajectory).suffix) + ".png"


def real_url(url: str | Path) -> str:
    """The same for every spelling of one place."""
    url = absolute_url(url)
    return os.path.realpath(url) if is_local(url) else re.sub("^s3a:", "s3:", url)


def holds(folder: str, url: str) -> bool:
    """Whether `url` is `folder` or lies below it. Both are real URLs."""
    return f"{url}/".startswith(f"{folder.rstrip('/')}/")


def check_writable(out: str) -> None:
    """Refuses a URL that holds credentials, before any message repeats it, and one that nothing can be written to."""
    if (url := absolute_url(out)).startswith(("http://", "https://")):
        raise UserError(f"Cannot write to {url}: a web address can only be read. Name a path or a bucket.")
    if is_local(url) and re.match(r"(?!file://)[\w:+]{2,}://", out):
        raise UserError("Write the output's URL with one scheme, in lower case, such as s3://.")


def _check_path(out: str, ending: str, inputs: Iterable[str | Path]) -> None:
    path = _resolve(out)
    with _writing(out):
        with suppress(FileNotFoundError, NotADirectoryError):
            path.stat()  # `exists` would take a loop of links for nothing there
        for source in inputs:
            place = _resolve(source)
            if path.exists() and os.path.exists(place) and any(map(path.samefile, (place, *place.parents))):
                raise UserError(f"The output {out} would overwrite the input {source}. Choose another.")
        if ending != FOLDER and path.is_dir():
            raise _is_a_folder(out)
        if ending == FOLDER and path.exists():
            if not path.is_dir():
                raise UserError(f"{out} is a file, not a folder.")
            _check_replaceable(path)
        holder = next(folder for folder in path.parents if folder.exists())
        if not holder.is_dir() or not os.access(holder, os.W_OK | os.X_OK):
            raise UserError(f"Cannot write {out}: {holder} is not a folder that you may write to.")


@contextmanager
def staged(out: str | Path) -> Iterator[Path]:
    """A path to make a file or a folder at. It becomes `out`, a path or a URL, if the block ends without an error."""
    name = "new" + PurePath(out).suffix
    with _writing(out):
        if not is_local(out):
            with tempfile.TemporaryDirectory(prefix=_STAGING) as scratch:
                yield (partial := Path(scratch, name))
                if partial.is_dir():
                    _require_earlier_frames(url := absolute_url(out), list_folder(url))
                upload(partial, absolute_url(out))
            return
        (path := _resolve(out)).parent.mkdir(parents=True, exist_ok=True)
        with (
            tempfile.TemporaryDirectory(prefix=_STAGING, dir=path.parent) as scratch,
            atomic_write(path, Path(scratch, name)) as partial,
        ):
            yield partial
            if partial.is_dir() and path.is_dir():
                _check_replaceable(path)


@contextmanager
def _writing(out: str | Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UserError(f"Cannot write {out}: {error.strerror or error}.") from error


def _resolve(path: str | Path) -> Path:
    return Path(real_url(path))


def _is_a_folder(out: str) -> UserError:
    return UserError(f"{out} is a folder. Name a file, or end the name in / for PNG frames.")


def _check_replaceable(folder: Path) -> None:
    _require_earlier_frames(str(folder), os.listdir(folder))
    if folder.is_mount() or folder.samefile("."):
        raise UserError(f"{folder} is the current folder or a mount point, so it cannot be replaced. Name one in it.")


def _require_earlier_frames(folder: str, names: Iterable[str]) -> None:
    """A folder that is to be replaced may hold nothing but the frames of an earlier result."""
    names = [name for name in names if not name.startswith(_LITTER)]
    with ThreadPoolExecutor(REQUESTS) as pool:
        for name, is_ours in zip(names, pool.map(lambda name: _is_earlier_frame(folder, name), names), strict=True):
            if not is_ours:
                pool.shutdown(cancel_futures=True)
                raise UserError(f"{folder} holds other files, such as {name}. Name a new or empty folder.")


def _is_earlier_frame(folder: str, name: str) -> bool:
    if not re.fullmatch(r"\d+\.png", name):
        return False
    try:
        with Image.open(io.BytesIO(read_if_there(f"{folder}/{name}", 256) or b""), formats=["PNG"]) as image:
            return image.info.get("Software") == SOFTWARE
    except OSError:
        return False
