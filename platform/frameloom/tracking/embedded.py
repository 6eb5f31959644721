"""The embedded MLflow: a SQLite file and a folder of artifacts in Frameloom's home.

MLflow makes its tables in place, so a kill would leave half of them, and it stores absolute paths, which no public
call can change. This module mends both, and is the only one that opens the database itself.
"""

import contextlib
import shutil
import sqlite3
import tempfile
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import quote, unquote, urlsplit

from filelock import FileLock
from mlflow import MlflowClient

from ..config import home
from ..errors import UserError
from ..storage.files import as_user_error, open_url, write_whole

LOCK_SECONDS = 60


def database() -> Path:
    return home() / "mlflow.db"


def artifacts() -> Path:
    return home() / "artifacts"


def uri_of(file: Path) -> str:
    """Escaped, because a database URL gives `?`, `#` and `%` a meaning."""
    return f"sqlite:///{quote(str(file), '/ ')}"


def prepare() -> None:
    """Makes the database if there is none, and follows a home that was moved, renamed or copied."""
    with as_user_error(home()):
        if _is_made() and not _moves():
            return  # without the lock, which a read-only home cannot give and a frozen process may hold
        home().mkdir(parents=True, exist_ok=True)
        with FileLock(home() / ".mlflow.lock"):
            if not _is_made():
                _make()
            for location, runs in _moves().items():
                _follow_move(location, runs)


@contextlib.contextmanager
def _opened() -> Iterator[sqlite3.Connection]:
    """As one transaction."""
    try:
        with contextlib.closing(sqlite3.connect(database(), LOCK_SECONDS)) as connection, connection:
            yield connection
    except sqlite3.Error as error:
        raise UserError(f"Cannot use the registry {database()}: {error}.") from None


def _tables(connection: sqlite3.Connection) -> list[str]:
    return [name for (name,) in connection.execute("select name from sqlite_master where type = 'table'")]


def _is_made() -> bool:
    """MLflow adds its default experiment last. A file without that or a model was cut short, and holds nothing."""
    if not database().exists():
        return False
    with _opened() as connection:
        tables = {"experiments", "registered_models"} & {*_tables(connection)}
        return any(connection.execute(f"select 1 from {table}").fetchone() for table in tables)


def _make() -> None:
    for leftover in home().glob(".mlflow-*"):
        shutil.rmtree(leftover)
    # A new name each time, since MLflow remembers every database that this process has opened.
    new = Path(tempfile.mkdtemp(prefix=".mlflow-", dir=home()), "mlflow.db")
    MlflowClient(uri_of(new), uri_of(new)).search_experiments()
    new.replace(database())
    shutil.rmtree(new.parent)


def path_of(location: str) -> Path:
    return Path(unquote(urlsplit(location).path))


def _moves() -> dict[str, list[str]]:
    """The earlier places of `artifacts` that the database still names, each with its runs."""
    moves, new = {}, artifacts()
    with _opened() as connection:
        for (location,) in connection.execute("select distinct artifact_location from experiments").fetchall():
            if not (location or "").startswith("file:"):
                continue
            if (old := path_of(location)).name != new.name or old.resolve() == new.resolve():
                continue
            query = "select run_uuid from runs where substr(artifact_uri, 1, length(:old)) = :old"
            runs = [run for (run,) in connection.execute(query, {"old": f"{location}/"})]
            # Otherwise it is a place that the user chose, or the artifacts did not come along.
            if any((new / run).exists() for run in runs) or (not old.exists() and old.parent.name == home().name):
                moves[location] = runs
    return moves


def _follow_move(location: str, runs: list[str]) -> None:
    old, new = path_of(location), artifacts()
    for file in (file for run in runs for file in (old / run).rglob("*") if file.is_file()):
        if not (copy := new / file.relative_to(old)).exists():  # 0.2.0 went on writing to the old place
            write_whole(*open_url(copy), file.read_bytes())
    change = {"old": location, "new": new.as_uri()}
    with _opened() as connection:
        for table in _tables(connection):
            for _, column, *_ in connection.execute(f'pragma table_info("{table}")').fetchall():
                connection.execute(
                    f'update "{table}" set "{column}" = :new || substr("{column}", length(:old) + 1) '
                    f"""where substr("{column}" || '/', 1, length(:old) + 1) = :old || '/'""",
                    change,
                )
