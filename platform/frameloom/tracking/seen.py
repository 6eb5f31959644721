"""Finds the registered models that trained on a video."""

import tempfile
import zlib
from collections.abc import Callable
from pathlib import Path

from mlflow.artifacts import download_artifacts

from ..errors import UserError
from ..evaluation.lineage import SOURCES, read_seen
from ..storage.files import as_user_error
from .connection import mlflow_errors, tracking_uri
from .registry import MODEL_FOLDER, listing, resolve


def models_that_saw(is_wanted: Callable[[str], bool], on_failure: Callable[[str], None]) -> list[str]:
    """Themselves or through their base. `is_wanted` takes a digest; `on_failure` hears what could not be read."""
    found = []
    try:
        models = [each["model"] for each in listing()]
    except UserError as error:
        on_failure(f"The registry: {error}")
        return []
    for uri in models:
        try:
            source = f"{resolve(uri).source}/{MODEL_FOLDER}/{SOURCES}"
            with tempfile.TemporaryDirectory() as scratch, mlflow_errors(), as_user_error(source):
                seen = read_seen(Path(download_artifacts(source, dst_path=scratch, tracking_uri=tracking_uri())).parent)
        except (UserError, EOFError, ValueError, zlib.error) as error:
            on_failure(f"{uri}: {error}")
        else:
            found += [uri] if any(is_wanted(stretch.digest) for stretch in seen) else []
    return found
