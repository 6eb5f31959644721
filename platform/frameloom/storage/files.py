"""Paths and URLs: opening them, writing to them whole, and telling a user why they failed."""

import contextlib
import errno
import hashlib
import os
import re
import shutil
import uuid
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import urlsplit

import fsspec
from fsspec import AbstractFileSystem
from fsspec.implementations.local import LocalFileSystem

from ..errors import UserError
from .retry import retry_seconds

PARTIAL = ".partial"
_SCHEME = re.compile(r"([a-z][a-z0-9+]*)://")


def absolute_url(url: str | os.PathLike[str]) -> str:
    """The same place as named from any folder: an absolute path, or a URL. It is safe to log."""
    url = os.fspath(url).removeprefix("file://")
    if not url:
        raise UserError("The path is empty.")
    if not _SCHEME.match(url):
        return os.path.abspath(os.path.expanduser(url))
    scheme, _, rest = url.partition("://")
    # A secret may hold a slash, so this looks further than the URL's host part.
    if re.match(r"[^/@]*:(?!\d+/)[^@]*@", rest) or (scheme in ("http", "https") and re.match(r"[^/]*@|.*\?", rest)):
        raise UserError(f"The {scheme}:// URL holds credentials. Put them in the environment, such as AWS_* variables.")
    return f"{scheme}://{rest.rstrip('/')}"


def is_local(url: str | os.PathLike[str]) -> bool:
    return not _SCHEME.match(absolute_url(url))


def open_url(url: str | os.PathLike[str]) -> tuple[AbstractFileSystem, str]:
    """A file system that never trusts an old listing, and the path within it."""
    url = absolute_url(url)
    if is_local(url):
        return LocalFileSystem(auto_mkdir=True), url
    scheme, _, rest = url.partition("://")
    if scheme in ("s3", "s3a"):
        from .s3 import client

        variables = tuple(sorted(pair for pair in os.environ.items() if pair[0].startswith("AWS_")))
        return client(os.getpid(), variables, retry_seconds() > 0), rest
    try:
        return fsspec.url_to_fs(url, use_listings_cache=False)
    except (ImportError, ValueError) as error:
        raise UserError(f"Cannot open {url}: {error}") from None


@contextlib.contextmanager
def as_user_error(url: str | os.PathLike[str]) -> Iterator[None]:
    """Turns a failure of the storage at `url` into a `UserError`."""
    url = absolute_url(url)
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        if (cause := _cause(url, error)) is None:
            raise
        raise UserError(cause) from error


def _cause(url: str, error: Exception) -> str | None:
    kinds = {kind.__name__ for kind in type(error).__mro__}  # by name, so that no client need be imported
    keys = "Check AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY." if url.startswith("s3") else "Check its permissions."
    if kinds & {"NoCredentialsError", "PartialCredentialsError", "CredentialRetrievalError"}:
        return f"There are no credentials for {url}. {keys}"
    if kinds & {"ConnectionError", "HTTPClientError", "TimeoutError", "ClientConnectionError", "ClientPayloadError"}:
        endpoint = urlsplit(os.environ.get("AWS_ENDPOINT_URL", "") if url.startswith("s3") else "")
        where = f" at {endpoint.netloc.rpartition('@')[2]} (AWS_ENDPOINT_URL)" if endpoint.netloc else ""
        return f"Cannot reach the server of {url}{where}."
    if (code := _s3_code(error)) in ("ExpiredToken", "InvalidToken", "TokenRefreshRequired"):
        return f"The session token for {url} has expired, or is not valid. Renew AWS_SESSION_TOKEN and its keys."
    if "ClientResponseError" in kinds:
        return f"The server of {url} answered {getattr(error, 'status', 'with an error')}."
    if isinstance(error, PermissionError):
        if code == "AccessDenied":
            action = getattr(error.__cause__, "operation_name", "the request")
            return f"Access to {url} was refused: these credentials may not do {action}. Check the bucket's policy."
        return f"Access to {url} was refused. {keys}"
    if isinstance(error, FileNotFoundError):
        return f"The bucket of {url} does not exist." if code == "NoSuchBucket" else f"{url} does not exist."
    if isinstance(error, OSError):
        return f"Cannot use {url}: {error.strerror or error}."
    if "BotoCoreError" in kinds or str(error).startswith("Invalid endpoint"):
        return f"Cannot use {url}: {str(error).splitlines()[0].partition(': ')[0]}. Check the AWS_* variables."
    return None


