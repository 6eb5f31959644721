"""Reads files that `torch.save` wrote, without running anything in them."""

import contextlib
import hashlib
import io
import re
import warnings
import zipfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from ..errors import UserError
from ..storage.files import absolute_url, as_user_error, open_url


@dataclass(frozen=True)
class Saved:
    """What some files hold together."""

    tensors: dict[str, Tensor] = field(default_factory=dict)
    """As `entry/key`, or `key` in a flat file. Without DataParallel's `module.`, and without optimisers' states."""
    entries: dict[str, Any] = field(default_factory=dict)
    """The top level."""
    sha256: dict[str, str] = field(default_factory=dict)
    """By URL."""


class _Attributes:
    """Stands in for every class that a file may name, and does nothing."""


def read_saved(files: Sequence[str], classes: Iterable[str] = ()) -> Saved:
    """An instance of one of `classes`, at the top level, becomes a dictionary of its attributes."""
    saved, classes = Saved(), list(classes)
    for url in map(absolute_url, files):
        fs, path = open_url(url)
        with as_user_error(url):
            data = fs.cat_file(path)
        entries = _load(url, data, classes)
        tensors = list(_tensors(entries))
        if not tensors:
            raise UserError(f"{url} holds no state dictionary.")
        for name, tensor in tensors:
            if name in saved.tensors:
                raise UserError(f"{url} holds {name} a second time. Give the files of one model, each once.")
            saved.tensors[name] = tensor
        saved.entries.update({key: vars(one) if isinstance(one, _Attributes) else one for key, one in entries.items()})
        saved.sha256[url] = hashlib.sha256(data).hexdigest()
    return saved


def _load(url: str, data: bytes, classes: list[str]) -> Mapping[str, Any]:
    stand_ins: list[Any] = [(_Attributes, name) for name in classes]
    try:
        # Its warnings are about formats that it then refuses.
        with torch.serialization.safe_globals(stand_ins), warnings.catch_warnings(action="ignore"):
            loaded = torch.load(io.BytesIO(data), map_location="cpu", weights_only=True)
    except MemoryError:
        raise
    except Exception as error:  # a damaged pickle may raise anything
        raise UserError(f"{url} {_why_unreadable(data, error)}") from None
    return loaded if isinstance(loaded, Mapping) else {}


def _why_unreadable(data: bytes, error: Exception) -> str:
    """PyTorch's own message would advise loading it unsafely."""
    if named := re.search(r"GLOBAL (\S{1,200})", str(error)) if data.startswith((b"PK", b"\x80")) else None:
        return f"names {named[1]}. Only tensors and plain values are read, because anything else could run code."
    if data[:512].lstrip().startswith(b"<"):
        return "is a web page. Download the file itself with a browser."
    with contextlib.suppress(zipfile.BadZipFile):
        if not any(name.endswith("/data.pkl") for name in zipfile.ZipFile(io.BytesIO(data)).namelist()):
            return "is an archive. Unpack it, and give the files in it."
    return "is not a whole file of torch.save's. It may have been cut short."


def _tensors(entries: Mapping[str, Any]) -> Iterator[tuple[str, Tensor]]:
    for entry, value in entries.items():
        if isinstance(value, Tensor):
            yield _unwrapped(entry), value
        elif isinstance(value, Mapping):  # an optimiser's tensors lie deeper
            yield from ((f"{entry}/{_unwrapped(key)}", one) for key, one in value.items() if isinstance(one, Tensor))


def _unwrapped(key: object) -> str:
    return re.sub(r"^(module\.)+", "", str(key))
