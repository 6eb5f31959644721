"""Runs a `frameloom` command as a Ray job, from the checkout beside this file, installed or not."""

import os
import sys
from pathlib import Path


def launch(command: str) -> None:
    source = Path(__file__).resolve().parents[1] / "platform"
    if (source / "frameloom").is_dir():
        sys.path.insert(0, str(source))
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(source), os.environ.get("PYTHONPATH")]))
    from frameloom.cli.main import main

    sys.exit(main([command, *sys.argv[1:]]))
