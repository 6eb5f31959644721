"""Model versions in MLflow's registry, and this machine's copies of them, which are used only while they are whole."""

import hashlib
import json
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from filelock import FileLock
from mlflow import MlflowClient
from mlflow.artifacts import download_artifacts
from mlflow.entities.model_registry import ModelVersion

from ..config import home
from ..errors import NoSuchModel, UserError, suggest
from ..evaluation.lineage import Seen
from ..models.folder import WEIGHTS
from ..storage.files import as_user_error, sha256_of
from ..storage.lease import LeaseLost
from ..training.timeline import VALIDATION
from . import embedded
from .card import CARD, write_model
from .connection import EXISTS, MISSING, connect, ignoring, is_embedded, mlflow_errors, shown_uri, tracking_uri
from .runs import Run

if TYPE_CHECKING:
    from ..models.contract import VideoModel

URI = re.compile(r"models:/(?P<name>[^/@]+)(?:/(?P<version>\d{1,9}|latest)|@(?P<alias>[^/@]+))")
MODEL_FOLDER = "artifacts/model"
"""Where the model's own folder lies inside MLflow's."""
CACHED_MODELS = 32


def uri_of(version: ModelVersion) -> str:
    return f"models:/{version.name}/{version.version}"


def registered(run: Run, name: str, step: int) -> ModelVersion | None:
    """The version that holds this run at this step, if there is one."""
    with mlflow_errors():
        return next(iter(_versions_of(run, name, step)), None)


def _versions_of(run: Run, name: str, step: int) -> list[ModelVersion]:
    versions = run.client.search_model_versions(f"run_id = '{run.id}'") if run.id else []
    own = (version for version in versions if version.name == name and version.tags.get("step") == str(step))
    return sorted(own, key=lambda version: int(version.version))


def register(
    run: Run,
    name: str,
    model: "VideoModel",
    step: int,
    tags: Mapping[str, Any],
    validation: Mapping[str, float],
    seen: Sequence[Seen],
    left_out: Mapping[str, Any] | None = None,
) -> ModelVersion:
    """`validation` holds the objective of the model and of each baseline."""
    from .packaging import package

    client = run.client
    with tempfile.TemporaryDirectory() as scratch, mlflow_errors():
        facts = write_model(
            folder := Path(scratch, "model"), name, model, step, tags, validation, seen, left_out, run.id
        )
        card = (folder / CARD).read_text(encoding="utf-8")
        # So that no upload, however late, replaces the files of another version.
        path = f"model-{step}-{facts['weights_sha256'][:8]}-{name}"
        package(model, folder, Path(scratch, path))
        source = f"{client.get_run(run.id).info.artifact_uri}/{path}"
        run.check_lease()
        with as_user_error(source):
            client.log_artifacts(run.id, str(Path(scratch, path)), path)
        run.check_lease()
        with ignoring(EXISTS):
            client.create_registered_model(name)
        texts = {key: str(value) for key, value in facts.items()}
        known = _version_numbers(client, name)
        run.check_lease()
        made = client.create_model_version(name, source, run.id, texts, description=card[:5000])
        try:
            run.check_lease()
        except LeaseLost:
            # MLflow cannot refuse a request that a frozen process sends late, so it is undone here. A version that
            # overtook none stays: it was made in good order, and the successor may have handed it out.
            if any(number < int(made.version) for number in _version_numbers(client, name) - known):
                client.delete_model_version(name, made.version)
            raise
        # MLflow's client repeats a request whose answer was lost.
        first, *repeats = _versions_of(run, name, step)
        for repeat in repeats:
            client.delete_model_version(name, repeat.version)
        return first


def _version_numbers(client: MlflowClient, name: str) -> set[int]:
    return {int(version.version) for version in _every(partial(client.search_model_versions, f"name = '{name}'"))}


def resolve(uri: str) -> ModelVersion:
    if (parts := URI.fullmatch(uri)) is None:
        raise UserError(f"{uri} names no version. Write models:/NAME/latest, models:/NAME/3 or models:/NAME@ALIAS.")
    if is_embedded() and not embedded.database().exists():
        raise UserError(
            f"{home()} holds no registry. Train a model here, or set FRAMELOOM_HOME or MLFLOW_TRACKING_URI."
        )
    client, name = connect(), parts["name"]
    with mlflow_errors():
        latest = _latest(client, name)
        with ignoring(MISSING):
            if number := parts["version"] or client.get_registered_model(name).aliases.get(parts["alias"]):
                return latest if number == "latest" else client.get_model_version(name, number)
    raise NoSuchModel(f"There is no {uri}. The latest version is {uri_of(latest)}.")


