"""Which MLflow this is: the server in MLFLOW_TRACKING_URI, or the embedded one."""

import contextlib
import logging
import os
import re
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote

import requests
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException
from sqlalchemy.exc import SQLAlchemyError

from ..errors import UserError
from . import embedded

ANSWER_SECONDS = 5
MISSING, EXISTS = "RESOURCE_DOES_NOT_EXIST", "RESOURCE_ALREADY_EXISTS"

logging.getLogger("mlflow").setLevel(os.environ["MLFLOW_LOGGING_LEVEL"].upper())  # it may have been imported before us


class ServerUnavailable(UserError):
    """The tracking server does not answer, or says that it cannot."""


def is_embedded() -> bool:
    """Also where MLFLOW_TRACKING_URI names the embedded database, as it must for MLflow's own commands."""
    uri = os.environ.get("MLFLOW_TRACKING_URI")
    return not uri or Path(unquote(uri.removeprefix("sqlite:///"))).absolute() == embedded.database()


def tracking_uri() -> str:
    return embedded.uri_of(embedded.database()) if is_embedded() else os.environ["MLFLOW_TRACKING_URI"]


def shown_uri() -> str:
    """The tracking URI without its user, password and query, which may hold any character."""
    scheme, separator, rest = tracking_uri().partition("://")
    if not separator or rest.startswith("/"):
        return tracking_uri()
    secret, _, address = rest.rpartition("@")
    return f"{scheme}://{'…' if '?' in secret else re.split('[?#]', address)[0]}"


def is_on_this_machine() -> bool:
    return tracking_uri().startswith(("sqlite:", "file:", "/", "."))


def connect() -> MlflowClient:
    """A client of an MLflow that has answered, and has accepted our credentials."""
    if is_embedded():
        embedded.prepare()
    elif (uri := tracking_uri()).startswith(("http://", "https://")):
        try:  # MLflow's client would take minutes to give up
            requests.get(f"{uri.rstrip('/')}/health", timeout=ANSWER_SECONDS)
        except requests.exceptions.SSLError:
            pass  # it answered; certificates are MLflow's business, which has its own settings for them
        except requests.RequestException:
            raise ServerUnavailable(f"No MLflow server answers at MLFLOW_TRACKING_URI={shown_uri()}.") from None
    with mlflow_errors():
        try:
            client = MlflowClient(tracking_uri(), os.environ.get("MLFLOW_REGISTRY_URI") or tracking_uri())
        except ImportError as error:
            raise UserError(f"MLflow at {shown_uri()} needs the database driver {error.name}. Install it.") from None
        client.search_experiments(max_results=1)
        return client


@contextlib.contextmanager
def mlflow_errors() -> Iterator[None]:
    try:
        yield
    except (MlflowException, SQLAlchemyError, requests.RequestException) as error:
        code = getattr(error, "error_code", "")
        if code in ("UNAUTHENTICATED", "CUSTOMER_UNAUTHORIZED", "PERMISSION_DENIED"):
            raise UserError(
                f"MLflow at {shown_uri()} refused access. "
                "Check MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD, or MLFLOW_TRACKING_TOKEN."
            ) from None
        is_cut_off = any(isinstance(one, requests.RequestException) for one in (error, error.__context__))
        if is_cut_off or code in ("TEMPORARILY_UNAVAILABLE", "DEADLINE_EXCEEDED"):
            raise ServerUnavailable(f"MLflow at {shown_uri()} does not answer.") from None
        cause = re.sub(r"\w+://\S+", "…", str(error).replace(tracking_uri(), "…")).strip().partition("\n")[0][:300]
        raise UserError(f"MLflow at {shown_uri()}: {cause}") from None


@contextlib.contextmanager
def ignoring(code: str) -> Iterator[None]:
    """Like `contextlib.suppress`, for one of MLflow's error codes."""
    try:
        yield
    except MlflowException as error:
        if error.error_code != code:
            raise
