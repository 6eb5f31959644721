"""`frameloom serve`"""

import contextlib
import importlib.util
import ipaddress
import multiprocessing
import signal
import socket
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass

from ..api.call import prepare_torch
from ..config import threads, usable_cores
from ..errors import UserError
from ..inference.allowance import LimitFlags, token_digest
from ..runs.loading import Located, locate
from .common import Json, Model, emit, parse


@dataclass(frozen=True, kw_only=True)
class ServeArguments(LimitFlags):
    """Answer HTTP requests with a model, until interrupted. The address itself is a page for trying it."""

    model: Model
    host: str = "127.0.0.1"
    """The address to listen on. Any but loopback needs a token in FRAMELOOM_SERVE_TOKEN."""
    port: int = 8000
    replicas: int = 1
    """Copies of the model, which share this machine's cores and GPUs. Each computes one request at a time."""
    json: Json = False


def main(argv: list[str]) -> None:
    arguments = parse(ServeArguments, argv, "serve")
    limits, count = arguments.limits(), arguments.replicas
    if count < 1 or not 0 < arguments.port < 2**16:
        raise UserError("--replicas must be above 0, and --port from 1 to 65535.")
    if not all(map(importlib.util.find_spec, ("fastapi", "prometheus_client", "python_multipart", "uvicorn"))):
        raise UserError('Serving needs the `serve` extra. In the checkout, run: pip install ".[serve]"')
    if count > (cores := usable_cores()):
        raise UserError(f"{count} replicas do not fit: this machine has {cores} CPUs.")
    listener, token = _listen(arguments.host, arguments.port)
    with listener:
        located = _locate_during_imports(arguments.model)
        import torch

        from ..inference.server import make_app, serve
        from ..models.weights import read_model

        prepare_torch()
        devices = [torch.device("cuda", n) for n in range(torch.cuda.device_count())] or [torch.device("cpu")]
        models = [read_model(located.folder, devices[number % len(devices)]) for number in range(count)]
        app = make_app(located.name, models, limits, threads(cores // count), token)
        host = arguments.host if token else listener.getsockname()[0]  # without one, other names are refused
        url = f"http://{f'[{host}]' if ':' in host else host}:{arguments.port}"
        endpoint = f"{url}/{models[0].config.task.command}"
        with contextlib.suppress(KeyboardInterrupt):
            signal.signal(signal.SIGTERM, signal.default_int_handler)  # either signal is the ordinary way to end
            text = f"Serving {located.uri}. Try it at {url}/ or POST files to {endpoint}."
            emit({"model": located.uri, "url": url, "endpoint": endpoint}, text, as_json=arguments.json)
            serve(app, listener)


def _listen(host: str, port: int) -> tuple[socket.socket, bytes | None]:
    """The socket, on which connections wait until the model is loaded, and the digest of any token."""
    try:
        family, *_, address = socket.getaddrinfo(host, port)[0]
        token = token_digest(required=not ipaddress.ip_address(address[0]).is_loopback)
        listener = socket.create_server(address, family=family)
    except OSError as error:
        raise UserError(f"Cannot listen on {host}:{port} ({error}). Try another --port or --host.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or an answer's last bytes may wait 40 ms
    return listener, token


def _locate_during_imports(uri: str) -> Located:
    """MLflow starts as slowly as PyTorch. In a process of its own it does so meanwhile, and its memory is returned."""
    if not uri.startswith("models:"):
        return locate(uri)
    helper = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
    located = helper.submit(locate, uri)
    helper.shutdown(wait=False)
    importlib.import_module("..inference.server", __package__)
    return located.result()
