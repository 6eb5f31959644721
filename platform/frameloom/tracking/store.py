"""Which MLflow this is: the server in MLFLOW_TRACKING_URI, or a SQLite file in Frameloom's home."""

import contextlib
import logging
import os
import re
import urllib.parse
from collections.abc import Iterator

import requests
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException

from ..config import home
from ..errors import UserError

ANSWER_SECONDS = 5

logging.getLogger("mlflow").setLevel(os.environ["MLFLOW_LOGGING_LEVEL"].upper())  # it may have been imported before us


def is_embedded() -> bool:
    return not os.environ.get("MLFLOW_TRACKING_URI")


def tracking_uri() -> str:
    # Escaped, because a database URL gives `?`, `#` and `%` a meaning.
    return os.environ.get("MLFLOW_TRACKING_URI") or f"sqlite:///{urllib.parse.quote(str(home() / 'mlflow.db'), '/ ')}"


def without_credentials(text: str) -> str:
    return re.sub(r"(?<=://)[^/\s]*@", "", text)


def connect() -> MlflowClient:
    uri = tracking_uri()
    if is_embedded():
        home().mkdir(parents=True, exist_ok=True)
    elif uri.startswith(("http://", "https://")):
        try:
            requests.get(f"{uri.rstrip('/')}/health", timeout=ANSWER_SECONDS)
        except requests.exceptions.SSLError:
            pass  # it answered; certificates are MLflow's business, which has its own settings for them
        except requests.RequestException:
            raise UserError(f"No MLflow server answers at MLFLOW_TRACKING_URI={without_credentials(uri)}.") from None
    with explained():
        return MlflowClient(uri, os.environ.get("MLFLOW_REGISTRY_URI") or uri)


@contextlib.contextmanager
def explained() -> Iterator[None]:
    try:
        yield
    except MlflowException as error:
        cause = error.message.strip().partition("\n")[0][:300]
        raise UserError(without_credentials(f"MLflow at {tracking_uri()}: {cause}")) from None


def is_missing(error: MlflowException) -> bool:
    return error.error_code == "RESOURCE_DOES_NOT_EXIST" or "not found" in error.message
