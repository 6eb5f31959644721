"""`frameloom serve`"""

import contextlib
import importlib.util
import sys
import time
from dataclasses import dataclass

from ..errors import UserError
from .common import Json, Model, emit, parse


@dataclass(frozen=True)
class ServeArguments:
    """Answer HTTP requests with a model, until interrupted. The address itself is a page for trying it."""

    model: Model
    host: str = "127.0.0.1"
    """The address to listen on. There is no authentication, so put a proxy in front of any other."""
    port: int = 8000
    replicas: int = 1
    """Copies of the model. Each computes one request at a time."""
    queue: int = 8
    """Requests that may wait for each replica. More are answered with 503 at once."""
    max_upload_mb: float = 100
    """The largest request, in MiB."""
    max_frames: int = 1000
    """The most frames that a request reads from a file, or makes."""
    max_pixels: int = 1920 * 1088
    """The largest frame."""
    json: Json = False


def main(argv: list[str]) -> None:
    arguments = parse(ServeArguments, argv, "serve")
    sizes = arguments.replicas, arguments.queue + 1, arguments.max_upload_mb, arguments.max_frames, arguments.max_pixels
    if not all(0 < size < 2**40 for size in sizes) or not 0 < arguments.port < 2**16:
        raise UserError("--replicas and the limits must be above 0, --queue at least 0, and --port from 1 to 65535.")
    if not all(map(importlib.util.find_spec, ("fastapi", "python_multipart", "uvicorn", "watchfiles"))):
        raise UserError('Serving needs the `serve` extra. In the checkout, run: pip install ".[serve]"')
    from ..models.folder import read_config
    from ..tracking.loading import load_folder, locate

    uri, folder = locate(arguments.model)
    command = read_config(folder).task.command
    load_folder(folder)  # so that a damaged model is named here, and not in a replica's log
    from ..cluster.serve import serving
    from ..inference.server import Limits
    from ..runs.record import stop_requests

    limits = Limits(int(arguments.max_upload_mb * 2**20), arguments.max_frames, arguments.max_pixels, arguments.queue)
    stdout = sys.stdout
    name, host = uri if uri.startswith("models:") else folder.name, arguments.host
    with serving(name, folder, limits, host, arguments.port, arguments.replicas), stop_requests() as stop_wanted:
        url = f"http://{f'[{host}]' if ':' in host else host}:{arguments.port}"
        text = f"Serving {uri}. Try it at {url}/ or POST files to {url}/{command}."
        with contextlib.redirect_stdout(stdout):  # Ray's own printing is being discarded
            emit({"model": uri, "url": url, "endpoint": f"{url}/{command}"}, text, as_json=arguments.json)
        stdout.flush()
        while not stop_wanted():
            time.sleep(0.2)
