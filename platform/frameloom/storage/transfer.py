"""Files and flat folders between a URL and this machine's disk."""

import contextlib
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from ..errors import UserError
from .files import as_user_error, list_folder, open_url, read_if_there, write_whole

UNFINISHED = ".frameloom-partial-upload"
"""A bucket cannot swap folders. While this file has contents, the folder that holds it is not whole."""
REQUESTS = 16


def download(url: str, copy: Path, wanted: Callable[[str], bool]) -> None:
    """A file or, of a folder, the `wanted` files that lie directly in it."""
    fs, path = open_url(url)
    with as_user_error(url):
        try:
            fs.get_file(path, str(copy))
        except FileNotFoundError:
            if not list_folder(url):
                raise
        # Some servers give a folder as an empty file.
        if (copy.is_file() and copy.stat().st_size) or not (names := list_folder(url)):
            return
        if copy.is_file():
            copy.unlink()
        require_finished(url)
        copy.mkdir(exist_ok=True)
        _each(lambda name: fs.get_file(f"{path}/{name}", str(copy / name)), filter(wanted, names))


def require_finished(folder: str) -> None:
    if read_if_there(f"{folder}/{UNFINISHED}"):
        raise UserError(f"{folder} is not whole: its upload is under way, or broke off.")


def upload(made: Path, url: str) -> None:
    """A folder takes the place of all that lies at `url`, so look there first."""
    fs, path = open_url(url)

    def delete(name: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            fs.rm_file(f"{path}/{name}")

    with as_user_error(url):
        if made.is_file():
            write_whole(fs, path, made)
            return
        names, earlier = {file.name for file in made.iterdir()}, list_folder(url).keys() - {UNFINISHED}
        write_whole(fs, f"{path}/{UNFINISHED}", b"This folder is not whole.")
        try:
            _each(delete, earlier - names)
            _each(lambda name: write_whole(fs, f"{path}/{name}", made / name), names)
        except BaseException:
            with contextlib.suppress(Exception):  # then the mark stays, and the first error is the one to tell
                _each(delete, names | earlier)
                delete(UNFINISHED)
            raise
        try:
            delete(UNFINISHED)
        except PermissionError:  # a bucket may allow writing and no deleting
            write_whole(fs, f"{path}/{UNFINISHED}", b"")


def _each(request: Callable[[str], object], names: Iterable[str]) -> None:
    with ThreadPoolExecutor(REQUESTS) as pool:
        list(pool.map(request, names))
