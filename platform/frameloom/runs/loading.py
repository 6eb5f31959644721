"""From what a user types as MODEL to a network. Only a registered version needs MLflow imported."""

from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from ..errors import NoSuchModel, UserError
from ..models.folder import CONFIG, read_config

if TYPE_CHECKING:
    from ..models.contract import VideoModel

BUILTIN = Path(__file__).parents[1] / "builtin"


class Located(NamedTuple):
    uri: str
    """With the version's number in place of `latest` or an alias; `builtin:NAME`; or an absolute path."""
    folder: Path


def locate(uri: str) -> Located:
    if uri.startswith("models:"):
        from ..tracking.registry import fetch, resolve, uri_of

        return Located(uri_of(version := resolve(uri)), fetch(version))
    if uri.startswith("builtin:"):
        shipped = {f"builtin:{config.parent.name}": config.parent for config in BUILTIN.glob(f"*/{CONFIG}")}
        if uri not in shipped:
            raise NoSuchModel(f"{uri} is no model. Frameloom comes with {', '.join(sorted(shipped))}.")
        return Located(uri, shipped[uri])
    if not (folder := Path(uri).expanduser().absolute()).is_dir():
        raise NoSuchModel(
            f"{uri} is no model. Give models:/NAME/latest, models:/NAME/3, models:/NAME@ALIAS or a folder."
        )
    return Located(str(folder), folder)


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