def with_alias(name: str, alias: str) -> ModelVersion | None:
    client = connect()
    with mlflow_errors():
        number = client.get_registered_model(name).aliases.get(alias)
        return client.get_model_version(name, number) if number else None


def fetch(version: ModelVersion) -> Path:
    """The version's model folder, from this machine's cache once it is there."""
    source, wanted = str(version.source), version.tags.get("weights_sha256")
    if not wanted:
        raise UserError(f"{uri_of(version)} was not registered by Frameloom.")

    def download(scratch: Path) -> Path:
        with mlflow_errors(), as_user_error(source):
            return Path(
                download_artifacts(f"{source}/{MODEL_FOLDER}", dst_path=str(scratch), tracking_uri=tracking_uri())
            )

    if source.startswith("file:"):
        return _checked(embedded.path_of(source) / MODEL_FOLDER, uri_of(version), source, wanted)
    return cached(uri_of(version), source, wanted, download)


def listing(name: str | None = None) -> list[dict[str, Any]]:
    """Every version of every model, or of one."""
    if is_embedded() and not embedded.database().exists() and name is None:
        return []
    client = connect()
    with mlflow_errors():
        if name:
            _latest(client, name)
        models = [client.get_registered_model(name)] if name else _every(client.search_registered_models)
        versions = _every(client.search_model_versions)
    aliases = {model.name: model.aliases for model in models}
    return [
        described(version)
        | {"aliases": [a for a, n in aliases[version.name].items() if str(n) == str(version.version)]}
        for version in sorted(versions, key=lambda version: (version.name, int(version.version)))
        if version.name in aliases and "family" in version.tags
    ]


def described(version: ModelVersion) -> dict[str, Any]:
    tags = version.tags
    return {
        "model": uri_of(version),
        "name": version.name,
        "version": int(version.version),
        "aliases": list(version.aliases),
        "run_id": version.run_id,
        "created": f"{datetime.fromtimestamp(version.creation_timestamp / 1000, UTC):%Y-%m-%d %H:%M}",
        **{key: tags.get(key, "") for key in ("family", "preset", "dataset", "code_version", "base", "weights_sha256")},
        "step": int(tags.get("step", 0)),
        "scores": {key: float(value) for key, value in tags.items() if key.startswith(VALIDATION)},
        "promotions": {
            key.removeprefix("promotion."): json.loads(value)
            for key, value in sorted(tags.items())
            if re.fullmatch(r"promotion\.\d+T\d+Z", key)
        },
    }


def attach_report(uris: Iterable[str], page: str) -> None:
    for run_id in {resolve(uri).run_id for uri in uris}:
        if (run := Run(connect(), run_id)).id:
            run.attach(f"reports/{datetime.now(UTC):%Y%m%dT%H%M%SZ}.html", page)


def _every(search: Callable[..., Any]) -> list[Any]:
    found = list(page := search())
    while page.token:
        found += (page := search(page_token=page.token))
    return found


def _latest(client: MlflowClient, name: str) -> ModelVersion:
    with ignoring(MISSING):
        if versions := client.get_registered_model(name).latest_versions:
            return max(versions, key=lambda version: int(version.version))
    names = [model.name for model in client.search_registered_models() if model.name != name]
    hint = suggest(name, names) if names else "It holds no model."
    raise NoSuchModel(f"There is no model {name} in MLflow at {shown_uri()}. {hint}")


def cached(uri: str, source: str, sha256: str, download: Callable[[Path], Path]) -> Path:
    """`download` fetches the model's folder into a scratch one, and says where it is."""
    cache = home() / "cache" / "models"
    folder = cache / hashlib.sha256(f"{source} {sha256}".encode()).hexdigest()[:24]
    with as_user_error(cache):
        cache.mkdir(parents=True, exist_ok=True)
        with FileLock(cache / ".lock"):
            if sha256_of(folder / WEIGHTS) != sha256:
                with tempfile.TemporaryDirectory(prefix=".", dir=cache) as scratch:
                    fetched = _checked(download(Path(scratch)), uri, source, sha256)
                    shutil.rmtree(folder, ignore_errors=True)
                    fetched.rename(folder)
            os.utime(folder)
            for old in sorted(cache.glob("[!.]*"), key=os.path.getmtime)[:-CACHED_MODELS]:
                shutil.rmtree(old)
    return folder


def _checked(folder: Path, uri: str, source: str, sha256: str) -> Path:
    if sha256_of(folder / WEIGHTS) != sha256:
        raise NoSuchModel(f"The weights of {uri} at {source} are missing, or are not those that were registered.")
    return folder
