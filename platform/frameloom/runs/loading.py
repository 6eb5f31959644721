"""From what a user types as MODEL to a network. Only a registered version needs MLflow imported."""

import atexit
import shutil
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from ..errors import NoSuchModel, UserError
from ..models.folder import CONFIG, WEIGHTS, read_config
from ..storage.files import absolute_url, is_local, read_if_there
from ..storage.transfer import require_finished

if TYPE_CHECKING:
    from ..models.contract import VideoModel
    from ..storage.lease import Lease

BUILTIN = Path(__file__).parents[1] / "builtin"
SCRATCH_FOLDERS = 32
_scratch: list[Path] = []


class Located(NamedTuple):
    uri: str
    """With the version's number for `latest` or an alias; `run:NAME@STEP`; `builtin:NAME`; a full path or URL."""
    folder: Path

    @property
    def name(self) -> str:
        """For people on other machines, who are not told this one's paths."""
        return self.folder.name if Path(self.uri).is_absolute() else self.uri


def locate(uri: str, storage: str | None = None) -> Located:
    """`storage` is where `run:NAME` is looked for, if not in the usual place."""
    if uri.startswith("run:"):
        from .snapshot import take

        snapshot = take(uri, storage)
        snapshot.write(folder := scratch_folder())
        return Located(snapshot.uri, folder)
    if uri.startswith("models:"):
        from ..tracking.registry import fetch, resolve, uri_of

        return Located(uri_of(version := resolve(uri)), fetch(version))
    if uri.startswith("builtin:"):
        shipped = {f"builtin:{config.parent.name}": config.parent for config in BUILTIN.glob(f"*/{CONFIG}")}
        if uri not in shipped:
            raise NoSuchModel(f"{uri} is no model. Frameloom comes with {', '.join(sorted(shipped))}.")
        return Located(uri, shipped[uri])
    if uri and not is_local(uri):
        return Located(url := absolute_url(uri), _downloaded(url))
    if not (folder := Path(uri.removeprefix("file://")).expanduser().absolute()).is_dir():
        raise NoSuchModel(
            f"{uri} is no model. Give models:/NAME/latest, models:/NAME/3, models:/NAME@ALIAS, run:NAME or a folder."
        )
    return Located(str(folder), folder)


def _downloaded(url: str) -> Path:
    """By name, since a web server lists no folders."""
    from ..evaluation.lineage import LINEAGE, SOURCES
    from ..tracking.card import CARD

    require_finished(url)
    folder = scratch_folder()
    for name in (CONFIG, WEIGHTS, LINEAGE, SOURCES, CARD):
        if (data := read_if_there(f"{url}/{name}")) is not None:
            (folder / name).write_bytes(data)
        elif name in (CONFIG, WEIGHTS):
            raise NoSuchModel(f"{url} is no model: it holds no {name}. `frameloom export MODEL URL` writes one.")
    return folder


def scratch_folder() -> Path:
    """It lasts until the process ends, or until many more were asked for, as by a program that follows a run."""
    _scratch.append(Path(tempfile.mkdtemp(prefix="frameloom-model-")))
    atexit.register(shutil.rmtree, _scratch[-1], ignore_errors=True)
    if len(_scratch) > SCRATCH_FOLDERS:
        shutil.rmtree(_scratch.pop(0), ignore_errors=True)
    return _scratch[-1]


def keep_base(lease: "Lease", model: Path) -> None:
    """Copies the model that a run or a sweep starts from into its folder, as a checkpoint is soon replaced."""
    for name in (WEIGHTS, CONFIG):
        lease.write(f"{lease.url}/base/{name}", (model / name).read_bytes())


def copy_of_base(folder: str) -> Path | None:
    copy = scratch_folder()
    for name in (CONFIG, WEIGHTS):
        if (data := read_if_there(f"{folder}/base/{name}")) is None:
            return None
        (copy / name).write_bytes(data)
    return copy


def load(uri: str, *, family: str | None = None) -> "VideoModel":
    """One of another family is refused with the command that suits it."""
    config = read_config(folder := locate(uri).folder)
    if family not in (None, config.family):
        raise UserError(f"{uri} is a {config.family} model. Use it with `frameloom {config.task.command}`.")
    return load_folder(folder)


def load_folder(folder: Path) -> "VideoModel":
    from ..models.tensors import best_device
    from ..models.weights import read_model

    return read_model(folder, best_device())
