"""Finds a version in the embedded registry without importing MLflow, which takes longer than most uses of a model."""

import contextlib
import os
import re
import sqlite3

from ..config import home

URI = re.compile(r"models:/(?P<name>[^/@]+)(?:/(?P<version>\d+|latest)|@(?P<alias>[^/@]+))")
_QUERY = """
    select version, source, value from model_versions join model_version_tags using (workspace, name, version)
    where key = 'weights_sha256' and workspace = 'default' and name = :name and version = case
        when :version = 'latest' then (
            select max(version) from model_versions
            where workspace = 'default' and name = :name and current_stage != 'Deleted_Internal')
        when :version is not null then cast(:version as integer)
        else (
            select version from registered_model_aliases
            where workspace = 'default' and name = :name and alias = :alias)
    end and current_stage != 'Deleted_Internal' and source like 'file:%'
"""


def look_up(uri: str) -> tuple[str, str, str] | None:
    """Its numbered URI, its source and its weights' checksum. None for all but a plain hit; MLflow then says why."""
    if (
        os.environ.get("MLFLOW_TRACKING_URI")
        or os.environ.get("MLFLOW_REGISTRY_URI")
        or not (parts := URI.fullmatch(uri))
    ):
        return None
    address = f"{(home() / 'mlflow.db').as_uri()}?mode=ro"
    with contextlib.suppress(sqlite3.Error), contextlib.closing(sqlite3.connect(address, uri=True)) as database:
        if row := database.execute(_QUERY, parts.groupdict()).fetchone():
            return f"models:/{parts['name']}/{row[0]}", row[1], row[2]
    return None
