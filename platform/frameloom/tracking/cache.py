"""This machine's copies of registered models. A copy is used only while its weights have the registered checksum."""

import hashlib
import os
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path
from urllib.parse import unquote, urlsplit

from ..config import home
from ..errors import NoSuchModel
from ..models.folder import WEIGHTS

MODEL_FOLDER = "artifacts/model"
"""Where the model's own folder lies inside MLflow's."""
KEEP = 32


def in_place(uri: str, source: str, sha256: str) -> Path:
    """The folder of a version whose `source` is a file: URL."""
    return _checked(Path(unquote(urlsplit(source).path), MODEL_FOLDER), uri, source, sha256)


def cached(uri: str, source: str, sha256: str, download: Callable[[Path], Path]) -> Path:
    """`download` fetches the model's folder into a scratch one, and says where it is."""
    from filelock import FileLock

    from ..storage.files import as_user_error

    cache = home() / "cache" / "models"
    folder = cache / hashlib.sha256(f"{source} {sha256}".encode()).hexdigest()[:24]
    with as_user_error(cache):
        cache.mkdir(parents=True, exist_ok=True)
        with FileLock(cache / ".lock"):
            if not _holds(folder, sha256):
                with tempfile.TemporaryDirectory(prefix=".", dir=cache) as scratch:
                    fetched = _checked(download(Path(scratch)), uri, source, sha256)
                    shutil.rmtree(folder, ignore_errors=True)
                    fetched.rename(folder)
            os.utime(folder)
            for old in sorted(cache.glob("[!.]*"), key=os.path.getmtime)[:-KEEP]:
                shutil.rmtree(old)
    return folder


def _checked(folder: Path, uri: str, source: str, sha256: str) -> Path:
    if not _holds(folder, sha256):
        raise NoSuchModel(f"The weights of {uri} at {source} are missing, or are not those that were registered.")
    return folder


def _holds(folder: Path, sha256: str) -> bool:
    try:
        with (folder / WEIGHTS).open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest() == sha256
    except FileNotFoundError:
        return False
