"""Which code is running."""

import functools
import hashlib
import shutil
import subprocess
from pathlib import Path

from . import __version__


@functools.cache
def code_version() -> str:
    """The release and a hash of the source, which also tells edited copies apart; in a checkout, the commit too."""
    package = Path(__file__).parent
    source = hashlib.sha256()
    for file in sorted(package.rglob("*.py")):
        source.update(file.relative_to(package).as_posix().encode() + file.read_bytes())
    described = f"{__version__} source {source.hexdigest()[:12]}"
    if (package.parents[1] / ".git").exists() and shutil.which("git"):
        commit = subprocess.run(["git", "rev-parse", "--short=12", "HEAD"], cwd=package, capture_output=True, text=True)
        described += f" commit {commit.stdout.strip()}" if commit.returncode == 0 else ""
    return described