def _s3_code(error: Exception) -> str | None:
    return (getattr(error.__cause__, "response", None) or {}).get("Error", {}).get("Code")


def read_if_there(url: str, limit: int | None = None) -> bytes | None:
    """At most `limit` bytes. None only where the storage says that there is no such file. Any other failure raises."""
    fs, path = open_url(url)
    with as_user_error(url), _unless_absent():
        return fs.cat_file(path, end=limit)
    return None


def sha256_of(file: Path) -> str:
    """Empty if there is no such file."""
    with contextlib.suppress(FileNotFoundError), file.open("rb") as opened:
        return hashlib.file_digest(opened, "sha256").hexdigest()
    return ""


def list_folder(url: str) -> dict[str, int]:
    """The names in a folder, with their sizes. Empty only where the storage says so: fsspec's `find` hides errors."""
    fs, path = open_url(url)
    with as_user_error(url), _unless_absent():
        found = {item["name"].rstrip("/"): item["size"] for item in fs.ls(path, detail=True)}
        return {name.rpartition("/")[2]: size for name, size in found.items() if name != path.rstrip("/")}
    return {}


@contextlib.contextmanager
def _unless_absent() -> Iterator[None]:
    try:
        yield
    except (FileNotFoundError, NotADirectoryError) as error:
        if _s3_code(error) == "NoSuchBucket":
            raise


def write_new(fs: AbstractFileSystem, path: str, data: bytes) -> None:
    """Raises an `OSError` if the file exists. Of several that try at once, one succeeds."""
    if not isinstance(fs, LocalFileSystem):
        try:
            fs.pipe_file(path, data, mode="create")
        except OSError as error:
            if error.errno != errno.ENOSYS:
                raise
            with _unless_absent():  # this server has no conditional writes
                fs.cat_file(path)
                raise FileExistsError(path) from None
            fs.pipe_file(path, data)
        return
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with open(path, "xb", buffering=0) as file:  # fsspec would look first, and then write
        try:
            file.write(data)
        except OSError:
            os.unlink(path)
            raise


def write_whole(fs: AbstractFileSystem, path: str, data: bytes | Path) -> None:
    """The bytes, or those of a local file. Readers see the old contents or the new, never a part."""
    if isinstance(fs, LocalFileSystem):
        with atomic_write(Path(path)) as partial:
            partial.write_bytes(data) if isinstance(data, bytes) else shutil.copyfile(data, partial)
    elif isinstance(data, bytes):
        fs.pipe_file(path, data)  # an object appears when its upload ends
    else:
        fs.put_file(str(data), path)


@contextlib.contextmanager
def atomic_write(target: Path, partial: Path | None = None) -> Iterator[Path]:
    """A path to make a file or a folder at, by default beside `target`. It becomes `target` if the block ends well."""
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = partial or target.with_name(f".{uuid.uuid4().hex}{PARTIAL}")
    try:
        yield partial
        if partial.is_file():
            with partial.open("rb") as file:
                os.fsync(file.fileno())
        _swap(target, partial) if partial.is_dir() and target.is_dir() else partial.replace(target)
    finally:
        shutil.rmtree(partial) if partial.is_dir() else partial.unlink(missing_ok=True)


def _swap(folder: Path, new: Path) -> None:
    """No rename replaces a full folder. A kill between these two leaves none there, but never a part."""
    shutil.copymode(folder, new)
    folder.rename(earlier := new.with_name(f"{new.name}-earlier"))
    try:
        new.replace(folder)
    finally:
        shutil.rmtree(earlier) if folder.exists() else earlier.rename(folder)
