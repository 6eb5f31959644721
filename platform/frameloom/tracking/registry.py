"""Model versions in MLflow's registry."""

import re
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mlflow import MlflowClient
from mlflow.entities.model_registry import ModelVersion
from mlflow.exceptions import MlflowException
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

from .. import storage
from ..config import home
from ..errors import UserError, suggest
from .runs import Run
from .store import connect, explained, is_embedded, is_missing, tracking_uri, without_credentials

if TYPE_CHECKING:
    from ..models.contract import VideoModel

_URI = re.compile(r"models:/(?P<name>[^/@]+)(?:/(?P<version>\d+|latest)|@(?P<alias>[^/@]+))")


def uri_of(version: ModelVersion) -> str:
    return f"models:/{version.name}/{version.version}"


def registered(run: Run, name: str, step: int) -> ModelVersion | None:
    """The version that holds this run at this step, if there is one."""
    with explained():
        versions = run.client.search_model_versions(f"run_id = '{run.id}'") if run.id else []
    return next((v for v in versions if v.name == name and v.tags.get("step") == str(step)), None)


def register(run: Run, name: str, model: "VideoModel", step: int, tags: Mapping[str, Any]) -> ModelVersion:
    from ..models.store import weights_sha256
    from .packaging import package

    client, path = run.client, f"model-{step}"
    with tempfile.TemporaryDirectory() as scratch, explained():
        package(model, Path(scratch, path))
        client.log_artifacts(run.id, str(Path(scratch, path)), path)
        try:
            client.create_registered_model(name)
        except MlflowException as error:
            if error.error_code != "RESOURCE_ALREADY_EXISTS":
                raise
        described = {"family": model.config.family, "step": step, "weights_sha256": weights_sha256(model), **tags}
        source = f"{client.get_run(run.id).info.artifact_uri}/{path}"
        return client.create_model_version(name, source, run.id, {key: str(value) for key, value in described.items()})


def resolve(uri: str) -> ModelVersion:
    if (parts := _URI.fullmatch(uri)) is None:
        raise UserError(f"{uri} names no version. Write models:/NAME/latest, models:/NAME/3 or models:/NAME@ALIAS.")
    if is_embedded() and not (home() / "mlflow.db").exists():
        raise UserError(
            f"{home()} holds no registry. Train a model here, or set FRAMELOOM_HOME or MLFLOW_TRACKING_URI."
        )
    client, name = connect(), parts["name"]
    with explained():
        latest = _latest(client, name)
        try:
            if parts["alias"]:
                return client.get_model_version_by_alias(name, parts["alias"])
            return latest if parts["version"] == "latest" else client.get_model_version(name, parts["version"])
        except MlflowException as error:
            if not is_missing(error):
                raise
            raise UserError(f"There is no {uri}. The latest version is {uri_of(latest)}.") from None


def download(uri: str, folder: Path) -> Path:
    """The folder that `models.store.read_model` takes."""
    from .packaging import MODEL_FOLDER

    source = str(resolve(uri).source)
    with explained(), storage.explained(source):
        return Path(get_artifact_repository(source, tracking_uri()).download_artifacts(MODEL_FOLDER, str(folder)))


def _latest(client: MlflowClient, name: str) -> ModelVersion:
    try:
        versions = client.get_registered_model(name).latest_versions
    except MlflowException as error:
        if not is_missing(error):
            raise
        versions = []
    if not versions:
        names = [model.name for model in client.search_registered_models() if model.name != name]
        hint = suggest(name, names) if names else "It holds no model."
        raise UserError(f"There is no model {name} in MLflow at {without_credentials(tracking_uri())}. {hint}")
    return max(versions, key=lambda version: int(version.version))
