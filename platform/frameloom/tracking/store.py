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

from .. import storage
from ..config import home
from ..errors import UserError

ANSWER_SECONDS = 5
_AWAY = re.compile(r"API request to .* failed with (timeout )?exception|error code 50[234]|TEMPORARILY_UNAVAILABLE")

logging.getLogger("mlflow").setLevel(os.environ["MLFLOW_LOGGING_LEVEL"].upper())  # it may have been imported before us


class Away(UserError):
    """The tracking server does not answer, or says that it cannot."""


def is_embedded() -> bool:
    return not os.environ.get("MLFLOW_TRACKING_URI")


def tracking_uri() -> str:
    # Escaped, because a database URL gives `?`, `#` and `%` a meaning.
    return os.environ.get("MLFLOW_TRACKING_URI") or f"sqlite:///{urllib.parse.quote(str(home() / 'mlflow.db'), '/ ')}"


def without_credentials(text: str) -> str:
    return re.sub(r"(?<=://)[^/\s]*@", "", text)


def is_on_this_machine() -> bool:
    return tracking_uri().startswith(("sqlite:", "file:", "/", "."))


def require_answer() -> None:
    if (uri := tracking_uri()).startswith(("http://", "https://")):
        try:
            requests.get(f"{uri.rstrip('/')}/health", timeout=ANSWER_SECONDS)
        except requests.exceptions.SSLError:
            pass  # it answered; certificates are MLflow's business, which has its own settings for them
        except requests.RequestException:
            raise Away(f"No MLflow server answers at MLFLOW_TRACKING_URI={without_credentials(uri)}.") from None


def connect() -> MlflowClient:
    if is_embedded():
        with storage.explained(home()):
            home().mkdir(parents=True, exist_ok=True)
    require_answer()
    with explained():
        return MlflowClient(tracking_uri(), os.environ.get("MLFLOW_REGISTRY_URI") or tracking_uri())


@contextlib.contextmanager
def explained() -> Iterator[None]:
    try:
        yield
    except (MlflowException, requests.RequestException) as error:
        text = str(error)
        if isinstance(error, requests.RequestException) or _AWAY.search(text):
            raise Away(f"MLflow at {without_credentials(tracking_uri())} does not answer.") from None
        cause = text.strip().partition("\n")[0][:300]
        raise UserError(without_credentials(f"MLflow at {tracking_uri()}: {cause}")) from None


def is_missing(error: MlflowException) -> bool:
    return error.error_code == "RESOURCE_DOES_NOT_EXIST" or "not found" in error.message
