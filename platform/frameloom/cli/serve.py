"""`frameloom serve`"""

import contextlib
import importlib.util
import signal
from dataclasses import dataclass

from ..api.call import prepare_torch
from ..config import threads, usable_cores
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
    """Copies of the model, which share this machine's cores and GPUs. Each computes one request at a time."""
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
    if not all(map(importlib.util.find_spec, ("fastapi", "python_multipart", "uvicorn"))):
        raise UserError('Serving needs the `serve` extra. In the checkout, run: pip install ".[serve]"')
    if arguments.replicas > (cores := usable_cores()):
        raise UserError(f"{arguments.replicas} replicas do not fit: this machine has {cores} CPUs.")
    from ..runs.loading import locate

    uri, folder = locate(arguments.model)
    import torch

    from ..inference.server import Limits, listen, make_app, serve
    from ..models.weights import read_model

    prepare_torch()
    devices = [torch.device("cuda", number) for number in range(torch.cuda.device_count())] or [torch.device("cpu")]
    replicas = [read_model(folder, devices[number % len(devices)]) for number in range(arguments.replicas)]
    limits = Limits(int(arguments.max_upload_mb * 2**20), arguments.max_frames, arguments.max_pixels, arguments.queue)
    name = uri if uri.startswith(("models:", "run:")) else folder.name
    host, command = arguments.host, replicas[0].config.task.command
    with listen(host, arguments.port) as listener, contextlib.suppress(KeyboardInterrupt):
        app = make_app(name, replicas, limits, threads(cores // len(replicas)))
        signal.signal(signal.SIGTERM, signal.default_int_handler)  # either signal is the ordinary way to end
        url = f"http://{f'[{host}]' if ':' in host else host}:{arguments.port}"
        text = f"Serving {uri}. Try it at {url}/ or POST files to {url}/{command}."
        emit({"model": uri, "url": url, "endpoint": f"{url}/{command}"}, text, as_json=arguments.json)
        serve(app, listener)
